"""Pipelines over Arrow streams and files."""

import sys
from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from os import PathLike
from typing import Any, Concatenate, NamedTuple, Self

from . import _native

Path = str | PathLike[str]
Names = str | Sequence[str]
Params = Mapping[str, Any]


def listed(names: Names) -> list[str]:
    """One name or several, as a list."""
    return [names] if isinstance(names, str) else list(names)


def given(**settings: str | None) -> dict[str, str]:
    """The settings that are not None."""
    return {name: value for name, value in settings.items() if value is not None}


def importable(data: Any) -> object:
    """The data in a form that Arrow's C interface takes. Polars exports its Null type with a spare buffer."""
    polars = sys.modules.get("polars")
    if polars and isinstance(data, polars.DataFrame) and any("Null" in str(kind) for kind in data.dtypes):
        return _native.read_ipc(data.write_ipc_stream(None).getvalue())
    return data


def step_method(op: str) -> Callable[Concatenate["Pipeline", ...], "Pipeline"]:
    """The method that appends a step, with that step's own help."""

    def method(self: "Pipeline", /, **settings: Any) -> "Pipeline":
        return self.step(op, **settings)

    method.__name__, method.__doc__ = op, _native.help(op)
    return method


class Summary(NamedTuple):
    """What a finished run did."""

    seed: int
    rows_read: int
    rows_written: list[int]
    bad_rows: int


class Prepared:
    """A pipeline for a request path. Rows are counted and scans carry on across calls."""

    def __init__(self, native: _native.Prepared) -> None:
        self._native = native

    @property
    def bad_rows(self) -> int:
        """The bad rows so far under `on_error="null"`, those that a step has left out included."""
        return self._native.bad_rows()

    def process(self, batch: object) -> Any:
        """Runs the steps on one Arrow batch, on this thread. Groups and windows close with the call.

        The result is a pyarrow batch if pyarrow has been imported, and else an Arrow capsule object.
        """
        result = self._native.process(importable(batch))
        pyarrow = sys.modules.get("pyarrow")
        return pyarrow.record_batch(result) if pyarrow else result


