"""The shifts that each task offers, with their default levels."""

from dataclasses import replace

import gymnasium as gym
import mujoco
import numpy as np
from gymnasium.envs.mujoco import MujocoEnv

from smerl.envs import shifts
from smerl.envs.physics.anatomy import (
    can_move,
    default_body,
    posed,
    robot_bodies,
    robot_root,
    torso,
    travels,
    working_motors,
)
from smerl.envs.physics.floor import has_contacts, has_friction
from smerl.envs.shifts.physics import has_damping, has_gravity
from smerl.envs.single import TaskEnv
from smerl.envs.sweeps.sweep import Sweep

Levels = tuple[float, ...]

POINT, CHEETAH = "smerl/PointGoal-v0", "smerl/HalfCheetahGoal-v0"


def _robot(
    x: float, heights: Levels, forces: Levels, motors: tuple[int, ...], steps: Levels,
    frictions: Levels = (0.7, 0.5, 0.3, 0.2, 0.1),
) -> dict[str, Sweep]:  # fmt: skip
    return {
        "obstacle": Sweep(shifts.ObstacleShift(height=0, x=x), "height, m", heights),
        "push": Sweep(shifts.PushShift(force=0), "force, N", forces),
        "motor": Sweep(shifts.MotorShift(motors=motors), "steps dead", steps),
        "friction": Sweep(shifts.FrictionShift(scale=1), "factor", frictions),
    }


_UPRIGHT = _robot(1.5, (0.05, 0.1, 0.2, 0.4, 0.6), (25, 50, 100, 200, 400), (0, 1), (20, 40, 60, 80, 120))

# What an evaluation runs when no shift is named.
SWEEPS: dict[str, dict[str, Sweep]] = {
    POINT: {
        "obstacle": Sweep(
            shifts.WallShift(height=0.5, x=1.75, y=1.75, yaw=45), "wall width, m", (0.25, 0.5, 1, 1.5, 2)
        ),
        "push": Sweep(shifts.PushShift(force=0), "force, N", (25, 50, 100, 200, 400)),
        "motor": Sweep(shifts.MotorShift(motors=(0,)), "steps dead", (5, 10, 20, 40, 80)),
    },
    CHEETAH: _robot(
        1.5,
        (0.1, 0.2, 0.3, 0.4, 0.5),
        (100, 200, 300, 350, 400),
        (0, 1, 3, 4),
        (10, 50, 100, 200, 400),
        (0.5, 0.2, 0.1, 0.05, 0.02),
    ),
    "smerl/HopperVelocity-v0": _UPRIGHT,
    "smerl/Walker2dVelocity-v0": _UPRIGHT,
}

# These run only when they are named. Their levels are rough, and _OWN_LEVELS replaces them on some tasks.
_PHYSICS = {
    "terrain": Sweep(shifts.TerrainShift(height=0), "bump height, m", (0.02, 0.05, 0.1, 0.15, 0.25)),
    "slope": Sweep(shifts.SlopeShift(angle=0), "degrees uphill", (1, 2, 5, 10, 20)),
    "mass": Sweep(shifts.MassShift(scale=1), "factor", (1.1, 1.25, 1.5, 2, 3)),
    "payload": Sweep(shifts.PayloadShift(mass=0), "mass, kg", (0.05, 0.1, 0.25, 0.5, 1)),  # times the robot's
    "gravity": Sweep(shifts.GravityShift(scale=1), "factor", (1.1, 1.25, 1.5, 2, 3)),
    "damping": Sweep(shifts.DampingShift(scale=1), "factor", (2, 5, 10, 30, 100)),
    "goal": Sweep(shifts.GoalShift(distance=0), "distance moved, m", (0.25, 0.5, 1, 2, 4)),
}
_ACTIONS = {
    "weak-motors": Sweep(shifts.WeakMotorsShift(scale=1), "factor", (0.9, 0.7, 0.5, 0.3, 0.1)),
    "stuck-motors": Sweep(shifts.StuckMotorsShift(), "steps stuck", (2, 5, 10, 20, 80)),
    "action-delay": Sweep(shifts.ActionDelayShift(steps=0), "steps late", (1, 2, 3, 5, 10)),
    "action-noise": Sweep(shifts.ActionNoiseShift(std=0), "std ÷ half range", (0.1, 0.2, 0.5, 1, 2)),
}
_OBSERVATIONS = {
    "observation-noise": Sweep(shifts.ObservationNoiseShift(std=0), "std", (0.01, 0.03, 0.1, 0.3, 1)),
    "observation-delay": Sweep(shifts.ObservationDelayShift(steps=0), "steps late", (1, 2, 3, 5, 10)),
    "dropped-sensors": Sweep(shifts.DroppedSensorsShift(chance=0), "chance", (0.02, 0.1, 0.25, 0.5, 0.75)),
}
NAMES = (*_UPRIGHT, *_PHYSICS, *_ACTIONS, *_OBSERVATIONS)

