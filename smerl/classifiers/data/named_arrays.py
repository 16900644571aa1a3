"""Reading named arrays, as in an `.npz`: x, y, group and domain, each whole or in parts such as x_train and x_test."""

from collections.abc import Mapping
from difflib import get_close_matches
from typing import Any

import numpy as np

from smerl.classifiers.data.label_types import as_array
from smerl.classifiers.data.labels import Names
from smerl.classifiers.data.splitting.splits import PART_NAMES
from smerl.errors import InputError

ROLES = ("x", "y", "group", "domain")


def sort_arrays(
    arrays: Mapping[str, Any], notes: list[str], refuse_misspelt: bool
) -> tuple[Any, dict[str, Names], np.ndarray | None]:
    """Return the inputs, the other columns by role, and each row's part. Unused arrays get a note or an error."""
    arrays = {str(key).lower(): value for key, value in arrays.items() if value is not None}
    parts = [name for name in PART_NAMES if f"x_{name}" in arrays] if "x_train" in arrays else []
    suffixes = [f"_{name}" for name in parts] or [""]
    if f"x{suffixes[0]}" not in arrays:
        raise InputError(f"The arrays are named {', '.join(arrays)}. The inputs must be x, and the labels y.")
    expected = [role + suffix for role in ROLES for suffix in suffixes]
    if unused := [key for key in arrays if key not in expected]:
        notes.append(f"The arrays {', '.join(unused[:10])} are not used. Those that can be: {', '.join(expected)}.")
    for key in unused if refuse_misspelt else ():
        lacking = [name for name in expected if name not in arrays]
        if meant := get_close_matches(key, lacking, 1, 0.8) or [name for name in lacking if name.startswith(f"{key}_")]:
            raise InputError(f"The array {key!r} would not be used. If it is {meant[0]!r}, name it so; or remove it.")
    inputs = [arrays[f"x{suffix}"] for suffix in suffixes]
    counts = list(map(_row_count, inputs))
    columns = {}
    for role in ROLES[1:]:
        lacking = [role + suffix for suffix in suffixes if role + suffix not in arrays]
        if len(lacking) < len(suffixes):
            pieces = zip(suffixes, counts, strict=True)
            columns[role] = Names.concat([_column(arrays, role, suffix, count) for suffix, count in pieces])
            if lacking:
                notes.append(f"There is no {' or '.join(lacking)}, so the {role} of those rows is missing.")
    if not parts:
        return inputs[0], columns, None
    inputs = list(map(as_array, inputs))
    if len({(x.shape[1:], x.ndim > 2 and x.dtype == np.uint8) for x in inputs}) > 1:
        described = (f"x{suffix} is {x.dtype} of {x.shape}" for suffix, x in zip(suffixes, inputs, strict=True))
        raise InputError(f"The parts must have one shape and the same units: {', '.join(described)}.")
    return np.concatenate(inputs), columns, np.repeat([PART_NAMES[name] for name in parts], counts)


def _row_count(x: Any) -> int:
    try:
        return len(next(iter(x.values()), ())) if isinstance(x, Mapping) else len(x)
    except TypeError:
        raise InputError(f"x must have a row for each example, and is {type(x).__name__}.") from None


def _column(arrays: Mapping[str, Any], role: str, suffix: str, count: int) -> Names:
    if role + suffix not in arrays:
        return Names.constant(count, None)
    names = Names.of(arrays[role + suffix], f"values of {role}{suffix}")
    if len(names) != count:
        raise InputError(f"x{suffix} has {count:,} rows, and {role}{suffix} has {len(names):,}.")
    return names
