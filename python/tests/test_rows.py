"""The laws of `take` and `shuffle`."""

import itertools
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
import sortilege as sl

RUNS = 20_000
ROWS = pa.table({"id": range(50_000), "g": np.arange(50_000) % 7, "w": np.arange(50_000) % 5})


def ids(job, rows=ROWS, **how):
    return job.run(rows, **how).to_arrow()["id"].to_pylist()


def assert_frequencies(counts, chances, runs):
    assert set(counts) <= set(chances)
    for outcome, chance in chances.items():
        assert abs(counts[outcome] / runs - chance) <= 4.5 * np.sqrt(chance * (1 - chance) / runs)


def test_samples_come_as_if_drawn_one_after_another():
    weights = [1.0, 2.0, 0.0, 3.0, 0.5]
    chances = Counter()
    for first, second in itertools.permutations([0, 1, 3, 4], 2):
        chances[min(first, second), max(first, second)] += (
            weights[first] / 6.5 * weights[second] / (6.5 - weights[first])
        )
    rows = pa.table({"id": list(range(5)) * RUNS, "g": np.arange(RUNS).repeat(5), "w": weights * RUNS})
    found = np.reshape(ids(sl.Pipeline(seed=1).take(n=2, by="g", weight="w"), rows), (RUNS, 2))
    assert_frequencies(Counter(map(tuple, found.tolist())), chances, RUNS)


@pytest.mark.parametrize(("size", "small", "large"), [("n", 30, 900), ("fraction", 0.01, 0.3)])
@pytest.mark.parametrize("weight", [None, "w"])
def test_a_larger_sample_holds_the_smaller_however_it_is_run(size, small, large, weight):
    few, many = (sl.Pipeline(seed=1).take(**{size: own}, by="g", weight=weight) for own in (small, large))
    assert set(ids(few)) < set(ids(many))
    assert ids(many) == sorted(ids(many)) == ids(many, workers=3, batch_rows=333)
    assert weight is None or all(taken % 5 for taken in ids(many))
    assert size == "fraction" or Counter(taken % 7 for taken in ids(few)) == dict.fromkeys(range(7), 30)


def test_fractions():
    job = sl.Pipeline(seed=1, key="id").take(fraction=0.25)
    assert abs(len(ids(job)) - 12_500) < 400
    assert ids(job, ROWS.slice(30_000)) == [taken for taken in ids(job) if taken >= 30_000]
    clusters = Counter(taken % 7 for taken in ids(sl.Pipeline(seed=1).take(fraction=0.5, per="g")))
    assert 0 < len(clusters) < 7 and min(clusters.values()) >= 7142
    assert ids(sl.Pipeline().take(fraction=1)) == ids(sl.Pipeline().take(n=10**9)) == list(range(50_000))
    assert ids(sl.Pipeline().take(fraction=0)) == ids(sl.Pipeline().take(n=0)) == []


def test_every_order_is_as_likely_in_each_replication():
    found = np.reshape(ids(sl.Pipeline(seed=1, replications=3000).shuffle(), ROWS.slice(0, 4)), (3000, 4))
    chances = dict.fromkeys(itertools.permutations(range(4)), 1 / 24)
    assert_frequencies(Counter(map(tuple, found.tolist())), chances, 3000)
    taken = ids(sl.Pipeline(seed=1, replications=3000).take(n=1), ROWS.slice(0, 4))
    assert_frequencies(Counter(taken), dict.fromkeys(range(4), 1 / 4), 3000)


def test_a_shuffle_that_spills_has_the_same_order():
    job = sl.Pipeline(seed=1).shuffle()
    assert sorted(ids(job)) == list(range(50_000))
    assert ids(job) == ids(job, workers=2, batch_rows=999, memory=1 << 20)
