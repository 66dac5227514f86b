"""The decoder's settings and steps, against NumPy in float64."""

import json
import os
import subprocess
import sys

import ml_dtypes
import numpy as np
import pyarrow as pa
import pytest
import sortilege as sl

WIDTHS = [7, 300, 513, 5003]


def logits_of(*shape, seed=1, dtype=np.float32, offset=0):
    return (3 * np.random.default_rng(seed).standard_normal(shape) + offset).astype(dtype)


def log_softmax(x, temperature=1):
    x = x.astype(np.float64)
    x = (x - x.max(-1, keepdims=True)) / temperature
    return x - np.log(np.exp(x).sum(-1, keepdims=True))


def entropy_of(logs):
    return -(np.exp(logs) * np.where(np.isinf(logs), 0, logs)).sum(-1)


def assert_close(found, expected):
    assert (np.abs(found - expected) <= 2e-6 * np.maximum(1, np.abs(expected))).all()


def at(values, classes):
    return np.take_along_axis(values, classes[:, None], 1)[:, 0]


@pytest.mark.parametrize("width", [*WIDTHS, 70_000])
@pytest.mark.parametrize(("temperature", "offset"), [(1, 0), (0.7, -110), (0.02, 30), (40, 0), (1, 1e5)])
@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
def test_statistics_stay_within_their_bounds(width, temperature, offset, dtype):
    x = logits_of(24, width, offset=offset if dtype is np.float32 else 0, dtype=dtype)
    x[:, 1::5] = -np.inf
    logs = log_softmax(x, temperature)
    raw = log_softmax(x)
    wanted = dict.fromkeys(["logprob", "entropy", "raw_logprob", "raw_entropy"], True)
    classes, *found = sl.sample(x, seed=1, temperature=temperature, **wanted)
    assert (classes == sl.sample(x.astype(np.float64), seed=1, temperature=temperature)).all()
    assert (classes == sl.sample(x, seed=1, temperature=temperature)).all()
    expected = [at(logs, classes), entropy_of(logs), at(raw, classes), entropy_of(raw)]
    for pair in zip(found, expected, strict=True):
        assert_close(*pair)
    assert (sl.score(x, classes, temperature=temperature) == found[0]).all()
    np.testing.assert_allclose(sl.softmax(x, temperature=temperature), np.exp(logs), rtol=1e-5, atol=1e-37)


def test_a_certain_class_has_exact_statistics():
    x = np.full((2, 2000), -np.inf, np.float32)
    x[:, 777] = [3.3, -101.7]
    for temperature in [1, 0.3, 0]:
        found = sl.sample(x, seed=1, temperature=temperature, logprob=True, entropy=True)
        assert [part.tolist() for part in found] == [[777, 777], [0, 0], [0, 0]]
    assert sl.softmax(x)[:, 777].tolist() == [1, 1]


def test_flat_rows_draw_by_the_definition():
    x = logits_of(40, 262_144) / 100
    u = np.random.default_rng(2).random(40)
    cdf = np.exp(log_softmax(x)).cumsum(1)
    assert (sl.sample(x, uniforms=u) == (cdf <= u[:, None] * cdf[:, -1:]).sum(1)).all()


def test_every_instruction_set_gives_the_same_bits():
    script = """
import hashlib, numpy as np, sortilege as sl
x, y = np.random.default_rng(1).standard_normal((2, 30, 3001), np.float32) * 4
found = [*sl.sample(x, seed=1, temperature=0.8, logprob=True, entropy=True, logsumexp=True), sl.softmax(x)]
found += [sl.divergence(x, y), sl.divergence(x, y, kind="js")]
print(hashlib.sha256(b"".join(part.tobytes() for part in found)).hexdigest())
"""
    hashes = {
        subprocess.check_output([sys.executable, "-c", script], env=os.environ | {"SORTILEGE_SIMD": name})
        for name in ["baseline", ""]
    }
    assert len(hashes) == 1


