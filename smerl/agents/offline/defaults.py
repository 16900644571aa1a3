"""The default settings of the built-in offline methods on the logs of the built-in robots."""

from contextlib import suppress
from typing import Any

from smerl.agents.offline.config import OfflineConfig
from smerl.agents.offline.datasets.dataset import open_source
from smerl.agents.offline.method import OfflineMethod
from smerl.errors import InputError
from smerl.registry import OFFLINE_METHODS

CHEETAH = "smerl/HalfCheetahGoal-v0"
WALKER = "smerl/Walker2dVelocity-v0"
ROBOTS = CHEETAH, "smerl/HopperVelocity-v0", WALKER

_SMALL = {"steps": 8000, "hidden": (64, 64), "batch_size": 128, "learning_rate": 3e-3}
# An update carries values back by about tau × n_step steps, so few updates need more of those. A higher tau alone makes
# TD3+BC and CQL diverge: they ask for the values of actions that were not logged, and an overestimate feeds on itself.
_CRITICS = _SMALL | {"tau": 0.02, "n_step": 5}
ON_ROBOTS: dict[str, dict[str, Any]] = {
    "bc": _SMALL,
    "iql": _CRITICS,
    "iql-mixture": _CRITICS | {"cluster_steps": 1800},
    "td3-bc": _CRITICS | {"alpha": 6.0},  # at 2.5, it keeps the worse of two logged gaits
    "offline-td3": _CRITICS,
    "cql": _CRITICS | {"action_samples": 2},
}
# Pushed beyond its logged actions, Walker speeds up and falls while its critics still expect the expert's value.
ON_WALKER: dict[str, dict[str, Any]] = {
    "iql": {"steps": 24_000},
    "td3-bc": {"steps": 16_000, "alpha": 0.5},
    "cql": {"steps": 16_000, "alpha": 20.0, "actor_rate_share": 1.0, "n_step": 1},
}


def default_config(method: type[OfflineMethod], task: str | None) -> OfflineConfig:
    """Return the config of `method` on logs of `task`. A user's method keeps the defaults of its own class."""
    settings: dict[str, Any] = {}
    if task in ROBOTS and (name := next((name for name in ON_ROBOTS if OFFLINE_METHODS[name] is method), None)):
        settings = ON_ROBOTS[name] | (ON_WALKER.get(name, {}) if task == WALKER else {})
    if task == CHEETAH and "tau" in settings:  # it is paid by a distance that it does not observe
        settings = settings | {"critic_sees_reward": True}
    return method.Config(**settings)


def task_of_logs(data: Any, task: str | None) -> str | None:
    """Return the task that `data` was logged on, if it is known. Help may be asked for with no logs, or bad ones."""
    with suppress(InputError):
        return open_source(data, task).task
    return task
