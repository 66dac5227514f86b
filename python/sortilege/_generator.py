"""A source of draws for code that calls the functions again and again."""

from __future__ import annotations

import hashlib
import inspect
import operator
import secrets
import threading
from collections.abc import Callable
from typing import Any

from . import _functions

# One for all generators, as a lock cannot be pickled.
COUNTING = threading.Lock()


def method_of(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function as a method that supplies its seed."""

    def method(self: Generator, /, *arguments: Any, **settings: Any) -> Any:
        return function(*arguments, seed=self._next_seed(), **settings)

    signature = inspect.signature(function)
    own = inspect.Parameter("self", inspect.Parameter.POSITIONAL_ONLY)
    others = [given for given in signature.parameters.values() if given.name != "seed"]
    method.__dict__["__signature__"] = signature.replace(parameters=[own, *others])
    method.__name__ = function.__name__
    method.__doc__ = function.__doc__
    return method


class Generator:
    """The random functions as methods. Each call draws anew, and the same calls give the same draws.

    A pickled generator goes on from where it was, so give each worker one of `spawn`'s.
    """

    def __init__(self, seed: int | None = None) -> None:
        self._seed = secrets.randbits(64) if seed is None else operator.index(seed)
        self._calls = 0
        if not 0 <= self._seed < 2**64:
            raise ValueError(f"`seed` must be from 0 to 2**64 - 1, but is {seed}")

    def __repr__(self) -> str:
        return f"<sortilege.Generator of seed {self._seed}, after {self._calls} calls>"

    def _next_seed(self) -> int:
        with COUNTING:
            call = self._calls
            self._calls += 1
        message = self._seed.to_bytes(8, "little") + call.to_bytes(8, "little")
        return int.from_bytes(hashlib.sha256(message).digest()[:8], "little")

    def spawn(self, count: int) -> list[Generator]:
        """Generators that are independent of this one and of each other."""
        return [Generator(self._next_seed()) for _ in range(count)]

    sample = method_of(_functions.sample)
    multinomial = method_of(_functions.multinomial)
    verify = method_of(_functions.verify)
    poisson = method_of(_functions.poisson)
    uniform = method_of(_functions.uniform)
    random = method_of(_functions.random)
