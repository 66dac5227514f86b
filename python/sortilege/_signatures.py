"""Gives functions and methods the keyword arguments of their steps, as the native code lists them."""

import inspect
from collections.abc import Callable, Collection
from typing import Any, TypeVar

from . import _native
from ._arrays import EXTRA_OUTPUTS

Function = TypeVar("Function", bound=Callable[..., Any])

# By a setting's kind, what a pipeline takes for it.
IN_PIPELINES = {
    "Text": "str",
    "Flag": "bool",
    "Switch": "str | bool",
    "Scalar": "float | str",
    "List": "float | str | Sequence[Any]",
    "Names": "str | Sequence[str]",
    "Table": "Mapping[str, Any]",
}
# The settings that name columns or tables, of which a function has none.
NOT_IN_FUNCTIONS = ("output", "table", "match", "carry", "as_of", "group")
# The settings that are words in a function too. It takes arrays for the others.
WORDS = ("method", "generator", "stream", "encoding", "kind", "distribution")


def annotation(name: str, kind: str, is_function: bool) -> str:
    """The type of a setting."""
    if not is_function:
        return f"{IN_PIPELINES[kind]} | None"
    if kind == "Flag" or name in EXTRA_OUTPUTS:
        return "bool | None"
    return "str | None" if name in WORDS else "Any"


def with_settings(
    op: str, is_function: bool, without: Collection[str] = ()
) -> Callable[[Function], Function]:
    """Shows a step's settings in place of `**settings`. They still arrive there, in the order given."""

    def decorate(function: Function) -> Function:
        signature = inspect.signature(function)
        own = [given for given in signature.parameters.values() if given.kind != given.VAR_KEYWORD]
        hidden = {*signature.parameters, *without, *(NOT_IN_FUNCTIONS if is_function else ())}
        keywords = [
            inspect.Parameter(
                name,
                inspect.Parameter.KEYWORD_ONLY,
                default=None,
                annotation=annotation(name, kind, is_function),
            )
            for name, kind in _native.settings(op)
            if name not in hidden
        ]
        function.__dict__["__signature__"] = signature.replace(parameters=own + keywords)
        return function

    return decorate
