"""Every step on shapes and types that have no floor of their own. The goal for each is 2x."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
import sortilege as sl
import torch

from . import careful
from .harness import THREADS, WORK, Call, Result, column, command_call, compare, workload
from .services import numpy_sample

RNG = np.random.default_rng(1)
VALUES, ROWS = 1 << 23, 1 << 21
CORES = "one core" if THREADS == 1 else "two cores"


def logits(classes: int, dtype: Any = np.float32) -> Any:
    """Rows with a few large values."""
    return (2 * RNG.gumbel(size=(VALUES // classes, classes))).astype(dtype)


def widened_sample(tensor: Any) -> object:
    """Torch's sums in float16 are too coarse."""
    return careful.sample(tensor.float())


def events() -> pl.DataFrame:
    """Rows of 50,000 users. Both sides get the text as views, which is how Polars holds it."""
    users = pl.Series([f"user-{n:07}" for n in range(50_000)])
    return pl.DataFrame(
        {"user": users[RNG.integers(50_000, size=ROWS)], "x": RNG.random(ROWS), "at": np.arange(ROWS)}
    )


def run(pipeline: sl.Pipeline, table: pa.Table) -> Any:
    """A call that runs a pipeline in memory."""
    return lambda: pa.table(pipeline.run(table, workers=THREADS))


