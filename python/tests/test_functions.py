import multiprocessing
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pyarrow as pa
import pytest
import sortilege as sl

ROOT = Path(__file__).parents[2]
RNG = np.random.default_rng(1)
LOGITS = RNG.normal(size=(3000, 400)).astype(np.float32)


def softmax(x):
    weights = np.exp(x - x.max(-1, keepdims=True), dtype=np.float64)
    return weights / weights.sum(-1, keepdims=True)


def test_every_interface_gives_the_same_values(tmp_path):
    batch = pa.record_batch({"x": pa.FixedSizeListArray.from_arrays(LOGITS.ravel(), 400)})
    np.save(tmp_path / "x.npy", LOGITS)
    for settings, flags in ({}, []), ({"top_p": 0.9}, ["--top-p=0.9"]):
        pipeline = sl.Pipeline(seed=5).sample(logits="x", **settings)
        prepared = pipeline.prepare(batch.schema)
        command = [
            ROOT / "target/release/sortilege",
            "sample",
            tmp_path / "x.npy",
            "--logits=values",
            "--seed=5",
            "-o-",
        ]
        expected = (
            pa.ipc.open_stream(subprocess.check_output(command + flags)).read_all()["sample"].to_pylist()
        )
        assert pa.table(pipeline.run(batch, workers=3, batch_rows=99))["sample"].to_pylist() == expected
        assert [
            x for part in (batch[:7], batch[7:]) for x in prepared.process(part)["sample"].to_pylist()
        ] == expected
        for threads in 1, 3, 0:
            sl.set_threads(threads)
            assert sl.sample(LOGITS, seed=5, **settings).tolist() == expected
            assert sl.sample(batch["x"], seed=5, **settings).to_pylist() == expected
    steps = pa.table(sl.Pipeline(seed=5).poisson(rate=4).uniform(shape=[2], dtype="float32").run(600_000))
    assert np.array_equal(sl.poisson(4, 600_000, seed=5), steps["poisson"])
    assert np.array_equal(
        sl.uniform((600_000, 2), dtype=np.float32, seed=5).ravel(), steps["uniform"].combine_chunks().values
    )


def test_the_documented_rules_reproduce_a_draw():
    printed = subprocess.check_output([sys.executable, ROOT / "docs/draw.py"], text=True)
    result = pa.table(sl.Pipeline.from_toml(ROOT / "examples/logits/sample.toml").run())
    assert printed.strip() == str(result["token"].to_pylist())


def test_any_layout_and_type_is_read():
    x = np.round(LOGITS[:50] * 4) / 4
    expected = sl.sample(x, seed=1)
    for other in (
        np.asfortranarray(x),
        x.repeat(2, 1)[:, ::2],
        x.astype(">f8"),
        x.astype(np.float16),
        x.astype(ml_dtypes.bfloat16),
        x.tolist(),
    ):
        assert np.array_equal(sl.sample(other, seed=1), expected)
    assert sl.sample(x[0], seed=1) == expected[0]
    assert sl.sample(x[:0], seed=1).shape == (0,)
    cube = x.reshape(5, 10, -1)
    assert sl.sample(cube, draws=3).shape == (5, 10, 3)
    assert np.array_equal(sl.sample(cube, temperature=0), cube.argmax(-1))
    np.testing.assert_allclose(sl.softmax(cube), softmax(cube), 1e-6)


def test_torch_tensors_are_read():
    torch = pytest.importorskip("torch")
    x = torch.from_numpy(LOGITS).bfloat16().requires_grad_()
    assert np.array_equal(sl.sample(x, seed=1), sl.sample(x.detach().float().numpy(), seed=1))
    assert np.array_equal(sl.cummax(x.T, 1)[1], x.T.cummax(1).indices)


def test_settings_may_be_arrays_and_ask_for_more_results():
    x, temperature, u = LOGITS[:99], RNG.uniform(0.5, 2, 99), RNG.random((99, 4))
    classes, logprob = sl.sample(x, temperature=temperature, uniforms=u, logprob=True)
    probabilities = softmax(x / temperature[:, None])
    assert np.array_equal(classes, (probabilities.cumsum(1)[:, None] <= u[..., None]).sum(-1))
    np.testing.assert_allclose(logprob, np.log(np.take_along_axis(probabilities, classes, 1)), 1e-6)
    assert np.array_equal(sl.score(x, classes, temperature=temperature), logprob)
    assert np.array_equal(sl.multinomial(sl.softmax_cdf(x, temperature=temperature), u), classes)
    assert [
        len(row) for row in sl.sample(weights=[[1, 0], [1, 1]], draws=2, replacement=False, at_most=True)
    ] == [1, 2]
    keys = np.array([f"user {row}" for row in range(99)])
    assert np.array_equal(sl.sample(x, seed=1, key=keys)[::-1], sl.sample(x[::-1], seed=1, key=keys[::-1]))
    assert not np.array_equal(sl.sample(x), sl.sample(x))


