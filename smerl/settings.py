"""Configs: frozen dataclasses that are composed of groups of settings, and that check their own values."""

import dataclasses
import inspect
from collections.abc import Iterable, Mapping, Sequence
from types import NoneType, UnionType
from typing import Any, TypeVar, get_args, get_origin

from smerl.errors import InputError, check_number, unknown

T = TypeVar("T")

_TYPE_WORDS = {str: "text", bool: "true or false"}


class SettingGroup:
    """A dataclass of related settings, which help lists under one title.

    A config inherits from its groups, and so stays flat. Dataclasses take fields from the last base first, so list
    the groups last to first. Never reorder released fields: variants' text and study job keys follow their order.
    Fields that a subclass without a title declares, such as a method's, belong to no group and come first in help.

    Args:
        title: The heading in help. It is a class keyword: `class Model(SettingGroup, title="model")`.
        everyday: The fields that `--help` shows. The others need `--help-all`.
    """

    def __init_subclass__(cls, title: str | None = None, everyday: Sequence[str] = ()) -> None:
        cls._group = title, tuple(everyday)  # type: ignore[attr-defined]

    def __post_init__(self) -> None:
        check_fields(self)


def groups_of(config_class: type) -> dict[str | None, dict[str, bool]]:
    """The config's fields under their groups' titles, or under None, each with whether `--help` shows it."""
    places: dict[str, tuple[str | None, bool]] = {}
    for base in reversed(config_class.__mro__):
        title, everyday = vars(base).get("_group", (None, ()))
        for name in inspect.get_annotations(base):
            places.pop(name, None)  # a field that is declared again moves to the class that does so
            places[name] = title, title is None or name in everyday
    groups: dict[str | None, dict[str, bool]] = {None: {}}
    for name, (title, is_everyday) in places.items():
        if name in names_of(config_class):
            groups.setdefault(title, {})[name] = is_everyday
    return groups


def within(default: Any, low: float, high: float) -> Any:
    """A dataclass field that defaults to `default`, and whose value, or each value, must lie in [`low`, `high`]."""
    return dataclasses.field(default=default, metadata={"range": (low, high)})


def check_fields(config: Any) -> None:
    """Refuse values in the dataclass `config` that have the wrong type or are out of range. Lists become tuples."""
    for spec in dataclasses.fields(config):
        value = getattr(config, spec.name)
        types = set(get_args(spec.type)) if isinstance(spec.type, UnionType) else {spec.type}
        if value is None and NoneType in types:
            continue
        types.discard(NoneType)
        items = [value]
        if isinstance(spec.default, tuple):
            types = set(get_args(spec.type)[:1]) if get_origin(spec.type) is tuple else types
            if not (isinstance(value, tuple | list) or (types == {str} and isinstance(value, str))):
                raise InputError(f"{spec.name} must be a list, not {value!r}.")
            items = [value] if isinstance(value, str) else list(value)
            object.__setattr__(config, spec.name, tuple(items))
        for item in items:
            if "range" in spec.metadata:
                check_number(spec.name, item, *spec.metadata["range"], whole=types != {float})
            for expected, words in _TYPE_WORDS.items():
                if types == {expected} and not isinstance(item, expected):
                    raise InputError(f"{spec.name} must be {words}, not {item!r}.")


def as_list(values: Any) -> list[Any]:
    """The `values` as a list. A single value, text included, becomes a list of one."""
    return list(values) if isinstance(values, Iterable) and not isinstance(values, str) else [values]


def names_of(config: Any) -> list[str]:
    """The names of a config's fields, in order."""
    return [field.name for field in dataclasses.fields(config)]


def updated(config: T, changes: Mapping[str, Any], kind: str = "setting") -> T:
    """A copy of `config` with `changes`. The error for a misspelt name calls it a `kind`, and suggests the nearest."""
    for name in changes:
        if name not in names_of(config):
            raise unknown(kind, name, names_of(config))
    return dataclasses.replace(config, **changes)  # type: ignore[type-var]
