"""The settings that RL Baselines3 Zoo saves beside a model, and the task as those settings make it."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, get_env_id

from smerl.envs.making import task_spec
from smerl.errors import InputError
from smerl.registry import resolve
from smerl.runs.files import reading

CONFIG, ARGUMENTS = "config.yml", "args.yml"
PASSIVE = ("VecMonitor", "VecCheckNan", "VecVideoRecorder", "VecTransposeImage")
"""These vector wrappers can be left out, because a model's `predict` undoes whatever they change."""

Wrapper = tuple[Any, dict[str, Any]]
"""A wrapper is a class or its dotted name, with its keyword arguments."""


@dataclass(frozen=True)
class ZooTask:
    """How the Zoo built the environment that a model was trained in."""

    env_id: str = ""
    kwargs: dict[str, Any] = field(default_factory=dict)
    wrappers: Sequence[Wrapper] = ()

    def applied_to(self, task: str) -> tuple[str, list[str]]:
        """The id of `task` with these settings, which is registered if they change it, and notes on what they did.

        Keyword arguments belong to the task that the model was trained on. A wrapper that `task` has is not repeated.
        """
        spec = task_spec(task)
        notes = []
        kwargs = {name: value for name, value in self.kwargs.items() if name != "render_mode"}
        if kwargs and self.env_id not in ("", spec.id):
            notes.append(f"The Zoo's env_kwargs {kwargs} are for {self.env_id}, so {task} does not get them.")
            kwargs = {}
        wrappers = [(_class_of(wrapper), options) for wrapper, options in self.wrappers]
        if wrappers:
            with gym.make(spec) as env:
                wrappers = [(wrapper, options) for wrapper, options in wrappers if not _has(env, wrapper)]
        if not (kwargs or wrappers):
            return task, notes
        named = [(f"{wrapper.__module__}.{wrapper.__qualname__}", options) for wrapper, options in wrappers]
        digest = hashlib.sha256(repr([sorted(kwargs.items()), named]).encode()).hexdigest()[:6]
        derived = replace(
            spec,
            id=get_env_id(spec.namespace, f"{spec.name}-zoo-{digest}", spec.version),
            entry_point=partial(_build, spec, kwargs, wrappers),
            max_episode_steps=kwargs.get("max_episode_steps", spec.max_episode_steps),
            kwargs={},
            additional_wrappers=(),
            vector_entry_point=None,
        )
        gym.registry[derived.id] = derived
        changes = [f"{name}={value!r}" for name, value in kwargs.items()] + [name for name, _ in named]
        return derived.id, [*notes, f"{derived.id} is {task} as the Zoo's settings make it: {', '.join(changes)}."]


def _build(spec: EnvSpec, kwargs: dict[str, Any], wrappers: Sequence[Wrapper], **overrides: Any) -> gym.Env:
    try:
        env = gym.make(spec, **kwargs | overrides)
        for wrapper, options in wrappers:
            env = wrapper(env, **options)
    except (TypeError, ValueError, AssertionError) as error:
        raise InputError(f"The Zoo's env_kwargs or env_wrapper do not fit {spec.id}: {error}") from error
    return env


def _class_of(wrapper: Any) -> Any:
    return resolve("env_wrapper", ":".join(wrapper.rsplit(".", 1))) if isinstance(wrapper, str) else wrapper


def _has(env: gym.Env, wrapper: Any) -> bool:
    while isinstance(env, gym.Wrapper):
        if type(env) is wrapper:
            return True
        env = env.env
    return False


@dataclass(frozen=True)
class ZooSettings:
    normalize: bool
    frames: int
    """How many observations are stacked, after they are normalised. 0 is no stack."""
    task: ZooTask
    files: list[Path]


def read_settings(folder: Path) -> ZooSettings:
    """Read the Zoo's settings from the `folder` that holds config.yml. Like zips, its files can run code."""
    files = [path for path in (folder / CONFIG, folder / ARGUMENTS) if path.is_file()]
    config, arguments = [*map(_read_yaml, files), {}][:2]
    with reading(files[0]):
        for wrapper, _ in _wrappers(config.get("vec_env_wrapper")):
            if (name := str(getattr(wrapper, "__name__", wrapper)).rpartition(".")[2]) not in PASSIVE:
                raise InputError(
                    f"{files[0]} has the vec_env_wrapper {name}, which smerl cannot put around one environment. "
                    "Load the model yourself, behind a predict that does the same, and name it as module:Name."
                )
        kwargs = config.get("env_kwargs") if arguments.get("env_kwargs") is None else arguments["env_kwargs"]
        task = ZooTask(str(arguments.get("env") or ""), dict(kwargs or {}), _wrappers(config.get("env_wrapper")))
        return ZooSettings(bool(config.get("normalize")), int(config.get("frame_stack") or 0), task, files)


def _read_yaml(path: Path) -> dict[str, Any]:
    load, failure = (resolve("reader", f"yaml:{name}") for name in ("unsafe_load", "YAMLError"))
    with reading(path):
        try:
            return dict(load(path.read_bytes()) or {})
        except failure as error:
            raise InputError(f"Cannot read the Zoo's settings in {path}: {error}") from error


def _wrappers(setting: Any) -> list[Wrapper]:
    """The Zoo takes one or a list, each a name or a mapping from a name to its arguments."""
    entries = [] if setting is None else setting if isinstance(setting, list) else [setting]
    mappings = (entry if isinstance(entry, dict) else {entry: None} for entry in entries)
    return [(wrapper, dict(options or {})) for mapping in mappings for wrapper, options in mapping.items()]
