"""A wrapper for each built-in shift. Further keywords are the shift's other parameters."""

from collections.abc import Sequence
from typing import Any, ClassVar

import gymnasium as gym
from gymnasium.utils import RecordConstructorArgs

from smerl.envs import shifts
from smerl.envs.wrappers import Shifted
from smerl.errors import InputError, unknown
from smerl.settings import names_of


class NamedWrapper(Shifted):
    """The level comes first, with or without its name, and `start` stands for `start_step`."""

    kind: ClassVar[type[shifts.ScheduledShift]]

    def __init__(self, env: gym.Env, level: float | None = None, **parameters: Any) -> None:
        name = self.kind.LEVEL.parameter
        if (level is None) != (name in parameters):
            raise InputError(f"{type(self).__name__} takes its level, {name}, exactly once.")
        parameters = {name: level} | parameters
        RecordConstructorArgs.__init__(self, **parameters)
        if "start" in parameters:
            parameters["start_step"] = parameters.pop("start")
        for key in parameters:
            if key not in names_of(self.kind):
                raise unknown(f"parameter of {type(self).__name__}", key, ["start", *names_of(self.kind)])
        super().__init__(env, self.kind(**parameters))


class Obstacle(NamedWrapper):
    """A box on the ground, across the robot's path.

    >>> env = Obstacle(gym.make("Hopper-v5"), height=0.2, x=2.5)
    """

    kind = shifts.ObstacleShift

    def __init__(self, env: gym.Env, height: float, x: float = 2.5, **more: Any) -> None:
        super().__init__(env, height=height, x=x, **more)


class Friction(NamedWrapper):
    """Every contact's friction, times `scale`.

    >>> env = Friction(gym.make("Hopper-v5"), scale=0.5)
    """

    kind = shifts.FrictionShift


class Push(NamedWrapper):
    """`force` newtons on a body for `duration` steps from step `start`; by default backwards, on the torso or hand.

    >>> env = Push(gym.make("Hopper-v5"), force=100, start=10, duration=5)
    """

    kind = shifts.PushShift

    def __init__(
        self,
        env: gym.Env,
        force: float,
        start: int = 10,
        duration: int | None = 5,
        direction: Sequence[float] = (-1.0, 0.0, 0.0),
        body: int | str | None = None,
        **more: Any,
    ) -> None:
        start = more.pop("start_step", start)
        super().__init__(env, force=force, start=start, duration=duration, direction=direction, body=body, **more)


class MotorFailure(NamedWrapper):
    """`motors`, by index or name, give no force for `duration` steps from step `start`.

    >>> env = MotorFailure(gym.make("Hopper-v5"), motors=["thigh_joint"], start=10, duration=50)
    """

    kind = shifts.MotorShift

    def __init__(
        self, env: gym.Env, motors: Sequence[int | str], start: int = 10, duration: int = 50, **more: Any
    ) -> None:
        super().__init__(env, motors=motors, start=more.pop("start_step", start), duration=duration, **more)


class Terrain(NamedWrapper):
    """Bumps up to `height` metres high.

    >>> env = Terrain(gym.make("Hopper-v5"), height=0.05)
    """

    kind = shifts.TerrainShift


class Slope(NamedWrapper):
    """Ground that rises by `angle` degrees.

    >>> env = Slope(gym.make("Hopper-v5"), angle=10)
    """

    kind = shifts.SlopeShift


class Mass(NamedWrapper):
    """Masses and inertias, times `scale`.

    >>> env = Mass(gym.make("Hopper-v5"), scale=1.5)
    """

    kind = shifts.MassShift


class Payload(NamedWrapper):
    """`mass` kilograms on a body; by default the torso, or an arm's hand.

    >>> env = Payload(gym.make("Hopper-v5"), mass=5)
    """

    kind = shifts.PayloadShift


class Gravity(NamedWrapper):
    """Gravity, times `scale`.

    >>> env = Gravity(gym.make("Hopper-v5"), scale=1.5)
    """

    kind = shifts.GravityShift


class Damping(NamedWrapper):
    """Joint damping, times `scale`.

    >>> env = Damping(gym.make("Hopper-v5"), scale=4)
    """

    kind = shifts.DampingShift


class WeakMotors(NamedWrapper):
    """The motors' force, times `scale`.

    >>> env = WeakMotors(gym.make("Hopper-v5"), scale=0.5)
    """

    kind = shifts.WeakMotorsShift


class StuckMotors(NamedWrapper):
    """Motors that keep one command for `duration` steps.

    >>> env = StuckMotors(gym.make("Hopper-v5"), duration=20, motors=[0])
    """

    kind = shifts.StuckMotorsShift


class ActionDelay(NamedWrapper):
    """Commands that arrive `steps` late.

    >>> env = ActionDelay(gym.make("Hopper-v5"), steps=2)
    """

    kind = shifts.ActionDelayShift


class ActionNoise(NamedWrapper):
    """Noise on commands; `std` is a share of half their range.

    >>> env = ActionNoise(gym.make("Hopper-v5"), std=0.2)
    """

    kind = shifts.ActionNoiseShift


class ObservationNoise(NamedWrapper):
    """Noise on observations, with standard deviation `std`.

    >>> env = ObservationNoise(gym.make("Hopper-v5"), std=0.05)
    """

    kind = shifts.ObservationNoiseShift


class ObservationDelay(NamedWrapper):
    """Observations that arrive `steps` late.

    >>> env = ObservationDelay(gym.make("Hopper-v5"), steps=2)
    """

    kind = shifts.ObservationDelayShift


class DroppedSensors(NamedWrapper):
    """Sensors that are each out with probability `chance`.

    >>> env = DroppedSensors(gym.make("Hopper-v5"), chance=0.1)
    """

    kind = shifts.DroppedSensorsShift


class MovedGoal(NamedWrapper):
    """The task's goal, moved by `distance`.

    >>> env = MovedGoal(gym.make("smerl/HalfCheetahGoal-v0"), distance=1)
    """

    kind = shifts.GoalShift
