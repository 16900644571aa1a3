"""How users ask for shifts, in both domains: `NAME=LEVELS`, `NAME+OTHER@LEVEL=LEVELS` and `NAME.KEY=VALUE`.

Text becomes the mappings that `smerl.evaluate` takes, and those become checked requests. A name is a built-in shift's,
or `module:Name`.
"""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, MISSING, dataclass, fields
from typing import Any, TypeVar

from smerl.errors import InputError, check_number, unknown
from smerl.registry import resolve
from smerl.settings import as_list, names_of

T = TypeVar("T")

_LIST_OPTIONS = ("motors", "bodies", "joints", "sensors")  # these are lists, even with one value


@dataclass(frozen=True)
class Level:
    """Says which field of a shift is swept. Assign it to `LEVEL` in the shift's class.

    Args:
        parameter: The field's name.
        unit: What reports call the level. By default it is the field's name.
        defaults: The levels that are swept when the user gives none.
        neutral: The level at which the shift changes nothing.
        low: The lowest level allowed.
        high: The highest level allowed.
        whole: Whether levels must be whole numbers.
    """

    parameter: str
    unit: str = ""
    defaults: tuple[float, ...] = ()
    _: KW_ONLY
    neutral: float = 0
    low: float = -math.inf
    high: float = math.inf
    whole: bool = False

    @property
    def title(self) -> str:
        """The unit or, without one, the field's name."""
        return self.unit or self.parameter

    def check(self, what: str, level: Any) -> None:
        """Refuse a `level` that is out of range. The error calls it `what`."""
        check_number(what, level, self.low, self.high, whole=self.whole)


def level_of(shift_class: Any) -> Level:
    """The level that a shift's class declares or, if it declares none, its only field."""
    names = names_of(shift_class)
    level = getattr(shift_class, "LEVEL", Level(names[0]) if len(names) == 1 else None)
    if not (isinstance(level, Level) and level.parameter in names):
        raise InputError(
            f"The shift {shift_class.__name__} has no level. Make it a dataclass with one field, or say which field "
            f'is swept, as in LEVEL = Level("{names[-1] if names else "size"}").'
        )
    return level


def build_shift(shift_class: type[T], name: str, level: Any, options: Mapping[str, Any]) -> T:
    """The shift that the user calls `name`, at one `level`, with `options` for its other fields."""
    declared = level_of(shift_class)
    option_fields = {field.name: field for field in fields(shift_class) if field.name != declared.parameter}  # type: ignore[arg-type]
    if declared.parameter in options:
        raise InputError(f"{declared.parameter} is the level of {name}, so it cannot be an option too.")
    for key in options:
        if key not in option_fields:
            raise unknown(f"option of {name}", key, option_fields)
    for key, field in option_fields.items():
        if key not in options and field.default is MISSING and field.default_factory is MISSING:
            raise InputError(f"The shift {name} needs the option {key}, as in --shift-option {name}.{key}=VALUE.")
    if isinstance(level, float) and level.is_integer():
        level = int(level)  # a shift's repr seeds its random stream, so 2 and 2.0 must read alike
    declared.check(f"A level of {name}", level)
    return shift_class(**options, **{declared.parameter: level})


@dataclass(frozen=True)
class ShiftRequest:
    """One shift to sweep, and any others that stay at one level beside it."""

    label: str
    """The request as the user wrote it and as results name it, such as mass+friction@0.5."""
    name: str
    """The shift that is swept."""
    levels: Any
    """One level, several, or None for the defaults."""
    fixed: tuple[tuple[str, float], ...]
    """The name and level of each other shift."""

    def levels_or(self, defaults: Sequence[float]) -> tuple[float, ...]:
        """The levels that were asked for, each once, or else `defaults`."""
        levels = as_list(defaults if self.levels is None else self.levels)
        if not levels:
            raise InputError(f"The shift {self.label!r} has no levels. Give some, as in {self.label}=1,2.")
        for level in levels:
            check_number(f"A level of {self.name}", level)
        return tuple(dict.fromkeys(levels))


