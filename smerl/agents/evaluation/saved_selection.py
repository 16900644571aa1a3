"""Whether the answers saved in a selection's folder are still about the same policies in the same world."""

import hashlib
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from smerl.agents.evaluation.policies import Policies
from smerl.agents.external.policies import ExternalPolicies
from smerl.envs.fingerprints import task_fingerprint
from smerl.envs.shift import Shift
from smerl.errors import InputError
from smerl.runs.checksums import digest, fingerprint
from smerl.runs.files import plain, read_json, reading, write_json
from smerl.runs.folder import RunFolder

CHANGES = {
    "policies": "the policies have been trained again or replaced",
    "task": "the task's robot or code has changed",
    "world": "the shifts have changed",
}


def selection_fingerprints(
    run: str | Path, policies: Policies | ExternalPolicies, task: str, world: Sequence[Shift] | None
) -> dict[str, str]:
    """Of each part in `CHANGES`. `world` is None for a selection by hand, which simulates nothing."""
    if isinstance(policies, Policies):
        fingerprints = {"policies": _weights_fingerprint(policies)}
    elif policies.checksums:
        fingerprints = {"policies": digest(policies.checksums)}
    else:
        source = getattr(sys.modules.get(str(run).partition(":")[0]), "__file__", None)
        fingerprints = {"policies": fingerprint(source) if source and world is None else ""}
    if world is not None:
        fingerprints |= {"task": task_fingerprint(task), "world": digest([repr(shift) for shift in world])}
    return fingerprints


def _weights_fingerprint(policies: Policies) -> str:
    # A reach follows from the training that gave the rest, and older files have none.
    tensors = {name: x for name, x in policies.actor.tensors().items() if not name.endswith("reach")}
    return digest({name: hashlib.sha256(x.numpy().tobytes()).hexdigest() for name, x in tensors.items()})


def check_saved(
    folder: RunFolder,
    request: Mapping[str, Any],
    fingerprints: Mapping[str, str],
    policies: Policies | ExternalPolicies,
) -> bool:
    """Record the request in a new folder, or refuse one that holds another. Returns whether its answers still hold."""
    if not folder.selection.exists():
        write_json(folder.selection, {**request, "fingerprints": fingerprints})
        return False
    with reading(folder.selection):
        saved = read_json(folder.selection)
        recorded = saved.pop("fingerprints", None)
        changed = [part for part in recorded or () if recorded[part] != fingerprints.get(part)]
    # The notes on foreign candidates only describe their files, which the checksums cover.
    settings = [{**settings, "candidates": None} for settings in (saved, plain(request))]
    if settings[0] != settings[1] and "policies" not in changed:
        raise InputError(f"{folder.path} holds a selection with other settings. Choose another folder.")
    if recorded is None and isinstance(policies, Policies) and _was_retrained(folder, request, policies):
        changed = ["policies"]
    if changed:
        raise InputError(
            f"Since the selection in {folder.path} was made, {CHANGES[changed[0]]}. Choose another folder."
        )
    # What cannot be checked is simulated again. Answers by hand are too dear for that.
    return request["by_hand"] or (recorded is not None and bool(recorded["policies"]))


def _was_retrained(folder: RunFolder, request: Mapping[str, Any], policies: Policies) -> bool:
    """For a selection without fingerprints: by the weights that it chose or, before it has chosen, by the clock."""
    if folder.weights.exists():
        return _weights_fingerprint(Policies.read(folder.weights)) != _weights_fingerprint(policies)
    written = RunFolder(request["run"]).weights.stat().st_mtime
    return request["by_hand"] and written > folder.selection.stat().st_mtime
