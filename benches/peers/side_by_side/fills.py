"""Poisson counts, events and uniform values."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa
import sortilege as sl
import torch
from numpy.typing import NDArray

from .harness import Call, Result, compare, workload

COUNT = 4_000_000
RNG = np.random.default_rng(1)


def poisson_peers(rate: float | NDArray[np.float64]) -> dict[str, Call]:
    """NumPy, and MKL where it is installed."""
    peers: dict[str, Call] = {"NumPy": partial(RNG.poisson, rate, COUNT)}
    try:
        from mkl_random import MKLRandomState
    except ImportError:
        return peers
    return peers | {
        "MKL": partial(MKLRandomState(1, brng="SFMT19937").poisson, rate, COUNT, method="POISNORM")
    }


@workload
def poisson() -> Iterator[Result]:
    """One rate, and a rate for each row."""
    for rate in (10, 1000):
        ours = partial(sl.poisson, rate, COUNT, seed=1)
        yield compare(f"poisson, rate {rate:,}, per draw", COUNT, 1, ours, poisson_peers(rate))
    rates = np.exp(RNG.uniform(np.log(0.1), np.log(1000), COUNT))
    ours = partial(sl.poisson, rates, seed=1)
    yield compare("poisson, rates from 0.1 to 1,000, per draw", COUNT, 1.5, ours, poisson_peers(rates))


def numpy_events(rate: float, rows: int) -> NDArray[np.float64]:
    """Sorted times by normalized exponential gaps, which is faster than sorting."""
    counts = RNG.poisson(rate, rows) + 1
    sums, ends = RNG.standard_exponential(counts.sum()).cumsum(), counts.cumsum() - 1
    starts = np.concatenate([[0], sums[ends[:-1]]])
    return np.delete((sums - starts.repeat(counts)) / (sums[ends] - starts).repeat(counts), ends)


@workload
def events() -> Iterator[Result]:
    """Ten events a row."""
    job = sl.Pipeline(seed=1).events(rate=10).columns("events")
    peers = {"NumPy": lambda: numpy_events(10, COUNT // 10)}
    yield compare("events, per event", COUNT, 0, lambda: pa.table(job.run(COUNT // 10)), peers)


@workload
def uniform() -> Iterator[Result]:
    """Float32 in [0, 1)."""
    peers: dict[str, Call] = {
        "NumPy": lambda: RNG.random(COUNT, np.float32),
        "torch": lambda: torch.rand(COUNT),
    }
    yield compare("uniform float32", COUNT, 1.5, partial(sl.uniform, COUNT, dtype="float32", seed=1), peers)
