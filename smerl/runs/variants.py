"""Comparing requests for runs: the settings that make a variant, and whether a folder holds the run that is wanted."""

from collections.abc import Mapping
from dataclasses import MISSING, fields
from typing import Any

from smerl.errors import InputError
from smerl.registry import METHODS
from smerl.runs.files import plain
from smerl.runs.folder import RunFolder
from smerl.runs.record import RunRecord

CHANGES = {
    "task": "on an earlier version of its task: the robot's files, the reward's code or the registration have changed",
    "method": "of an earlier version of its method's code",
    "model": "of an earlier version of its model's code",
    "data": "on other data",
    "checksums": "on other data",
    "reference": "whose reference run has changed since",
    "start_from": "that started from other weights",
    "origin": "that started from other weights",
    "generator_weights": "with another generator",
}
"""How to describe a run whose fingerprint or checksum of that name is out of date."""


def is_off(value: Any) -> bool:
    """Whether a setting is unused. New settings are off by default, so that earlier records equal later ones."""
    return value is None or value is False or (isinstance(value, list | tuple) and not value)


def differences(settings: Mapping[str, Any], baseline: Mapping[str, Any]) -> dict[str, Any]:
    """The `settings` that differ from `baseline`, except for those that change no result."""
    baseline = plain(baseline)
    return {
        name: value
        for name, value in plain(settings).items()
        if value != baseline.get(name)
        and (name in baseline or not is_off(value))
        and name not in ("checkpoint_every", "paths")
    }


def variant_text(settings: Mapping[str, Any]) -> str:
    """The `settings` as the words name=value, as the `variant` column of results shows them."""
    texts = {name: f"{x:.12g}" if isinstance(x, float) else str(x).replace(" ", "") for name, x in settings.items()}
    return " ".join(f"{name}={text}" for name, text in texts.items())


def changed_parts(stored: RunRecord, wanted: RunRecord) -> list[str]:
    """The names of the fingerprints that differ. One that the `stored` record lacks is taken to agree."""
    return [name for name, value in wanted.fingerprints.items() if stored.fingerprints.get(name, value) != value]


def work_remains(folder: RunFolder, wanted: RunRecord) -> bool:
    """Whether the run `wanted` still has to be trained in `folder`. A folder that holds another run is refused."""
    if folder.selection.exists():
        raise InputError(f"{folder.path} holds a selection. Train into another folder.")
    stored = folder.read_record() if folder.record.exists() else None
    if stored is None or not folder.is_started():
        return True
    stored_request = class_defaults(wanted.method) | _request(stored)  # the run may be older than a setting
    for name, value in differences(_request(wanted), stored_request).items():
        if name not in ("steps", "contents"):  # the contents are among the fingerprints
            is_checksum = name in ("checksums", "origin", "generator_weights")
            other = CHANGES[name] if is_checksum else f"with {name} = {stored_request.get(name)}, not {value}"
            raise InputError(
                f"{folder.path} holds a run {other}. Repeat its settings to continue it, or choose another folder."
            )
    if changed := changed_parts(stored, wanted):
        other = CHANGES.get(changed[0], f"under an earlier version of its {changed[0]}")
        raise InputError(f"{folder.path} holds a run {other}. Undo that to continue it, or choose another folder.")
    if wanted.config["steps"] == stored_request.get("steps") and folder.summary.exists() and folder.weights.exists():
        return False
    if not folder.checkpoint.exists():
        raise InputError(f"{folder.checkpoint} is missing, so the run cannot be continued.")
    return True


def _request(record: RunRecord) -> dict[str, Any]:
    problem = {"data" if record.data.checksums else "task": record.problem}
    return {"method": record.method, **record.data.to_json(), **problem, "seed": record.seed, **record.config}


def class_defaults(method: str) -> dict[str, Any]:
    """The defaults of the config's class, not those of a task: they keep what a run without the setting did."""
    config = METHODS[method].Config
    return plain({field.name: field.default for field in fields(config) if field.default is not MISSING})
