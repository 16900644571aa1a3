"""Late and noisy actions, in any environment whose actions are a Box."""

from dataclasses import dataclass

import mujoco
import numpy as np
from gymnasium.spaces import Box

from smerl.envs.physics.parts import Keys, check_keys, indices
from smerl.envs.physics.wiring import position_servos, resting_controls
from smerl.envs.shift import Step, World
from smerl.envs.shifts.scheduled import ScheduledShift
from smerl.envs.shifts.signals import DELAY, add_noise, bounds, delay
from smerl.errors import InputError
from smerl.harness.shift_requests import Level


@dataclass(frozen=True, kw_only=True)
class ActionShift(ScheduledShift):
    """A shift of the commands to `motors`. By default it shifts all."""

    needs_mujoco = False

    motors: Keys | None = None

    @classmethod
    def acts_on(cls, world: World, model: mujoco.MjModel) -> bool:
        return isinstance(world.actions, Box)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.motors is not None:
            check_keys("motors", self.motors)

    def check_world(self, world: World) -> None:
        if not self._chosen(world).any():
            raise InputError(f"The motors {self.motors} take no commands, so the shift would do nothing.")

    def _chosen(self, world: World) -> np.ndarray:
        if world.wiring is not None:
            return np.isin(world.wiring.actuators, world.wiring.names.find(self.motors))
        chosen = np.zeros(len(bounds(world.actions, "actions")[0]), bool)
        chosen[indices("motor", self.motors, world.motors)] = True
        return chosen


@dataclass(frozen=True, kw_only=True)
class ActionDelayShift(ActionShift):
    """Commands arrive `steps` late. Until the first does, servos hold their starting pose and other motors get zero."""

    LEVEL = DELAY

    steps: int

    def memory(self, world: World) -> int:
        return (int(self.highest) + 1) * len(world.motors)

    def act(self, step: Step, state: np.ndarray) -> None:
        late = step.action.copy()
        rest = np.clip(_resting_action(step), *bounds(step.world.actions, "actions"))
        delay(late, state[:, 1:], step.time, self.levels(step.time, state), rest)
        np.copyto(step.action, late, where=self._chosen(step.world))


def _resting_action(step: Step) -> np.ndarray:
    """The action that asks for no motion, for the robots whose episodes begin with this step."""
    action = np.zeros(step.action.shape)
    wiring = step.world.wiring
    has_servos = step.model is not None and bool(position_servos(step.model))
    if wiring is None or wiring.zero is None:
        # The action that holds a servo still is unknown, and zero could throw it to the end of its range.
        return step.action if has_servos else action
    if has_servos:
        for robot in np.flatnonzero(step.time == 0):
            qpos, gains, biases = (step.read(name)[robot] for name in ("qpos", "actuator_gainprm", "actuator_biasprm"))
            action[robot] = resting_controls(step.model, qpos, gains, biases)
    return wiring.zero + wiring.scale * action


@dataclass(frozen=True, kw_only=True)
class ActionNoiseShift(ActionShift):
    """Gaussian noise on commands, kept within their bounds. `std` is a share of half of each one's range."""

    LEVEL = Level("std", "std ÷ half range", (0.1, 0.2, 0.5, 1, 2), low=0)

    std: float

    def act(self, step: Step, state: np.ndarray) -> None:
        low, high = bounds(step.world.actions, "actions")
        half_range = np.where(np.isfinite(high - low), (high - low) / 2, 1.0)
        deviation = self.levels(step.time, state)[:, None] * half_range * self._chosen(step.world)
        add_noise(step.action, deviation, (low, high), step.draw)
