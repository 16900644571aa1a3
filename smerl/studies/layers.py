"""Which of a study's settings and grids apply to one method."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Any

from smerl.api.training import PATH_SETTINGS, setting_names
from smerl.errors import InputError, unknown
from smerl.studies.studyfile import Layer, path_from, source_from


def check_layer(layer: Layer, methods: Sequence[str]) -> None:
    """A shared key must suit at least one of `methods`, and a method's own keys must suit it."""
    names = {method: setting_names(method) for method in methods}
    shared = list(dict.fromkeys(name for own in names.values() for name in own))
    for table in (layer.config, layer.grid):
        for key, value in table.items():
            if key in names and isinstance(value, dict):
                for name in (name for name in value if name not in names[key]):
                    raise unknown(f"setting of {key}", name, names[key])
            elif key not in shared:
                if isinstance(value, dict):
                    raise unknown("method of this study", key, methods)
                hint = " Seeds go in `seeds`." if key == "seed" else ""
                raise InputError(f"{unknown(f'''setting of {' or '.join(methods)}''', key, shared)}{hint}")


def settings_for(method: str, layers: Sequence[Layer]) -> tuple[dict[str, Any], dict[str, list[Any]]]:
    """The fixed settings and the grid. A later layer overrides an earlier one, and a method's own the shared."""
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
    own = table.get(method)
    return {name: value for name, value in table.items() if name in names}, own if isinstance(own, dict) else {}


def points_of(grid: Mapping[str, list[Any]]) -> Iterator[dict[str, Any]]:
    """Without a grid, one empty point."""
    return (dict(zip(grid, values, strict=True)) for values in product(*grid.values()))


def with_paths(settings: Mapping[str, Any], base: Path) -> dict[str, Any]:
    found = {name: source_from(base, value) if name in PATH_SETTINGS else value for name, value in settings.items()}
    if isinstance(encoder := found.get("encoder"), str) and encoder and (base / encoder).is_dir():  # else a hub's name
        found["encoder"] = path_from(base, encoder)
    return found
