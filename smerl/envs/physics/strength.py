"""Scaling the force of each kind of actuator, or cutting it off, while its set point, rotor and gearbox stay."""

from typing import NamedTuple

import mujoco
import numpy as np

from smerl.envs.physics.anatomy import chains, drives, per_model, working_motors
from smerl.envs.physics.parts import motor_names
from smerl.envs.shifts.base import Field
from smerl.errors import InputError

_GAIN, _BIAS = mujoco.mjtGain, mujoco.mjtBias

# The columns of `actuator_gainprm` and `actuator_biasprm` that the force is in proportion to, for each type.
_GAIN_COLUMNS = {
    int(_GAIN.mjGAIN_FIXED): [0],
    int(_GAIN.mjGAIN_AFFINE): [0, 1, 2],
    int(_GAIN.mjGAIN_MUSCLE): [2, 3],  # the peak force, or the scale that stands for it
    int(_GAIN.mjGAIN_DCMOTOR): [4, 5, 6],  # the controller's gains
    int(_GAIN.mjGAIN_SO3): [0],
    int(_GAIN.mjGAIN_PID): [0],
}
_BIAS_COLUMNS = {
    int(_BIAS.mjBIAS_NONE): [],
    int(_BIAS.mjBIAS_AFFINE): [0, 1, 2],
    int(_BIAS.mjBIAS_MUSCLE): [2, 3],
    int(_BIAS.mjBIAS_DCMOTOR): [],  # cogging and friction are not the motor's doing
    int(_BIAS.mjBIAS_SO3): [0, 1, 2],
}
_RESISTANCE, _CURRENT_RATE = 0, 1  # of a DC motor, in `actuator_gainprm` and `actuator_dynprm`


class _Weakening(NamedTuple):
    entries: dict[str, np.ndarray]
    """For each model field to scale, a mask of its entries."""
    dc_motors: np.ndarray


def _driven_only_by(targets: np.ndarray, model: mujoco.MjModel, motors: tuple[int, ...]) -> np.ndarray:
    """Which columns of `targets`, which has a row for each actuator, have no working motor but `motors`."""
    chosen = np.isin(np.arange(model.nactuator), motors)
    return targets[chosen].any(axis=0) & ~targets[~chosen & working_motors(model)].any(axis=0)


@per_model
def weakening(model: mujoco.MjModel, motors: tuple[int, ...]) -> _Weakening:
    """The entries that `weaken` edits for `motors`. Those whose force cannot be scaled are refused."""
    fields = ("gainprm", "biasprm", "dynprm", "forcerange")
    gains, biases, dynamics, limits = (np.zeros(getattr(model, f"actuator_{name}").shape, bool) for name in fields)
    for motor in motors:
        gain, bias = model.actuator_gaintype[motor], model.actuator_biastype[motor]
        if gain not in _GAIN_COLUMNS or bias not in _BIAS_COLUMNS or model.actuator_plugin[motor] >= 0:
            raise InputError(
                f"Motor {motor_names(model).shown[motor] or motor!r} gets its force from a plugin or a callback, "
                "which cannot be scaled. Leave it out of `motors`."
            )
        gains[motor, _GAIN_COLUMNS[gain]] = biases[motor, _BIAS_COLUMNS[bias]] = limits[motor] = True
        dynamics[motor, _CURRENT_RATE] = gain == int(_GAIN.mjGAIN_DCMOTOR)
    on_tendon = model.actuator_trntype == int(mujoco.mjtTrn.mjTRN_TENDON)
    pulls = on_tendon[:, None] & (model.actuator_trnid[:, :1] == np.arange(model.ntendon))
    joints = _driven_only_by(drives(model), model, motors)
    entries = {
        "actuator_gainprm": gains,
        "actuator_biasprm": biases,
        "actuator_dynprm": dynamics,
        "actuator_forcerange": limits,
        "jnt_actfrcrange": np.tile((joints & model.jnt_actfrclimited)[:, None], 2),
        "tendon_actfrcrange": np.tile((_driven_only_by(pulls, model, motors) & model.tendon_actfrclimited)[:, None], 2),
        "body_gravcomp": _held_up_by(model, joints),
    }
    dc_motors = np.flatnonzero(dynamics[:, _CURRENT_RATE])
    return _Weakening({name: mask for name, mask in entries.items() if mask.any()}, dc_motors)


def _held_up_by(model: mujoco.MjModel, joints: np.ndarray) -> np.ndarray:
    """The bodies whose gravity compensation comes from the motors of `joints`."""
    bodies = (model.body_gravcomp != 0) & chains(model)[:, joints & model.jnt_actgravcomp].any(axis=1)
    if chains(model)[bodies][:, ~joints].any():
        raise InputError(
            "These motors compensate gravity (actuatorgravcomp) for bodies that other joints hold up too, and MuJoCo "
            "cannot scale that for some joints alone. Weaken all the motors of a fixed-base arm, or use a dead motor."
        )
    return bodies


def weaken(model: mujoco.MjModel, field: Field, motors: tuple[int, ...], scale: np.ndarray) -> None:
    """Multiply the force of `motors` by each robot's `scale`, but for any feedforward command."""
    entries, dc_motors = weakening(model, motors)
    if dc_motors.size:  # a gain of exactly zero would remove one of such a motor's states
        scale = np.maximum(scale, mujoco.mjMINVAL)
    for name, mask in entries.items():
        field(name)[:, mask] *= scale[:, None]
    if dc_motors.size:  # the same voltage then drives `scale` times the current, at any speed
        field("actuator_gainprm")[:, dc_motors, _RESISTANCE] /= scale[:, None]


@per_model
def _compensating_joints(model: mujoco.MjModel, motors: tuple[int, ...]) -> np.ndarray:
    return np.flatnonzero(_driven_only_by(drives(model), model, motors) & model.jnt_actgravcomp)


def cut_off(model: mujoco.MjModel, field: Field, motors: tuple[int, ...], robots: np.ndarray) -> None:
    """Limit the force of `motors` to zero in `robots`, and with it any gravity compensation that they provide."""
    rows = robots[:, None]
    field("actuator_forcelimited")[rows, motors] = True
    field("actuator_forcerange")[rows, motors] = 0.0
    if (joints := _compensating_joints(model, motors)).size:
        field("jnt_actfrclimited")[rows, joints] = True
        field("jnt_actfrcrange")[rows, joints] = 0.0
