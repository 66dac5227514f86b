"""`sortilege serve` against a pyarrow Flight server that samples with NumPy, and a soak of it.

Run as a module, this is that other server.
"""

import contextlib
import itertools
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import flight

from .harness import RELEASE, THREADS, WORK, Result, column, real_logits, resident_heap, workload
from .services import numpy_sample, percentiles

PIPELINE = """seed = 1
key = "id"
step = [{ op = "sample", logits = "x" }]
sink.columns = ["id", "sample"]
"""
PIPELINED = 16


class NumpyServer(flight.FlightServerBase):  # type: ignore[misc]
    """Answers each batch as our pipeline does."""

    def do_exchange(self, context: Any, descriptor: Any, reader: Any, writer: Any) -> None:
        """One stream."""
        schema = pa.schema([("id", pa.int64()), ("sample", pa.int64())])
        writer.begin(schema)
        for batch, _ in reader:
            logits = batch["x"].values.to_numpy().reshape(len(batch), -1)
            writer.write_batch(pa.record_batch([batch["id"], numpy_sample(logits)], schema=schema))


@contextlib.contextmanager
def serving(pipeline: Path | None) -> Iterator[tuple[str, int]]:
    """The address and process of our server, or without a pipeline of the other."""
    ours = [f"{RELEASE}/sortilege", "serve", str(pipeline), "--listen=127.0.0.1:0", f"--workers={THREADS}"]
    with subprocess.Popen(
        ours if pipeline else [sys.executable, "-m", __name__], stderr=subprocess.PIPE, text=True
    ) as server:
        try:
            yield next(iter(server.stderr or [])).split()[-1], server.pid
        finally:
            server.kill()


def sampling() -> Path:
    """The file of our pipeline."""
    (pipeline := WORK / "serve.toml").write_text(PIPELINE)
    return pipeline


def requests(rows: int) -> pa.RecordBatch:
    """Rows of 200 real logits."""
    return pa.record_batch(
        {"id": np.arange(rows), "x": column(np.ascontiguousarray(real_logits()[:rows, :200]))}
    )


def connect(url: str, batch: pa.RecordBatch) -> Any:
    """The writer and reader of a stream for such batches."""
    writer, reader = flight.connect(url).do_exchange(flight.FlightDescriptor.for_command(b""))
    writer.begin(batch.schema)
    return writer, reader


def cpu_seconds(process: int) -> float:
    """The processor time of all threads of a process. Linux only."""
    return (
        sum(int(stat.read_text().split()[0]) for stat in Path(f"/proc/{process}/task").glob("*/schedstat"))
        / 1e9
    )


def measure(ours: bool, batch: pa.RecordBatch) -> list[float]:
    """In microseconds: latencies, the time for each pipelined request, and the server's share of that."""
    with serving(sampling() if ours else None) as (url, process):
        writer, reader = connect(url, batch)
        latencies = percentiles(lambda: (writer.write_batch(batch), reader.read_chunk()))
        start, used, count = time.perf_counter(), cpu_seconds(process), 20_000
        for sent in range(count + PIPELINED):
            if sent < count:
                writer.write_batch(batch)
            if sent >= PIPELINED:
                reader.read_chunk()
        spent = time.perf_counter() - start, cpu_seconds(process) - used
        writer.close()
    return [*latencies, *(seconds / count * 1e6 for seconds in spent)]


@workload
def flight_server() -> Iterator[Result]:
    """One pyarrow client on loopback."""
    for rows in 1, 256:
        ours, theirs = (measure(own, requests(rows)) for own in (True, False))
        rates = f"{PIPELINED} in flight ({1e6 / ours[2]:,.0f} and {1e6 / theirs[2]:,.0f} requests a second)"
        least = 2 if rows > 1 else 0
        names = {"median": least, "99th percentile": least, rates: least, "server's processor time": 0}
        for (name, floor), own, other in zip(names.items(), ours, theirs, strict=True):
            yield Result(f"Flight, {rows} x 200, {name}", own, "pyarrow + NumPy", other, floor, "µs")


@workload
def soak() -> Iterator[Result]:
    """Ten minutes with 32 clients, one of which never reads. It runs only when it is named."""
    if THREADS == 1 or "soak" not in sys.argv:
        return
    end, answered, heaps = time.monotonic() + 600, [], []

    def ask(url: str, batch: pa.RecordBatch) -> None:
        writer, reader = connect(url, batch)
        first = None
        for count in itertools.count():
            if time.monotonic() > end:
                writer.done_writing()
                assert reader.read_all().num_rows == 0
                return answered.append(count)
            writer.write_with_metadata(batch, str(count).encode())
            answer, number = reader.read_chunk()
            first = first or answer
            assert answer.equals(first) and len(answer) == len(batch) and int(number.to_pybytes()) == count

    def flood(url: str) -> None:
        writer, _reader = connect(url, batch := requests(256))
        with contextlib.suppress(pa.ArrowException):
            while time.monotonic() < end:
                writer.write_batch(batch)

    with serving(sampling()) as (url, process):
        threading.Thread(target=flood, args=[url], daemon=True).start()
        clients = [threading.Thread(target=ask, args=[url, requests([1, 256][n % 2])]) for n in range(31)]
        for client in clients:
            client.start()
        while any(client.is_alive() for client in clients):
            heaps.append(resident_heap(process))
            time.sleep(1)
    assert len(answered) == 31, "an answer was lost or wrong"
    name = f"soak of {sum(answered):,} answers, peak heap in the last minute"
    yield Result(name, max(heaps[-60:]), "in the second", max(heaps[60:120]), 1 / 1.2, "MiB")


if __name__ == "__main__":
    peer = NumpyServer("grpc://127.0.0.1:0")
    print(f"grpc://127.0.0.1:{peer.port}", file=sys.stderr, flush=True)
    peer.serve()
