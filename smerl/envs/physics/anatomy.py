"""How a model is built: what its motors drive, which bodies are the robot, and where each body can go."""

from collections.abc import Callable, Hashable, Iterator
from functools import wraps
from typing import Any, TypeVar, cast
from weakref import WeakKeyDictionary

import mujoco
import numpy as np

Function = TypeVar("Function", bound=Callable[..., Any])

_NEGLIGIBLE = 1e-9
_FREE, _SLIDE = int(mujoco.mjtJoint.mjJNT_FREE), int(mujoco.mjtJoint.mjJNT_SLIDE)
_JOINTS_TO_A_WRIST = 3


def per_model(function: Function) -> Function:
    """Remember a function's results for as long as the model, its first argument, lives."""
    results: WeakKeyDictionary[mujoco.MjModel, dict[Hashable, Any]] = WeakKeyDictionary()

    @wraps(function)
    def remembered(model: mujoco.MjModel, *arguments: Hashable) -> Any:
        known = results.setdefault(model, {})
        if arguments not in known:
            known[arguments] = function(model, *arguments)
        return known[arguments]

    return cast(Function, remembered)


def disabled(model: mujoco.MjModel, *flags: str) -> bool:
    """Whether the model switches off any of `flags`, which are named as in MJCF's `<flag>`."""
    return any(model.opt.disableflags & int(getattr(mujoco.mjtDisableBit, f"mjDSBL_{flag.upper()}")) for flag in flags)


def posed(model: mujoco.MjModel, qpos: np.ndarray) -> mujoco.MjData:
    """Positions, Jacobians and actuator lengths at `qpos`, without collisions."""
    data = mujoco.MjData(model)
    data.qpos[:] = qpos
    mujoco.mj_fwdKinematics(model, data)
    mujoco.mj_transmission(model, data)
    return data


def _poses(model: mujoco.MjModel) -> Iterator[mujoco.MjData]:
    """A few arbitrary poses. The file's own is often singular, like that of an arm that points straight up."""
    rng = np.random.default_rng(0)
    for _ in range(3):
        qpos = model.qpos0.copy()
        mujoco.mj_integratePos(model, qpos, rng.uniform(-0.5, 0.5, model.nv), 1.0)
        yield posed(model, qpos)


def working_motors(model: mujoco.MjModel) -> np.ndarray:
    """Whether each actuator takes commands and is switched on."""
    groups_off = [group for group in range(31) if model.opt.disableactuator >> group & 1]
    switched_on = ~np.isin(model.actuator_group, groups_off) & (not disabled(model, "actuation"))
    return switched_on & (model.actuator_ctrlnum > 0)


@per_model
def drives(model: mujoco.MjModel) -> np.ndarray:
    """Whether each actuator puts a force on each joint, by any transmission, as (actuators, joints)."""
    result = np.zeros((model.nactuator, model.njnt), bool)
    actuator_of_output = np.repeat(np.arange(model.nactuator), model.actuator_outnum)
    for data in _poses(model):
        for output, actuator in enumerate(actuator_of_output):
            row = slice(data.moment_rowadr[output], data.moment_rowadr[output] + data.moment_rownnz[output])
            dofs = data.moment_colind[row][np.abs(data.actuator_moment[row]) > _NEGLIGIBLE]
            result[actuator, model.dof_jntid[dofs]] = True
    return result


@per_model
def chains(model: mujoco.MjModel) -> np.ndarray:
    """Whether each joint lies between each body and the world, as (bodies, joints)."""
    result = np.zeros((model.nbody, model.njnt), bool)
    for body in range(1, model.nbody):
        result[body] = result[model.body_parentid[body]] | (model.jnt_bodyid == body)
    return result


@per_model
def reach(model: mujoco.MjModel) -> np.ndarray:
    """Velocities that span the directions in which each centre of mass can move, as (bodies, xyz, samples)."""
    rng = np.random.default_rng(0)
    jacobian = np.zeros((3, model.nv))
    samples = []
    for data in _poses(model):
        speeds, velocities = rng.choice([-1.0, 1.0], (model.nv, 16)), np.zeros((model.nbody, 3, 16))
        for body in range(1, model.nbody):
            mujoco.mj_jacBodyCom(model, data, jacobian, None, body)
            velocities[body] = jacobian @ speeds
        samples.append(velocities)
    return np.concatenate(samples, axis=2)


