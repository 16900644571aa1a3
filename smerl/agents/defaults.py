"""Default settings for each task."""

from dataclasses import fields
from typing import Any

from smerl.agents.config import AgentConfig
from smerl.agents.method import Method
from smerl.agents.methods.diayn import DiaynConfig
from smerl.agents.methods.domino import DominoConfig
from smerl.agents.methods.rarl import RarlConfig
from smerl.agents.methods.restarts import RestartsConfig
from smerl.agents.methods.smerl import SmerlConfig

# More entropy and a short memory get these two past lunging once, or standing still.
_RUNNING = {
    "hidden": (64, 64),
    "updates_per_step": 0.125,
    "n_step": 5,
    "target_entropy": -0.3,
    "replay_size": 60_000,
    "critic_sees_reward": False,
    "discriminator_noise": 0.3,
}

# What every method shares on a task, so that they are compared on equal terms.
SHARED: dict[str, dict[str, Any]] = {
    "smerl/PointGoal-v0": {
        "steps": 120_000,
        "hidden": (64, 64),
        "gamma": 0.9,
        "replay_size": 30_000,
        "warmup": 0.2,
        "discriminator_noise": 0.12,
    },
    "smerl/HalfCheetahGoal-v0": {
        "steps": 250_000,
        "hidden": (64, 64),
        "updates_per_step": 0.125,
        "n_step": 5,
        "warmup": 0.5,
    },
    "smerl/HopperVelocity-v0": _RUNNING | {"steps": 400_000, "warmup": 0.5},
    "smerl/Walker2dVelocity-v0": _RUNNING | {"steps": 600_000},
}

SMERL: dict[str, dict[str, Any]] = {
    # The diagonal is the only fast route, so any detour needs a wide ε.
    "smerl/PointGoal-v0": {"alpha": 2.0, "epsilon": 0.6, "gate_share": 0.6, "validate_every": 8000},
    # Arriving ends the bonus, so with a larger α the latents learn to linger.
    "smerl/HalfCheetahGoal-v0": {"alpha": 0.8, "validate_every": 10_000},
    "smerl/HopperVelocity-v0": {"alpha": 2.0, "validate_every": 30_000},
    "smerl/Walker2dVelocity-v0": {"alpha": 2.0, "validate_every": 30_000},
}

DOMINO: dict[str, dict[str, Any]] = {
    "smerl/PointGoal-v0": {"epsilon": 0.6, "validate_every": 8000},
    # Posture, without the velocities. Latents that only repel end up on their backs.
    "smerl/HalfCheetahGoal-v0": {
        "epsilon": 0.5,
        "diversity_features": tuple(range(8)),
        "target_distance": 1.5,
        "validate_every": 10_000,
    },
    "smerl/HopperVelocity-v0": {"validate_every": 30_000},
    "smerl/Walker2dVelocity-v0": {"validate_every": 30_000},
}

RARL: dict[str, dict[str, Any]] = {
    "smerl/PointGoal-v0": {"axes": "xy"},
    "smerl/HalfCheetahGoal-v0": {"axes": "xz", "bodies": ("torso", "bfoot", "ffoot"), "force": 10.0},
    "smerl/HopperVelocity-v0": {"axes": "xz", "bodies": ("foot",)},
    "smerl/Walker2dVelocity-v0": {"axes": "xz", "bodies": ("foot", "foot_left")},
}

# As many learners as can each learn the task. They have few steps, so they make more of each.
RESTARTS: dict[str, dict[str, Any]] = {
    "smerl/HalfCheetahGoal-v0": {"learners": 5, "snapshots": 1, "updates_per_step": 0.375},
    "smerl/HopperVelocity-v0": {"stumbling": 0.1, "updates_per_step": 0.1875},
    "smerl/Walker2dVelocity-v0": {"learners": 2, "snapshots": 4, "stumbling": 0.1, "updates_per_step": 0.1875},
}

_OWN: dict[type, dict[str, dict[str, Any]]] = {
    SmerlConfig: SMERL,
    DominoConfig: DOMINO,
    RarlConfig: RARL,
    RestartsConfig: RESTARTS,
}


def default_config(method: type[Method], task: str) -> AgentConfig:
    settings = dict(SHARED.get(task, {}))
    for kind, own in _OWN.items():
        settings |= own.get(task, {}) if issubclass(method.Config, kind) else {}
    if issubclass(method.Config, DiaynConfig):
        settings.pop("warmup", None)  # it never sees the task reward, so it has none
    names = {field.name for field in fields(method.Config)}
    return method.Config(**{name: value for name, value in settings.items() if name in names})
