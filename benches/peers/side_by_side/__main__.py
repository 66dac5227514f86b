"""Prints the report, as a Markdown table."""

import sys
import warnings
from pathlib import Path

import numba
import sortilege as sl
import torch

from . import (  # noqa: F401 (they register their workloads)
    categorical,
    distributions,
    engine,
    fills,
    flight,
    interfaces,
    jobs,
    language,
    live,
    models,
    scaling,
    scans,
    services,
    survey,
)
from .harness import THREADS, WORKLOADS


def main() -> None:
    """Runs the workloads whose names contain an argument, or all."""
    for set_threads in torch.set_num_threads, numba.set_num_threads, sl.set_threads:
        set_threads(THREADS)
    warnings.filterwarnings("ignore", "The given NumPy array is not writable")
    huge_pages = Path("/sys/kernel/mm/transparent_hugepage/enabled")
    print(
        f"\n{THREADS} thread(s). Transparent huge pages:",
        huge_pages.read_text() if huge_pages.exists() else "none\n",
    )
    print("| Workload | Sortilege | Fastest peer | Ratio | Floor |\n|---|---|---|---|---|")
    for name, run in WORKLOADS.items():
        if not any(wanted in name for wanted in sys.argv[1:] or [""]):
            continue
        for row in run():
            ratio, floor = row.theirs / row.ours, f"{row.floor:.3g}x" if row.floor else "none"
            print(
                f"| {row.name} | {row.ours:.3g} {row.unit} | {row.peer} {row.theirs:.3g} {row.unit}"
                f" | {ratio:.2f}x | {floor}{' (missed)' if ratio < row.floor else ''} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
