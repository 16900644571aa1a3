"""Fingerprints of tasks: what a policy's returns depend on, besides the policy."""

import hashlib
import re
from contextlib import closing
from pathlib import Path
from typing import Any

import gymnasium as gym
import mujoco
import numpy as np
from gymnasium.envs.registration import load_env_creator

from smerl.envs.making import make_env, task_spec
from smerl.envs.physics.models import quiet_mujoco
from smerl.errors import InputError
from smerl.runs.checksums import PLANNED_FINGERPRINTS, digest
from smerl.runs.code import code_fingerprint


def task_fingerprint(task_id: str) -> str:
    """A short text that changes with the task registered as `task_id`, which is `Id` or `module:Id`.

    It covers the registration (arguments, wrappers and time limit), the user's code behind it, and the robot's file
    with its includes and meshes. Comments, layout, the files' places and libraries' versions do not count.
    """
    if task_id in PLANNED_FINGERPRINTS:
        return PLANNED_FINGERPRINTS[task_id]
    spec = task_spec(task_id)
    parts: list[Any] = [spec, *spec.additional_wrappers]
    try:
        makers = [_loaded(part.entry_point) for part in parts]
    except (gym.error.Error, ImportError, AttributeError) as error:
        raise InputError(f"Cannot build task {task_id!r}: {error}") from error
    classes = [type(argument) for argument in spec.kwargs.values() if hasattr(argument, "judge")]
    arguments = [part.kwargs for part in parts]
    code = code_fingerprint(*makers, *classes, arguments, spec.max_episode_steps)
    with closing(make_env(task_id)) as env:
        return digest([code, _robots(env.unwrapped)])


def _loaded(entry_point: Any) -> Any:
    return load_env_creator(entry_point) if isinstance(entry_point, str) else entry_point


def _robots(env: gym.Env) -> list[str]:
    """Checksums of the robots' files, if known. A compiled model's would differ between MuJoCo's versions."""
    models = [value for value in vars(env).values() if isinstance(value, mujoco.MjModel)]
    path = getattr(env, "fullpath", None)
    if not (models and path and Path(path).is_file()):
        return list(map(_compiled_checksum, models))
    with quiet_mujoco():
        try:
            files = list(map(Path, mujoco.mju_getXMLDependencies(str(path))))
        except (mujoco.FatalError, ValueError):
            files = []
    # MuJoCo lists no meshes for a URDF file, and wrong paths for assets that lie beside an included file.
    if files and all(map(Path.is_file, files)) and b"<robot" not in Path(path).read_bytes():
        return sorted(digest([file.name if file != Path(path) else "", _file_checksum(file)]) for file in files)
    return list(map(_compiled_checksum, models))


def _file_checksum(file: Path) -> str:
    content = file.read_bytes()
    if file.suffix.lower() in (".xml", ".mjcf"):
        content = re.sub(rb"<!--.*?-->|<\?xml.*?\?>|\A\xef\xbb\xbf", b"", content, flags=re.DOTALL)
        content = b" ".join(re.findall(rb"""[^\s<>="'/]+|[<>/]""", content))
    elif file.suffix.lower() == ".obj":
        content = b" ".join(re.sub(rb"#.*", b"", content).split())
    return hashlib.sha256(content).hexdigest()


def _compiled_checksum(model: mujoco.MjModel) -> str:
    checksum = hashlib.sha256()
    for part in (model, model.opt):
        for name in dir(part):
            if not (name.startswith("_") or "path" in name or name in ("nbuffer", "signature")):
                value = getattr(part, name)
                if isinstance(value, np.ndarray | int | float):
                    checksum.update(np.asarray(value).tobytes())
    return checksum.hexdigest()
