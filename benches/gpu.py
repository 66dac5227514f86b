"""Runs the self-test and the benchmark on whatever GPU is present, and then torch on the same card.

    cargo build --release && python benches/gpu.py [PATH TO sortilege]

It needs a torch that was built for that GPU.
"""

import re
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import torch

# As in `sortilege doctor --benchmark`.
ROWS, CLASSES = 8192, 50_257


def by_cdf(logits: torch.Tensor) -> torch.Tensor:
    """Inverts each row's CDF."""
    cdf = logits.softmax(1).cumsum(1)
    return torch.searchsorted(cdf, torch.rand(len(cdf), 1, device=cdf.device) * cdf[:, -1:])


def by_multinomial(logits: torch.Tensor) -> torch.Tensor:
    """torch's own sampler."""
    return torch.multinomial(logits.softmax(1), 1)


def rate(logits: torch.Tensor, sample: Callable[[torch.Tensor], torch.Tensor], rows: int) -> float:
    """The best GB/s from logits in host memory to tokens there, taking so many rows at a time."""
    times = []
    for _ in range(5):
        start = time.perf_counter()
        torch.cat([sample(piece.cuda(non_blocking=True)) for piece in logits.split(rows)]).cpu()
        times.append(time.perf_counter() - start)
    return ROWS * CLASSES * 4 / min(times) / 1e9


def main() -> None:
    """Prints each ratio beside its floor."""
    command = sys.argv[1] if len(sys.argv) > 1 else Path(__file__).parents[1] / "target/release/sortilege"
    report = subprocess.check_output([command, "doctor", "--benchmark"], text=True)
    print(report)
    if not (rates := re.findall(r"([\d.]+) GB/s", report)):
        sys.exit("There is no GPU to measure.")
    copies, ours = map(float, rates[:2])
    logits = (32 * torch.rand(64, CLASSES) - 24).repeat(ROWS // 64, 1)
    theirs = max(rate(logits, sample, rows) for sample in (by_cdf, by_multinomial) for rows in (256, ROWS))
    print(f"Against torch, at {theirs:.2f} GB/s: {ours / theirs:.2f}x (floor 2x)")
    print(f"Against pinned copies: {ours / copies:.0%} (floor 70%)")


main()
