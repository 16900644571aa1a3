"""Following a velocity command, on any legged robot."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from types import MappingProxyType
from typing import Any

import mujoco
import numpy as np

from smerl.envs.locomotion.files import robot_file
from smerl.envs.locomotion.robot import LeggedRobot
from smerl.envs.physics.legs import Leg
from smerl.envs.physics.models import FOLLOWING_CAMERA, checked_model
from smerl.envs.physics.wiring import Scaling
from smerl.envs.tasks import Motion, Task
from smerl.errors import InputError, check_number

TIME_STEP, TOLERANCE = 0.01, 1e-4
LIFT = 0.25
"""How high a foot is lifted, as a share of the base's height."""
LEAST_UPRIGHT, LEAST_HEIGHT = math.cos(math.radians(45)), 0.5
COMMAND_SECONDS = 2.5
COMMANDS = 8
"""The commands that an episode draws. A longer one goes through them again."""

# A robot's state: its commands; its error in following them, smoothed over a stride; and three sums over its steps,
# of that error's size along the ground and in turning, and of the speed commanded.
_COMMANDS, _ERROR, _SUMS = slice(0, -6), slice(-6, -3), slice(-3, None)


@dataclass(frozen=True)
class Locomotion(Task):
    """Follow a velocity command without falling, on a legged robot from its unedited MJCF file.

    >>> register_task("Go1-v0", Locomotion(xml="unitree_go1/scene.xml"), max_episode_steps=250)

    The robot needs a free base whose x axis points forwards and z up, and `position` or `motor` actuators on its
    joints. Without a keyframe, straight or folded legs crouch. `edits` lists what is changed in the model.

    **Commands** are drawn every 2.5 seconds. Every second turn undoes the one before, so the robot keeps heading
    along +x, where obstacles and terrain lie.

    **Actions** lie in [-1, 1], and move each joint's target from where it holds the home pose.

    **Observations** are the base's angular velocity and the direction of gravity, both in its frame; the joints'
    positions and velocities; the previous action; the command; and the sine and cosine of a gait clock. Critics also
    see the base's velocity and height, and the feet's heights and contacts.

    **The reward** is 6 a step, less costs with these `weights`: the errors in `velocity` and `turn`; each foot's
    distance from a trot that keeps the clock's time, along the ground (`stride`), below the base (`lift`) and above
    the lowest foot (`clearance`); the `slip` of feet on the ground; the base's `tilt` and `sway`; and the squared
    change in the action (`jerk`).

    **A fall** ends the episode: the base leans over by 45°, or sinks to half its height above the lowest foot.

    **Success** is an episode without a fall in which the errors, smoothed over a stride, average under a quarter of
    the commanded speed and under 0.2 rad/s. At very low speeds, 5% of the default top speed is allowed.

    **Limits.** A name in MuJoCo Menagerie needs `pip install mujoco-menagerie`. Standing and walking backwards are
    trained only if `forward` includes them. Training adds no noise or latency. The task's training defaults set
    `initial_value` to suit the default reward, so a subclass that changes `weights` should change that too.
    """

    xml: str
    """The robot's MJCF file, a folder that holds a scene.xml, or a name in MuJoCo Menagerie, such as "unitree_go1"."""
    forward: tuple[float, float] | None = None
    """The range of commanded speeds along the base's x axis, in m/s. By default it suits the robot's size: 0.4 to 1 for
    a base 0.28 m high, and in proportion to the square root of that height."""
    sideways: tuple[float, float] | None = None
    """The range of commanded speeds to the left, in m/s. By default it is -0.2 to 0.2, scaled in the same way."""
    turn: tuple[float, float] = (-0.5, 0.5)
    """The range of commanded rates of turning to the left, in rad/s."""
    unedited: bool = False
    """Keep the file's time step and solver, to score a policy on them. Observations and actions mean the same."""
    control_period: float = 0.04
    """The seconds between actions. It is rounded to a whole number of the file's time steps."""
    keyframe: str | int | None = None
    """The keyframe to stand in. By default it is the one named like "home" or "stand", or else the first."""
    action_scale: float | Sequence[float] | None = None
    """How far an action moves each joint's target, in radians. By default it follows from the legs' geometry."""

    path_axes = ("x (m)", "y (m)")
    discard_visuals = True
    training_defaults = MappingProxyType(
        {
            "steps": 120_000,
            "envs": 32,
            "hidden": (64, 64),
            "updates_per_step": 0.5,
            "gamma": 0.9,  # the gait clock leaves little to plan for, and a short horizon is learnt far sooner
            "n_step": 1,
            "initial_value": 60.0,
            "temperature": 0.05,
            "random_steps": 500,
            "critic_sees_reward": False,
            "learners": 2,  # plain learners find much the same trot, and a dead leg takes many steps to master
            "plain_share": 0.15,
            "specialists": 8,
        }
    )
    weights = MappingProxyType(
        {
            "upright": 6,
            "velocity": 3,
            "turn": 1,
            "stride": 3,
            "lift": 8,
            "clearance": 4,
            "tilt": 1,
            "sway": 0.05,
            "jerk": 1,
            "slip": 0.3,
        }
    )
    """What a step pays for staying upright, and the weight of each of its costs."""

    def __post_init__(self) -> None:
        for name in ("forward", "sideways", "turn"):
            if (limits := getattr(self, name)) is not None or name == "turn":
                _check_range(name, limits)
        check_number("control_period", self.control_period, 0.001, 0.1)
        settings = vars(self)  # the fields are frozen
        settings["xml"] = str(robot_file(self.xml))
        steps = math.ceil(self._seconds / min(TIME_STEP, self.robot.longest_step) - 1e-9)
        settings["frame_skip"] = self._file_steps if self.unedited else min(self._file_steps, steps)
        feet = [f"smerl_{name}" for name in self.legs]
        bodies = [body or foot for body, foot in zip(self.robot.foot_bodies, feet, strict=True)]
        settings["contacts"] = [*bodies, *self.contacts]
        settings["sensors"] = [*(f"{foot}_{kind}" for kind in ("position", "velocity") for foot in feet), *self.sensors]
        if self.action_scale is not None:
            self.robot.scaling = self.robot.scaling._replace(scale=self._checked_scale(len(self.robot.stiffness)))

    @cached_property
    def robot(self) -> LeggedRobot:
        """What has been found out from the model, such as the `home` pose and the base's `height`."""
        return LeggedRobot(self.xml, checked_model(self.xml, (), discard_visuals=True), self.keyframe)

    @cached_property
    def _file_steps(self) -> int:
        return max(1, round(self.control_period / self.robot.time_step))

    @cached_property
    def _seconds(self) -> float:
        return self._file_steps * self.robot.time_step

    @property
    def legs(self) -> dict[str, Leg]:
        """The robot's legs, by the names that shifts know them by."""
        return self.robot.legs

    @property
    def edits(self) -> list[str]:
        """A sentence for each way in which the simulated physics differs from the file's."""
        robot, edits = self.robot, []
        if self.frame_skip != self._file_steps:
            edits.append(
                f"The time step is {1000 * self._seconds / self.frame_skip:g} ms instead of "
                f"{1000 * robot.time_step:g}, with the implicitfast integrator and a solver tolerance "
                f"of {TOLERANCE:g}. A task with unedited=True keeps the file's own."
            )
        if (servos := robot.takes_torques).any():
            edits.append(
                f"{servos.sum()} torque motors follow angles instead, within their limits, with a stiffness of up to "
                f"{robot.stiffness[servos].max():.3g} N m/rad, and up to {robot.damping[servos].max():.2f} N m s/rad "
                "of damping beyond the joint's own."
            )
        if not robot.has_floor:
            edits.append("The file has no ground, so a level floor is added.")
        return edits

    def edit_spec(self, spec: mujoco.MjSpec) -> None:
        robot, bodies = self.robot, spec.bodies
        if self.frame_skip != self._file_steps:
            spec.option.timestep = self._seconds / self.frame_skip
            spec.option.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST
            spec.option.tolerance = max(spec.option.tolerance, TOLERANCE)
        robot.add_servos(spec.actuators)
        if not robot.has_floor:
            plain = mujoco.MjSpec().default.geom
            floor = {"contype": 2**31 - 1, "conaffinity": 2**31 - 1, "condim": 3, "friction": plain.friction.copy()}
            spec.worldbody.add_geom(name="smerl_floor", type=mujoco.mjtGeom.mjGEOM_PLANE, size=[0, 0, 1], **floor)
        if not robot.is_followed:
            place = {"name": FOLLOWING_CAMERA, "pos": np.array([0, -4, 2]) * robot.height, "xyaxes": [1, 0, 0, 0, 1, 2]}
            bodies[robot.base_body].add_camera(mode=mujoco.mjtCamLight.mjCAMLIGHT_TRACKCOM, **place)
        for name, leg in robot.legs.items():
            foot = f"smerl_{name}"
            bodies[leg.body].name = bodies[leg.body].name or foot
            bodies[leg.body].add_site(name=foot, pos=leg.foot, group=5)
            site = {"objtype": mujoco.mjtObj.mjOBJ_SITE, "objname": foot}
            spec.add_sensor(name=f"{foot}_position", type=mujoco.mjtSensor.mjSENS_FRAMEPOS, **site)
            spec.add_sensor(name=f"{foot}_velocity", type=mujoco.mjtSensor.mjSENS_FRAMELINVEL, **site)
        super().edit_spec(spec)

    def home(self, model: mujoco.MjModel) -> np.ndarray:
        return self.robot.home.copy()

    def scaling(self, model: mujoco.MjModel) -> Scaling:
        return self.robot.scaling

    def start(self, model: mujoco.MjModel, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        robot, qpos = self.robot, self.home(model)
        qpos[robot.joint_positions] += rng.uniform(-0.05, 0.05, model.nu)
        qpos[robot.base_position + 2] += 0.03 * robot.height
        return qpos, rng.uniform(-0.1, 0.1, model.nv)

    @cached_property
    def command_ranges(self) -> np.ndarray:
        """The lowest and highest forward, sideways and turning command, as (3, 2)."""
        pace = self._pace
        forward = np.round([0.4 * pace, pace], 1) if self.forward is None else self.forward
        sideways = np.round([-0.2 * pace, 0.2 * pace], 2) if self.sideways is None else self.sideways
        return np.array([forward, sideways, self.turn], float)

    @cached_property
    def _pace(self) -> float:
        """A brisk trot, in m/s. Animals of all sizes move alike at the same Froude number."""
        return 0.6 * math.sqrt(self.robot.gravity * self.robot.height)

    @cached_property
    def stride_steps(self) -> int:
        """The steps in one cycle of the gait clock."""
        return 2 * max(2, round(1.2 * math.sqrt(self.robot.height / self.robot.gravity) / self._seconds))

    @cached_property
    def _clock(self) -> np.ndarray:
        """For each step of a stride, the sine and cosine of its phase."""
        phases = 2 * np.pi * np.arange(self.stride_steps) / self.stride_steps
        return np.column_stack([np.sin(phases), np.cos(phases)])

    @cached_property
    def _trot(self) -> tuple[np.ndarray, np.ndarray]:
        """Where the feet should be at each step of a stride. Neighbours take turns to swing.

        That is how high each is lifted, in metres, as (steps, legs); and how far it is from its place at home for each
        unit of each command, as (steps, commands, legs × xy). A foot on the ground keeps pace with it.
        """
        turns = [(-1) ** (leg.row + leg.is_left) for leg in self.legs.values()]
        sine, cosine = self._clock.T[..., None] * turns
        x, y, _ = self.robot.feet.T
        speeds = np.array([[x * 0 + 1, x * 0], [x * 0, x * 0 + 1], [-y, x]]).swapaxes(1, 2)  # (commands, legs, xy)
        strides = -cosine[:, None, :, None] * speeds * self.stride_steps * self._seconds / 4
        return np.maximum(sine, 0) * LIFT * self.robot.height, strides.reshape(self.stride_steps, 3, -1)

    def start_state(self, rng: np.random.Generator) -> np.ndarray:
        low, high = self.command_ranges.T
        commands = rng.uniform(low, high, (COMMANDS, 3))
        commands[1::2, 2] = low[2] + high[2] - commands[::2, 2]  # so it heads on, to any obstacle
        return np.concatenate([commands.ravel(), np.zeros(6)])

    def command(self, motion: Motion, steps: np.ndarray) -> np.ndarray:
        """Each robot's forward, sideways and turning command after so many `steps` of its episode."""
        number = steps // round(COMMAND_SECONDS / self._seconds) % COMMANDS
        return motion.state[:, _COMMANDS].reshape(-1, COMMANDS, 3)[np.arange(len(steps)), number]

    def controller_notes(self) -> dict[str, Any]:
        robot = self.robot
        by_joint = dict.fromkeys(["joint_positions", "joint_velocities", "previous_action"], len(robot.stiffness))
        return {
            "observation_layout": {"angular_velocity": 3, "gravity_direction": 3, **by_joint, "command": 3, "clock": 2},
            "clock_steps": self.stride_steps,
            "command_ranges": self.command_ranges.tolist(),
            "home": robot.home[robot.joint_positions].tolist(),
            "stiffness": robot.stiffness.tolist(),
            "damping": robot.damping.tolist(),
            "model_edits": self.edits,
        }

    def sense(self, motion: Motion) -> np.ndarray:
        robot = self.robot
        down = motion.gravity / np.maximum(_lengths(motion.gravity), 1e-9)[:, None]
        parts = [
            motion.qvel[:, robot.base_speed + 3 : robot.base_speed + 6],
            (down[:, None] @ self._rotation(motion))[:, 0],
            motion.qpos[:, robot.joint_positions],
            motion.qvel[:, robot.joint_speeds],
            motion.policy_action,
            self.command(motion, motion.steps),
            self._clock[motion.steps % self.stride_steps],
        ]
        return np.concatenate(parts, axis=1)

    def privileged(self, motion: Motion) -> np.ndarray:
        velocity = motion.qvel[:, None, self.robot.base_speed : self.robot.base_speed + 3] @ self._rotation(motion)
        return np.column_stack([velocity[:, 0], *self._heights(motion, self._feet(motion)[0]), motion.contacts])

    def _rotation(self, motion: Motion) -> np.ndarray:
        """The axes of each robot's base, as the columns of a matrix."""
        quat = motion.qpos[:, self.robot.base_position + 3 : self.robot.base_position + 7]
        products = (quat[:, :, None] * quat[:, None]).reshape(-1, 1, 16)
        return (products @ _rotation_terms()).reshape(-1, 3, 3)

    def _feet(self, motion: Motion) -> np.ndarray:
        """The feet's positions and velocities, as (2, robots, legs, 3)."""
        readings = np.concatenate([motion.sensors[name] for name in self.sensors[: 2 * len(self.legs)]], axis=1)
        return readings.reshape(len(readings), 2, -1, 3).swapaxes(0, 1)

    def _heights(self, motion: Motion, feet: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The heights of the base and of the `feet` above the lowest sole, as shares of the base's at home."""
        lowest, height = feet[..., 2].min(axis=1), self.robot.height
        base = motion.qpos[:, self.robot.base_position + 2] - lowest + self.robot.foot_radius
        return base / height, (feet[..., 2] - lowest[:, None]) / height

    def judge(self, motion: Motion) -> tuple[np.ndarray, np.ndarray]:
        robot, rotation, command = self.robot, self._rotation(motion), self.command(motion, motion.steps - 1)
        place = slice(robot.base_position, robot.base_position + 3)
        moved = (motion.qpos[:, None, place] - motion.previous_qpos[:, None, place]) @ rotation
        spin = motion.qvel[:, robot.base_speed + 3 : robot.base_speed + 6]
        error = np.column_stack([moved[:, 0, :2] / motion.seconds, spin[:, 2]]) - command
        smoothed, sums = motion.state[:, _ERROR], motion.state[:, _SUMS]
        smoothed += (error - smoothed) / self.stride_steps
        sums += np.column_stack([_lengths(smoothed[:, :2]), np.abs(smoothed[:, 2]), _lengths(command[:, :2])])

        feet, foot_velocities = self._feet(motion)
        height, clearances = self._heights(motion, feet)
        lifts, strides = (table[motion.steps % self.stride_steps] for table in self._trot)
        from_home = (feet - motion.qpos[:, None, place]) @ rotation - robot.feet
        strides = (command[:, None] @ strides).reshape(len(command), -1, 2)
        weights = self.weights
        by_foot = (
            weights["stride"] / robot.height * _lengths(from_home[..., :2] - strides)
            + weights["lift"] / robot.height * np.abs(from_home[..., 2] - lifts)
            + weights["clearance"] * np.abs(clearances - lifts / robot.height)
            + weights["slip"] / self._pace * motion.contacts[:, : len(robot.legs)] * _lengths(foot_velocities[..., :2])
        )
        cost = (
            weights["velocity"] / self._pace * _lengths(error[:, :2])
            + weights["turn"] * np.abs(error[:, 2])
            + weights["tilt"] * _lengths(rotation[:, 2, :2])
            + weights["sway"] * _lengths(spin[:, :2])
            + weights["jerk"] * np.square((motion.action - motion.previous_action) / robot.scaling.scale).mean(axis=1)
            + by_foot.mean(axis=1)
        )
        return weights["upright"] - cost, (rotation[:, 2, 2] < LEAST_UPRIGHT) | (height < LEAST_HEIGHT)

    def outcomes(self, motion: Motion, ended: np.ndarray) -> dict[str, np.ndarray]:
        drift, turning, speed = motion.state[:, _SUMS].T / np.maximum(motion.steps, 1)
        followed = (drift < np.maximum(0.25 * speed, 0.05 * self._pace)) & (turning < 0.2)
        return {"success": followed & ~ended, "fell": ended}


@cache
def quadruped() -> Locomotion:
    """Follow a velocity command on a quadruped of 10 kg, without falling."""
    return Locomotion(str(Path(__file__).parents[1] / "assets" / "quadruped.xml"))


@cache
def _rotation_terms() -> np.ndarray:
    """The (16, 9) map from the products of a quaternion's parts to its rotation matrix, which is linear in them."""
    unit = np.eye(4)

    def matrix(quat: np.ndarray) -> np.ndarray:
        mujoco.mju_quat2Mat(result := np.zeros(9), quat)
        return result

    return np.array([(matrix(a + b) - matrix(a) - matrix(b)) / 2 for a in unit for b in unit])


def _lengths(vectors: np.ndarray) -> np.ndarray:
    return np.sqrt(np.square(vectors).sum(axis=-1))


def _check_range(name: str, limits: object) -> None:
    if not isinstance(limits, Sequence) or len(limits) != 2:
        raise InputError(f"{name} must be the lowest and the highest command, as in (-0.5, 0.5), not {limits!r}.")
    check_number(f"The lowest {name} command", limits[0])
    check_number(f"The highest {name} command", limits[1], limits[0])
