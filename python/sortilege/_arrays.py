"""Turns a function's arguments into the columns of one step, and its columns into arrays."""

import contextlib
import math
import sys
from typing import Any

import numpy as np

from . import _native

# Settings that name a further column in a pipeline; a function takes True for them.
EXTRA_OUTPUTS = ("index", "counts", "logprob", "raw_logprob", "entropy", "logsumexp")
# Settings that have a value for each class.
VECTORS = ("logits", "weights", "cdf")
# Settings whose values are compared, so that none may be rounded.
IDENTIFIERS = ("key", "by", "per", "match", "labels", "choice")
# The narrow floats of torch and ml_dtypes, which NumPy lacks.
ENCODINGS = {
    "bfloat16": "uint16",
    "float8_e4m3fn": "uint8",
    "float8_e4m3fnuz": "uint8",
    "float8_e5m2": "uint8",
    "float8_e5m2fnuz": "uint8",
}


class Constant(list[Any]):
    """A list that is one setting for all rows, where any other has a value for each."""


def is_arrow(value: object) -> bool:
    """Whether it is an Arrow array. A pandas series offers itself as one, but is NumPy's."""
    return hasattr(value, "__arrow_c_array__") or (
        hasattr(value, "__arrow_c_stream__") and not hasattr(value, "iloc")
    )


def is_empty_list(value: object) -> bool:
    """Whether it is `[]` or `()`."""
    return isinstance(value, list | tuple) and not value


def to_numpy(value: Any, keep_encoded: bool = False) -> tuple[Any, str | None]:
    """The value as a NumPy array, with the encoding of its elements if they are narrow floats."""
    name = str(getattr(value, "dtype", "")).removeprefix("torch.")
    encoding = name if name in ENCODINGS and keep_encoded else None
    if hasattr(value, "detach"):
        value = value.detach().cpu().resolve_conj().resolve_neg()
        if name in ENCODINGS:
            value = value.view(getattr(sys.modules["torch"], ENCODINGS[name])) if encoding else value.float()
        return np.from_dlpack(value), encoding
    if np.ma.is_masked(value):
        raise TypeError("a masked array would lose its mask; fill it, or pass an Arrow array with nulls")
    if name in ENCODINGS:
        return (value.view(ENCODINGS[name]) if encoding else value.astype(np.float32)), encoding
    return np.asarray(value), None


def exact_array(name: str, values: Any) -> Any:
    """Python's values as an array that holds each exactly, where NumPy would make floats or text of them."""
    objects = np.asarray(values, dtype=object)
    texts = [isinstance(value, str) for value in objects.flat if value is not None]
    if any(texts) and not all(texts):
        raise TypeError(f"`{name}` mixes text and numbers")
    if any(texts):
        return objects
    exact = [value.item() if isinstance(value, np.generic) else value for value in objects.flat]
    for dtype in (None, np.uint64):
        with contextlib.suppress(OverflowError, TypeError, ValueError):
            array = np.array(exact, dtype=dtype)
            pairs = zip(array.tolist(), exact, strict=True)
            if array.dtype.kind != "O" and all(a == b or math.isnan(a) for a, b in pairs):
                return array.reshape(objects.shape)
    raise ValueError(f"`{name}` has values that no one type of 64 bits holds; pass them as text")


def to_column(array: Any) -> Any:
    """An array as the native code takes it. Only a strided or byte-swapped one is copied."""
    if array.dtype.kind in "UOT":
        return array.tolist()
    if array.dtype.kind == "b":
        array = array.view(np.uint8)
    return np.require(array, array.dtype.newbyteorder("="), ["C", "A"])


def from_native(result: Any, arrow: bool, single: bool) -> Any:
    """A result as Arrow, as an array, or as a list of arrays if its rows differ in length."""
    if arrow:
        if (pyarrow := sys.modules.get("pyarrow")) is None:
            return result
        chunked = pyarrow.chunked_array(result)
        return chunked.chunk(0) if chunked.num_chunks == 1 else chunked.combine_chunks()
    values, shape, lengths = result
    if lengths is None:
        rows = values.reshape(-1 if values.size else 0, *shape)
    elif (lengths == lengths[:1]).all():
        rows = values.reshape(len(lengths), lengths[0] if len(lengths) else 0)
    else:
        rows = np.split(values, lengths.cumsum()[:-1])
    return rows[0] if single else rows


def call(op: str, settings: dict[str, Any], seed: int | None, key: Any = None, rows: int = 1) -> Any:
    """Runs one step. Each setting that is an array becomes a column of that name."""
    for name in EXTRA_OUTPUTS:
        if not isinstance(settings.get(name), bool | np.bool_ | None):
            raise TypeError(f"`{name}` must be True or False, but is {settings[name]!r}")
    outputs = [op, *(name for name in settings if name in EXTRA_OUTPUTS and settings[name])]
    step: dict[str, Any] = {name: name for name in outputs[1:]}
    columns: dict[str, Any] = {}
    main = next((name for name in (*VECTORS, "input") if settings.get(name) is not None), None)
    arrow, single, leading = False, False, None
    for name, value in sorted({**settings, "key": key}.items(), key=lambda item: item[0] != main):
        if value is None or name in EXTRA_OUTPUTS:
            continue
        if isinstance(value, str | dict | Constant) or (name == "per" and is_empty_list(value)):
            step[name] = value
            continue
        if is_arrow(value):
            columns[name], arrow = value, True
            continue
        if name in IDENTIFIERS and (isinstance(value, list | tuple) or getattr(value, "dtype", 0) == "O"):
            value = exact_array(name, value)
        array, encoding = to_numpy(value, keep_encoded=name in VECTORS)
        if name == main and name in VECTORS:
            single, leading = array.ndim == 1, array.shape[:-1]
            if encoding:
                step["encoding"] = encoding
        if array.ndim == 0 and name not in (main, "key", "per", "uniforms", "choice"):
            # A float32 threshold of 0.3 means 0.3, as it does in a column.
            step[name] = float(str(array)) if name in ("top_p", "min_p") else array.item()
        else:
            columns[name] = to_column(array[None] if single or array.ndim == 0 else array)
    rows = next(map(len, columns.values()), rows)
    step |= {name: name for name in columns if name != "key"}
    pipeline = _native.Pipeline(seed, ["key"] if "key" in columns else [], "fail", None)
    results = _native.apply(pipeline.step(op, step).columns(outputs), columns, rows, arrow)
    arrays = [from_native(result, arrow, single) for result in results]
    if leading is not None and len(leading) > 1 and not arrow and isinstance(arrays[0], np.ndarray):
        arrays = [
            array.reshape(*leading, -1) if array.shape[: len(leading)] != leading else array
            for array in arrays
        ]
    return arrays[0] if len(arrays) == 1 else tuple(arrays)
