"""What sets one request for a run apart from another."""

from collections.abc import Mapping
from dataclasses import MISSING, fields
from typing import Any

from smerl.errors import InputError
from smerl.registry import METHODS
from smerl.runs.files import plain
from smerl.runs.folder import RunFolder
from smerl.runs.record import RunRecord


def _defaults(method: str) -> dict[str, Any]:
    """Of the config's class, not of a task: a new setting's default keeps what a run without it did."""
    config = METHODS[method].Config
    return plain({field.name: field.default for field in fields(config) if field.default is not MISSING})


def is_off(value: Any) -> bool:
    """A new setting is off by default, so a record from before it is the same as one that has it off."""
    return value is None or value is False or (isinstance(value, list | tuple) and not value)


def differences(ours: Mapping[str, Any], theirs: Mapping[str, Any]) -> dict[str, Any]:
    """Our settings that are not theirs, leaving out those that change no result."""
    ours, theirs = plain(ours), plain(theirs)
    ours = {name: x for name, x in ours.items() if name in theirs or not is_off(x)}
    return {name: x for name, x in ours.items() if x != theirs.get(name) and name not in ("checkpoint_every", "paths")}


def variant_text(settings: Mapping[str, Any]) -> str:
    texts = {name: f"{x:.12g}" if isinstance(x, float) else str(x).replace(" ", "") for name, x in settings.items()}
    return " ".join(f"{name}={text}" for name, text in texts.items())


def work_remains(folder: RunFolder, wanted: RunRecord) -> bool:
    """Refuses a folder that holds another run."""
    if folder.selection.exists():
        raise InputError(f"{folder.path} holds a selection. Train into another folder.")
    held = folder.read_record() if folder.record.exists() else None
    if held is None or not (folder.checkpoint.exists() or folder.weights.exists()):
        return True
    ours, theirs = (
        {
            "method": r.method,
            **r.data.to_json(),
            "data" if r.data.checksums else "task": r.problem,
            "seed": r.seed,
            **r.config,
        }
        for r in (wanted, held)
    )
    theirs = _defaults(wanted.method) | theirs  # the run may be older than a setting
    ours.pop("contents", None)  # it is among the fingerprints
    for name, value in differences(ours, theirs).items():
        if name != "steps":
            causes = {"checksums": "on other data", "origin": "that started from other weights"}
            causes["generator_weights"] = "with another generator"
            other = causes.get(name, f"with {name} = {theirs.get(name)}, not {value}")
            raise InputError(
                f"{folder.path} holds a run {other}. Repeat its settings to continue it, or choose another folder."
            )
    if changed := changed_parts(held, wanted):
        raise InputError(
            f"{folder.path} holds a run {CHANGES[changed[0]]}. Undo that to continue it, or choose another folder."
        )
    if ours["steps"] == theirs.get("steps") and folder.summary.exists() and folder.weights.exists():
        return False
    if not folder.checkpoint.exists():
        raise InputError(f"{folder.checkpoint} is missing, so the run cannot be continued.")
    return True


CHANGES = {
    "task": "on an earlier version of its task: the robot's files, the reward's code or the registration have changed",
    "method": "of an earlier version of its method's code",
    "model": "of an earlier version of its model's code",
    "data": "on other data",
    "reference": "whose reference run has changed since",
    "start_from": "that started from other weights",
}
"""How to describe a run whose fingerprint of that name is out of date."""


def changed_parts(held: RunRecord, wanted: RunRecord) -> list[str]:
    """The names of the fingerprints that differ. One that `held` lacks, as an older run does, is taken to agree."""
    return [name for name, value in wanted.fingerprints.items() if held.fingerprints.get(name, value) != value]
