"""Turns a function's arguments into the columns of one step, and its columns into arrays."""

import contextlib
import math
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from . import _native
from ._results import named, reworded

# Settings that name a further column in a pipeline; a function takes True for them.
EXTRA_OUTPUTS = (
    "index",
    "counts",
    "logprob",
    "raw_logprob",
    "entropy",
    "raw_entropy",
    "logsumexp",
    "top_classes",
    "top_logprobs",
)
# Settings that have a value for each class.
VECTORS = ("logits", "weights", "cdf")
# Settings whose values are compared, so that none may be rounded.
IDENTIFIERS = ("key", "seed", "by", "per", "match", "labels", "choice")
# Settings with a list of classes for each row. The lists may differ in length.
LISTS = ("history", "prompt", "draft")
# Further logits, which may be narrow floats of the same kind as the first.
COMPANIONS = ("reference", "draft_logits")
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


@dataclass
class Ragged:
    """A list for each row, or with `amounts` a map."""

    lengths: Any
    values: Any
    amounts: Any = None

    def __len__(self) -> int:
        return len(self.lengths)


def is_arrow(value: object) -> bool:
    """Whether it is an Arrow array. A pandas series offers itself as one, but is NumPy's."""
    return hasattr(value, "__arrow_c_array__") or (
        hasattr(value, "__arrow_c_stream__") and not hasattr(value, "iloc")
    )


def is_empty_list(value: object) -> bool:
    """Whether it is `[]` or `()`."""
    return isinstance(value, list | tuple) and not value


def dtype_of(value: object) -> str:
    """The name of an array's or a tensor's type."""
    return str(getattr(value, "dtype", "")).removeprefix("torch.")


def to_numpy(value: Any, keep_encoded: bool = False) -> tuple[Any, str | None]:
    """The value as a NumPy array, with the encoding of its elements if they are narrow floats."""
    name = dtype_of(value)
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
    if not objects.size:
        return objects.astype(np.int64)
    texts = [isinstance(value, str) for value in objects.flat if value is not None]
    if any(texts) and not all(texts):
        raise TypeError(f"`{name}` mixes text and numbers")
    if any(texts):
        return objects
    if any(value is None for value in objects.flat):
        raise ValueError(f"`{name}` has None among its numbers")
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


def to_ragged(name: str, rows: Any) -> Ragged:
    """Lists of classes, or maps from classes to amounts, with None for an empty one."""
    rows = [() if row is None else row for row in rows]
    arrays = [to_numpy(list(row) if isinstance(row, Mapping) else row)[0] for row in rows]
    if any(array.ndim != 1 or (array.size and array.dtype.kind not in "iu") for array in arrays):
        raise TypeError(f"`{name}` must give each row's classes as integers")
    classes = np.concatenate([np.empty(0, np.int64), *arrays], dtype=np.int64, casting="unsafe")
    amounts = [amount for row in rows if isinstance(row, Mapping) for amount in row.values()]
    lengths = np.array([len(array) for array in arrays], np.int64)
    return Ragged(lengths, classes, np.array(amounts, np.float64) if name == "bias" else None)


def is_nested(value: Any) -> bool:
    """Whether it is a list or tuple with an array or a list in it."""
    return isinstance(value, list | tuple) and any(
        isinstance(item, list | tuple) or getattr(item, "ndim", 0) > 0 or is_arrow(item) for item in value
    )


def key_parts(key: Any) -> list[Any]:
    """The arrays of a key, of which a tuple may hold several."""
    return [] if key is None else list(key) if isinstance(key, tuple) and is_nested(key) else [key]


def is_one_seed(seed: Any) -> bool:
    """Whether it is the seed of a whole call, as opposed to one for each row."""
    return seed is None or isinstance(seed, int) or (not is_arrow(seed) and np.ndim(seed) == 0)


def from_native(result: Any, arrow: bool, single: bool, is_ragged: bool) -> Any:
    """A result as Arrow, as an array, or as a list of arrays if it `is_ragged` or its rows differ in length."""
    if arrow:
        if (pyarrow := sys.modules.get("pyarrow")) is None:
            return result
        chunked = pyarrow.chunked_array(result)
        return chunked.chunk(0) if chunked.num_chunks == 1 else chunked.combine_chunks()
    values, shape, lengths = result
    if lengths is None:
        rows = values.reshape(-1 if values.size else 0, *shape)
    elif not is_ragged and (lengths == lengths[:1]).all():
        rows = values.reshape(len(lengths), lengths[0] if len(lengths) else 0)
    else:
        rows = np.split(values, lengths.cumsum())[:-1]
    return rows[0] if single else rows


