"""Timing, inputs and the form of a result."""

import os
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

WORK = Path(__file__).parents[1] / ".work"
RELEASE = Path(os.environ.get("CARGO_TARGET_DIR", Path(__file__).parents[3] / "target")) / "release"

THREADS = int(os.environ.get("POLARS_MAX_THREADS", "1"))

Call = Callable[[], object]


@dataclass
class Result:
    """One line of the report. The ratio is `theirs / ours`, and should reach `floor`."""

    name: str
    ours: float
    peer: str
    theirs: float
    floor: float
    unit: str = "ns"


Workload = Callable[[], Iterator[Result]]
WORKLOADS: dict[str, Workload] = {}


def workload(function: Workload) -> Workload:
    """Registers a workload under its function's name."""
    WORKLOADS[function.__name__] = function
    return function


def best(call: Call, runs: int = 5, seconds: float = 1) -> float:
    """The best time in seconds of at least `runs` calls, and of `seconds` of them."""
    times: list[float] = []
    while len(times) < runs or sum(times) < seconds:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def best_in_turns(*calls: Call, turns: int = 5) -> list[float]:
    """The best time of each call. They take turns, so that all meet the same disturbances; a slow one stops early."""
    times: list[list[float]] = [[] for _ in calls]
    for turn in range(turns):
        for call, own in zip(calls, times, strict=True):
            if turn < 3 or sum(own) < 5:
                own.append(best(call, runs=1, seconds=1 / turns))
    return [min(own) for own in times]


def compare(name: str, units: int, floor: float, ours: Call, peers: Mapping[str, Call]) -> Result:
    """Sets our time against the fastest peer's, in nanoseconds for each of `units`."""
    own, *others = best_in_turns(ours, *peers.values())
    theirs, peer = min(zip(others, peers, strict=True))
    return Result(name, own * 1e9 / units, peer, theirs * 1e9 / units, floor)


@cache
def real_logits() -> NDArray[np.float32]:
    """512 rows of distilgpt2's logits."""
    path = WORK / "distilgpt2.npy"
    if not path.exists():
        from make_logits import PROMPTS, rollouts

        np.save(path, rollouts(PROMPTS, steps=256).reshape(512, -1))
    logits: NDArray[np.float32] = np.load(path)
    return logits


def column(values: NDArray[Any]) -> pa.Array:
    """A vector or matrix as an Arrow column."""
    if values.ndim == 1:
        return pa.array(values)
    return pa.FixedSizeListArray.from_arrays(values.reshape(-1), values.shape[1])


def write_arrow(name: str, table: pa.Table, copies: int = 1, batch_rows: int | None = None) -> Path:
    """Writes `copies` copies of a table to an Arrow file in the work directory."""
    path = WORK / name
    with pa.ipc.new_file(path, table.schema) as writer:
        for _ in range(copies):
            writer.write_table(table, batch_rows)
    return path


def command(*arguments: object) -> list[str]:
    """A call of the command line that replaces its output quietly."""
    return [str(RELEASE / "sortilege"), *map(str, arguments), "--seed=1", "--overwrite", "--quiet"]


def command_call(*arguments: object) -> Call:
    """A call that runs the command line from start to exit."""
    return lambda: subprocess.run(command(*arguments), check=True)


def resident_heap(process: int) -> float:
    """A process's anonymous resident memory, in MiB. Linux only."""
    lines = Path(f"/proc/{process}/status").read_text().splitlines()
    return sum(int(line.split()[1]) for line in lines if line.startswith("RssAnon")) / 1024
