"""What all selectors share. A selector asks, is told the outcomes, and ends with the evidence for a choice."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any, ClassVar, Self

from smerl.errors import InputError
from smerl.harness.selection.evidence import Evidence
from smerl.registry import EPISODE_SELECTORS, LABEL_SELECTORS, Registry, resolve
from smerl.runs.files import read_json, reading, write_json

MAX_BUDGET = 10_000

_DEFINED: dict[str, type["Selector"]] = {}
"""By name, the selectors that this process has defined. Saved files can name only these."""


class Selector(ABC):
    """The base of all selectors. Their state can be saved, so a simulator, a person or a real robot may answer."""

    name: ClassVar[str]
    """The name under which it is saved: by default, `module:Name`."""
    budget: int

    def __init_subclass__(cls) -> None:
        cls.name = vars(cls).get("name", f"{cls.__module__}:{cls.__qualname__}")
        _DEFINED[cls.name] = cls

    @abstractmethod
    def ask(self) -> int | None:
        """Return the candidate to try or the row to label, or None when done. It stays the same until you `tell`."""

    @abstractmethod
    def tell(self, asked: int, outcome: Any, /) -> None:
        """Record the `outcome`, a return or a label, of the candidate or row that was `asked` for."""

    @abstractmethod
    def evidence(self) -> Evidence:
        """Return the choice, and what the answers so far say about it."""

    @abstractmethod
    def _state(self) -> dict[str, Any]: ...

    @classmethod
    @abstractmethod
    def _restore(cls, state: dict[str, Any]) -> Self: ...

    def save(self, path: str | Path) -> None:
        """Write the selector and its answers to the JSON file `path`."""
        write_json(Path(path), {"selector": self.name, "budget": self.budget, **self._state()})

    @staticmethod
    def load(path: str | Path) -> Any:
        """Return the selector that was saved in `path`. If it is your own, import its module first."""
        state = read_json(Path(path))
        with reading(Path(path)):
            return Selector.defined(state["selector"])._restore(state)

    @staticmethod
    def defined(name: str) -> type["Selector"]:
        """Return the selector that a saved file calls `name`, without importing anything."""
        if name not in _DEFINED:
            raise InputError(f"Unknown selector {name!r}. If it is yours, import its module first.")
        return _DEFINED[name]


def selector_name(selector: Any) -> Any:
    """Return the name that results give a selector's class. Anything else is returned as it is."""
    if not (isinstance(selector, type) and issubclass(selector, Selector)):
        return selector
    path = f"{selector.__module__}:{selector.__qualname__}"
    _DEFINED[path] = selector
    return selector.name if path in (EPISODE_SELECTORS | LABEL_SELECTORS).paths.values() else path


def selector_class(name: str, registry: Registry) -> Any:
    """Return the class that `name` stands for. One that is defined already need not be importable."""
    defined = _DEFINED.get(name) if ":" in str(name) else None
    bases = tuple(resolve("class", base) for base in registry.bases)
    return defined if defined and issubclass(defined, bases) else registry[name]
