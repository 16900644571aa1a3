"""Categorical columns (labels, attributes, domains): which spellings mean one class, and the type that they had."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from smerl.classifiers.data.label_types import LabelType, as_array, cell_text, label_type_of
from smerl.errors import InputError

MAX_CLASSES = 10_000
MAX_GROUPS = 10_000
NUMBER = "value"
"""The one label of a regression's rows."""
MISSING = "(missing)"
"""The group or domain of a row that has none."""
_MAYBE_MISSING = {"na", "n/a", "nan", "null", "#n/a"}


def key_of(name: str) -> str:
    """Return a key that `Yes` and `yes`, or `1.0` and `1`, share. `a` and `A` may be two classes, so they do not."""
    name = re.sub(r"^([+-]?\d+)[.,]00?$", r"\1", unicodedata.normalize("NFC", name.strip()))
    return name.casefold() if len(name) > 1 else name


def _loose_key(name: str) -> str:
    """Return a key that ignores a value's type: single or double precision, a day or its midnight, bytes or text."""
    if re.fullmatch(r"-?\d{1,9}\.\d{9,}", name) and float(np.float32(name)) == float(name):
        return str(np.float32(name))
    if re.match(r"\d{4}-\d\d-\d\d[T ]", name):
        return re.sub(r"( 00:00:00)?(\.0+)?$", "", name.replace("T", " "))
    return key_of(re.sub(r"^b'(.*)'$", r"\1", name))


def _sort_key(name: str) -> tuple[float, str]:
    return float(name) if re.fullmatch(r"[+-]?\d+(\.\d+)?(e[+-]\d\d)?", name) else np.inf, key_of(name)


@dataclass(frozen=True)
class Names:
    """A categorical column, as a code for each row and a name for each code."""

    codes: np.ndarray
    """For each row, an index into `values`, or -1 where it is missing."""
    values: list[str]
    label_type: LabelType | None = None
    """The type that the values had in Python, if they did not come from a text file."""

    @classmethod
    def of(cls, items: Any, what: str = "labels") -> "Names":
        try:
            array = as_array(items)
        except (ValueError, TypeError, RuntimeError):
            raise InputError(f"The {what} must be one value for each row, and they differ in shape.") from None
        if array.ndim != 1 and array.shape[1:] != (1,):
            hint = " If they are one-hot, give their argmax(1)." if array.ndim == 2 else ""
            raise InputError(f"The {what} must be one value for each row, not an array of shape {array.shape}.{hint}")
        array = np.asarray(array).ravel()
        sortable = np.array(list(map(cell_text, array)), str) if array.dtype.kind in "OT" else array
        distinct, codes = np.unique(sortable, return_inverse=True)
        return cls(codes, [cell_text(value).strip() for value in distinct], label_type_of(array)).renamed({})

    @classmethod
    def constant(cls, count: int, name: str | None) -> "Names":
        """Make a column of `count` rows that all have `name`, or are all missing if it is None."""
        return cls(np.full(count, -1), []) if name is None else cls(np.zeros(count, int), [name])

    @classmethod
    def concat(cls, parts: Sequence["Names"]) -> "Names":
        starts = np.cumsum([0, *(len(part.values) for part in parts)])
        codes = [np.where(part.codes < 0, -1, part.codes + start) for part, start in zip(parts, starts, strict=False)]
        label_type = next((part.label_type for part in parts if part.label_type), None)
        return cls(np.concatenate(codes), [value for part in parts for value in part.values], label_type).renamed({})

    def __len__(self) -> int:
        return len(self.codes)

    def take(self, rows: np.ndarray) -> "Names":
        return replace(self, codes=self.codes[rows])

    def present(self) -> list[str]:
        return [self.values[code] for code in np.unique(self.codes) if code >= 0]

    def filled(self) -> "Names":
        """Make `(missing)` a value of its own."""
        return Names(np.where(self.codes < 0, len(self.values), self.codes), [*self.values, MISSING])

    def renamed(self, renames: Mapping[str, str]) -> "Names":
        """Apply `renames`, join the spellings of each name under the commonest, and sort. An empty name is missing."""
        by_key = {key_of(old): new.strip() for old, new in renames.items()}
        names = [by_key.get(key_of(value), value) for value in self.values]
        counts = np.bincount(self.codes[self.codes >= 0], minlength=len(names))
        spelling = {key_of(names[n]): names[n] for n in np.argsort(counts, kind="stable") if names[n]}
        values = sorted(spelling.values(), key=_sort_key)
        places = {key_of(value): place for place, value in enumerate(values)}
        recoded = np.array([*(places.get(key_of(name), -1) for name in names), -1])
        return Names(recoded[self.codes], values, self.label_type)

    def among(self, classes: Sequence[str]) -> "Names":
        """Recode the column so that its codes index `classes`. Names that are not among them come after."""
        exact = {key_of(name): place for place, name in enumerate(classes)}
        loose = {_loose_key(name): place for place, name in enumerate(classes)}
        values, places = list(classes), []
        for name in self.values:
            loose_place = loose.get(_loose_key(name), len(values))
            place = exact.get(key_of(name), exact.get(key_of(name.swapcase()), loose_place))
            if place == len(values):
                values.append(name)
            places.append(place)
        return Names(np.array([*places, -1])[self.codes], values)

    def crossed(self, other: "Names") -> "Names":
        """Pair each row's value with its value in `other`, as in "cat / indoors"."""
        pairs, codes = np.unique(self.codes.astype(np.int64) * len(other.values) + other.codes, return_inverse=True)
        if len(pairs) > MAX_GROUPS:
            raise InputError(f"There are {len(pairs):,} groups, and the limit is {MAX_GROUPS:,}. Bin the attribute.")
        first, second = np.divmod(pairs, len(other.values))
        return Names(codes, [f"{self.values[a]} / {other.values[b]}" for a, b in zip(first, second, strict=True)])


def check_class_count(labels: Names) -> None:
    if (count := len(labels.present())) > min(MAX_CLASSES, max(20, len(labels) / 2)):
        raise InputError(
            f"The label has {count:,} values in {len(labels):,} training rows, so it is not a class. "
            f"Check --label; for a number, add --regression. The limit is {MAX_CLASSES:,} classes."
        )


def classes_of(labels: Names, confirmed: Iterable[str]) -> list[str]:
    """Return the training rows' classes. Ambiguous names, such as NA, are refused unless they are `confirmed`."""
    classes = labels.present()
    confirmed_keys = set(map(key_of, confirmed))
    if len(classes) < 2:
        content = f"only the class {classes[0]!r}" if classes else "no label"
        raise InputError(f"The training rows have {content}. A classifier needs two classes or more.")
    check_class_count(labels)
    for name in (name for name in classes if key_of(name) not in confirmed_keys):
        if key_of(name) in _MAYBE_MISSING:
            raise InputError(
                f"The label {name!r} may be a class or a missing label. "
                f"Keep it with --rename {name} {name}, or leave its rows out with --rename {name} ''."
            )
        if name.islower() and name.upper() in classes and len(classes) <= 10:  # an alphabet has more
            raise InputError(
                f"The labels {name!r} and {name.upper()!r} may be one class or two. "
                f"Join them with --rename {name} {name.upper()}, or keep both with --rename {name} {name}."
            )
    return classes
