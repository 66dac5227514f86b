"""A pipeline's settings as plain values, from which it is shown, written out and pickled."""

from __future__ import annotations

import copy
import os
import tomllib
from dataclasses import dataclass, replace
from typing import Any

from . import _native

Settings = dict[str, Any]


def given(settings: Settings) -> Settings:
    """A copy of the settings that are not None."""
    return {name: copy.deepcopy(value) for name, value in settings.items() if value is not None}


def sections(value: Any) -> list[Settings]:
    """What a file has as `[name]` or as `[[name]]`."""
    return [] if value is None else value if isinstance(value, list) else [value]


def call_text(step: Settings) -> str:
    """A step as the call that appends it."""
    arguments = [f"{name}={value!r}" for name, value in step.items() if name not in ("op", "step")]
    inner = ["Pipeline()" + "".join(map(call_text, sections(step["step"])))] if "step" in step else []
    return f".{step['op']}({', '.join(inner + arguments)})"


@dataclass(frozen=True, repr=False)
class Description:
    """Each method gives a new one."""

    # It is kept apart, as TOML's own integers end at 2^63.
    seed: int | None
    # The rest of a pipeline file.
    file: Settings

    @staticmethod
    def new(
        seed: int | None, key: list[str], on_error: str, replications: int | None, params: Settings
    ) -> Description:
        """That of a pipeline with no steps."""
        source = None if replications is None else {"replications": replications}
        file = {
            "key": key or None,
            "on_error": None if on_error == "fail" else on_error,
            "params": params or None,
        }
        return Description(seed, given({**file, "source": source}))

    @staticmethod
    def read(path: str | os.PathLike[str]) -> Description:
        """That of a file, with its paths as they are seen from the working directory."""
        with open(path, encoding="utf-8-sig") as text:
            file = tomllib.loads(text.read())

        def located(own: Any) -> Any:
            if isinstance(own, list):
                return list(map(located, own))
            return own if own == "-" or "://" in own else os.path.join(os.path.dirname(path), own)

        tables = [own for table in file.get("table", {}).values() for own in sections(table)]
        for section in sections(file.get("source")) + sections(file.get("sink")) + tables:
            if "path" in section:
                section["path"] = located(section["path"])
        return Description(file.pop("seed", None), file)

    def with_step(self, op: str, settings: Settings) -> Description:
        """With one more step."""
        steps = [*sections(self.file.get("step")), {"op": op, **given(settings)}]
        return replace(self, file=self.file | {"step": steps})

    def with_loop(self, inner: Description, settings: Settings) -> Description:
        """With a `repeat` around the steps of another, whose tables and parameters it takes over."""
        shared = {
            name: self.file.get(name, {}) | inner.file[name]
            for name in ("table", "params")
            if name in inner.file
        }
        outer = replace(self, file=self.file | shared)
        return outer.with_step("repeat", {**settings, "step": sections(inner.file.get("step"))})

    def with_table(self, name: str, settings: Settings) -> Description:
        """With a table in place of any that has its name."""
        return replace(self, file=self.file | {"table": self.file.get("table", {}) | {name: given(settings)}})

    def with_sink_setting(self, name: str, value: Any) -> Description:
        """With a setting of the last sink."""
        *others, last = sections(self.file.get("sink")) or [{}]
        sink = [*others, last | {name: value}] if others else last | {name: value}
        return replace(self, file=self.file | {"sink": sink})

    def text(self, with_paths: bool = False) -> str:
        """As a pipeline file. `with_paths` gives an empty path to each table that has none."""
        file = self.file
        if with_paths and "table" in file:
            tables = {
                name: [{"path": "", **own} for own in sections(table)]
                for name, table in file["table"].items()
            }
            file = file | {"table": tables}
        return ("" if self.seed is None else f"seed = {self.seed}\n") + _native.toml_text(file)

    def __repr__(self) -> str:
        """It leaves out sources, sinks and the settings of tables, which may hold passwords."""
        source = next(iter(sections(self.file.get("source"))), {})
        own = {name: self.file.get(name) for name in ("key", "on_error", "params")}
        shown = given({"seed": self.seed, **own, "replications": source.get("replications")})
        head = f"Pipeline({', '.join(f'{name}={value!r}' for name, value in shown.items())})"
        tables = [f".table({name!r}, ...)" for name in self.file.get("table", {})]
        return "\n  ".join([head, *tables, *map(call_text, sections(self.file.get("step")))])
