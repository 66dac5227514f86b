"""What a function gives back: named tuples, and errors in the words of its arguments."""

import re
from collections import namedtuple
from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any


@cache
def result_type(names: tuple[str, ...]) -> Any:
    """The type for results with these names. It pickles by them, as no module holds it."""
    fields = namedtuple("Result", names)  # type: ignore[misc]
    methods = {"__slots__": (), "__reduce__": lambda result: (named, (names, list(result)))}
    return type("Result", (fields,), methods)


def named(names: tuple[str, ...], values: Iterable[Any]) -> Any:
    """Several results as a named tuple."""
    return result_type(names)(*values)


def reworded(error: ValueError, arguments: Mapping[str, Any]) -> ValueError:
    """A step's error without the step and its columns, which the caller never named."""

    def argument(match: re.Match[str]) -> str:
        shape = getattr(arguments.get(match["name"]), "shape", ())
        return f"`{match['name']}`" + (f" of shape {tuple(shape)}" if shape else "")

    message = re.sub(r"^step 1 \(\w+\)[,:] | of the input", "", str(error))
    message = re.sub(r"^setting `\w+`: (?=column `|unknown setting)", "", message)
    message = re.sub(r"(?:^|\b(?:column|setting) )`(?P<name>[^`]+)`", argument, message)
    return ValueError(message.replace("unknown `", "unknown argument `"))
