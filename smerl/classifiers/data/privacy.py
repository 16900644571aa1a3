"""Which of the data's values may be stored: those that are too common to point to a person."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from smerl.classifiers.data.examples import Examples
from smerl.classifiers.data.labels import Names, key_of

FEWEST_ROWS = 10
FEWEST_SUBJECTS = 3
"""Where the data has subjects, those rows must also belong to so many. One patient's visits are not a crowd."""


def common_codes(codes: np.ndarray, count: int, subjects: np.ndarray | None = None) -> np.ndarray:
    """Return, for each of `count` values, whether enough rows share it for it to be stored.

    Args:
        codes: The value of each row, from 0; negative where it is missing.
        count: How many values there are.
        subjects: The code of each row's subject, if the data has subjects.
    """
    present = codes >= 0
    is_common = np.bincount(codes[present], minlength=count) >= FEWEST_ROWS
    if subjects is None:
        return is_common
    pairs = np.unique(subjects[present].astype(np.int64) * count + codes[present])
    return is_common & (np.bincount(pairs % max(count, 1), minlength=count) >= FEWEST_SUBJECTS)


def pseudonymised(names: Names, subjects: Names | None = None, keep: Collection[str] = ()) -> Names:
    """Number the values that few rows share, as `(rare 1)`. Every row keeps its code, so no score changes.

    Args:
        names: A value for each row.
        subjects: Each row's subject, if the data has subjects.
        keep: Values that stay however few rows have them, such as those that the user typed.
    """
    is_common = common_codes(names.codes, len(names.values), None if subjects is None else subjects.codes)
    kept_keys = {key_of(name) for name in (*keep, "(missing)")}
    is_rare = ~is_common & np.array([key_of(name) not in kept_keys for name in names.values], bool)
    return replace(names, values=[f"(rare {n + 1})" if is_rare[n] else x for n, x in enumerate(names.values)])


def without_rare_names(examples: Examples, keep: Collection[str] = ()) -> Examples:
    """The same rows, with small groups and domains numbered in place of their names. Those in `keep` stay."""
    attribute, domain = (
        None if names is None else pseudonymised(names, examples.subject, keep)
        for names in (examples.attribute, examples.domain)
    )
    return replace(examples, attribute=attribute, domain=domain)
