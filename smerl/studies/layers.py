"""Which of a study's settings and grids apply to one method."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Any

from smerl.api.training import setting_names
from smerl.errors import InputError, unknown
from smerl.harness.study_rules import StudyRules
from smerl.studies.studyfile import Layer, folder_from, source_from


def check_layer(layer: Layer, methods: Sequence[str]) -> None:
    """Refuse a shared key that suits none of `methods`, and a key under a method's name that does not suit it."""
    names = {method: setting_names(method) for method in methods}
    shared = list(dict.fromkeys(name for method in names for name in names[method]))
    for table in (layer.config, layer.grid):
        for key, value in table.items():
            if key in names and isinstance(value, dict):
                if wrong := [name for name in value if name not in names[key]]:
                    raise unknown(f"setting of {key}", wrong[0], names[key])
            elif key not in shared:
                if isinstance(value, dict):
                    raise unknown("method of this study", key, names)
                hint = " Seeds go in `seeds`." if key == "seed" else ""
                raise InputError(f"{unknown(f'''setting of {' or '.join(names)}''', key, shared)}{hint}")


def settings_for(method: str, layers: Sequence[Layer]) -> tuple[dict[str, Any], dict[str, list[Any]]]:
    """The fixed settings and the grid of `method`. Later layers override earlier ones, and its keys the shared ones."""
    names = setting_names(method)
    fixed: dict[str, Any] = {}
    grid: dict[str, list[Any]] = {}
    for layer in layers:
        for config, axes in zip(_parts(layer.config, method, names), _parts(layer.grid, method, names), strict=True):
            for name, values in axes.items():
                if name in config:
                    raise InputError(f"{name} is in both config and grid.")
                if not (isinstance(values, list) and values):
                    raise InputError(f"A grid lists the values to try, and {name} is {values!r}.")
            fixed = {name: value for name, value in fixed.items() if name not in axes} | config
            grid = {name: values for name, values in grid.items() if name not in config} | axes
    return fixed, grid


def _parts(table: Mapping[str, Any], method: str, names: Sequence[str]) -> tuple[dict[str, Any], dict[str, Any]]:
    shared = {name: value for name, value in table.items() if name in names}
    return shared, table[method] if isinstance(table.get(method), dict) else {}


def points_of(grid: Mapping[str, list[Any]]) -> Iterator[dict[str, Any]]:
    """Every combination of the values in `grid`. An empty grid has one empty point."""
    return (dict(zip(grid, values, strict=True)) for values in product(*grid.values()))


def with_paths(settings: Mapping[str, Any], base: Path, rules: StudyRules) -> dict[str, Any]:
    """`settings` with their paths resolved from the folder `base`."""
    resolvers = dict.fromkeys(rules.path_settings, source_from) | dict.fromkeys(rules.folder_settings, folder_from)
    return {name: resolvers[name](base, value) if name in resolvers else value for name, value in settings.items()}
