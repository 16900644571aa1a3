"""One robot on one task, as a Gymnasium environment."""

from typing import Any

import mujoco
import numpy as np
from gymnasium.envs.mujoco import MujocoEnv
from gymnasium.utils import EzPickle

from smerl.envs.physics.models import INSTABILITIES, compile_spec, quiet_mujoco, ready_for_shifts, shifted_spec
from smerl.envs.physics.viewing import use_own_context
from smerl.envs.tasks import Motion, Task, task_named


class TaskEnv(MujocoEnv, EzPickle):
    """What `gym.make` builds for `task`. Further arguments, such as `render_mode`, are `MujocoEnv`'s."""

    metadata = {"render_modes": ["human", "rgb_array", "depth_array"]}  # noqa: RUF012

    def __init__(self, task: str | Task, **kwargs: Any) -> None:
        EzPickle.__init__(self, task, **kwargs)
        self.task = task_named(task)
        self.goal = self.task.goals(1)
        MujocoEnv.__init__(self, self.task.xml, self.task.frame_skip, None, **kwargs)
        use_own_context(self)
        self.observation_space = self.task.observation_space(self.model)
        self.metadata = {**self.metadata, "render_fps": round(1 / self.dt)}

    def _initialize_simulation(self) -> tuple[mujoco.MjModel, mujoco.MjData]:
        model = compile_spec(shifted_spec(self.fullpath, ()))
        ready_for_shifts(model)
        buffer = model.vis.global_
        buffer.offwidth, buffer.offheight = max(buffer.offwidth, self.width), max(buffer.offheight, self.height)
        return model, mujoco.MjData(model)

    def reset_model(self) -> np.ndarray:
        self.set_state(*self.task.start(self.model, self.np_random))
        return self.task.observe(self.data.qpos[None], self.data.qvel[None])[0]

    def step(self, action: np.ndarray) -> tuple[np.ndarray, Any, bool, bool, dict[str, Any]]:
        qpos, qvel = self.data.qpos[None], self.data.qvel[None]
        previous_qpos, previous_qvel = qpos.copy(), qvel.copy()
        with quiet_mujoco():
            self.do_simulation(action, self.frame_skip)
        if self.data.warning.number[INSTABILITIES].any():
            return self.task.observe(previous_qpos, previous_qvel)[0], 0.0, False, True, {"unstable": True}
        reward, ended = self.task.judge(Motion(qpos, qvel, previous_qpos, self.data.ctrl[None], self.dt, self.goal))
        if self.render_mode == "human":
            self.render()
        return self.task.observe(qpos, qvel)[0], float(reward[0]), bool(ended[0]), False, {"unstable": False}
