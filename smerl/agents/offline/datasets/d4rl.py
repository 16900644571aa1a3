"""Reading D4RL's HDF5 files: flat arrays of all transitions, with flags where episodes end."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count, pairwise
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from smerl.agents.offline.datasets.source import LoggedEpisode, LogSource, from_extra
from smerl.envs.making import make_env
from smerl.errors import InputError

NEEDED, OPTIONAL = ("observations", "actions", "rewards", "terminals"), ("timeouts", "next_observations")


@contextmanager
def _opened(path: Path) -> Iterator[dict[str, Any]]:
    h5py = from_extra("h5py")
    try:
        with h5py.File(path, "r") as file:
            yield {name: file[name] for name in (*NEEDED, *OPTIONAL) if isinstance(file.get(name), h5py.Dataset)}
    except OSError as error:
        raise InputError(f"{path} is cut off, or is not an HDF5 file ({error}).") from error


def open_d4rl(path: Path, task: str | None) -> LogSource:
    with _opened(path) as fields:
        if missing := [name for name in NEEDED if name not in fields]:
            raise InputError(f"{path} has no {missing[0]!r}. A D4RL file holds {', '.join(NEEDED)}.")
        if not fields.keys() & OPTIONAL:
            raise InputError(
                f"{path} has neither timeouts nor next_observations, so its episodes cannot be told apart."
            )
        shapes = {name: field.shape or (0,) for name, field in fields.items()}
    rows, *observation_shape = shapes["observations"]
    for name, shape in shapes.items():
        one_each = name in ("observations", "actions", "next_observations") or np.prod(shape) == shape[0]
        if shape[0] != rows or not one_each or (name == "next_observations" and shape != shapes["observations"]):
            raise InputError(f"{path}: {name} has shape {shape}, and observations has {shapes['observations']}.")
    actions: gym.Space = gym.spaces.Box(-1, 1, shapes["actions"][1:] or (1,))
    if task:  # the file does not state its bounds
        with make_env(task) as env:
            actions = env.action_space
    return LogSource(
        name=path.stem, path=path, task=task, read=lambda: _episodes(path), transitions=rows, episodes=rows,
        observation_space=gym.spaces.Box(-np.inf, np.inf, observation_shape or (1,)), action_space=actions,
    )  # fmt: skip


def _episodes(path: Path) -> Iterator[LoggedEpisode]:
    with _opened(path) as fields:
        flags = {name: fields[name][:].ravel() for name in ("terminals", "timeouts") if name in fields}
        for name, values in flags.items():
            if len(wrong := np.flatnonzero((values != 0) & (values != 1))):
                raise InputError(f"{path}, row {wrong[0]}: {name} is {values[wrong[0]]}, not 0 or 1.")
        ends = np.any(list(flags.values()), axis=0)
        ends[-1] = True
        numbers = count()
        for first, last in pairwise([0, *np.flatnonzero(ends) + 1]):
            seen, actions, rewards = (fields[field][first:last] for field in NEEDED[:3])
            reached = fields["next_observations"][first:last] if "next_observations" in fields else None
            for start, stop in pairwise([0, *_breaks(seen, reached), last - first]):
                place = f"episode {next(numbers)} (rows {first + start} to {first + stop - 1})"
                visited = seen[start:stop]
                columns = actions[start:stop], rewards[start:stop], flags["terminals"][first + start : first + stop]
                if reached is not None:
                    yield LoggedEpisode(place, np.concatenate([visited, reached[stop - 1 : stop]]), *columns)
                elif columns[-1][-1]:  # nothing follows a death, so any observation will do
                    yield LoggedEpisode(place, np.concatenate([visited, visited[-1:]]), *columns)
                elif len(visited) > 1:  # the next row is another episode's, so the last action has no outcome
                    yield LoggedEpisode(place, visited, *(column[:-1] for column in columns))


def _breaks(seen: np.ndarray, reached: np.ndarray | None) -> list[int]:
    """Find the rows that do not start where the last one ended. They start an episode, even if no flag says so."""
    if reached is None or not {seen.dtype.kind, reached.dtype.kind} <= set("biuf"):
        return []
    coarser = min(seen.dtype, reached.dtype, key=lambda kind: (kind.kind != "f", kind.itemsize))
    same = np.isclose(seen[1:].astype(coarser), reached[:-1].astype(coarser), rtol=1e-6, atol=0, equal_nan=True)
    return (np.flatnonzero(~same.all(axis=tuple(range(1, seen.ndim)))) + 1).tolist()
