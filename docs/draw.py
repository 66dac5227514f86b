"""Reproduces a draw from the rules in reproducibility.md. Needs numpy, pyarrow and xxhash."""

from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from numpy.typing import ArrayLike
from xxhash import xxh3_64_intdigest

WORD = 2**32
LONG = 2**64


def philox(key: int, counter: list[int]) -> list[int]:
    """Philox4x32-10."""
    k0, k1 = key % WORD, key // WORD
    for _ in range(10):
        a, b = counter[0] * 0xD2511F53, counter[2] * 0xCD9E8D57
        counter = [b // WORD ^ counter[1] ^ k0, b % WORD, a // WORD ^ counter[3] ^ k1, a % WORD]
        k0, k1 = (k0 + 0x9E3779B9) % WORD, (k1 + 0xBB67AE85) % WORD
    return counter


def uniform(seed: int, stream: str, replication: int, identity: int, draw: int) -> float:
    """The uniform number of one draw of one row."""
    key = xxh3_64_intdigest(seed.to_bytes(8, "little") + replication.to_bytes(8, "little") + stream.encode())
    row, group, index = (identity // 8, 0, identity % 8) if draw == 0 else (identity, 1 + draw // 8, draw % 8)
    bits = 0
    for place in range(4):
        block = philox(key, [row % WORD, row // WORD, group, place])
        bits = bits << 16 | block[index // 2] >> 16 * (index % 2) & 0xFFFF
    return (bits >> 11) / 2.0**53


def child(parent: int, ordinal: int) -> int:
    """The identity of a row's child, or of a key with one more column."""
    z = (parent + 0x9E3779B97F4A7C15) % LONG
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % LONG
    z = (z ^ z >> 27) * 0x94D049BB133111EB % LONG
    return ((z ^ z >> 31) + ordinal) % LONG


def sample(logits: ArrayLike, u: float) -> int:
    """The class drawn, unless u is within about 1e-15 of an edge of the CDF."""
    x = np.asarray(logits, dtype=np.float64)
    cdf = np.exp(x - x.max()).cumsum()
    return int(np.searchsorted(cdf, u * cdf[-1], side="right"))


if __name__ == "__main__":
    rows = pq.read_table(Path(__file__).parents[1] / "examples/logits/distilgpt2.parquet")["logits"]
    print([sample(row, uniform(42, "token", 0, number, 0)) for number, row in enumerate(rows.to_pylist())])
