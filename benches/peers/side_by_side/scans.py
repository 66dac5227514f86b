"""Running maxima."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import polars as pl
import sortilege as sl
import torch

from .harness import Result, compare, workload


@workload
def cummax() -> Iterator[Result]:
    """Down one column, down a matrix, and by key."""
    rng = np.random.default_rng(1)
    values = rng.standard_normal(16_000_000, np.float32)
    for name, x, floor in ("16M", values, 2.5), ("down 4,000 x 4,000", values.reshape(4000, -1), 10):
        ours = partial(sl.cummax, x)
        peers = {"torch": partial(torch.from_numpy(x).cummax, 0)}
        yield compare(f"cummax with indices, {name}", x.size, floor, ours, peers)
    keys = rng.integers(10_000, size=len(values))
    frame = pl.DataFrame({"x": values, "k": keys})
    ours = partial(sl.cummax, values, by=keys)
    peers = {"Polars": partial(frame.select, pl.col("x").cum_max().over("k"))}
    yield compare("cummax by 10,000 keys, per row", len(keys), 5, ours, peers)
