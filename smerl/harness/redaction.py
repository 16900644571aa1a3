"""Notes are saved with results and shown in reports, so they quote no cell. Those of runs saved by 0.3.0 did."""

import re

_QUOTED = r"""(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")"""
_QUOTATIONS = re.compile(
    rf"(?<=unseen in training), such as {_QUOTED}"
    rf"|(?<=skipped as a title): {_QUOTED}"
    rf"|(?<=not column names): {_QUOTED}"
    r"|(?<=are not images), such as .*(?=\.$)"
)


def without_quoted_cells(note: str) -> str:
    """Remove any cell, line or file name that a note of 0.3.0 quotes from the data, since reports are handed on."""
    return _QUOTATIONS.sub("", note)
