"""The format of stored files, and the upgrades that bring an earlier release's files up to it as they are read."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from smerl.errors import InputError
from smerl.runs.record import Kind
from smerl.runs.revisions import revision_fingerprints

FORMAT = 1
"""A field may be added within a format, with an upgrade here that gives it to the files that lack it."""


def check_format(content: dict[str, Any], path: Path) -> None:
    """Refuse the `content` of a JSON file at `path` that a later release wrote."""
    if content["format"] != FORMAT:
        raise InputError(f"{path} has format {content['format']}; this smerl reads {FORMAT}. Upgrade smerl.")


def upgrade_record(content: dict[str, Any]) -> dict[str, Any]:
    """The content of a `run.json` with every field. Up to 0.3.0, the keys of its data implied its kind and task."""
    data = content.get("data", {})
    if not data:
        kind, task = Kind.ONLINE, content["problem"]
    elif "logs" in data:
        kind, task = Kind.OFFLINE, data["task"]
    else:
        kind, task = Kind.GENERATOR if "generative" in data else Kind.SUPERVISED, None
    revision = revision_fingerprints(content["method"], task or "", first=True)
    fingerprints = revision | content.get("fingerprints", {})
    return {"kind": kind, "task": task, "data": data} | content | {"fingerprints": fingerprints}


def upgrade_classifier_notes(notes: dict[str, Any]) -> dict[str, Any]:
    """The notes beside a classifier's weights with every field. Some runs say only whether their labels were text."""
    label_type = {"dtype": "str", "padded": {}} if notes.get("text_labels") else notes.get("label_type")
    return {"units": None, "plain": None, "mean": False, "cosines": False} | notes | {"label_type": label_type}


def upgrade_regression_trials(arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """A regressor's stored trials with their errors. Up to 0.3.0, they held labels and predictions instead."""
    upgraded = dict(arrays)
    for world in (name.removesuffix(".truth") for name in arrays if name.endswith(".truth")):
        upgraded[f"{world}.errors"] = np.abs(arrays[f"{world}.mean"] - arrays[f"{world}.truth"])
        upgraded[f"{world}.label_variance"] = np.array([arrays[f"{world}.truth"].var()])
    return upgraded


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