_OWN_LEVELS: dict[str, dict[str, Levels]] = {
    # The point is light and heavily damped, and its arena ends just past the goal.
    POINT: {
        "slope": (5, 15, 30, 60, 90),
        "mass": (5, 20, 50, 100, 200),
        "payload": (5, 20, 50, 100, 200),
        "damping": (1.1, 1.5, 2, 3, 5),
        "goal": (-0.25, -0.5, -1, -2, -4),
        "stuck-motors": (10, 20, 40, 60, 80),
        "action-delay": (1, 2, 5, 10, 20),
        "observation-noise": (0.1, 0.3, 1, 3, 10),
        "observation-delay": (2, 5, 10, 20, 40),
    },
    CHEETAH: {
        "terrain": (0.05, 0.1, 0.15, 0.2, 0.3),
        "slope": (2, 5, 10, 12, 15),
        "mass": (1.25, 1.5, 2, 2.5, 3),
        "payload": (2, 5, 10, 20, 40),
        "gravity": (1.25, 1.5, 2, 2.5, 3),
        "damping": (1.25, 2, 3, 4, 5),
        "goal": (0.25, 1, 2, 4, 8),
        "weak-motors": (0.9, 0.7, 0.5, 0.4, 0.3),
        "stuck-motors": (2, 10, 50, 100, 400),
        "action-noise": (0.2, 0.35, 0.5, 0.75, 1),
        "observation-noise": (0.1, 0.3, 0.5, 1, 3),
        "dropped-sensors": (0.05, 0.25, 0.5, 0.75, 0.95),
    },
}


_TO_OBSTACLE = 2.5  # metres
_PUSHES = (-1.0, 0.0, 0.0), (0.0, -1.0, 0.0), (0.0, 0.0, -1.0)  # the first along which the robot can move is used


def sweeps_for(env: gym.Env) -> dict[str, Sweep]:
    """The default sweeps: our tasks' own; for another MuJoCo robot, rough ones of the shifts that can act on it."""
    if env.spec and env.spec.id in SWEEPS:
        return SWEEPS[env.spec.id]
    if not isinstance(robot := env.unwrapped, MujocoEnv):
        return {}
    sweeps = _rough_sweeps(robot.model)
    if not travels(robot.model, _TO_OBSTACLE):
        sweeps.pop("obstacle", None)  # it can still be named, and put within an arm's reach
    return sweeps


def _rough_sweeps(model: mujoco.MjModel) -> dict[str, Sweep]:
    x, y = _start(model)
    forces = _rounded(9.81 * _mass(model), (0.25, 0.5, 1, 2, 4))
    motors = np.flatnonzero(working_motors(model))[:1].tolist()
    directions = [direction for direction in _PUSHES if can_move(model, direction)[default_body(model)]]
    sweeps = _robot(x + _TO_OBSTACLE, (0.05, 0.1, 0.2, 0.3, 0.4), forces, tuple(motors or [0]), (5, 10, 20, 40, 80))
    sweeps["obstacle"] = sweeps["obstacle"].with_options({"y": y})
    if directions:
        sweeps["push"] = sweeps["push"].with_options({"direction": directions[0]})
    bites = {"obstacle": _takes_ground(model), "push": directions, "motor": motors, "friction": has_friction(model)}
    return {name: sweep for name, sweep in sweeps.items() if bites[name]}


def offered_sweeps(env: gym.Env) -> dict[str, Sweep]:
    """The default sweeps, and every other that can change something in `env`."""
    robot, task = env.unwrapped, env.spec.id if env.spec else ""
    first = _rough_sweeps(robot.model) if isinstance(robot, MujocoEnv) and task not in SWEEPS else sweeps_for(env)
    more = _physics(robot) if isinstance(robot, MujocoEnv) else {}
    more |= _ACTIONS if isinstance(env.action_space, gym.spaces.Box) else {}
    more |= _OBSERVATIONS if isinstance(env.observation_space, gym.spaces.Box) else {}
    own = _OWN_LEVELS.get(task, {})
    return first | {name: replace(sweep, levels=own.get(name, sweep.levels)) for name, sweep in more.items()}


def _physics(robot: MujocoEnv) -> dict[str, Sweep]:
    model, sweeps = robot.model, dict(_PHYSICS)
    sweeps["payload"] = replace(sweeps["payload"], levels=_rounded(_mass(model), sweeps["payload"].levels))
    sweeps["terrain"] = sweeps["terrain"].with_options({"x": _start(model)[0] + 1.0})
    # Compensation follows gravity, and cancels it unless it has to come out of the motors' limited force.
    weighed_down = (model.body_gravcomp != 1) | (model.jnt_actgravcomp & model.jnt_actfrclimited).any()
    heavy = weighed_down & (model.body_mass > 0) & has_gravity(model)
    rises = can_move(model, (0, 0, 1))[robot_bodies(model)].any()
    bites = {
        "terrain": _takes_ground(model) and travels(model, _TO_OBSTACLE) and rises,
        "slope": model.opt.gravity[2] < 0 and can_move(model)[heavy].any(),
        "payload": can_move(model)[default_body(model)],
        "gravity": can_move(model, model.opt.gravity)[heavy].any(),
        "damping": has_damping(model),
        "goal": isinstance(robot, TaskEnv) and robot.task.goal is not None,
    }
    return {name: sweep for name, sweep in sweeps.items() if bites.get(name, True)}


def _takes_ground(model: mujoco.MjModel) -> bool:
    return has_contacts(model) and (model.opt.gravity[2] < 0 or not model.opt.gravity.any())


def _mass(model: mujoco.MjModel) -> float:
    """The robot's mass or, if it is more, what a geared arm's inertia amounts to at its hand."""
    mass = float(model.body_mass[robot_bodies(model)].sum())
    yielding = 3 * float(model.body_invweight0[default_body(model), 0])  # MuJoCo averages over three directions
    return max(mass, 1 / yielding) if torso(model) is None and yielding > 1e-6 else mass


def _start(model: mujoco.MjModel) -> list[float]:
    """Where the robot stands in its file, to the nearest half metre."""
    return (np.round(2 * posed(model, model.qpos0).xpos[robot_root(model), :2]) / 2 + 0.0).tolist()


def _rounded(whole: float, shares: Levels) -> Levels:
    return tuple(float(f"{share * whole:.2g}") for share in shares)
