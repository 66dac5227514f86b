"""A served table of a million entries in 10,000 groups, which takes 100,000 changes a second."""

import contextlib
import multiprocessing
import resource
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import sortilege as sl
from pyarrow import flight

from .harness import RELEASE, THREADS, WORK, Result, resident_heap, workload, write_arrow

GROUPS = 10_000
ENTRIES = 1_000_000
CHANGES = 1000
PUTS_A_SECOND = 100
ROWS = 256
PIPELINE = """
seed = 1
key = "id"
table.offers = { path = "offers.arrow", group = "region", label = "offer", weight = "weight", live = true }
step = [{ op = "sample", table = "offers", match = "region" }]
"""


def entries(numbers: Any, rng: np.random.Generator) -> pa.RecordBatch:
    """Those with these numbers, with new weights."""
    return pa.record_batch(
        {"region": numbers % GROUPS, "offer": numbers // GROUPS, "weight": rng.random(len(numbers))}
    )


def start_afresh() -> None:
    """Writes the table and the pipeline, and removes the record."""
    write_arrow("offers.arrow", pa.table(entries(np.arange(ENTRIES), np.random.default_rng(1))))
    (WORK / "live.toml").write_text(PIPELINE)
    shutil.rmtree(WORK / "record", ignore_errors=True)


def send_changes(url: str, sent: Any) -> None:
    """Keeps to the rate for as long as the server does."""
    rng = np.random.default_rng()
    batches = [entries(rng.integers(ENTRIES, size=CHANGES), rng) for _ in range(500)]
    writer, versions = flight.connect(url).do_put(
        flight.FlightDescriptor.for_path("offers"), batches[0].schema
    )
    start = time.perf_counter()
    while True:
        time.sleep(max(0, start + sent.value / PUTS_A_SECOND - time.perf_counter()))
        writer.write_batch(batches[sent.value % len(batches)])
        versions.read()
        sent.value += 1


@contextlib.contextmanager
def serving(is_changing: bool) -> Iterator[tuple[str, int, Any]]:
    """The server's address and process, and the count of batches of changes that it has taken."""
    call = [
        f"{RELEASE}/sortilege",
        "serve",
        str(WORK / "live.toml"),
        "--listen=127.0.0.1:0",
        f"--record={WORK}/record",
    ]
    context = multiprocessing.get_context("spawn")
    with subprocess.Popen(call, stderr=subprocess.PIPE, text=True) as server:
        url = next(iter(server.stderr or [])).split()[-1]
        sent = context.Value("q", 0)
        sender = context.Process(target=send_changes, args=(url, sent))
        try:
            if is_changing:
                sender.start()
                while not sent.value and sender.is_alive():
                    time.sleep(0.01)
            yield url, server.pid, sent
        finally:
            if is_changing:
                sender.kill()
            server.kill()


def ask(url: str, seconds: float, log: list[pa.RecordBatch]) -> list[float]:
    """The time of each request, of which there are about 200 a second."""
    rng = np.random.default_rng()
    requests, answers = flight.connect(url).do_exchange(flight.FlightDescriptor.for_path("picks"))
    requests.begin(pa.schema({"id": pa.int64(), "region": pa.int64()}))
    times = []
    end = time.perf_counter() + seconds
    while time.perf_counter() < end:
        batch = pa.record_batch(
            {"id": np.arange(ROWS) + ROWS * len(log), "region": rng.integers(GROUPS, size=ROWS)}
        )
        start = time.perf_counter()
        requests.write_batch(batch)
        log.append(answers.read_chunk().data)
        times.append(time.perf_counter() - start)
        time.sleep(rng.exponential(0.005))
    return times


@workload
def live_table() -> Iterator[Result]:
    """Requests of 256 rows, with and without the changes."""
    if THREADS == 1:
        return
    start_afresh()
    with serving(is_changing=False) as (url, _, _):
        still = ask(url, 15, [])
    with serving(is_changing=True) as (url, _, sent):
        before = sent.value
        changing = ask(url, 15, [])
        rate = (sent.value - before) * CHANGES / 15
    for percentile, floor in (50, 0), (99, 1 / 1.5):
        ours, theirs = (float(np.percentile(times, percentile)) * 1e6 for times in (changing, still))
        yield Result(
            f"percentile {percentile} at {rate:,.0f} changes a second", ours, "still", theirs, floor, "µs"
        )


@workload
def endurance() -> Iterator[Result]:
    """Ten minutes with three kills, and then a replay of every answer. It runs only when it is named."""
    if THREADS == 1 or "endurance" not in sys.argv:
        return
    start_afresh()
    log: list[pa.RecordBatch] = []
    heaps = []
    for _ in range(4):
        with serving(is_changing=True) as (url, process, _):
            for _ in range(5):
                ask(url, 30, log)
                heaps.append(resident_heap(process))
    answers = pa.Table.from_batches(log).drop_columns("error")
    changes = ENTRIES + CHANGES * pc.max(answers["offers_version"]).as_py()
    roles: dict[str, Any] = {"group": "region", "label": "offer", "weight": "weight", "time": "version"}
    job = sl.Pipeline(seed=1, key="id").table("offers", WORK / "record/offers", **roles)
    job = job.sample(table="offers", match="region", as_of="offers_version", stream="sample", output="again")
    counts = job.aggregate(columns={"same": "count() filter (where again = sample)"}).run(answers).to_arrow()
    different = len(answers) - counts["same"][0].as_py()
    name = f"heap in a soak of {changes:,} changes, where {different} of {len(answers):,} answers replay differently"
    yield Result(name, max(heaps[-5:]), "its first quarter", max(heaps[:5]), 0.9, "MiB")
    peak = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / changes
    yield Result("peak memory of that replay, per change", peak, "its record", 32, 0, "bytes")
