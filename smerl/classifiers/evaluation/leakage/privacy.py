"""Which of the data's values may be written into a run or its results: those that enough rows share."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from smerl.classifiers.data.examples import Examples
from smerl.classifiers.data.labels import Names, key_of
from smerl.classifiers.data.privacy import common_codes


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