def can_move(model: mujoco.MjModel, direction: Any = None) -> np.ndarray:
    """Whether each body's centre of mass can move along `direction`, or by default at all."""
    velocities = reach(model) if direction is None else np.asarray(direction, float) @ reach(model)
    return (np.abs(velocities).reshape(model.nbody, -1) > _NEGLIGIBLE).any(axis=1)


@per_model
def robot_bodies(model: mujoco.MjModel) -> np.ndarray:
    """Whether each body is a moving part of the robot, unlike scenery, mocap bodies and loose objects."""
    trees = model.body_treeid[model.jnt_bodyid[drives(model).any(axis=0)]]
    return np.isin(model.body_treeid, trees) if trees.size else model.body_treeid >= 0


def robot_root(model: mujoco.MjModel) -> int:
    """The robot's first body that moves."""
    return int(robot_bodies(model).argmax())


def _welded_down(model: mujoco.MjModel, body: int) -> bool:
    """Whether an equality constraint welds `body` to the world or to a mocap body."""
    for equality in np.flatnonzero((model.eq_type == int(mujoco.mjtEq.mjEQ_WELD)) & model.eq_active0):
        ends = np.array([model.eq_obj1id[equality], model.eq_obj2id[equality]])
        if model.eq_objtype[equality] == int(mujoco.mjtObj.mjOBJ_SITE):
            ends = model.site_bodyid[ends]
        if body in model.body_weldid[ends] and (model.body_treeid[ends] < 0).any():
            return True
    return False


@per_model
def torso(model: mujoco.MjModel) -> int | None:
    """The body that carries a mobile robot, or None if the robot has a fixed base."""
    body, driven = robot_root(model), np.asarray(drives(model).any(axis=0))
    if _welded_down(model, body):
        return None
    # A planar robot may give each of its root joints a body of its own.
    while (model.jnt_type[joints := chains(model)[body]] == _SLIDE).all() and not driven[joints].any():
        children = np.flatnonzero((model.body_parentid == body) & (model.body_jntnum > 0))
        if len(children) != 1 or driven[model.jnt_bodyid == children[0]].any():
            break
        body = int(children[0])
    slides = joints & (model.jnt_type == _SLIDE)
    on_one_driven_rail = slides.sum() == 1 and driven[slides].all()
    return body if (model.jnt_type[joints] == _FREE).any() or (slides.any() and not on_one_driven_rail) else None


@per_model
def default_body(model: mujoco.MjModel) -> int:
    """Where a payload or a push goes: a mobile robot's torso, or the hand of an arm."""
    if (body := torso(model)) is not None:
        return body
    movable = robot_bodies(model) & can_move(model) & (model.body_mass > 0)
    driven_links = movable & np.isin(model.body_weldid, model.jnt_bodyid[drives(model).any(axis=0)])
    candidates = np.flatnonzero(driven_links if driven_links.any() else movable)
    if not candidates.size:
        return robot_root(model)
    depth, leverage = chains(model).sum(axis=1), np.square(reach(model)).sum(axis=(1, 2))
    tip = int(max(candidates, key=lambda body: (depth[body], leverage[body])))
    # Fingers are too weak to hang a load on, so it goes on the link from which they branch.
    parent_links = model.body_weldid[model.body_parentid[np.unique(model.jnt_bodyid)]]
    for link in np.unique(model.jnt_bodyid[chains(model)[tip]]):
        if depth[link] >= _JOINTS_TO_A_WRIST and (parent_links == link).sum() > 1:
            return int(link)
    return tip


def travels(model: mujoco.MjModel, distance: float) -> bool:
    """Whether the whole robot can move `distance` metres along +x."""
    body = torso(model)
    joints = chains(model)[robot_root(model) if body is None else body]
    if (model.jnt_type[joints] == _FREE).any():
        return body is not None
    along_x = posed(model, model.qpos0).xaxis[:, 0]
    farthest = ((model.jnt_range - model.qpos0[model.jnt_qposadr, None]) * along_x[:, None]).max(axis=1)
    farthest[~model.jnt_limited] = np.inf
    return bool(farthest[joints & (model.jnt_type == _SLIDE) & (np.abs(along_x) > _NEGLIGIBLE)].sum() >= distance)
