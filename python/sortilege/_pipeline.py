"""Pipelines over Arrow streams and files."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from os import PathLike
from typing import Any, NamedTuple, Self

from . import _native
from ._description import Description
from ._native import Stream
from ._signatures import with_settings

Path = str | PathLike[str]
Names = str | Sequence[str]
Params = Mapping[str, Any]


def listed(names: Names) -> list[str]:
    """One name or several, as a list."""
    return [names] if isinstance(names, str) else list(names)


def importable(data: Any) -> object:
    """The data in a form that Arrow's C interface takes. Polars exports its Null type with a spare buffer."""
    polars = sys.modules.get("polars")
    if polars and isinstance(data, polars.DataFrame) and any("Null" in str(kind) for kind in data.dtypes):
        return _native.read_ipc(data.write_ipc_stream(None).getvalue())
    return data


def step_method(op: str) -> Callable[..., Pipeline]:
    """The method that appends a step, with that step's own settings and help."""

    def method(self: Pipeline, /, **settings: Any) -> Pipeline:
        return self.step(op, **settings)

    del method.__annotations__["self"]
    method.__name__ = op
    method.__doc__ = _native.help(op)
    return with_settings(op, is_function=False)(method)


def with_kafka(native: _native.Pipeline, kafka: Params | None) -> _native.Pipeline:
    """With librdkafka's settings for the source and the sinks."""
    for setting, value in (kafka or {}).items():
        native = native.kafka(setting, str(value).lower() if isinstance(value, bool) else str(value))
    return native