def test_fills_and_scans_have_numpy_shapes():
    assert sl.poisson([[0, 1e9]], (3, 2)).clip(0, 1).tolist() == [[0, 1]] * 3
    assert (sl.poisson(0), np.shape(sl.uniform()), sl.uniform((0, 3)).shape) == (0, (), (0, 3))
    cube = RNG.integers(9, size=(4, 5, 6))
    for axis in 0, 1, -1:
        values, indices = sl.cummax(cube, axis)
        assert np.array_equal(values, np.maximum.accumulate(cube, axis))
        assert np.array_equal(np.take_along_axis(cube, indices, axis), values)
        assert np.array_equal(sl.cumsum(cube, axis), cube.cumsum(axis))
    assert sl.cummin(3.0) == (3.0, 0)
    assert sl.cummax([1, 9, 2], by=["a", "b", "a"])[0].tolist() == [1, 9, 2]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sl.sample(np.array([[0.0], [np.nan]])), "row 1: the logit of class 0 is NaN"),
        (lambda: sl.sample(LOGITS, topp=0.5), "did you mean `top_p`"),
        (lambda: sl.sample(LOGITS, temperature=np.ones(2)), "has 2 rows, but must have 3000"),
        (lambda: sl.poisson(-1), "from 0 to 1e15"),
        (lambda: sl.cummax([1], axis=2), "from -1 to 0"),
    ],
)
def test_errors_are_value_errors_with_the_usual_message(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def draws_in_every_way():
    return sl.sample(LOGITS, seed=1).sum(), pa.table(sl.Pipeline(seed=1).uniform().run(9))


def test_it_works_after_a_fork():
    sl.set_threads(2)
    expected = draws_in_every_way()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(draws_in_every_way).get(60) == expected


def test_large_results_are_the_same_on_any_number_of_threads():
    logits = np.random.default_rng(1).standard_normal((3001, 5, 101), np.float32)
    calls = [
        lambda: sl.softmax_cdf(logits, dtype="float32"),
        lambda: sl.cummax(logits, axis=-1)[1],
        lambda: sl.uniform(1_500_001, dtype="float16", seed=1),
    ]
    try:
        for call in calls:
            sl.set_threads(1)
            alone = call()
            sl.set_threads(3)
            np.testing.assert_array_equal(call(), alone)
    finally:
        sl.set_threads(0)


def test_keys_keep_every_digit():
    keys = [2**62 + 1, 2**62 + 2, 2**63 + 9]
    draws = sl.uniform(key=keys, seed=1)
    assert len(set(draws)) == 3
    assert (draws == sl.uniform(key=np.array(keys, np.uint64), seed=1)).all()
    assert sl.cumsum([1, 1, 1], by=keys).tolist() == [1, 1, 1]
    with pytest.raises(TypeError, match="`key` mixes"):
        sl.uniform(key=[1, "a"], seed=1)
    with pytest.raises(ValueError, match="`key` has values"):
        sl.uniform(key=[-1, 2**63 + 9], seed=1)


def test_rows_share_draws_only_through_per():
    with pytest.raises(ValueError, match="`per`"):
        sl.uniform(key=[1, 1, 2], seed=1)
    assert sl.uniform(per=[1, 1, 2], seed=1).tolist() == sl.uniform(key=[1, 2], seed=1)[[0, 0, 1]].tolist()
    assert len(set(sl.poisson(1e6, size=4, per=[], seed=1))) == 1


def test_further_results_are_asked_for_with_true():
    with pytest.raises(TypeError, match="`logprob` must be True or False"):
        sl.sample(LOGITS, logprob=5)


def test_a_float32_threshold_means_what_was_written():
    kept = sl.sample(np.zeros(10), top_p=np.float32(0.3), draws=10, replacement=False, at_most=True)
    assert len(kept) == 3


def test_a_tensor_that_is_negated_lazily_keeps_its_sign():
    class Tensor:
        """As torch's view of the imaginary part of a conjugate, whose memory has the other sign."""

        def __init__(self, stored, sign):
            self.stored, self.sign = stored, sign
            self.__dlpack__, self.__dlpack_device__ = stored.__dlpack__, stored.__dlpack_device__

        def detach(self):
            return self

        cpu = resolve_conj = detach

        def resolve_neg(self):
            return self.sign * self.stored

    assert sl.sample(Tensor(np.array([[1.0, 50.0]]), -1), seed=1).tolist() == [0]


def test_random_broadcasts_its_parameters_as_the_step_reads_them():
    shapes = np.array([0.5, 2.0, 9.0])
    drawn = sl.random("gamma", (4, 3), shape=shapes, scale=2, seed=1)
    step = sl.Pipeline(1).random(distribution="gamma", shape="shape", scale=2)
    assert (
        drawn.ravel().tolist() == pa.table(step.run(pa.table({"shape": np.tile(shapes, 4)})))[1].to_pylist()
    )
    assert sl.random("gamma", 12, shape=0.5, scale=2, seed=1)[::3].tolist() == drawn[:, 0].tolist()
    assert sl.random("normal", uniforms=0.975) == pytest.approx(1.959963984540054, rel=1e-14)
    assert sl.random("integer", uniforms=[[0.05], [0.95]], high=[10, 100]).tolist() == [[0, 4], [9, 94]]
    assert sl.random("normal", 100, lower=8).min() >= 8
    assert sl.random("bernoulli", 0, p=0.5).shape == (0,)


def test_random_vectors_add_an_axis():
    shares = sl.random("dirichlet", (2, 5), alpha=[1, 2, 3], seed=1)
    assert shares.shape == (2, 5, 3)
    assert np.allclose(shares.sum(-1), 1)
    assert sl.random("dirichlet", alpha=np.tile([1, 2, 3], (10, 1)), seed=1).tolist() == [
        *shares.reshape(10, 3).tolist()
    ]
    means = np.array([[0, 0], [100, 200]])
    assert sl.random("multivariate_normal", mean=means, cov=np.zeros((2, 2))).tolist() == means.tolist()
    assert sl.random("multivariate_normal", mean=[0, 0], cov=np.tile(np.eye(2), (7, 1, 1))).shape == (7, 2)