@workload
def survey_vectors() -> Iterator[Result]:
    """Class counts, types, layouts and settings."""
    if THREADS > 1:
        return
    for classes, dtype in (2, "f4"), (17, "f8"), (700, "f4"), (262_144, "f4"), (4096, "f2"):
        x = logits(classes, dtype)
        tensor, name = torch.from_numpy(x), f"{classes:,} {x.dtype}, per logit"
        peers: dict[str, Call] = {
            "torch": partial(widened_sample, tensor),
            "NumPy": partial(numpy_sample, x),
        }
        yield compare(f"sample, {name}", x.size, 0, partial(sl.sample, x, seed=1), peers)
        yield compare(
            f"softmax, {name}", x.size, 0, partial(sl.softmax, x), {"torch": partial(tensor.softmax, 1)}
        )
    for classes in 20, 32_768:
        yield from settings(logits(classes))
    lengths = RNG.integers(1, 40, VALUES // 20)
    offsets, flat = np.append(0, lengths.cumsum()), logits(1)[:, 0].repeat(2)[: lengths.sum()]
    missing = RNG.random(len(flat)) < 0.1
    missing[offsets[:-1]] = False
    ragged = pa.ListArray.from_arrays(offsets.astype(np.int32), pa.array(flat, mask=missing))

    def numpy_ragged() -> object:
        cdf = np.append(0, np.where(missing, 0, np.exp(flat)).cumsum(dtype=np.float64))
        low, high = cdf[offsets[:-1]], cdf[offsets[1:]]
        return np.searchsorted(cdf, low + RNG.random(len(low)) * (high - low)) - offsets[:-1]

    yield compare(
        "sample, ragged with nulls, per logit",
        len(flat),
        0,
        partial(sl.sample, ragged),
        {"NumPy": numpy_ragged},
    )


def settings(x: Any) -> Iterator[Result]:
    """What else is asked of logits."""
    tensor, name = torch.from_numpy(x), f"{x.shape[1]:,} float32, per logit"
    choice, cdf = torch.zeros(len(x), 1, dtype=torch.int64), tensor.softmax(1).cumsum(1)
    cases: dict[str, tuple[Call, Call]] = {
        "sample with logprob": (
            partial(sl.sample, x, logprob=True),
            lambda: careful.sample(tensor, logprob=True),
        ),
        "5 without replacement": (
            partial(sl.sample, x, draws=5, replacement=False),
            lambda: tensor.softmax(1).multinomial(5),
        ),
        "gumbel": (
            partial(sl.sample, x, method="gumbel"),
            lambda: (tensor - torch.rand_like(tensor).log_().neg_().log_()).argmax(1),
        ),
        "score": (
            partial(sl.score, x, choice.numpy()[:, 0]),
            lambda: tensor.log_softmax(1).gather(1, choice),
        ),
        "multinomial": (partial(sl.multinomial, cdf), lambda: torch.searchsorted(cdf, torch.rand(len(x), 1))),
        "cumsum along rows": (partial(sl.cumsum, x, axis=1), partial(tensor.cumsum, 1, dtype=torch.float64)),
    }
    for case, (ours, theirs) in cases.items():
        yield compare(f"{case}, {name}", x.size, 0, ours, {"torch": theirs})


@workload
def survey_tables() -> Iterator[Result]:
    """The other steps, with string keys."""
    if THREADS > 1:
        return
    frame = events()
    table, job, x = pa.table(frame), sl.Pipeline(seed=1), pl.col("x")
    names = frame.select("user").unique().sort("user").with_columns(price=pl.int_range(pl.len()) / 100)
    window = {"time": "at", "size": 1000, "slide": 250}
    cases: dict[str, tuple[sl.Pipeline, Call]] = {
        "cumsum by string": (
            job.cumsum(input="x", by="user"),
            lambda: frame.with_columns(y=x.cum_sum().over("user")),
        ),
        "aggregate by string": (
            job.aggregate(by="user", columns={"n": "count()", "m": "mean(x)"}),
            lambda: frame.group_by("user").agg(pl.len(), x.mean()).sort("user"),
        ),
        "quantile": (
            job.aggregate(columns={"q": "quantile(x, 0.99)"}),
            lambda: frame.select(x.quantile(0.99, "linear")),
        ),
        "sliding mean": (
            job.aggregate(window=window, columns={"m": "mean(x)"}),
            lambda: frame.group_by_dynamic("at", every="250i", period="1000i").agg(x.mean()),
        ),
        "lookup by string": (
            job.table("t", names, label="user").lookup(table="t", match="user"),
            lambda: frame.join(names, "user", "left", maintain_order="left"),
        ),
        "derive": (
            job.derive(columns={"y": "exp(x) * 2 + at"}),
            lambda: frame.with_columns(y=x.exp() * 2 + pl.col("at")),
        ),
        "normal": (job.random(distribution="normal"), partial(RNG.standard_normal, ROWS)),
        "gamma": (job.random(distribution="gamma", shape=2.5), partial(RNG.gamma, 2.5, 1, ROWS)),
    }
    for case, (ours, theirs) in cases.items():
        yield compare(
            f"{case}, per row",
            ROWS,
            0,
            run(ours, table),
            {"NumPy" if isinstance(theirs, partial) else "Polars": theirs},
        )


@workload
def survey_rows() -> Iterator[Result]:
    """Steps that drop or repeat rows. Their floors are for two cores."""
    frame = events()
    lists = pa.table({"at": np.arange(VALUES // 8), "x": column(logits(8))})
    ours = run(sl.Pipeline().filter(where="x > 0.5"), pa.table(frame))
    theirs: Call = partial(frame.filter, pl.col("x") > 0.5)
    yield compare(f"filter on {CORES}, per row", ROWS, THREADS - 1, ours, {"Polars": theirs})
    ours = run(sl.Pipeline().explode(input="x"), lists)
    theirs = partial(pl.DataFrame(lists).explode, "x")
    yield compare(f"explode on {CORES}, per element", VALUES, THREADS - 1, ours, {"Polars": theirs})


@workload
def survey_files() -> Iterator[Result]:
    """From file to file: the command line, start-up and sync included, against Polars with NumPy."""
    frame = pl.DataFrame(
        {"id": np.arange(ROWS // 2)} | {name: RNG.normal(size=ROWS // 2).round(4) for name in "abcd"}
    )
    for kind, extension in ("parquet", "parquet"), ("csv", "csv"), ("ndjson", "jsonl"), ("ipc", "arrow"):
        source, sink = WORK / f"survey.{extension}", WORK / f"surveyed.{extension}"
        getattr(frame, f"write_{kind}")(source)

        def theirs(kind: str = kind, source: object = source, sink: object = sink) -> None:
            rows = getattr(pl, f"read_{kind}")(source)
            picks = numpy_sample(rows.select(list("abcd")).to_numpy(order="c"))
            getattr(rows.with_columns(sample=picks), f"write_{kind}")(sink)

        ours = command_call(
            "sample", source, "--logits", "a,b,c,d", "--keep-input", "--workers", THREADS, "-o", sink
        )
        floor = 1 if kind in ("csv", "ndjson") and THREADS > 1 else 0
        yield compare(
            f"{extension} in and out on {CORES}, per row", len(frame), floor, ours, {"Polars + NumPy": theirs}
        )
