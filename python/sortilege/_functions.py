"""The steps as functions of arrays.

Each takes NumPy arrays, torch tensors or Arrow arrays, and gives NumPy (Arrow for Arrow). Values
are those of the step with its default output name; with no seed, each call is fresh. A numeric
setting may be an array with one value for each row, and so may `seed`.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ._arrays import Constant, call, is_arrow, is_empty_list, is_one_seed, key_parts, to_numpy
from ._native import sample_plain
from ._results import reworded
from ._signatures import with_settings

Size = int | Sequence[int] | None
# The parameters that are vectors or matrices, with their numbers of axes.
VECTOR_AXES = {"dirichlet": {"alpha": 1}, "multivariate_normal": {"mean": 1, "cov": 2}}


@with_settings("sample", is_function=True)
def sample(logits: Any = None, *, seed: Any = None, key: Any = None, **settings: Any) -> Any:
    """Draws a class along the last axis of `logits`, or of `weights=`.

    `key` (an array, or a tuple of them) identifies each row, so that its draws do not depend on its position. The settings are
    those of `Pipeline.sample`, such as `temperature`, `top_k`, `top_p`, `draws` and `replacement`.
    With `logprob=True` (or `raw_logprob`, `entropy`, `logsumexp`, `counts`) the result is a named tuple:
    the classes, and then those in the order given.
    """
    if not settings and key is None and is_one_seed(seed):
        try:
            if (classes := sample_plain(logits, seed)) is not None:
                return classes
        except ValueError as error:
            raise reworded(error, {"logits": logits}) from None
    return call("sample", {"logits": logits, **settings}, seed, key)


@with_settings("score", is_function=True)
def score(logits: Any = None, choice: Any = None, **settings: Any) -> Any:
    """The log-probability with which `sample`, with the same settings, draws `choice`."""
    return call("score", {"logits": logits, "choice": choice, **settings}, 0)


@with_settings("verify", is_function=True)
def verify(logits: Any, draft: Any, *, seed: Any = None, key: Any = None, **settings: Any) -> Any:
    """Speculative decoding: for each row, the accepted part of its `draft` and one more class.

    `logits` has the shape (rows, k + 1, classes), `draft` (rows, k), and `draft_logits=`, unless the
    draft was certain, (rows, k, classes). `temperature`, `top_k` and `top_p` apply to both.
    """
    return call("verify", {"logits": logits, "draft": draft, **settings}, seed, key)


def divergence(logits: Any, reference: Any, *, temperature: Any = None, kind: str = "kl") -> Any:
    """KL(logits, reference) along the last axis, in nats; or with `kind="js"`, Jensen-Shannon."""
    settings = {"logits": logits, "reference": reference, "temperature": temperature, "kind": kind}
    return call("divergence", settings, 0)


def softmax(logits: Any, *, temperature: Any = None) -> Any:
    """Probabilities along the last axis."""
    return call("softmax", {"logits": logits, "temperature": temperature}, 0)


def dtype_name(dtype: Any) -> str | None:
    """A NumPy or torch type, or its name, as a name."""
    name = getattr(dtype, "__name__", dtype)
    return (
        None
        if name is None
        else {"float": "float64", "int": "int64"}.get(name, str(name).removeprefix("torch."))
    )


def softmax_cdf(
    logits: Any, *, temperature: Any = None, normalize: bool = True, dtype: Any = "float64"
) -> Any:
    """The running sum of the probabilities along the last axis."""
    settings = {
        "logits": logits,
        "temperature": temperature,
        "normalize": normalize,
        "dtype": dtype_name(dtype),
    }
    return call("softmax_cdf", settings, 0)


@with_settings("multinomial", is_function=True)
def multinomial(cdf: Any, uniforms: Any = None, *, seed: Any = None, key: Any = None, **settings: Any) -> Any:
    """The first class whose entry is above u x the last entry, for `uniforms` or for `draws=` new ones."""
    return call("multinomial", {"cdf": cdf, "uniforms": uniforms, **settings}, seed, key)


def shape_of(size: Size, *parameters: Any) -> tuple[int, ...]:
    """`size` as a shape, or else that of the parameters."""
    if size is None:
        return np.broadcast_shapes(*map(np.shape, parameters))
    return np.broadcast_shapes(size)


def identifiers(seed: Any, key: Any, settings: dict[str, Any]) -> list[Any]:
    """The arrays that identify rows, which have one value for each."""
    return [
        array
        for array in (seed, *key_parts(key), settings.get("per"))
        if array is not None and not is_empty_list(array)
    ]


def spread(parameter: Any, shape: tuple[int, ...]) -> Any:
    """A number, or one for each element of `shape`."""
    array = to_numpy(parameter)[0]
    return np.broadcast_to(array, shape).reshape(-1) if array.ndim else array


@with_settings("poisson", is_function=True)
def poisson(rate: Any, size: Size = None, *, seed: Any = None, key: Any = None, **settings: Any) -> Any:
    """Poisson counts in the shape `size`, or that of `rate`. Each element is one row of the step."""
    if is_arrow(rate) or "draws" in settings:
        return call("poisson", {"rate": rate, **settings}, seed, key, math.prod(shape_of(size, 0)))
    shape = shape_of(size, rate, *identifiers(seed, key, settings))
    return np.reshape(
        call("poisson", {"rate": spread(rate, shape), **settings}, seed, key, math.prod(shape)), shape
    )[()]


@with_settings("uniform", is_function=True, without=["shape"])
def uniform(
    size: Size = None,
    low: Any = 0,
    high: Any = 1,
    dtype: Any = "float64",
    *,
    seed: Any = None,
    key: Any = None,
    **settings: Any,
) -> Any:
    """Values in [low, high). Axis 0 of `size` counts the step's rows, and the rest is its `shape`.

    Arrays of bounds have one value for each row. bfloat16 comes back as its bits, in uint16.
    """
    shape = shape_of(size, low, high, *identifiers(seed, key, settings))
    settings |= {"low": low, "high": high, "dtype": dtype_name(dtype), "shape": Constant(shape[1:])}
    return np.reshape(call("uniform", settings, seed, key, math.prod(shape[:1])), shape)[()]


@with_settings("random", is_function=True)
def random(
    distribution: str, size: Size = None, *, seed: Any = None, key: Any = None, **settings: Any
) -> Any:
    """Draws from a named distribution, in the shape `size` or that of the parameters, which broadcast.

    The settings are those of `Pipeline.random`, such as `shape`, `lower` and `uniforms`. Each element
    is one row of the step. `dirichlet` and `multivariate_normal` add an axis for their components.
    """
    if any(map(is_arrow, settings.values())):
        return call("random", {"distribution": distribution, **settings}, seed, key)
    axes = VECTOR_AXES.get(distribution, {})
    arrays = {
        name: to_numpy(value)[0]
        for name, value in settings.items()
        if value is not None and name not in ("per", "stream", "draws")
    }
    outer = {name: array.shape[: array.ndim - axes.get(name, 0)] for name, array in arrays.items()}
    given = [*outer.values(), *map(np.shape, identifiers(seed, key, settings))]
    shape = np.broadcast_shapes(*given) if size is None else shape_of(size)
    rows = math.prod(shape)
    for name, array in arrays.items():
        inner = array.shape[len(outer[name]) :]
        if outer[name] or name == "uniforms":
            settings[name] = np.broadcast_to(array, shape + inner).reshape(rows, *inner)
        elif inner:
            settings[name] = Constant(array.tolist())
    result = np.asarray(call("random", {"distribution": distribution, **settings}, seed, key, rows))
    if axes and "draws" in settings:
        return result.reshape(*shape, settings["draws"], -1)
    return result.reshape(shape + result.shape[1:])[()]


def scan(op: str, x: Any, axis: int, **settings: Any) -> Any:
    """Runs a scan; a scalar counts as one row."""
    result = call(op, {"input": x, "axis": axis, **settings}, 0)
    if is_arrow(x):
        return result
    shape = np.shape(x)
    return (
        result._make(part.reshape(shape)[()] for part in result)
        if hasattr(result, "_make")
        else result.reshape(shape)[()]
    )


def cummax(x: Any, axis: int = 0, *, by: Any = None, dtype: Any = "int64") -> Any:
    """The running maximum and its index. Ties go to the later index, and NaN sticks."""
    return scan("cummax", x, axis, by=by, index=True, dtype=dtype_name(dtype))


def cummin(x: Any, axis: int = 0, *, by: Any = None, dtype: Any = "int64") -> Any:
    """The running minimum and its index. Ties go to the later index, and NaN sticks."""
    return scan("cummin", x, axis, by=by, index=True, dtype=dtype_name(dtype))


def cumsum(x: Any, axis: int = 0, *, by: Any = None, exclusive: bool = False, reverse: bool = False) -> Any:
    """The running sum, in float64 or int64."""
    return scan("cumsum", x, axis, by=by, exclusive=exclusive, reverse=reverse)
