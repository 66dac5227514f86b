"""Steps with state, on more workers and processes, and beside DuckDB and Polars."""

import re
import shutil
import subprocess
from collections.abc import Iterator
from functools import cache, partial

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import sortilege as sl

from .harness import THREADS, WORK, Call, Result, best_in_turns, command, compare, workload, write_arrow

ROWS = 20_000_000
TOTALS = {"total": "sum(x)", "n": "count()"}


@cache
def keyed_rows(rows: int = ROWS) -> pa.Table:
    """Times, values, a thousand keys, three million keys, and groups of twenty rows."""
    rng = np.random.default_rng(1)
    times = np.arange(rows)
    keys = {"few": rng.integers(1000, size=rows), "many": rng.integers(3_000_000, size=rows)}
    return pa.table({"t": times, "x": rng.random(rows), **keys, "g": times // 20})


def collect(job: sl.Pipeline, table: pa.Table, workers: int = THREADS, memory: int | None = None) -> pa.Table:
    """Runs a job from memory to memory."""
    return pa.table(job.run(table, workers=workers, memory=memory))


def query(table: pa.Table, text: str) -> pa.Table:
    """DuckDB's answer, for a table called `rows`."""
    connection = duckdb.connect(config={"threads": THREADS})
    connection.register("rows", table)
    return connection.sql(text).to_arrow_table()


@workload
def sharded_state() -> Iterator[Result]:
    """From memory, on two cores."""
    if THREADS == 1:
        return
    table = keyed_rows()
    for key in "few", "many":
        job = sl.Pipeline().aggregate(by=key, columns=TOTALS)
        two = partial(collect, job, table)
        name = f"aggregate by {key} keys, per row"
        yield compare(name, ROWS, 1.5, two, {"one worker": partial(collect, job, table, 1)})
        text = f"select {key}, sum(x), count(*) from rows group by 1 order by 1"
        yield compare(name, ROWS, 1, two, {"DuckDB": partial(query, table, text)})
    frame = pl.DataFrame(table)
    windows = {"time": "t", "size": 40_000, "slide": 10_000}
    job = sl.Pipeline().aggregate(by="few", window=windows, columns={"mean": "mean(x)"})
    sliding = frame.lazy().group_by_dynamic("t", every="10000i", period="40000i", group_by="few")
    polars = {"Polars": sliding.agg(pl.col("x").mean()).collect}
    yield compare("sliding mean by 1,000 keys, per row", ROWS, 1, partial(collect, job, table), polars)
    narrow = table.select(["t", "x"])
    ours = partial(collect, sl.Pipeline().sort(by="x"), narrow, memory=8 << 30)
    sorts = {
        "Polars": partial(frame.select("t", "x").sort, "x", maintain_order=True),
        "DuckDB": partial(query, narrow, "select * from rows order by x"),
    }
    yield compare("sort in memory, per row", ROWS, 0.7, ours, sorts)


@workload
def sampled_rows() -> Iterator[Result]:
    """From memory, on two cores."""
    if THREADS == 1:
        return
    rows = keyed_rows()
    table = pa.table({"t": rows["t"], "x": rows["x"], "key": rows["few"].to_numpy() % 100})
    frame = pl.DataFrame(table)
    rng = np.random.default_rng(1)

    def polars_take() -> object:
        raced = frame.with_columns(time=pl.Series(rng.standard_exponential(ROWS)) / pl.col("x"))
        return raced.group_by("key").agg(pl.col("t", "x").bottom_k_by("time", 1000))

    text = "select key, arg_min((t, x), -ln(1 - random()) / x, 1000) from rows group by key"
    ours = partial(collect, sl.Pipeline(seed=1).take(n=1000, by="key", weight="x"), table)
    peers: dict[str, Call] = {"Polars": polars_take, "DuckDB": partial(query, table, text)}
    yield compare("take 1,000 for each of 100 keys, weighted, per row", ROWS, 4, ours, peers)
    peers = {
        "Polars": partial(frame.sample, fraction=1.0, shuffle=True),
        "DuckDB": partial(query, table, "select * from rows order by random()"),
    }
    shuffled = partial(collect, sl.Pipeline(seed=1).shuffle(), table, memory=8 << 30)
    yield compare("shuffle in memory, per row", ROWS, 1, shuffled, peers)


def in_parts(arguments: list[object], processes: int) -> str:
    """Runs a job afresh, and gives its summary."""
    shutil.rmtree(WORK / "checkpoint", ignore_errors=True)
    call = [
        part
        for part in command(*arguments, "--processes", processes, "-o", f"{WORK}/parts/")
        if part != "--quiet"
    ]
    return subprocess.run(call, check=True, capture_output=True, text=True).stderr


def exchanged(summary: str) -> float:
    """The bytes that a run's processes have exchanged for each row."""
    counts = {
        noun: int(count.replace(",", "")) for count, noun in re.findall(r"(\d[\d,]*) (\w+)", summary)[::-1]
    }
    return counts.get("bytes", 0) / counts["rows"]


def side_by_side(arguments: list[object]) -> None:
    """Runs a whole job twice at once, which shows the most that a second process can gain on this machine."""
    jobs = [subprocess.Popen(command(*arguments, "-o", f"{WORK}/parts{number}/")) for number in range(2)]
    statuses = [job.wait() for job in jobs]
    if any(statuses):
        raise RuntimeError("a job has failed")


@workload
def sharded_processes() -> Iterator[Result]:
    """From an Arrow file to Arrow parts, with one worker in each process."""
    if THREADS > 1:
        yield from on_two_processes(ROWS)
        yield from on_two_processes(2 * ROWS)


def on_two_processes(rows: int) -> Iterator[Result]:
    """The cost of starting and merging does not grow with the rows, so their number matters."""
    file = write_arrow("scaling.arrow", keyed_rows(rows), batch_rows=65_536)
    windows = "--window time=t --window size=40000 --window slide=10000 "
    for name, job in {
        "aggregate by few keys": "aggregate --by few --columns total=sum(x) --columns n=count()",
        "aggregate by many keys": "aggregate --by many --columns total=sum(x) --columns n=count()",
        "medians by few keys": "aggregate --by few --columns middle=median(x)",
        "sliding mean": f"aggregate --by few --columns mean=mean(x) {windows}",
        "sample with group": "sample --weights x --group g",
        "shuffle": "shuffle --memory=4GiB",
    }.items():
        arguments = [*job.split(), file, "--format=arrow", "--workers=1"]
        calls: list[Call] = [partial(in_parts, arguments, count) for count in (1, 2)]
        has_floor = name not in ("sliding mean", "shuffle")
        calls += [partial(side_by_side, arguments)] if has_floor else []
        one, two, *separate = (seconds * 1e9 / rows for seconds in best_in_turns(*calls))
        job_name = f"{name}, {rows // 1_000_000}M rows"
        label = f"{job_name}, two processes ({exchanged(in_parts(arguments, 2)):.3g} bytes exchanged a row)"
        yield Result(label, two, "one process", one, 1.5 if has_floor else 0)
        for both in separate:
            yield Result(f"{job_name}, two separate jobs at once", both / 2, "one process", one, 0)