@pytest.mark.parametrize("width", WIDTHS)
@pytest.mark.parametrize("more", [{}, {"top_k": 4}, {"top_p": 0.8}, {"method": "gumbel"}, {"top_k": -1}])
def test_masks_bias_and_penalties_equal_rewritten_logits(width, more):
    rng = np.random.default_rng(3)
    x = logits_of(20, width, dtype=np.float64)
    allowed = rng.random(x.shape) < 0.7
    allowed[:, 0] = True
    bits = np.packbits(np.pad(allowed, [(0, 0), (0, -width % 32)]), axis=1, bitorder="little").view(np.int32)
    history = [rng.integers(0, min(width, 40), row).tolist() for row in range(20)]
    prompt = rng.integers(0, width, (20, 3))
    bias = [{1: 2.5, width - 1: -np.inf} if row % 2 else None for row in range(20)]
    rewritten = x.copy()
    rewritten[1::2, 1] += 2.5
    rewritten[1::2, -1] = -np.inf
    for row, made, given in zip(rewritten, history, prompt, strict=True):
        seen = list({*made, *given})
        row[seen] = np.where(row[seen] > 0, row[seen] / 1.3, row[seen] * 1.3)
        counts = np.bincount(np.array(made, int), minlength=width)
        row -= 0.2 * counts + 0.5 * (counts > 0)
    rewritten[~allowed] = -np.inf
    penalties = {"repetition_penalty": 1.3, "frequency_penalty": 0.2, "presence_penalty": 0.5}
    settings = {"allow_bits": bits, "bias": bias, "history": history, "prompt": prompt, **penalties, **more}
    expected = sl.sample(rewritten, seed=1, logprob=True, **more)
    raw = log_softmax(np.where(allowed, x, -np.inf))
    for dtype in [np.float64, np.float32]:
        found = sl.sample(x.astype(dtype), seed=1, logprob=True, raw_logprob=True, **settings)
        assert (found[0] == expected[0]).all()
        np.testing.assert_allclose(found[1], expected[1], atol=1e-5)
        np.testing.assert_allclose(found[2], at(raw, found[0]), atol=1e-5)


@pytest.mark.parametrize("width", WIDTHS)
def test_a_dense_bias_is_added(width):
    x = logits_of(9, width)
    bias = logits_of(9, width, seed=2)
    assert (sl.sample(x, seed=1, bias=bias) == sl.sample(x + bias, seed=1)).all()
    assert (sl.sample(x, seed=1, bias=bias[0]) == sl.sample(x + bias[0], seed=1)).all()
    assert (sl.sample(x, seed=1, bias={3: 100}) == 3).all()


@pytest.mark.parametrize("width", WIDTHS)
def test_top_classes_are_of_the_raw_distribution_with_ties_to_the_lower(width):
    x = logits_of(9, width).round()
    _, classes, logprobs = sl.sample(x, seed=1, top=5, temperature=0.3, bias={0: 50})
    assert (classes == np.argsort(-x, axis=1, kind="stable")[:, :5]).all()
    assert_close(logprobs, np.take_along_axis(log_softmax(x), classes, 1))


@pytest.mark.parametrize(
    "settings", [{"history": [[0], [7]]}, {"prompt": [[0], [-1]]}, {"bias": [{}, {7: 1}]}]
)
def test_a_class_out_of_range_makes_a_bad_row(settings):
    with pytest.raises(ValueError, match="row 1.*has 7 classes"):
        sl.sample(logits_of(2, 7), **settings)


@pytest.mark.parametrize(
    "step",
    [
        {"op": "sample", "logits": "x", "draws": 9},
        {"op": "sample", "logits": "x", "method": "gumbel"},
        {"op": "poisson", "rate": 30},
        {"op": "uniform", "dtype": "float32", "shape": [3]},
        {"op": "random", "distribution": "beta", "a": 0.5, "b": 1.2},
        {"op": "random", "distribution": "bernoulli", "p": 0.5, "per": ["own"]},
        {"op": "events", "rate": 3},
        {"op": "events", "rate": 3, "period": 0.3, "order": "time"},
    ],
)
def test_each_row_draws_as_in_a_job_with_its_seed(step):
    seeds = [5, 2**64 - 1, 0]
    data = pa.table({"own": pa.array(seeds * 20, pa.uint64()), "x": list(logits_of(60, 11))})
    op, *settings = step.items()
    together = pa.table(sl.Pipeline(seed=9).step(op[1], **dict(settings), seed="own").run(data)).to_pylist()
    for seed in seeds:
        alone = pa.table(sl.Pipeline(seed=seed).step(op[1], **dict(settings)).run(data)).to_pylist()
        assert [row for row in together if row["own"] == seed] == [row for row in alone if row["own"] == seed]


