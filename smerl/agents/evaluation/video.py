"""Frames of a run's policies side by side, each in its own copy of one world."""

import math
from collections.abc import Generator, Sequence
from contextlib import ExitStack
from typing import Any

import mujoco
from PIL import Image, ImageDraw

from smerl.agents.evaluation.policies import Policies
from smerl.agents.evaluation.probing import trained_statistics
from smerl.envs.guards.guarded import Guarded
from smerl.envs.guards.repeatable import seed_generators, seeded_globals
from smerl.envs.guards.running_normalisers import fix_normalisers
from smerl.envs.making import MAX_EPISODE_STEPS, imposed_limit, is_mujoco, make_env
from smerl.envs.shifts.base import Shift
from smerl.errors import InputError

FPS = 20


def frames(
    policies: Policies, task: str, shifts: Sequence[Shift], seed: int, width: int
) -> Generator[Image.Image, None, None]:
    """Yield frames in real time, with tiles `width` wide, until the last episode ends. Others keep their last tile."""
    with ExitStack() as stack:
        envs: list[Any] = []
        for _ in policies:
            with seeded_globals(0):
                envs.append(stack.enter_context(Guarded(make_env(task, shifts), imposed_limit(task))))
        if not is_mujoco(envs[0]):
            raise InputError(f"Rendering needs a MuJoCo task, and {task} is not one.")
        policies.check_fits(envs[0])
        observations = []
        for policy, env in zip(policies, envs, strict=True):
            fix_normalisers(env, trained_statistics(policy, env))
            seed_generators(env, seed)
            with seeded_globals(seed):
                observations.append(env.reset(seed=seed)[0])
        stack.enter_context(seeded_globals(seed))
        model, height = envs[0].unwrapped.model, width * 3 // 4
        model.vis.global_.offwidth, model.vis.global_.offheight, model.vis.quality.offsamples = width, height, 0
        renderer = stack.enter_context(mujoco.Renderer(model, height, width))
        for effect in (mujoco.mjtRndFlag.mjRND_SHADOW, mujoco.mjtRndFlag.mjRND_REFLECTION):  # slow without a GPU
            renderer.scene.flags[effect] = False
        columns = len(envs) if len(envs) <= 3 else math.ceil(math.sqrt(len(envs)))
        sheet = Image.new("RGB", (columns * width, math.ceil(len(envs) / columns) * height), "white")
        returns = [0.0] * len(envs)
        running = set(range(len(envs)))
        changed, shown = set(running), 0
        for step in range(MAX_EPISODE_STEPS + 1):
            while shown <= step * envs[0].unwrapped.dt * FPS or not running:
                for index in changed:
                    renderer.update_scene(envs[index].unwrapped.data, camera=0 if model.ncam else -1)
                    tile = Image.fromarray(renderer.render())
                    caption = f"latent {policies.latents[index]}, return {returns[index]:.0f}"
                    ImageDraw.Draw(tile).text((5, 4), caption, "white", stroke_width=1, stroke_fill="black")
                    sheet.paste(tile, (index % columns * width, index // columns * height))
                changed, shown = set(), shown + 1
                yield sheet.copy()
                if not running:
                    return
            for index in sorted(running):
                action, _ = policies[index].predict(observations[index])
                observations[index], reward, *ended, _ = envs[index].step(action)
                returns[index] += float(reward)
                changed.add(index)
                running -= {index} if any(ended) else set()
