"""The one threshold below which a value is too rare to be stored, since it could point to a person."""

import numpy as np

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