def test_requests_with_seeds_may_share_a_position():
    x = logits_of(3, 900)
    found = sl.sample(x, seed=np.array([4, 5, 6]), key=[2, 2, 2])
    assert found.tolist() == [sl.sample(x[row], seed=4 + row, key=2) for row in range(3)]
    keyed = sl.Pipeline(seed=1, key=["a", "b"]).sample(logits="x")
    expected = pa.table(keyed.run(pa.table({"a": [1, 1, 2], "b": [7, 8, 7], "x": list(x)})))["sample"]
    assert sl.sample(x, seed=1, key=(np.array([1, 1, 2]), [7, 8, 7])).tolist() == expected.to_pylist()


@pytest.mark.parametrize("width", [4, 600])
@pytest.mark.parametrize("settings", [{}, {"temperature": 0.7, "top_k": 3}, {"top_p": 0.8}])
@pytest.mark.parametrize("is_certain", [False, True])
def test_verified_classes_follow_the_target(width, settings, is_certain):
    rows = 20_000
    target, drafter = np.full((2, 2, width), -30, np.float32)
    target[:, :4] = [[1, 0.5, 0, -1], [0, 1, -0.5, 0.3]]
    drafter[:, :4] = [0, 1, 0.7, -2]
    draft_logits = np.broadcast_to(drafter[:1], (rows, 1, width))
    draft = np.ones((rows, 1), int) if is_certain else sl.sample(draft_logits, seed=1, **settings)
    given = {} if is_certain else {"draft_logits": draft_logits}
    found = sl.verify(np.broadcast_to(target, (rows, 2, width)), draft, seed=2, **given, **settings)
    assert all(len(own) == 1 or own[0] == drafted[0] for own, drafted in zip(found, draft, strict=True))
    for position in range(2):
        classes = [own[position] for own in found if len(own) > position]
        chances = np.exp(sl.score(np.tile(target[position], (4, 1)), np.arange(4), **settings))
        shares = np.bincount(classes, minlength=4) / len(classes)
        assert (np.abs(shares - chances) <= 4 * np.sqrt(chances * (1 - chances) / len(classes))).all()


def test_verify_accepts_all_from_the_target_itself_and_checks_its_input():
    x = logits_of(50, 4, 700)
    draft = sl.sample(x[:, :3], seed=1)
    assert (np.array(sl.verify(x, draft, draft_logits=x[:, :3], seed=1))[:, :3] == draft).all()
    best = x[0].argmax(1)
    assert sl.verify(x[0], [best[0], best[1] ^ 1, 0], temperature=0).tolist() == best[:2].tolist()
    with pytest.raises(ValueError, match="class 700"):
        sl.verify(x[0], [0, 0, 700])
    with pytest.raises(ValueError, match="4 vectors, but the draft needs 3"):
        sl.verify(x[0], [0, 0])


@pytest.mark.parametrize("width", [*WIDTHS, 70_000])
@pytest.mark.parametrize("distance", [0.01, 1])
def test_divergences_agree_with_float64(width, distance):
    x = logits_of(12, width, offset=-100)
    y = x + distance * logits_of(12, width, seed=2) + 120
    x[:, 2::3] = y[:, 2::6] = -np.inf
    logs, others = log_softmax(x, 0.8), log_softmax(y, 0.8)
    with np.errstate(invalid="ignore"):
        expected = np.nansum(np.exp(logs) * (logs - others), 1)
    assert_close(sl.divergence(x, y, temperature=0.8), expected)
    mixture = np.logaddexp(logs, others) - np.log(2)
    expected = entropy_of(mixture) - (entropy_of(logs) + entropy_of(others)) / 2
    assert_close(sl.divergence(x, y, temperature=0.8, kind="js"), expected)
    assert np.isposinf(sl.divergence(y, x)).all()
    assert (sl.divergence(x, x) == 0).all()


