"""One shift at several levels."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from smerl.envs.shift import Combined, Shift
from smerl.envs.shifts import ScheduledShift
from smerl.errors import InputError
from smerl.settings import updated


@dataclass(frozen=True)
class Sweep:
    shift: ScheduledShift
    unit: str
    levels: tuple[float, ...]
    beside: tuple[Shift, ...] = ()
    """Further shifts, which are the same at every level."""

    @property
    def parameter(self) -> str:
        return self.shift.LEVEL.parameter

    def at(self, level: float) -> Shift:
        if isinstance(level, float) and level.is_integer():
            level = int(level)
        shift = updated(self.shift, {self.parameter: level})
        return Combined((shift, *self.beside)) if self.beside else shift

    def with_options(self, options: Mapping[str, Any]) -> "Sweep":
        if self.parameter in options:
            raise InputError(f"{self.parameter} is the level of this shift, so it cannot be an option too.")
        return replace(self, shift=updated(self.shift, options, "shift option"))