def sparse_column(name: str, value: Any, rows: int | None) -> Ragged | None:
    """A setting that Python's lists or dicts give, as a column; or None if it is not one."""
    is_listed = isinstance(value, list | tuple)
    if name == "bias" and isinstance(value, Mapping):
        return to_ragged(name, [value] * (1 if rows is None else rows))
    if name == "bias" and is_listed and all(isinstance(row, Mapping | None) for row in value):
        return to_ragged(name, value)
    if name in LISTS and is_listed:
        is_each = is_nested(value) or None in value
        return to_ragged(name, value if is_each else [value] * (1 if rows is None else rows))
    return None


def call(op: str, settings: dict[str, Any], seed: Any, key: Any = None, rows: int = 1) -> Any:
    """Runs one step. Each setting that is an array becomes a column of that name."""
    for name in EXTRA_OUTPUTS:
        if not isinstance(settings.get(name), bool | np.bool_ | None):
            raise TypeError(f"`{name}` must be True or False, but is {settings[name]!r}")
    if settings.get("top") is not None and not {"top_classes", "top_logprobs"} & settings.keys():
        settings = {**settings, "top_classes": True, "top_logprobs": True}
    if not is_one_seed(seed):
        settings = {**settings, "seed": seed}
        seed = 0
    outputs = [op, *(name for name in settings if name in EXTRA_OUTPUTS and settings[name])]
    step: dict[str, Any] = {name: name for name in outputs[1:]}
    parts = key_parts(key)
    keys = {"key" if len(parts) == 1 else f"key[{at}]": part for at, part in enumerate(parts)}
    columns: dict[str, Any] = {}
    main = next((name for name in (*VECTORS, "input") if settings.get(name) is not None), None)
    arrow = single = False
    leading = None
    for name, value in sorted({**settings, **keys}.items(), key=lambda item: item[0] != main):
        if value is None or name in EXTRA_OUTPUTS:
            continue
        count = len(columns[main]) if main in columns else None
        if (sparse := sparse_column(name, value, count)) is not None:
            columns[name] = sparse
            continue
        if name in keys and len(keys) > 1 and not is_arrow(value) and not is_nested([value]):
            value = [value] * (rows if count is None else count)
        if isinstance(value, str | dict | Constant) or (name == "per" and is_empty_list(value)):
            step[name] = value
            continue
        if is_arrow(value):
            columns[name] = value
            arrow = True
            continue
        is_exact = name in IDENTIFIERS or name in keys
        if is_exact and (isinstance(value, list | tuple) or getattr(value, "dtype", 0) == "O"):
            value = exact_array(name, value)
        is_alike = name in COMPANIONS and dtype_of(value) == step.get("encoding")
        try:
            array, encoding = to_numpy(value, keep_encoded=name in VECTORS or is_alike)
        except ValueError as error:
            if "inhomogeneous" not in str(error):
                raise ValueError(f"`{name}` cannot be read as an array: {error}") from error
            raise ValueError(f"`{name}` has rows of unequal lengths; pass it as an Arrow array") from error
        if name == main and name in VECTORS:
            axes = 2 if op == "verify" else 1
            single = array.ndim == axes
            leading = array.shape[:-axes]
            if encoding:
                step["encoding"] = encoding
        if array.ndim == 0 and name not in (main, *keys, "per", "uniforms", "choice"):
            # A float32 threshold of 0.3 means 0.3, as it does in a column.
            step[name] = float(str(array)) if name in ("top_p", "min_p") else array.item()
        elif name in ("bias", "allow_bits", *LISTS) and array.ndim == 1 and count is not None:
            columns[name] = to_column(np.broadcast_to(array, (count, len(array))))
        else:
            is_one_row = (single and not (name == "seed" and array.ndim == 1)) or array.ndim == 0
            columns[name] = to_column(array[None] if is_one_row else array)
    rows = next(map(len, columns.values()), rows)
    step |= {name: name for name in columns if name not in keys}
    pipeline = _native.Pipeline(seed, [name for name in keys if name in columns], "fail", None)
    try:
        results = _native.apply(pipeline.step(op, step).columns(outputs), columns, rows, arrow)
    except ValueError as error:
        raise reworded(error, {**settings, **keys}) from None
    arrays = [from_native(result, arrow, single, is_ragged=op == "verify") for result in results]
    if leading is not None and len(leading) > 1 and not arrow:
        arrays = [
            array.reshape(*leading, -1)
            if isinstance(array, np.ndarray) and array.shape[: len(leading)] != leading
            else array
            for array in arrays
        ]
    return arrays[0] if len(arrays) == 1 else named(tuple(outputs), arrays)
