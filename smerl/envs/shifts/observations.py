"""Noisy, late and dropped sensors, in any environment whose observations are a Box."""

from collections.abc import Sequence
from dataclasses import dataclass

import mujoco
import numpy as np
from gymnasium.spaces import Box

from smerl.envs.physics.parts import check_keys
from smerl.envs.shift import Reading, World
from smerl.envs.shifts.scheduled import ScheduledShift
from smerl.envs.shifts.signals import DELAY, add_noise, bounds, delay
from smerl.errors import check_number, unknown
from smerl.harness.shift_requests import Level


@dataclass(frozen=True, kw_only=True)
class ObservationShift(ScheduledShift):
    """A shift of `sensors`, which are indices into the flattened observation. By default it shifts all."""

    needs_mujoco = False

    sensors: Sequence[int] | None = None

    @classmethod
    def acts_on(cls, world: World, model: mujoco.MjModel) -> bool:
        return isinstance(world.observations, Box)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.sensors is not None:
            check_keys("sensors", self.sensors)

    def check_world(self, world: World) -> None:
        count = _sensor_count(world)
        for sensor in () if self.sensors is None else self.sensors:
            check_number("A sensor's index in this observation", sensor, 0, count - 1, whole=True)

    def _chosen(self, world: World) -> np.ndarray:
        chosen = np.zeros(_sensor_count(world), bool)
        chosen[slice(None) if self.sensors is None else list(self.sensors)] = True
        return chosen


@dataclass(frozen=True, kw_only=True)
class ObservationNoiseShift(ObservationShift):
    """Gaussian noise on sensors, kept within their bounds. `std` is in the observation's own units."""

    LEVEL = Level("std", "std", (0.01, 0.03, 0.1, 0.3, 1), low=0)

    std: float

    def sense(self, reading: Reading, state: np.ndarray) -> None:
        deviation = self.levels(reading.time, state)[:, None] * self._chosen(reading.world)
        add_noise(reading.observation, deviation, bounds(reading.world.observations, "observations"), reading.draw)


@dataclass(frozen=True, kw_only=True)
class ObservationDelayShift(ObservationShift):
    """Readings arrive `steps` late. Until then, the episode's first is repeated."""

    LEVEL = DELAY

    steps: int

    def memory(self, world: World) -> int:
        return (int(self.highest) + 1) * _sensor_count(world)

    def sense(self, reading: Reading, state: np.ndarray) -> None:
        late = reading.observation.copy()
        delay(late, state[:, 1:], reading.time, self.levels(reading.time, state), reading.observation)
        np.copyto(reading.observation, late, where=self._chosen(reading.world))


@dataclass(frozen=True, kw_only=True)
class DroppedSensorsShift(ObservationShift):
    """Each sensor is out with probability `chance`, drawn anew `every` so many steps.

    A sensor that is out `reads` "zero" (or the bound nearest to it), or its "last" good value.
    """

    LEVEL = Level("chance", "chance", (0.02, 0.1, 0.25, 0.5, 0.75), low=0, high=1)

    chance: float
    every: int = 1
    reads: str = "zero"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("every", self.every, 1, whole=True)
        if self.reads not in ("zero", "last"):
            raise unknown("reading of a dropped sensor", self.reads, ("zero", "last"))

    def memory(self, world: World) -> int:
        return 2 * _sensor_count(world)

    def sense(self, reading: Reading, state: np.ndarray) -> None:
        observation = reading.observation
        draws, last = np.hsplit(state[:, 1:], 2)
        due = (reading.time - self.start_step) % self.every == 0
        draws[due] = reading.draw(lambda rng: rng.random(draws.shape[1]))[due]
        out = (draws < self.levels(reading.time, state)[:, None]) & self._chosen(reading.world)
        np.copyto(last, observation, where=~out | (reading.time == 0)[:, None])
        instead = last if self.reads == "last" else np.clip(0, *bounds(reading.world.observations, "observations"))
        np.copyto(observation, instead, where=out, casting="unsafe")


def _sensor_count(world: World) -> int:
    return len(bounds(world.observations, "observations")[0])
