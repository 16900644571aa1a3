"""The type that labels had in Python, so that predictions go back in it. In between, a class is known by its name."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import date, datetime, time
from decimal import Decimal
from importlib import import_module
from typing import Any, TypedDict

import numpy as np


class LabelType(TypedDict):
    """The type that labels had in Python, so that predictions go back in it. It is saved with a run, as JSON."""

    dtype: str
    """A NumPy dtype's name, `str`, `bytes`, `mixed`, or the name of a Python class such as `date`."""
    padded: dict[str, str]
    """The labels that came with spaces around them, by their names."""


def _pandas_interval(name: str) -> Any:
    closed = {"(]": "right", "[)": "left", "[]": "both", "()": "neither"}[name[0] + name[-1]]
    return import_module("pandas").Interval(*map(float, name[1:-1].split(",")), closed)


_PARSERS: dict[str, Callable[[str], Any]] = {
    "datetime": datetime.fromisoformat,
    "date": date.fromisoformat,
    "time": time.fromisoformat,
    "decimal": Decimal,
    "interval": _pandas_interval,
}
_CLASSES = {"str": str, "bytes": bytes, "datetime": datetime, "date": date, "time": time, "decimal": Decimal}
_WHOLE = re.compile(r"(0|-?[1-9]\d{0,17})([.,]00?)?")
_FRACTION = re.compile(r"-?(0|[1-9]\d{0,14})(\.\d+)?(e[+-]\d\d)?")


def as_array(values: Any) -> np.ndarray:
    """Convert like `np.asarray`, tensors on any device too. Gaps turn neither integers to floats nor NaN to text."""
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        return (values.float() if "bfloat" in str(values.dtype) else values).numpy()
    if np.ma.isMaskedArray(values) and np.ma.is_masked(values):
        items = [None if item is np.ma.masked else item for item in values.ravel()]
        return np.array(items, object).reshape(values.shape)
    if hasattr(values, "isna") and values.ndim == 1 and not isinstance(values.dtype, np.dtype) and values.isna().any():
        return np.asarray(values.astype(object))
    array = np.asanyarray(values)
    return np.array(values, object) if array.dtype.kind in "US" and isinstance(values, list | tuple) else array


def cell_text(value: object) -> str:
    """Return a value as a cell's text, which is empty if the value is missing."""
    if isinstance(value, str | bytes):
        return value.decode(errors="replace") if isinstance(value, bytes) else str(value)
    return "" if str(value) in ("None", "nan", "NaT", "<NA>") else str(value)


def label_type_of(labels: np.ndarray) -> LabelType:
    """Find the type of a one-dimensional array of labels, which may have gaps."""
    if labels.dtype.kind not in "OUST":
        return {"dtype": labels.dtype.name, "padded": {}}
    present = [label for label in labels.tolist() if cell_text(label)]
    classes = set(map(type, present))
    dtype = next((name for name, base in _CLASSES.items() if all(issubclass(x, base) for x in classes)), "mixed")
    if classes and all(issubclass(x, int | float | np.number | np.bool_) for x in classes):
        dtype = np.array(present).dtype.name
    if {x.__name__ for x in classes} == {"Interval"}:
        dtype = "interval"
    texts = set(map(cell_text, present)) if dtype in ("str", "bytes") else set()
    return {"dtype": dtype, "padded": {text.strip(): text for text in sorted(texts) if text.strip() not in texts}}


def typed(classes: Sequence[str], label_type: LabelType | None = None) -> np.ndarray:
    """Convert class names to the labels' original type. Those from a text file take the type that they spell."""
    if label_type is not None:
        with suppress(ValueError, TypeError, KeyError, ArithmeticError, ImportError):
            return _converted([label_type["padded"].get(name, name) for name in classes], label_type["dtype"])
    if sorted(classes) == ["False", "True"]:
        return np.array([name == "True" for name in classes])
    if all(map(_WHOLE.fullmatch, classes)):
        return np.array(list(map(_parse_whole, classes)))
    if all(map(_FRACTION.fullmatch, classes)) and len(set(map(float, classes))) == len(classes):
        return np.array(list(map(float, classes)))
    return np.array(classes)


def _converted(names: list[str], dtype: str) -> np.ndarray:
    if dtype in _PARSERS:
        return np.array(list(map(_PARSERS[dtype], names)), object)
    if dtype == "mixed":
        return np.array([typed([name]).item() for name in names], object)
    if dtype == "bytes":
        return np.array([name.encode() for name in names])
    if dtype == "bool":
        return np.array([{"true": True, "false": False}[name.lower()] for name in names])
    if np.dtype(dtype).kind in "ium":  # a duration is spelt as in "3 days"
        return np.array(
            [_parse_whole(name.split()[0] if dtype.startswith("timedelta") else name) for name in names], dtype
        )
    return np.array(names).astype(dtype)


def _parse_whole(name: str) -> int:
    return int(re.sub(r"[.,]00?$", "", name))