class Pipeline:
    """Steps with their shared settings. Each method gives a new pipeline, and leaves this one alone.

    `key` names the columns that identify a row. `on_error="null"` gives bad rows null outputs.
    `params` are the values that expressions know as `$name`; a run may replace them.
    """

    def __init__(
        self,
        seed: int | None = None,
        key: Names = (),
        on_error: str = "fail",
        replications: int | None = None,
        params: Params | None = None,
    ) -> None:
        self._native = _native.Pipeline(seed, listed(key), on_error, replications).params(dict(params or {}))

    @classmethod
    def _of(cls, native: _native.Pipeline) -> Self:
        pipeline = cls.__new__(cls)
        pipeline._native = native
        return pipeline

    @classmethod
    def from_toml(cls, path: Path) -> Self:
        """Reads a pipeline file."""
        return cls._of(_native.Pipeline.from_toml(path))

    def step(self, op: str, /, **settings: Any) -> Self:
        """Appends a step, with the settings of a pipeline file."""
        return self._of(self._native.step(op, settings))

    sample = step_method("sample")
    score = step_method("score")
    softmax = step_method("softmax")
    softmax_cdf = step_method("softmax_cdf")
    multinomial = step_method("multinomial")
    verify = step_method("verify")
    divergence = step_method("divergence")
    poisson = step_method("poisson")
    events = step_method("events")
    uniform = step_method("uniform")
    cummax = step_method("cummax")
    cummin = step_method("cummin")
    cumsum = step_method("cumsum")
    random = step_method("random")
    derive = step_method("derive")
    filter = step_method("filter")
    explode = step_method("explode")
    lookup = step_method("lookup")
    aggregate = step_method("aggregate")
    sort = step_method("sort")
    limit = step_method("limit")
    totals = step_method("totals")
    scan = step_method("scan")
    cross = step_method("cross")

    def repeat(self, one_pass: "Pipeline | None" = None, /, **settings: Any) -> Self:
        """Appends a loop, in each pass of which the steps of `one_pass` run."""
        return self._of(self._native.repeat((one_pass or Pipeline())._native, settings))

    repeat.__doc__ = f"{repeat.__doc__}\n\n{_native.help('repeat')}"

    def table(
        self,
        name: str,
        data: object,
        *,
        weight: str | None = None,
        label: str | None = None,
        group: Names = (),
        comment: str | None = None,
        decimal: str | None = None,
        dates: str | None = None,
    ) -> Self:
        """Adds a shared table, from a path or from Arrow. The last three settings are as in `run`."""
        text = given(comment=comment, decimal=decimal, dates=dates)
        return self._of(self._native.table(name, importable(data), weight, label, listed(group), text))

    def columns(self, names: Names) -> Self:
        """Chooses the result's columns. Columns that nothing needs are never read."""
        return self._of(self._native.columns(listed(names)))

    def device(self, name: str) -> Self:
        """Samples on "cpu", "rocm" or "cuda", with the same result. A missing device fails the run."""
        return self._of(self._native.device(name))

    def _reading(self, data: object, params: Params | None, text: dict[str, str]) -> _native.Pipeline:
        native = self._native if data is None else self._native.source(importable(data))
        native = native.params(dict(params or {}))
        for setting, value in text.items():
            native = native.text_setting(setting, value)
        return native

    def run(
        self,
        data: object = None,
        *,
        params: Params | None = None,
        workers: int | None = None,
        batch_rows: int | None = None,
        memory: int | None = None,
        comment: str | None = None,
        decimal: str | None = None,
        dates: str | None = None,
    ) -> _native.Stream:
        """The result as a lazy Arrow stream, for `pyarrow.table`, `polars.DataFrame` or DuckDB.

        `data` is a path, a list of paths, any Arrow stream or a number of rows; by default the
        pipeline file's source. `memory` is in bytes. No file is written; see `write`.

        For text files, `comment` starts the lines to leave out, `decimal` is the decimal mark, and
        `dates` is "day-first" or "month-first".
        """
        text = given(comment=comment, decimal=decimal, dates=dates)
        return self._reading(data, params, text).stream((workers, batch_rows, memory))

    def write(
        self,
        path: Path | None = None,
        data: object = None,
        *,
        params: Params | None = None,
        pace: Mapping[str, Any] | None = None,
        overwrite: bool = False,
        escape_formulas: bool | None = None,
        checkpoint: Path | None = None,
        checkpoint_every: float | None = None,
        workers: int | None = None,
        batch_rows: int | None = None,
        memory: int | None = None,
        comment: str | None = None,
        decimal: str | None = None,
        dates: str | None = None,
    ) -> Summary:
        """Runs to the end, and writes to `path` or else to the pipeline file's sinks.

        With a `checkpoint` directory, which is written every `checkpoint_every` seconds, the same
        call resumes a run that was cut short. It needs files as input, and a directory as output.

        `pace={"time": "at", "speed": 60}` holds rows back, so that their time passes that much
        faster than the clock.
        """
        every = None if checkpoint_every is None else timedelta(seconds=checkpoint_every)
        how = (workers, batch_rows, memory)
        native = self._reading(data, params, given(comment=comment, decimal=decimal, dates=dates))
        if pace is not None:
            native = native.pace(dict(pace))
        if escape_formulas is not None:
            native = native.escape_formulas(escape_formulas)
        return Summary(*native.write(path, overwrite, how, checkpoint, every))

    def prepare(self, schema: object, *, params: Params | None = None) -> Prepared:
        """Checks the steps against an Arrow schema, for processing batches on the caller's thread."""
        return Prepared(self._native.params(dict(params or {})).prepare(schema))
