"""Each step through Python, the command line and Flight. `cargo bench` times the same cases in Rust."""

import re
import tomllib
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import sortilege as sl

from .flight import connect, serving
from .harness import THREADS, WORK, Result, best, column, command_call, workload, write_arrow
from .jobs import EXAMPLES
from .services import percentiles
from .survey import RNG, run

ROWS, BATCH_ROWS = 1 << 21, 1 << 14


def exchange(url: str, batch: pa.RecordBatch) -> float:
    """The best time of one request."""
    writer, reader = connect(url, batch)
    seconds = best(lambda: (writer.write_batch(batch), reader.read_chunk()))
    writer.close()
    return seconds


@workload
def interfaces() -> Iterator[Result]:
    """The command line reads and writes Arrow files, and Flight is sent only the columns that are read."""
    if THREADS > 1:
        return
    x = (2 * RNG.gumbel(size=(ROWS, 32))).astype(np.float32)
    vectors = {"x": column(x), "cdf": column(np.exp(x).cumsum(1))}
    scalars = {"v": RNG.uniform(0, 10, ROWS), "at": np.arange(ROWS), "choice": np.zeros(ROWS, np.int64)}
    table = pa.table(vectors | scalars | {"event": RNG.choice(["hail", "flood"], ROWS)}).combine_chunks()
    source, file = write_arrow("steps.arrow", table, batch_rows=BATCH_ROWS), WORK / "step.toml"
    for op, (settings, kept) in tomllib.loads((Path(__file__).parents[2] / "steps.toml").read_text()).items():
        file.write_text(f"""seed = 1
            key = 'at'
            table.events = {{ path = '{EXAMPLES}/catastrophe/events.csv', label = 'event' }}
            step = [{{ op = '{op}', {settings} }}]
            sink.columns = ['{kept}']""")
        job = sl.Pipeline.from_toml(file)
        python = best(run(job, table)) * 1e9 / ROWS
        command = best(command_call("run", file, "-i", source, "-o", WORK / "stepped.arrow", "--workers", 1))
        yield Result(f"{op}, command line, per row", command * 1e9 / ROWS, "Python", python, 0)
        read = [name for name in table.column_names if name in ["at", *re.findall(r"\w+", settings)]]
        batch = table.select(read).to_batches(BATCH_ROWS)[0]
        with serving(file) as (url, _):
            yield Result(
                f"{op}, Flight, per row", exchange(url, batch) * 1e9 / BATCH_ROWS, "Python", python, 0
            )
            python = percentiles(partial(job.prepare(batch.schema).process, batch[:1]))[0]
            yield Result(f"{op}, Flight, one row", exchange(url, batch[:1]) * 1e6, "Python", python, 0, "µs")
