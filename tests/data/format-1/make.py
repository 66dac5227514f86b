"""Has commit 8d3bc39 write the checkpoints and outputs in this directory.

Usage: make.py SORTILEGE LIBFAULTS, both built from that commit. Each job is killed in the middle, and
`expected` holds what that commit gave for the jobs whose results were right.
"""

import os
import re
import shutil
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

ROWS = 120
# Their results have been mended since, so they are compared with an uninterrupted run instead.
MENDED = {"decimals", "replications", "decimal-windows"}
ALL = (
    "n = 'count()', known = 'count(x)', texts = 'count(user)', whole = 'sum(count)', wild = 'sum(wild)', "
    "mean = 'mean(x)', low = 'min(x)', high = 'max(count)', big = 'max(large)', "
    "mid = 'median(x)', rank = 'quantile(large, 0.9)'"
)
MONEY = (
    "n = 'count(price)', total = 'sum(price)', mean = 'mean(price)', "
    "low = 'min(price)', mid = 'median(price)'"
)
WINDOW = "window = { time = 'at', size = 50, slide = 15 }"
JOBS = {
    "scans": [
        "op = 'cumsum', input = 'count', output = 'a'",
        "op = 'cumsum', input = 'x', by = 'user', output = 'b'",
        "op = 'cummax', input = 'x', by = ['user', 'kind'], index = 'i', output = 'c'",
        "op = 'cummin', input = 'logits', by = 'kind', index = 'j', output = 'd'",
        "op = 'cumsum', input = 'logits', output = 'e'",
        "op = 'cummax', input = 'price', output = 'f'",
    ],
    "decimals": ["op = 'cumsum', input = 'price', by = 'kind'"],
    "groups": ["op = 'sample', logits = 'x', group = 'visit', draws = 3, counts = 'times'"],
    "whole": [f"op = 'aggregate', by = ['kind', 'user'], columns = {{ {ALL} }}"],
    "whole-decimals": [f"op = 'aggregate', columns = {{ {MONEY} }}"],
    "windows": [f"op = 'aggregate', by = 'kind', {WINDOW}, columns = {{ {ALL} }}"],
    "decimal-windows": [f"op = 'aggregate', {WINDOW}, columns = {{ {MONEY} }}"],
    "events": [
        "op = 'events', rate = 0.7, keep_empty = true",
        "op = 'uniform'",
        "op = 'aggregate', by = 'visit', columns = { n = 'count()', loss = 'sum(uniform)' }",
    ],
    "replications": [
        "op = 'cumsum', input = 'count', by = 'kind'",
        f"op = 'aggregate', by = 'replication', {WINDOW}, columns = {{ top = 'max(cumsum)' }}",
        "op = 'cumsum', input = 'top', output = 'tops'",
    ],
    "keyed": ["op = 'poisson', rate = 'x'", "op = 'sample', logits = 'logits'"],
    "processes": ["op = 'cumsum', input = 'count', by = 'user'"],
    **{
        name: [f"op = 'uniform', generator = '{name}'"]
        for name in ["mt19937", "mt19937_64", "rocrand_philox", "mrg32k3a"]
    },
}
SETTINGS = {"keyed": "key = 'at'\non_error = 'null'\n", "replications": "source.replications = 2\n"}
COLUMNS = {
    "scans": ["at", *"abcdefij"],
    "decimals": ["at", "cumsum"],
    "groups": ["at", "times"],
    "keyed": ["at", "poisson", "sample", "error"],
    "processes": ["at", "cumsum"],
    **{name: ["uniform"] for name in ["mt19937", "mt19937_64", "rocrand_philox", "mrg32k3a"]},
}


def write_input() -> None:
    random = np.random.default_rng(1)
    rows = np.arange(ROWS)
    table = {
        "at": rows,
        "visit": rows // 17,
        "user": [f"user {user}" for user in random.integers(0, 5, ROWS)],
        "kind": pa.array(random.choice(["a", "b"], ROWS)).dictionary_encode(),
        "count": random.integers(-9, 99, ROWS),
        "large": random.integers(0, 2**40, ROWS, dtype=np.uint64),
        "x": pa.array(random.normal(1, 1, ROWS).round(3), mask=rows % 11 == 5),
        "wild": 10.0 ** random.integers(-200, 200, ROWS),
        "price": pa.array([Decimal(int(n)) / 4 for n in random.integers(1, 99, ROWS)], pa.decimal128(9, 2)),
        "logits": pa.FixedSizeListArray.from_arrays(random.normal(size=2 * ROWS).round(2), 2),
    }
    pq.write_table(pa.table(table), "input.parquet", row_group_size=20)


def run(arguments: str, crash_at: int | None = None) -> subprocess.CompletedProcess[str]:
    faults = {"LD_PRELOAD": sys.argv[2], "CRASH_AT": str(crash_at)} if crash_at else {}
    command = [sys.argv[1], *arguments.split()]
    return subprocess.run(command, env=os.environ | faults, capture_output=True, text=True, check=False)


def interrupt(name: str, options: str, wanted: range) -> None:
    """Kills the job later and later, until a copy of it resumes after a number of rows in `wanted`."""
    command = f"run {name}.toml --checkpoint saved/{name} --checkpoint-every 1ms {options}"
    for crash_at in [*range(4, 40)] * 3:
        for directory in (f"saved/{name}", f"out/{name}"):
            shutil.rmtree(directory, ignore_errors=True)
        if run(command, crash_at).returncode == 0:
            continue
        for directory in ("saved", "out"):
            shutil.copytree(directory, f"{directory}.kept")
        resumed = re.search(r"resuming after (\d+)", run(command).stderr)
        for directory in ("saved", "out"):
            shutil.rmtree(directory)
            os.rename(f"{directory}.kept", directory)
        if resumed and int(resumed[1]) in wanted:
            return
    raise RuntimeError(f"{name} was never caught")


def write_job(name: str, steps: list[str]) -> None:
    columns = f", columns = {COLUMNS[name]}" if name in COLUMNS else ""
    Path(f"{name}.toml").write_text(
        f"seed = 1\n{SETTINGS.get(name, '')}source.path = 'input.parquet'\n"
        + "step = [\n"
        + "".join(f"  {{ {step} }},\n" for step in steps)
        + f"]\nsink = {{ path = 'out/{name}/', format = 'csv'{columns} }}\n"
    )


os.chdir(Path(__file__).parent)
write_input()
for directory in ("expected", "outputs", "out", "saved"):
    shutil.rmtree(directory, ignore_errors=True)
    os.mkdir(directory)
for name, steps in {**JOBS, "unpublished": JOBS["whole"]}.items():
    write_job(name, steps)
    if name not in MENDED:
        run(f"run {name}.toml -o expected/{name}.csv").check_returncode()
    options = "--batch-rows 1 --workers 2" + " --processes 2" * (name == "processes")
    interrupt(name, options, range(ROWS, ROWS + 1) if name == "unpublished" else range(40, 101))
for output in ["a.parquet", "a.arrow", "a.arrows", "a.csv", "a.tsv", "a.jsonl", "parts/"]:
    run(
        f"run keyed.toml -o outputs/{output} --format {Path(output).suffix[1:] or 'parquet'}"
    ).check_returncode()
