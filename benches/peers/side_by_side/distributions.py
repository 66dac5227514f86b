"""The step `random` and float64 uniforms, beside NumPy and MKL."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import sortilege as sl

from .harness import Call, Result, compare, workload

COUNT = 4_000_000
RNG = np.random.default_rng(1)


def mkl_state() -> Any:
    """MKL's fastest generator, where MKL is installed."""
    try:
        from mkl_random import MKLRandomState
    except ImportError:
        return None
    return MKLRandomState(1, brng="SFMT19937")


def peers(name: str, *parameters: Any, methods: tuple[str, ...] = ()) -> dict[str, Call]:
    """NumPy's function, and MKL's by each of its `methods` where it is installed."""
    found: dict[str, Call] = {"NumPy": partial(getattr(RNG, name), *parameters, size=COUNT)}
    # mkl_random 1.5.0 crashes on parameters that are arrays.
    if not (state := mkl_state()) or any(map(np.ndim, parameters)):
        return found
    function = partial(getattr(state, name), *parameters, size=COUNT)
    return found | ({f"MKL {way}": partial(function, method=way) for way in methods} or {"MKL": function})


@workload
def distributions() -> Iterator[Result]:
    """Fixed parameters, and parameters for each row."""
    shapes, others = np.exp(RNG.uniform(np.log(0.3), np.log(30), (2, COUNT)))
    trials, chances = RNG.integers(1, 1000, COUNT), RNG.random(COUNT)
    cases: list[tuple[str, str, dict[str, Any], float, dict[str, Call]]] = [
        ("normal", "", {}, 0.8, peers("standard_normal", methods=("ICDF", "BoxMuller2"))),
        ("lognormal", "", {}, 0.8, peers("lognormal", 0, 1, methods=("ICDF", "BoxMuller"))),
        ("exponential", "", {}, 0.8, peers("standard_exponential")),
        ("gamma", " 2.5", {"shape": 2.5}, 0.8, peers("standard_gamma", 2.5)),
        ("gamma", " 0.5", {"shape": 0.5}, 0.8, peers("standard_gamma", 0.5)),
        ("beta", " 2, 5", {"a": 2, "b": 5}, 0.8, peers("beta", 2, 5)),
        ("gamma", " by row", {"shape": shapes}, 1.5, peers("standard_gamma", shapes)),
        ("beta", " by row", {"a": shapes, "b": others}, 1.5, peers("beta", shapes, others)),
        ("binomial", " 20, 0.3", {"n": 20, "p": 0.3}, 1, peers("binomial", 20, 0.3)),
        ("binomial", " 1,000, 0.5", {"n": 1000, "p": 0.5}, 1, peers("binomial", 1000, 0.5)),
        ("binomial", " by row", {"n": trials, "p": chances}, 1, peers("binomial", trials, chances)),
        (
            "bernoulli",
            "",
            {"p": 0.3},
            1,
            peers("binomial", 1, 0.3) | {"NumPy": lambda: RNG.random(COUNT) < 0.3},
        ),
    ]
    for name, label, settings, floor, rivals in cases:
        yield compare(name + label, COUNT, floor, partial(sl.random, name, COUNT, seed=1, **settings), rivals)
    yield compare("uniform float64", COUNT, 1, partial(sl.uniform, COUNT, seed=1), peers("uniform"))
