"""Train diverse solutions, shift the world, and select the one that works on a small budget."""

import sys

# `python -m smerl` puts the working folder first on sys.path, and that may be a run from someone else. This has to
# come before any other import. The folder stays if smerl itself was found there.
if (
    sys.argv[:1] == ["-m"]
    and sys.orig_argv[-len(sys.argv)] in ("smerl", "-msmerl")
    and not sys.flags.safe_path
    and __file__[: -len("/smerl/__init__.py")] != sys.path[0]
):
    del sys.path[0]

from importlib import import_module
from typing import TYPE_CHECKING, Any

import gymnasium

from smerl.errors import InputError, TrainingDiverged

if TYPE_CHECKING:
    from smerl.studies.control.collecting import collect
    from smerl.studies.control.rendering import render
    from smerl.studies.evaluation import evaluate
    from smerl.studies.exporting import export
    from smerl.studies.loading import load
    from smerl.studies.running import run_study
    from smerl.studies.selection import select
    from smerl.studies.supervised.diagnosing import diagnose
    from smerl.studies.supervised.inverting import invert
    from smerl.studies.supervised.prediction import predict
    from smerl.studies.training import train

__all__ = [
    "InputError",
    "TrainingDiverged",
    "collect",
    "diagnose",
    "evaluate",
    "export",
    "invert",
    "load",
    "predict",
    "render",
    "run_study",
    "select",
    "train",
]

_LAZY = {
    "collect": "control.collecting",
    "diagnose": "supervised.diagnosing",
    "evaluate": "evaluation",
    "export": "exporting",
    "invert": "supervised.inverting",
    "render": "control.rendering",
    "load": "loading",
    "predict": "supervised.prediction",
    "run_study": "running",
    "select": "selection",
    "train": "training",
}

for _task, _steps in {"PointGoal": 100, "HalfCheetahGoal": 500, "HopperVelocity": 200, "Walker2dVelocity": 200}.items():
    gymnasium.register(
        f"smerl/{_task}-v0",
        entry_point="smerl.envs.single:TaskEnv",
        vector_entry_point="smerl.envs.batched:BatchedEnv",
        max_episode_steps=_steps,
        kwargs={"task": _task},
    )


def __getattr__(name: str) -> Any:
    if name in _LAZY:
        return getattr(import_module(f"smerl.studies.{_LAZY[name]}"), name)
    raise AttributeError(f"module 'smerl' has no attribute {name!r}")