def unpickle(description: Description, rows: dict[str, bytes], device: str) -> Pipeline:
    """The pipeline that `Pipeline.__reduce__` took apart."""
    native = _native.Pipeline.parse(description.text(with_paths=True))
    for name, stream in rows.items():
        native = native.with_table_rows(name, _native.read_ipc(stream))
    return Pipeline._of(native.device(device), description, device)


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
        pyarrow = sys.modules.get("pyarrow")
        if pyarrow and type(batch) is pyarrow.RecordBatch:
            return self._native.process_pyarrow(batch)
        result = self._native.process(importable(batch))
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
        self._description = Description.new(seed, listed(key), on_error, replications, dict(params or {}))
        self._device = "cpu"

    @classmethod
    def _of(cls, native: _native.Pipeline, description: Description, device: str) -> Self:
        pipeline = cls.__new__(cls)
        pipeline._native = native
        pipeline._description = description
        pipeline._device = device
        return pipeline

    @classmethod
    def from_toml(cls, path: Path) -> Self:
        """Reads a pipeline file."""
        return cls._of(_native.Pipeline.from_toml(path), Description.read(path), "cpu")

    def to_toml(self) -> str:
        """The pipeline as the text of a file. A table that was given in memory still needs a `path`."""
        return self._description.text()

    def __repr__(self) -> str:
        return repr(self._description)

    def __reduce__(self) -> tuple[Any, ...]:
        # The tables' rows go along, as the process that loads this may not have their files.
        return unpickle, (self._description, self._native.table_rows(), self._device)

    def step(self, op: str, /, **settings: Any) -> Self:
        """Appends a step, with the settings of a pipeline file."""
        return self._of(
            self._native.step(op, settings), self._description.with_step(op, settings), self._device
        )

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
    take = step_method("take")
    shuffle = step_method("shuffle")

    @with_settings("repeat", is_function=False, without=["step"])
    def repeat(self, one_pass: Pipeline | None = None, /, **settings: Any) -> Self:
        """Appends a loop, in each pass of which the steps of `one_pass` run."""
        inner = one_pass or Pipeline()
        description = self._description.with_loop(inner._description, settings)
        return self._of(self._native.repeat(inner._native, settings), description, self._device)

    repeat.__doc__ = f"{repeat.__doc__}\n\n{_native.help('repeat')}"

    def table(
        self,
        name: str,
        data: object,
        *,
        weight: str | None = None,
        label: str | None = None,
        group: Names = (),
        time: str | None = None,
        deleted: str | None = None,
        lateness: float | str | None = None,
        input_format: str | None = None,
        types: Mapping[str, str] | None = None,
        kafka: Params | None = None,
        comment: str | None = None,
        decimal: str | None = None,
        dates: str | None = None,
    ) -> Self:
        """Adds a shared table, from a path or from Arrow.

        With `time` each row is a change, and steps take `as_of`. The settings after `lateness` are as in `run`.
        """
        roles = {
            "weight": weight,
            "label": label,
            "group": listed(group) or None,
            "time": time,
            "deleted": deleted,
            "lateness": lateness,
        }
        reading = {"format": input_format, "types": types and dict(types), "kafka": kafka and dict(kafka)}
        settings = {**roles, **reading, "comment": comment, "decimal": decimal, "dates": dates}
        path = os.fspath(data) if isinstance(data, str | PathLike) else None
        description = self._description.with_table(name, {"path": path, **settings})
        return self._of(self._native.table(name, importable(data), settings), description, self._device)

    def columns(self, names: Names) -> Self:
        """Chooses the result's columns. Columns that nothing needs are never read."""
        description = self._description.with_sink_setting("columns", listed(names))
        return self._of(self._native.columns(listed(names)), description, self._device)

    def after(self, step: str) -> Self:
        """Makes the result the rows as they are after the step with this output or name."""
        return self._of(
            self._native.after(step), self._description.with_sink_setting("after", step), self._device
        )

    def device(self, name: str) -> Self:
        """Samples on "cpu", "rocm" or "cuda", with the same result. A missing device fails the run."""
        return self._of(self._native.device(name), self._description, name)

    def _reading(
        self,
        data: object,
        params: Params | None,
        input_format: str | None,
        types: Mapping[str, str] | None,
        trickle: bool | None,
        **text: str | None,
    ) -> _native.Pipeline:
        native = self._native if data is None else self._native.source(importable(data))
        native = native.params(dict(params or {}))
        native = native if input_format is None else native.input_format(input_format)
        native = native if types is None else native.types(list(types.items()))
        native = native if trickle is None else native.trickle(trickle)
        for setting, value in text.items():
            native = native if value is None else native.text_setting(setting, value)
        return native

    def explain(
        self, data: object = None, *, params: Params | None = None, types: Mapping[str, str] | None = None
    ) -> str:
        """The plan in words, for `data` as in `run`. No rows are worked on."""
        return self._reading(data, params, None, types, None).explain()

    def run(
        self,
        data: object = None,
        *,
        params: Params | None = None,
        workers: int | None = None,
        batch_rows: int | None = None,
        memory: int | None = None,
        input_format: str | None = None,
        types: Mapping[str, str] | None = None,
        trickle: bool | None = None,
        kafka: Params | None = None,
        comment: str | None = None,
        decimal: str | None = None,
        dates: str | None = None,
    ) -> Stream:
        """The result as a lazy Arrow stream, for a loop, `to_arrow()`, Polars or DuckDB.

        `data` is a path, a list of paths, any Arrow stream or a number of rows; by default the
        pipeline file's source. `memory` is in bytes. No file is written; see `write`.

        The settings from `input_format` on are those of a pipeline file's source. For text files,
        `comment` starts the lines to leave out, `decimal` is the decimal mark, and `dates` is
        "day-first" or "month-first".
        """
        native = self._reading(
            data, params, input_format, types, trickle, comment=comment, decimal=decimal, dates=dates
        )
        return with_kafka(native, kafka).stream((workers, batch_rows, memory))

    def write(
        self,
        path: Path | None = None,
        data: object = None,
        *,
        params: Params | None = None,
        format: str | None = None,
        pace: Params | None = None,
        overwrite: bool = False,
        escape_formulas: bool | None = None,
        checkpoint: Path | None = None,
        checkpoint_every: float | None = None,
        workers: int | None = None,
        batch_rows: int | None = None,
        memory: int | None = None,
        input_format: str | None = None,
        types: Mapping[str, str] | None = None,
        trickle: bool | None = None,
        kafka: Params | None = None,
        comment: str | None = None,
        decimal: str | None = None,
        dates: str | None = None,
    ) -> Summary:
        """Runs to the end, and writes to `path` or else to the pipeline file's sinks.

        With a `checkpoint` directory, which is written every `checkpoint_every` seconds, the same
        call resumes a run that was cut short. It needs files as input, and a directory as output.

        `pace={"time": "at", "speed": 60}` holds rows back, so that their time passes that much
        faster than the clock. The other settings are as in `run`.
        """
        every = None if checkpoint_every is None else timedelta(seconds=checkpoint_every)
        native = self._reading(
            data, params, input_format, types, trickle, comment=comment, decimal=decimal, dates=dates
        )
        native = native if path is None else native.redirect(path)
        native = native if format is None else native.format(format)
        native = native if pace is None else native.pace(dict(pace))
        native = native if escape_formulas is None else native.escape_formulas(escape_formulas)
        return Summary(
            *with_kafka(native, kafka).write(overwrite, (workers, batch_rows, memory), checkpoint, every)
        )

    def prepare(self, schema: object, *, params: Params | None = None) -> Prepared:
        """Checks the steps against an Arrow schema, for processing batches on the caller's thread."""
        return Prepared(self._native.params(dict(params or {})).prepare(schema))
