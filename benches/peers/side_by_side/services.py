"""Small calls, as a service makes them."""

import time
from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa
import sortilege as sl
from numpy.typing import NDArray

from .harness import Call, Result, column, real_logits, workload

RNG = np.random.default_rng(1)


def percentiles(call: Call) -> NDArray[np.float64]:
    """The median and 99th percentile of one call, in microseconds."""
    times = []
    for _ in range(20_000):
        start = time.perf_counter_ns()
        call()
        times.append(time.perf_counter_ns() - start)
    return np.percentile(times, [50, 99]) / 1000


def numpy_sample(logits: NDArray[np.float32]) -> object:
    """Inverts each row's CDF."""
    cdf = np.exp(logits - logits.max(1, keepdims=True)).cumsum(1)
    return (cdf > RNG.random((len(cdf), 1), np.float32) * cdf[:, -1:]).argmax(1)


@workload
def small_calls() -> Iterator[Result]:
    """One function call, and `process` with 200 candidates a row."""
    logits = np.ascontiguousarray(real_logits()[:256, :200])
    ours, theirs = (
        percentiles(partial(sl.sample, logits[:1], seed=1)),
        percentiles(partial(numpy_sample, logits[:1])),
    )
    yield Result("one call, 1 x 200 logits, median", ours[0], "NumPy", theirs[0], 4, "µs")
    for rows in 1, 256:
        batch = pa.record_batch({"x": column(logits[:rows])})
        prepared = sl.Pipeline(seed=1).sample(logits="x").columns("sample").prepare(batch.schema)
        times = (
            percentiles(partial(prepared.process, batch)),
            percentiles(partial(numpy_sample, logits[:rows])),
        )
        for name, own, other in zip(("median", "99th percentile"), *times, strict=True):
            yield Result(f"`process`, {rows} x 200 logits, {name}", own, "NumPy", other, 1, "µs")
