"""A wrapper for each built-in shift. Further keywords are the shift's other parameters."""

from collections.abc import Sequence
from typing import Any, ClassVar

import gymnasium as gym
from gymnasium.utils import RecordConstructorArgs

from smerl.envs.shifts.forces import PushShift
from smerl.envs.shifts.goal import GoalShift
from smerl.envs.shifts.ground import ObstacleShift, TerrainShift
from smerl.envs.shifts.motors import MotorShift, StuckMotorsShift, WeakMotorsShift
from smerl.envs.shifts.physics import DampingShift, FrictionShift, GravityShift, MassShift, PayloadShift, SlopeShift
from smerl.envs.shifts.scheduled import ScheduledShift
from smerl.envs.shifts.signals import (
    ActionDelayShift,
    ActionNoiseShift,
    DroppedSensorsShift,
    ObservationDelayShift,
    ObservationNoiseShift,
)
from smerl.envs.wrappers import Shifted
from smerl.errors import InputError, unknown
from smerl.settings import names_of


class NamedWrapper(Shifted):
    """Applies a built-in shift to `env`. Its `level` may be passed by name too, and `start` stands for `start_step`."""

    shift_class: ClassVar[type[ScheduledShift]]

    def __init__(self, env: gym.Env, level: float | None = None, **parameters: Any) -> None:
        name = self.shift_class.LEVEL.parameter
        if (level is None) != (name in parameters):
            raise InputError(f"{type(self).__name__} takes its level, {name}, exactly once.")
        parameters = {name: level} | parameters
        RecordConstructorArgs.__init__(self, **parameters)
        if "start" in parameters:
            parameters["start_step"] = parameters.pop("start")
        for key in parameters:
            if key not in names_of(self.shift_class):
                raise unknown(f"parameter of {type(self).__name__}", key, ["start", *names_of(self.shift_class)])
        super().__init__(env, self.shift_class(**parameters))


class Obstacle(NamedWrapper):
    """A box on the ground, across the robot's path.

    >>> env = Obstacle(gym.make("Hopper-v5"), height=0.2, x=2.5)
    """

    shift_class = ObstacleShift

    def __init__(self, env: gym.Env, height: float, x: float = 2.5, **parameters: Any) -> None:
        super().__init__(env, height=height, x=x, **parameters)


class Friction(NamedWrapper):
    """Every contact's friction, times `scale`.

    >>> env = Friction(gym.make("Hopper-v5"), scale=0.5)
    """

    shift_class = FrictionShift


class Push(NamedWrapper):
    """`force` newtons on a body for `duration` steps from step `start`; by default backwards, on the torso or hand.

    >>> env = Push(gym.make("Hopper-v5"), force=100, start=10, duration=5)
    """

    shift_class = PushShift

    def __init__(
        self,
        env: gym.Env,
        force: float,
        start: int = 10,
        duration: int | None = 5,
        direction: Sequence[float] = (-1.0, 0.0, 0.0),
        body: int | str | None = None,
        **parameters: Any,
    ) -> None:
        start = parameters.pop("start_step", start)
        super().__init__(env, force=force, start=start, duration=duration, direction=direction, body=body, **parameters)


class MotorFailure(NamedWrapper):
    """`motors`, by index or name, give no force for `duration` steps from step `start`.

    >>> env = MotorFailure(gym.make("Hopper-v5"), motors=["thigh_joint"], start=10, duration=50)
    """

    shift_class = MotorShift

    def __init__(
        self, env: gym.Env, motors: Sequence[int | str], start: int = 10, duration: int = 50, **parameters: Any
    ) -> None:
        super().__init__(env, motors=motors, start=parameters.pop("start_step", start), duration=duration, **parameters)


class Terrain(NamedWrapper):
    """Bumps up to `height` metres high.

    >>> env = Terrain(gym.make("Hopper-v5"), height=0.05)
    """

    shift_class = TerrainShift


class Slope(NamedWrapper):
    """Ground that rises by `angle` degrees.

    >>> env = Slope(gym.make("Hopper-v5"), angle=10)
    """

    shift_class = SlopeShift


class Mass(NamedWrapper):
    """Masses and inertias, times `scale`.

    >>> env = Mass(gym.make("Hopper-v5"), scale=1.5)
    """

    shift_class = MassShift


class Payload(NamedWrapper):
    """`mass` kilograms on a body; by default the torso, or an arm's hand.

    >>> env = Payload(gym.make("Hopper-v5"), mass=5)
    """

    shift_class = PayloadShift


class Gravity(NamedWrapper):
    """Gravity, times `scale`.

    >>> env = Gravity(gym.make("Hopper-v5"), scale=1.5)
    """

    shift_class = GravityShift


class Damping(NamedWrapper):
    """Joint damping, times `scale`.

    >>> env = Damping(gym.make("Hopper-v5"), scale=4)
    """

    shift_class = DampingShift


class WeakMotors(NamedWrapper):
    """The motors' force, times `scale`.

    >>> env = WeakMotors(gym.make("Hopper-v5"), scale=0.5)
    """

    shift_class = WeakMotorsShift


class StuckMotors(NamedWrapper):
    """Motors that keep one command for `duration` steps.

    >>> env = StuckMotors(gym.make("Hopper-v5"), duration=20, motors=[0])
    """

    shift_class = StuckMotorsShift


class ActionDelay(NamedWrapper):
    """Commands that arrive `steps` late.

    >>> env = ActionDelay(gym.make("Hopper-v5"), steps=2)
    """

    shift_class = ActionDelayShift


class ActionNoise(NamedWrapper):
    """Noise on commands; `std` is a share of half their range.

    >>> env = ActionNoise(gym.make("Hopper-v5"), std=0.2)
    """

    shift_class = ActionNoiseShift


class ObservationNoise(NamedWrapper):
    """Noise on observations, with standard deviation `std`.

    >>> env = ObservationNoise(gym.make("Hopper-v5"), std=0.05)
    """

    shift_class = ObservationNoiseShift


class ObservationDelay(NamedWrapper):
    """Observations that arrive `steps` late.

    >>> env = ObservationDelay(gym.make("Hopper-v5"), steps=2)
    """

    shift_class = ObservationDelayShift


class DroppedSensors(NamedWrapper):
    """Sensors that are each out with probability `chance`.

    >>> env = DroppedSensors(gym.make("Hopper-v5"), chance=0.1)
    """

    shift_class = DroppedSensorsShift


class MovedGoal(NamedWrapper):
    """The task's goal, moved by `distance`.

    >>> env = MovedGoal(gym.make("smerl/HalfCheetahGoal-v0"), distance=1)
    """

    shift_class = GoalShift
