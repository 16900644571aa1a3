"""What a data set of logged episodes says of itself, before its episodes are read."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym

from smerl.errors import InputError

MOST_TRANSITIONS = 500_000_000


class LoggedEpisode(NamedTuple):
    """One episode as it was stored: T + 1 observations, and T of the rest."""

    name: str
    """Where the episode lies in its file, for messages."""
    observations: Any
    actions: Any
    rewards: Any
    terminations: Any


@dataclass(frozen=True, kw_only=True)
class LogSource:
    name: str
    path: Path
    observation_space: gym.Space
    action_space: gym.Space
    transitions: int
    """An upper bound on the number of transitions that `read` yields."""
    episodes: int
    """An upper bound on the number of episodes."""
    read: Callable[[], Iterator[LoggedEpisode]]
    task: str | None = None
    """The registered task that it was logged on, if there is one."""
    random_return: float | None = None
    expert_return: float | None = None

    def __post_init__(self) -> None:
        if not 0 < self.transitions <= MOST_TRANSITIONS:
            raise InputError(
                f"{self.path} has {self.transitions:,} transitions, and a data set needs 1 to {MOST_TRANSITIONS:,}."
            )


def from_extra(module: str) -> Any:
    """Import a `module` that the offline extra installs."""
    try:
        return import_module(module)
    except ImportError as error:
        raise InputError('Logged episodes need an extra: in the clone, run pip install ".[offline]".') from error
