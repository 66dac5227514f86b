"""Writes the stub that editors and type checkers read, from the installed package's own signatures.

python scripts/write_stub.py && ruff format python/sortilege
"""

import inspect
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import sortilege

STUB = Path(__file__).parents[1] / "python/sortilege/__init__.pyi"
HEAD = """# Written by scripts/write_stub.py, from the settings of the steps in Rust.

from collections.abc import Mapping, Sequence
from typing import Any, Self

from ._functions import Size
from ._native import Stream as Stream
from ._native import set_threads as set_threads
from ._pipeline import Names, Params, Path
from ._pipeline import Prepared as Prepared
from ._pipeline import Summary as Summary

__version__: str
"""


def definition(name: str, function: Any) -> str:
    """A function's signature with its help. Annotations are text, which a signature shows in quotes."""
    signature = re.sub(r"(: |-> )'([^']*)'", r"\1\2", str(inspect.signature(function)))
    return f"def {name}{signature}:\n" + textwrap.indent(f'"""{inspect.getdoc(function)}\n"""\n', "    ")


def members(owner: type) -> Iterator[str]:
    """The definitions of a class's public methods."""
    for name, member in vars(owner).items():
        if isinstance(member, classmethod) and not name.startswith("_"):
            yield "@classmethod\n" + definition(name, member.__func__)
        elif name == "__init__":
            yield definition(name, member).split('    """')[0].rstrip() + " ...\n"
        elif inspect.isfunction(member) and not name.startswith("_"):
            yield definition(name, member)


def text() -> str:
    """The whole stub."""
    public = {name: getattr(sortilege, name) for name in vars(sortilege)["__all__"]}
    parts = [definition(name, value) for name, value in public.items() if inspect.isfunction(value)]
    for owner in sortilege.Pipeline, sortilege.Generator:
        body = "\n".join([f'"""{inspect.getdoc(owner)}\n"""', *members(owner)])
        parts.append(f"class {owner.__name__}:\n" + textwrap.indent(body, "    "))
    return "\n".join([HEAD, *parts])


if __name__ == "__main__":
    STUB.write_text(text())