@pytest.mark.parametrize("width", WIDTHS)
def test_an_unchecked_search_agrees_and_stays_in_range(width):
    x = logits_of(30, width)
    cdf = sl.softmax_cdf(x)
    assert (sl.multinomial(cdf, seed=1, check=False) == sl.multinomial(cdf, seed=1)).all()
    x[:, 3] = np.nan
    x[:, -1] = 1
    for draws in [1, 3000]:
        found = sl.multinomial(x, seed=1, check=False, draws=draws)
        assert found.min() >= 0 and found.max() < width


def test_files_of_arrays(tmp_path):
    x = logits_of(6, 600, dtype=ml_dtypes.bfloat16)
    ids = np.arange(6) * 3
    header = {
        "x": {"dtype": "BF16", "shape": x.shape, "data_offsets": [0, x.nbytes]},
        "id": {"dtype": "I64", "shape": [6], "data_offsets": [x.nbytes, x.nbytes + 48]},
    }
    text = json.dumps(header).encode()
    (tmp_path / "a.safetensors").write_bytes(
        len(text).to_bytes(8, "little") + text + x.tobytes() + ids.tobytes()
    )
    np.savez(tmp_path / "a.npz", x=x.astype(np.float32), id=ids)
    np.savez_compressed(tmp_path / "b.npz", x=np.asfortranarray(x, np.float64), id=ids)
    job = sl.Pipeline(seed=1, key="id").sample(logits="x", draws=2)
    for name in ["a.safetensors", "a.npz", "b.npz"]:
        job.columns("sample").write(tmp_path / "out.npy", tmp_path / name, overwrite=True, batch_rows=4)
        assert (np.load(tmp_path / "out.npy") == sl.sample(x, seed=1, key=ids, draws=2)).all()
    with pytest.raises(OSError, match="holds one column"):
        job.write(tmp_path / "all.npy", tmp_path / "a.npz")
    np.savez(tmp_path / "c.npz", x=ids, id=ids[1:])
    with pytest.raises(OSError, match="`x` has 6 and `id` has 5"):
        job.run(tmp_path / "c.npz")


def test_odd_arguments_are_named_and_verify_always_gives_a_list():
    logits = np.zeros((2, 3))
    for settings, message in [
        ({"bias": {1: np.nan}}, "`bias`.* class 1 is NaN"),
        ({"allow_bits": [[], [1]]}, "`allow_bits` has rows of unequal lengths"),
        ({"seed": [1, None]}, "`seed` has None"),
    ]:
        with pytest.raises(ValueError, match=message):
            sl.sample(logits, **settings)
    with pytest.raises(TypeError, match="name a column"):
        sl.Pipeline().sample(logits="x", bias={0: 5.0})
    assert len(sl.sample(logits[:0], seed=[])) == 0
    accepted = sl.verify(np.zeros((2, 2, 1)), [[0], [0]], seed=1)
    assert isinstance(accepted, list) and [own.tolist() for own in accepted] == [[0, 0]] * 2


@pytest.mark.parametrize("normalize", [True, False])
def test_a_long_float32_cdf_is_close_and_flat_over_what_is_impossible(normalize):
    rng = np.random.default_rng(1)
    logits = (rng.standard_normal((4, 50_257)) * [[0.01], [1], [4], [30]]).astype(np.float32)
    logits[rng.random(logits.shape) < 0.3] = -np.inf
    logits[:, 1000:3000] = -np.inf
    expected = np.exp(logits - logits.max(1, keepdims=True).astype(np.float64)).cumsum(1)
    cdf = sl.softmax_cdf(logits, dtype="float32", normalize=normalize)
    assert np.allclose(cdf, expected / expected[:, -1:] if normalize else expected, rtol=1e-5, atol=2e-38)
    steps = np.diff(cdf, prepend=0)
    assert (steps >= 0).all() and (steps[np.isinf(logits)] == 0).all()
    assert not normalize or (cdf[:, -1] == 1).all()


def test_a_bias_that_is_no_number_is_named():
    bias = np.zeros((2, 600), np.float32)
    bias[1, 7] = np.nan
    with pytest.raises(ValueError, match="the bias of class 7 is NaN"):
        sl.sample(np.zeros((2, 600), np.float32), bias=bias)