def read_requests(shifts: Mapping[str, Any], options: Mapping[str, Mapping[str, Any]]) -> list[ShiftRequest]:
    """The requests in `shifts`, which maps labels to levels. Each name in `options` must be among them."""
    if not isinstance(shifts, Mapping):
        raise InputError(f"shifts must map names to levels, as in {{'obstacle': [0.1, 0.2]}}, not {shifts!r}.")
    if not (isinstance(options, Mapping) and all(isinstance(values, Mapping) for values in options.values())):
        raise InputError(f"shift_options is written as in {{'obstacle': {{'x': 2}}}}, not {options!r}.")
    requests = [_request(str(label), levels) for label, levels in shifts.items()]
    if unused := [name for name in options if name not in shift_names(shifts)]:
        raise InputError(f"There is an option for the shift {unused[0]!r}, which was not asked for.")
    return requests


def _request(label: str, levels: Any) -> ShiftRequest:
    swept, *others = label.split("+")
    with suppress(ValueError):
        fixed = tuple((name, float(level)) for name, _, level in (term.partition("@") for term in others))
        if "@" not in swept:
            return ShiftRequest(label, swept, levels, fixed)
    raise InputError(
        "To combine shifts, name the one to sweep, then each other with one level, as in mass+friction@0.5, "
        f"not {label!r}."
    )


def shift_names(labels: Iterable[str]) -> list[str]:
    """The name of every shift in `labels`, such as mass and friction in mass+friction@0.5."""
    return [term.partition("@")[0] for label in labels for term in str(label).split("+")]


def user_shifts(labels: Iterable[str] | None) -> list[str]:
    """The shifts in `labels` that are written as `module:Name`."""
    return sorted({name for name in shift_names(labels or ()) if re.fullmatch(r"[^\W\d][\w.-]*:[^\W\d]\w*", name)})


def shift_fingerprints(labels: Iterable[str] | None) -> dict[str, str]:
    """A fingerprint of the code of each of the user's shifts in `labels`, by name. This imports their modules."""
    from smerl.runs.checksums import PLANNED_FINGERPRINTS
    from smerl.runs.code import code_fingerprint

    fingerprints = {}
    for name in user_shifts(labels):
        with suppress(InputError):  # a held-out column may have such a name, and a bad shift is refused when it is used
            fingerprints[name] = PLANNED_FINGERPRINTS.get(name) or code_fingerprint(resolve("shift", name))
    return fingerprints


def parse_shifts(texts: Sequence[str]) -> dict[str, list[Any] | None]:
    """Read `NAME=LEVELS` texts. A name on its own stands for the shift's default levels, and `none` for no shift."""
    shifts: dict[str, list[Any] | None] = {}
    for text in texts:
        label, equals, levels = (part.strip() for part in text.partition("="))
        shifts[label] = [*(shifts.get(label) or ()), *_values(levels)] if equals else None
    shifts.pop("none", None)
    return shifts


def parse_options(texts: Sequence[str]) -> dict[str, dict[str, Any]] | None:
    """Read `NAME.KEY=VALUE` texts into each shift's options. Without any, the result is None."""
    options: dict[str, dict[str, Any]] = {}
    for text in texts:
        target, _, value = text.partition("=")
        name, _, key = target.strip().rpartition(".")  # the name may hold a dotted module
        values = _values(value)
        if not (name and key and ":" not in key and values):
            raise InputError(f"A shift option is written NAME.KEY=VALUE, as in obstacle.x=2, not {text!r}.")
        options.setdefault(name, {})[key] = values if len(values) > 1 or key in _LIST_OPTIONS else values[0]
    return options or None


def _values(text: str) -> list[Any]:
    """Words become numbers where they can. Any other is a name, or is refused by the shift that gets it."""
    values: list[Any] = []
    for word in filter(None, map(str.strip, text.split(","))):
        try:
            number = float(word)
            values.append(int(number) if number.is_integer() else number)
        except ValueError:
            values.append(word)
    return values
