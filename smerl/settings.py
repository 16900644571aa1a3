"""Frozen config dataclasses that check themselves, and building them from names and values."""

import dataclasses
from collections.abc import Iterable, Mapping
from types import NoneType, UnionType
from typing import Any, TypeVar, get_args, get_origin

from smerl.errors import InputError, check_number, unknown

T = TypeVar("T")

_KINDS = {str: "text", bool: "true or false"}


def within(default: Any, low: float, high: float) -> Any:
    """A field whose value, or each of whose values, must lie in [low, high]."""
    return dataclasses.field(default=default, metadata={"range": (low, high)})


def check_fields(config: Any) -> None:
    """Refuse values of the wrong kind or outside their range. Lists become tuples."""
    for spec in dataclasses.fields(config):
        value = getattr(config, spec.name)
        kinds = set(get_args(spec.type)) if isinstance(spec.type, UnionType) else {spec.type}
        if value is None and NoneType in kinds:
            continue
        kinds.discard(NoneType)
        items = [value]
        if isinstance(spec.default, tuple):
            kinds = set(get_args(spec.type)[:1]) if get_origin(spec.type) is tuple else kinds
            if not (isinstance(value, tuple | list) or (kinds == {str} and isinstance(value, str))):
                raise InputError(f"{spec.name} must be a list, not {value!r}.")
            items = [value] if isinstance(value, str) else list(value)
            object.__setattr__(config, spec.name, tuple(items))
        for item in items:
            if "range" in spec.metadata:
                check_number(spec.name, item, *spec.metadata["range"], whole=kinds != {float})
            for kind, words in _KINDS.items():
                if kinds == {kind} and not isinstance(item, kind):
                    raise InputError(f"{spec.name} must be {words}, not {item!r}.")


def as_list(given: Any) -> list[Any]:
    """One value stands for a list of one."""
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]


def levels_of(
    shift: str, given: Any, usual: Iterable[float], most: float, whole: bool = False, least: float = 0
) -> tuple[float, ...]:
    """The levels given, each once, or else the usual ones."""
    if not (levels := as_list(usual if given is None else given)):
        raise InputError(f"The shift {shift!r} has no levels.")
    for level in levels:
        check_number(f"A level of {shift}", level, least, most, whole=whole)
    return tuple(dict.fromkeys(levels))


def names_of(config: Any) -> list[str]:
    return [field.name for field in dataclasses.fields(config)]


def updated(config: T, changes: Mapping[str, Any], kind: str = "setting") -> T:
    """`config` with `changes`. A misspelt name is refused with the nearest valid one."""
    for name in changes:
        if name not in names_of(config):
            raise unknown(kind, name, names_of(config))
    return dataclasses.replace(config, **changes)  # type: ignore[type-var]
