"""Whole jobs, and what the engine adds to the kernels."""

import subprocess
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import sortilege as sl
import torch

from . import careful
from .harness import (
    THREADS,
    WORK,
    Result,
    column,
    command,
    command_call,
    compare,
    real_logits,
    resident_heap,
    workload,
    write_arrow,
)
from .scaling import exchanged, in_parts

COPIES = 20
SAMPLE = ("--logits", "logits", "-o", WORK / "tokens.arrow")


def torch_job(source: Path) -> None:
    """Maps the file, and samples it batch by batch on two threads."""
    reader = pa.ipc.open_file(pa.memory_map(str(source)))
    tokens = []
    for index in range(reader.num_record_batches):
        logits = reader.get_batch(index)["logits"]
        matrix = logits.values.to_numpy().reshape(len(logits), -1)
        tokens.append(careful.sample(torch.from_numpy(matrix)).numpy().ravel())
    write_arrow("tokens.arrow", pa.table({"token": np.concatenate(tokens)}))


def tenfold(file: Path) -> list[Path]:
    """Ten links to a file."""
    links = [WORK / f"link{index}.arrow" for index in range(10)]
    for link in links:
        link.unlink(missing_ok=True)
        link.symlink_to(file)
    return links


def peak_heap(*arguments: object) -> float:
    """The most anonymous resident memory seen while the command runs, in MiB. Linux only."""
    peak = 0.0
    with subprocess.Popen(command(*arguments)) as process:
        while process.poll() is None:
            peak = max(peak, resident_heap(process.pid))
            time.sleep(0.0005)
    return peak


@workload
def whole_job() -> Iterator[Result]:
    """2 GB of real logits, from an Arrow file to tokens in another."""
    if THREADS == 1:
        return
    table = pa.table({"logits": column(real_logits())})
    large = write_arrow("large.arrow", table, COPIES, batch_rows=64)
    units = real_logits().size * COPIES
    one, two = (command_call("sample", large, *SAMPLE, "--workers", count) for count in (1, 2))
    peers = {"pyarrow + torch": lambda: torch_job(large)}
    yield compare("2 GB file to tokens on 2 cores, per logit", units, 6, two, peers)
    yield compare("the same, two workers against one", units, 1.7, two, {"one worker": one})
    more, single = peak_heap("sample", *tenfold(large), *SAMPLE), peak_heap("sample", large, *SAMPLE)
    yield Result("peak heap at 20 GB", more, "at 2 GB", single, 1 / 1.2, "MiB")


@workload
def parquet_job() -> Iterator[Result]:
    """Real logits from a Parquet file with pyarrow's defaults, in four row groups."""
    if THREADS == 1:
        return
    path = WORK / "logits.parquet"
    table = pa.table({"logits": column(real_logits())})
    pq.write_table(pa.concat_tables([table] * 4), path, row_group_size=len(table))
    peers = {"Polars, only reading": lambda: pl.read_parquet(path)}
    yield compare(
        "Parquet to tokens, per logit",
        4 * real_logits().size,
        1,
        command_call("sample", path, *SAMPLE),
        peers,
    )


@workload
def overhead() -> Iterator[Result]:
    """The dataflow against its kernels alone, on 1 GB in memory."""
    logits = np.tile(real_logits(), (10, 1))
    table, job = pa.table({"x": column(logits)}), sl.Pipeline(seed=1).sample(logits="x").columns("sample")
    peers = {"kernels alone": lambda: sl.sample(logits, seed=1)}
    yield compare(
        "a run on 1 GB in memory, per logit", logits.size, 1 / 1.15, lambda: pa.table(job.run(table)), peers
    )


@workload
def cluster() -> Iterator[Result]:
    """Two processes and checkpoints, on 20 GB of logits and on the records of 10,000 keys in 64M rows."""
    if THREADS == 1:
        return
    large = write_arrow("large.arrow", pa.table({"logits": column(real_logits())}), COPIES, batch_rows=64)
    rng, rows = np.random.default_rng(1), 64_000_000
    keyed = pa.table(
        {"x": rng.standard_normal(rows // 64, np.float32), "k": rng.integers(10_000, size=rows // 64)}
    )
    plain = ("sample", *tenfold(large), "--logits", "logits")
    steps = '{ op = "cummax", input = "x", by = "k" }, { op = "filter", where = "x = cummax" }'
    (records := WORK / "records.toml").write_text(f"step = [{steps}]")
    scan = ("run", records, "-i", write_arrow("keyed.arrow", keyed, 64))
    for name, job, units, floor in (
        ("logits", plain, real_logits().size * COPIES * 10, 1.7),
        ("keyed", scan, rows, 0),
    ):
        arguments: list[object] = [*job, "--workers", 1]
        one, two = (partial(in_parts, arguments, count) for count in (1, 2))
        label = f"{name}, two processes ({exchanged(two()):.3g} bytes exchanged a row)"
        yield compare(label, units, floor, two, {"one process": one})
        for every, floor in ("10s", 1 / 1.05), ("1s", 0):
            saving = [*arguments, "--checkpoint", WORK / "checkpoint", "--checkpoint-every", every]
            yield compare(
                f"{name}, checkpoints every {every}",
                units,
                floor,
                partial(in_parts, saving, 1),
                {"none": one},
            )
