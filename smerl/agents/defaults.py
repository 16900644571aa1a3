"""The default settings that all online methods share on each task. A method's own lie beside its config."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from smerl.agents.config import AgentConfig
from smerl.agents.method import Method
from smerl.envs.making import is_batched, task_spec
from smerl.envs.tasks import task_named
from smerl.errors import InputError
from smerl.settings import names_of

# With smaller networks, faster rates or less entropy, some seeds of these two never get past standing still.
_RUNNING = {
    "steps": 1_000_000,
    "learning_rate": 1e-3,
    "tau": 0.01,
    "target_entropy": -0.5,
    "replay_size": 200_000,
    "critic_sees_reward": False,
    "discriminator_noise": 0.3,
}

# Sharing these lets methods be compared on equal terms.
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
    "smerl/HopperVelocity-v0": _RUNNING | {"warmup": 0.5},
    "smerl/Walker2dVelocity-v0": _RUNNING,
}


def _carried_by(task: str) -> Mapping[str, Any]:
    """The `training_defaults` of a `Task`. Help may be asked for with no task, or with one that is not registered."""
    with suppress(InputError):
        if is_batched(task):
            return task_named(task_spec(task).kwargs["task"]).training_defaults
    return {}


def default_config(method: type[Method], task: str) -> AgentConfig:
    """Return the config of `method` on `task`: the shared defaults, under its config's `task_defaults`."""
    names = names_of(method.Config)
    shared = SHARED.get(task) or _carried_by(task)
    settings = method.Config.adapt_defaults({name: value for name, value in shared.items() if name in names})
    for base in reversed(method.Config.__mro__):
        settings |= vars(base).get("task_defaults", {}).get(task, {})
    return method.Config(**settings)
