"""Draws from logits."""

from collections.abc import Iterator
from functools import partial

import numba
import numpy as np
import sortilege as sl
import torch
from numpy.typing import NDArray
from scipy.special import softmax
from scipy.stats.sampling import DiscreteAliasUrn

from . import careful
from .harness import THREADS, Call, Result, compare, real_logits, workload

Matrix = NDArray[np.float32]
BLOCKS = 16
RNG = np.random.default_rng(1)


def sample_loop(logits: Matrix, uniforms: NDArray[np.float64]) -> NDArray[np.int32]:
    """The loop that one would write by hand."""
    rows, classes = logits.shape
    out = np.empty(rows, np.int32)
    for block in numba.prange(BLOCKS):
        cdf = np.empty(classes, np.float32)
        for row in range(block * rows // BLOCKS, (block + 1) * rows // BLOCKS):
            largest = logits[row, 0]
            for at in range(classes):
                largest = max(largest, logits[row, at])
            total = np.float32(0)
            for at in range(classes):
                total += np.exp(logits[row, at] - largest)
                cdf[at] = total
            out[row] = np.searchsorted(cdf, np.float32(uniforms[row]) * total, side="right")
    return out


numba_sample = numba.njit(fastmath=True, parallel=THREADS > 1)(sample_loop)


def one_draw(name: str, logits: Matrix, floor: float) -> Result:
    """One draw from each row."""
    peers: dict[str, Call] = {
        "Numba": lambda: numba_sample(logits, RNG.random(len(logits))),
        "torch": lambda: careful.sample(torch.from_numpy(logits)),
    }
    ours = partial(sl.sample, logits, seed=1)
    return compare(f"sample, {name}, per logit", logits.size, floor, ours, peers)


@workload
def sample() -> Iterator[Result]:
    """Wide and narrow rows."""
    flat = real_logits().reshape(-1)
    yield one_draw("512 x 50,257", real_logits(), 5)
    yield one_draw("500k x 32", flat[:16_000_000].reshape(-1, 32), 3)
    yield one_draw("2M x 5", flat[:10_000_000].reshape(-1, 5), 3)


@workload
def many_draws() -> Iterator[Result]:
    """100,000 draws from each row."""
    logits, draws = np.ascontiguousarray(real_logits()[::8, :4096]), 100_000
    peers: dict[str, Call] = {
        "SciPy": lambda: [DiscreteAliasUrn(p, random_state=RNG).rvs(draws) for p in softmax(logits, 1)],
        "torch": lambda: careful.search(torch.from_numpy(logits).softmax(1), draws),
    }
    ours = partial(sl.sample, logits, seed=1, draws=draws)
    yield compare("100k draws from 4,096 classes, per draw", len(logits) * draws, 3, ours, peers)


def torch_top_k(logits: torch.Tensor, k: int) -> torch.Tensor:
    """One draw among each row's k largest."""
    values, indices = logits.topk(k, sorted=False)
    return indices.gather(1, careful.search(values.softmax(1)))


def numpy_top_p(logits: Matrix, p: float) -> list[int]:
    """Sorts values only, which is faster than sorting indices, and then finds the one drawn."""
    tokens = []
    for row in logits:
        descending = np.sort(row)[::-1]
        cdf = np.exp(descending - descending[0]).cumsum()
        kept = cdf[np.searchsorted(cdf, p * cdf[-1])]
        tokens.append(int((row == descending[np.searchsorted(cdf, kept * RNG.random())]).argmax()))
    return tokens


@workload
def truncation() -> Iterator[Result]:
    """Top-k and top-p on wide rows."""
    logits = real_logits()
    peers: dict[str, Call] = {"torch": lambda: torch_top_k(torch.from_numpy(logits), 50)}
    ours = partial(sl.sample, logits, seed=1, top_k=50)
    yield compare("top-k 50, per logit", logits.size, 3, ours, peers)
    ours = partial(sl.sample, logits, seed=1, top_p=0.9)
    yield compare("top-p 0.9, per logit", logits.size, 10, ours, {"NumPy": lambda: numpy_top_p(logits, 0.9)})
