"""The laws of `take` and `shuffle`."""

import itertools
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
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


def wide(rows):
    numbers = np.arange(rows)
    return pa.table(
        {
            "id": numbers,
            "g": numbers % 7,
            "name": [f"name {number}" if number % 9 else None for number in numbers],
            "kind": pa.array(np.array(["a", "b", "c"])[numbers % 3]).dictionary_encode(),
            "scores": [[float(number)] * (number % 3) for number in numbers],
        }
    )


@pytest.mark.parametrize("indexed", [False, True])
@pytest.mark.parametrize(
    "job",
    [
        sl.Pipeline(seed=1).take(n=5, by="g"),
        sl.Pipeline(seed=1, key="id", on_error="null").filter(where="g > 2").take(n=700, weight="g - 4"),
        sl.Pipeline(seed=1, replications=3).events(rate=2).take(n=9000).derive(columns={"n": "len(name)"}),
        sl.Pipeline(seed=1).take(n=0),
    ],
)
@pytest.mark.filterwarnings("ignore:.*bad row")
def test_columns_that_are_fetched_from_parquet_are_those_of_the_rows_taken(tmp_path, job, indexed):
    rows = wide(6000)
    for part in range(3):
        path = tmp_path / f"{part}.parquet"
        pq.write_table(rows.slice(2000 * part, 2000), path, 900, write_page_index=indexed, data_page_size=512)
    expected = job.run(rows).to_arrow().to_pylist()
    for workers, batch_rows in (1, 65536), (3, 500):
        assert job.run(tmp_path, workers=workers, batch_rows=batch_rows).to_arrow().to_pylist() == expected


def test_take_joins_more_categories_than_their_keys_can_number(tmp_path):
    for part in range(3):
        names = pa.array([f"{part} {number}" for number in range(100)])
        kinds = pa.DictionaryArray.from_arrays(pa.array(range(100), pa.int8()), names)
        pq.write_table(pa.table({"kind": kinds}), tmp_path / f"{part}.parquet")
    job = sl.Pipeline(seed=1).take(n=290).aggregate(by="kind", columns={"n": "count()"})
    assert job.run(tmp_path).to_arrow()["n"].to_pylist() == [1] * 290


def test_take_does_not_decode_the_columns_of_rows_that_it_leaves(tmp_path):
    pq.write_table(wide(2000), path := tmp_path / "rows.parquet", row_group_size=1000)
    names = pq.read_metadata(path).row_group(1).column(2)
    with path.open("r+b") as file:
        file.seek(names.dictionary_page_offset)
        file.write(b"\xff" * names.total_compressed_size)
    taken = sl.Pipeline(seed=1).take(n=3, weight="if(id < 1000, 1, 0)").run(path).to_arrow()
    assert taken.to_pylist() == wide(2000).take(taken["id"]).to_pylist()
    with pytest.raises(Exception, match="rows.parquet"):
        sl.Pipeline(seed=1).take(n=3, weight="if(id < 1000, 0, 1)").run(path).to_arrow()


def test_a_large_shuffle_is_the_same_on_several_threads():
    rows = pa.table({"id": np.arange(400_000)})
    alone, shared = (sl.Pipeline(seed=1).shuffle().run(rows, workers=count).to_arrow() for count in (1, 3))
    assert alone.equals(shared)
    assert np.array_equal(np.sort(alone["id"]), rows["id"])
