"""Reading and writing Minari data sets. Nothing that a data set names is imported."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector.utils import concatenate, create_empty_array

from smerl.agents.evaluation.rollouts import Episode
from smerl.agents.networks.layout import dict_space, layout_of, unflatten
from smerl.agents.offline.datasets.source import LoggedEpisode, LogSource, from_extra
from smerl.envs.making import make_env, task_spec
from smerl.errors import InputError, check_number
from smerl.runs.files import read_json, reading

METADATA = "metadata.json"
ID = re.compile(r"[\w-]+(/[\w-]+)*-v\d+")


def find_minari(data: str | Path) -> Path | None:
    """Find the folder with the metadata, from an id in Minari's own store, or from a path to the set or into it."""
    path = Path(data).expanduser()
    folders = [path.parent] if path.is_file() and path.stem in ("main_data", "metadata") else [path / "data", path]
    if ID.fullmatch(str(data)) and not path.exists():
        folders = [from_extra("minari.storage").get_dataset_path(str(data)) / "data"]
    return next((folder.resolve() for folder in folders if (folder / METADATA).is_file()), None)


def open_minari(folder: Path, task: str | None) -> LogSource:
    metadata = read_json(folder / METADATA)
    deserialise = from_extra("minari.serialization").deserialize_space
    with reading(folder / METADATA):
        spec = json.loads(metadata.get("eval_env_spec") or metadata.get("env_spec") or "{}")
        task = task or _registered(spec)
        if metadata.keys() >= {"observation_space", "action_space"}:
            try:
                spaces = deserialise(metadata["observation_space"]), deserialise(metadata["action_space"])
            except (NotImplementedError, AssertionError) as error:
                raise InputError(f"{folder / METADATA} has a space that Minari cannot read: {error}") from error
        elif task:  # Minari itself would import whatever the data set names
            spaces = _spaces_of(task)
        else:
            raise InputError(f"{folder / METADATA} does not state its spaces. Name the task with --task.")
        transitions, episodes, kind = (metadata[key] for key in ("total_steps", "total_episodes", "data_format"))
        for name in ("total_steps", "total_episodes"):
            check_number(f"{name} in {folder / METADATA}", metadata[name], 0, whole=True)
        alike = not (task and spec) or task.rpartition(":")[2] == spec["id"]  # or its scores are on another scale
        references = [metadata.get(key) if alike else None for key in ("ref_min_score", "ref_max_score")]
        for reference in references:
            check_number(f"A reference score in {folder / METADATA}", reference or 0)
        try:
            storage = from_extra("minari.dataset._storages").get_minari_storage(kind)(
                folder, *spaces, jpeg_encoding=bool(metadata.get("jpeg_encoding", True))
            )
        except ImportError as error:
            raise InputError(f"{folder} is stored as {kind}: {error}") from error

    def read() -> Iterator[LoggedEpisode]:
        stored = iter(storage.get_episodes(range(episodes)))
        counted = 0
        for number in range(episodes):
            try:
                episode = next(stored)
            except (OSError, KeyError, ValueError, RuntimeError, AssertionError) as error:
                raise InputError(f"{folder}, episode {number}: it is damaged or cut off ({error}).") from error
            counted += np.size(episode["rewards"])
            yield LoggedEpisode(f"episode {number}", *(episode[field] for field in LoggedEpisode._fields[1:]))
        if counted != transitions:
            raise InputError(f"{folder} holds {counted:,} transitions, and its metadata says {transitions:,}.")

    return LogSource(
        name=str(metadata.get("dataset_id") or folder.parent.name), path=folder, task=task, read=read,
        observation_space=spaces[0], action_space=spaces[1], transitions=transitions,
        episodes=min(episodes, transitions), random_return=references[0], expert_return=references[1],
    )  # fmt: skip


def _spaces_of(task: str) -> tuple[Any, Any]:
    with make_env(task) as env:
        observations = dict_space(env) if layout_of(env) else env.observation_space
    return observations, env.action_space


def _as_stored(rows: list[Any], space: gym.Space) -> Any:
    """Turn flat observations into an array of their own shape, or a dict of arrays."""
    if not isinstance(space, gym.spaces.Dict):
        return np.reshape(rows, (-1, *(space.shape or ())))
    empty: Any = create_empty_array(space, len(rows))
    return concatenate(space, [unflatten(space, row) for row in rows], empty)


def _registered(spec: Mapping[str, Any]) -> str | None:
    """Return the id of the registered task that `spec` describes, if any. Other arguments or wrappers make another."""
    if (known := gym.registry.get(spec.get("id", ""))) is None or spec.get("additional_wrappers"):
        return None
    arguments = {name: value for name, value in spec.get("kwargs", {}).items() if name != "render_mode"}
    same = arguments == known.kwargs and spec.get("max_episode_steps") == known.max_episode_steps
    return known.id if same else None


def write_minari(
    out: Path, episodes: Iterable[tuple[str, Episode]], task: str, shifted: bool, metadata: Mapping[str, Any]
) -> None:
    """Write `episodes`, each with the name of its behaviour, to the folder `out`. It appears only once it is whole."""
    minari = from_extra("minari")
    buffer, spec = from_extra("minari.data_collector").EpisodeBuffer, {}
    with suppress(TypeError, ValueError):  # a robot of the user's has arguments that JSON cannot hold
        spec = {"eval_env_spec": task_spec(task).to_json()}
        spec |= {} if shifted else {"env_spec": spec["eval_env_spec"]}
    name = re.sub(r"[^\w-]", "_", out.name)
    spaces, behaviours = _spaces_of(task), []

    def buffers() -> Iterator[Any]:
        for behaviour, episode in episodes:
            behaviours.append({"behaviour": behaviour})
            last = np.arange(len(episode.rewards)) == len(episode.rewards) - 1
            yield buffer(
                observations=_as_stored([*episode.observations, episode.reached], spaces[0]),
                actions=np.reshape(episode.actions, (-1, *spaces[1].shape)).astype(spaces[1].dtype),
                rewards=np.array(episode.rewards),
                terminations=last & episode.terminated,
                truncations=last & (not episode.terminated),
                infos={},
            )

    parent = out.resolve().parent  # Minari fails on a relative path
    parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=parent, prefix=f".{out.name}.", suffix=".partial") as folder:
        scratch = Path(folder, "set")
        scratch.mkdir()
        storage = from_extra("minari.dataset.minari_storage").MinariStorage.new(
            scratch / "data", *spaces, jpeg_encoding=False
        )
        storage.update_episodes(buffers())
        storage.update_episode_metadata(behaviours)
        identity = {"dataset_id": name if ID.fullmatch(name) else f"{name}-v0", "minari_version": minari.__version__}
        storage.update_metadata({**identity, **spec, **metadata})
        scratch.rename(out)
