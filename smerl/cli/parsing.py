"""Turning dataclasses into flags. Help lists them by group, and `--help` leaves the rare ones to `--help-all`."""

import argparse
from collections.abc import Collection, Mapping, Sequence
from dataclasses import MISSING, field, fields, is_dataclass, make_dataclass
from functools import partial
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, ClassVar, TypeVar, Union, get_args, get_origin, get_type_hints

import tyro

from smerl.settings import groups_of, names_of

T = TypeVar("T")


def parse(command: str, arguments_class: type[T], argv: Sequence[str]) -> T:
    """Fill the dataclass `arguments_class` from `argv`. A field that is itself a dataclass adds its own flags."""
    nested: dict[str, Any] = {
        name: hint for name, hint in get_type_hints(arguments_class).items() if is_dataclass(hint)
    }
    configs = [(command, arguments_class), *nested.items()]
    values = parse_configs(command, arguments_class.__doc__, configs, argv, without=nested)
    for name, nested_class in nested.items():
        values[name] = nested_class(**{key: values.pop(key) for key in names_of(nested_class)})
    return arguments_class(**values)


def parse_configs(
    command: str,
    description: str | None,
    configs: Sequence[tuple[str, Any]],
    argv: Sequence[str],
    *,
    without: Collection[str] = (),
    everyday: Collection[str] = (),
) -> dict[str, Any]:
    """Parse a flag for each field of several dataclasses, and return the values by name, unchecked.

    Args:
        command: The words after `smerl`, for the usage line.
        description: The text at the top of the help.
        configs: Dataclasses, or instances that hold the defaults, each after a title for its fields in no group.
        argv: The words to parse.
        without: Fields that get no flag. Nor does a field that an earlier one of `configs` has too.
        everyday: Fields that `--help` shows even though their group does not.
    """
    is_brief = bool({"-h", "--help"} & set(argv)) and "--help-all" not in argv
    is_abridged = False
    sections = []
    taken = set(without)
    for default_title, config in configs:
        for title, group in groups_of(config if isinstance(config, type) else type(config)).items():
            names = [name for name in group if name not in taken]
            taken.update(names)
            shown = [name for name in names if not is_brief or group[name] or name in everyday]
            if shown:
                heading = tyro.conf.arg(name=title or default_title, help="")  # or tyro parses source to find some
                section = Annotated[_section(config, shown), heading]  # type: ignore[valid-type]
                sections.append((bool(title), section))
            is_abridged |= shown != names
    description = (description or "").partition("\n\n")[0]
    if is_abridged:
        description += f"\n\nThese are the everyday options. `smerl {command} --help-all` shows them all, by group."
    sections.sort(key=lambda section: section[0])
    parsed: Any = tyro.cli(
        make_dataclass("Sections", [(f"section{place}", section) for place, (_, section) in enumerate(sections)]),
        args=["--help"] if "--help-all" in argv else argv,
        prog=f"smerl {command}",
        description=description.strip(),
        config=[tyro.conf.OmitArgPrefixes],
    )
    return {name: value for section in vars(parsed).values() for name, value in vars(section).items()}


def _section(config: Any, names: Sequence[str]) -> type:
    """A subclass with only the fields `names`, which inherits their help. It leaves checks to the API."""
    base = config if isinstance(config, type) else type(config)
    hints = get_type_hints(base, include_extras=True)
    declared: list[Any] = [(name, ClassVar, None) for name in names_of(base) if name not in names]
    for spec in fields(base):
        if spec.name in names:
            defaults: Mapping[str, Any] = {"default": spec.default, "default_factory": spec.default_factory}
            if config is not base:
                defaults = {"default_factory": partial(getattr, config, spec.name)}
            declared.append((spec.name, _flag(spec.name, hints[spec.name]), field(**defaults, metadata=spec.metadata)))
    namespace = {"__post_init__": lambda _: None}
    section: Any = make_dataclass("Section", declared, bases=(base,), namespace=namespace, frozen=True, kw_only=True)
    # Help lists the required flags first, and then follows `names` instead of the order of inheritance.
    specs = [section.__dataclass_fields__[name] for name in names]
    specs.sort(key=lambda spec: spec.default is not MISSING or spec.default_factory is not MISSING)
    section.__dataclass_fields__ = {spec.name: spec for spec in specs}
    return section


def _flag(name: str, hint: Any) -> Any:
    """The type `hint`, annotated so that help shows neither None as a choice nor an empty default."""
    bare, *annotations = get_args(hint) if get_origin(hint) is Annotated else [hint]
    plain = tyro.conf.arg(
        metavar=_metavar(name, bare),
        help_behavior_hint=lambda default: "" if default in ("None", "", "False") else f"(default: {default})",
    )
    return Annotated[bare, plain, *annotations]


def _metavar(name: str, hint: Any) -> str | None:
    parts = [_metavar(name, part) for part in get_args(hint) if part not in (NoneType, ...)]
    if get_origin(hint) in (Union, UnionType) and all(parts):
        return "|".join(map(str, parts))
    if get_origin(hint) is tuple and ... in get_args(hint) and parts[0]:
        return f"{parts[0]} [...]"
    if hint == dict[str, str]:
        return "OLD NEW [...]"
    return name.upper() if hint is str else {int: "INT", float: "FLOAT", Path: "PATH"}.get(hint)


def peek(argv: Sequence[str]) -> argparse.Namespace:
    """Read only `--task` and `--data`, on which other flags' defaults depend."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    for flag in ("--task", "--data"):
        parser.add_argument(flag, nargs="?")
    return parser.parse_known_args(argv)[0]
