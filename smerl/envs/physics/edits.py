"""A shift's edit of a model, which can be taken out and made again."""

from collections.abc import Iterator
from contextlib import contextmanager
from operator import attrgetter

import mujoco
import numpy as np

from smerl.envs.physics.models import EDITABLE_FIELDS
from smerl.envs.shifts.base import Shift, uses


class ModelEdit:
    """Applies `shift.edit_model` to `model`, and remembers the fields that this changes."""

    def __init__(self, shift: Shift, model: mujoco.MjModel) -> None:
        self._shift = shift
        self.apply(model)

    def apply(self, model: mujoco.MjModel) -> None:
        before = {name: _read(model, name) for name in EDITABLE_FIELDS if uses(self._shift, "edit_model")}
        self._shift.edit_model(model)
        self._shifted = {name: now for name in before if ((now := _read(model, name)) != before[name]).any()}
        self._unshifted = {name: before[name] for name in self._shifted}

    def changed(self, name: str) -> np.ndarray | bool:
        """Which entries of the field `name` the shift has changed."""
        return name in self._shifted and self._shifted[name] != self._unshifted[name]

    def lift(self, model: mujoco.MjModel) -> None:
        """Put the unshifted values back, except where something else has written since."""
        for name, shifted in self._shifted.items():
            now = _read(model, name)
            _write(model, name, np.where(now == shifted, self._unshifted[name], now))

    @contextmanager
    def lifted(self, model: mujoco.MjModel) -> Iterator[None]:
        """Show the unshifted model for a while, and then shift whatever has been written to it."""
        held = {name: _read(model, name) for name in self._shifted}
        foreign = {name: held[name] != shifted for name, shifted in self._shifted.items()}
        self.lift(model)
        shown = {name: _read(model, name) for name in held}
        try:
            yield
        finally:
            kept = {name: _read(model, name) == shown[name] for name in held}
            if not all(map(np.all, kept.values())):
                self.apply(model)
                held = {name: np.where(kept[name] & foreign[name], held[name], _read(model, name)) for name in held}
            for name, values in held.items():
                _write(model, name, values)


def _read(model: mujoco.MjModel, name: str) -> np.ndarray:
    return np.array(attrgetter(name)(model))


def _write(model: mujoco.MjModel, name: str, values: np.ndarray) -> None:
    if name.startswith("opt."):
        setattr(model.opt, name[4:], values.tolist())
    else:
        getattr(model, name)[...] = values
