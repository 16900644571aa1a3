"""How every run of one evaluation is treated."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

from smerl.errors import InputError, check_number, unknown
from smerl.harness.selection.episodes import MAX_BUDGET
from smerl.harness.selection.probes import SelectorSpec
from smerl.seeds import check_seed


@dataclass(frozen=True, kw_only=True)
class EvaluationConfig:
    """`smerl.evaluate` describes the fields."""

    shifts: Mapping[str, Any] | None = None
    shift_options: Mapping[str, Mapping[str, Any]] | None = None
    budget: int | Sequence[int] | None = None
    selector: str | Sequence[str] | None = None
    episodes: int = 20
    seed: int = 0
    task: str | None = None
    data: Sequence[Any] = ()
    data_options: Mapping[str, Any] | None = None
    detect: Sequence[str] | bool | None = None
    outliers: Sequence[Any] = ()
    attributes: str | None = None
    text_model: str | None = None
    translator: str | None = None
    trained_on: Any = None
    show_examples: bool = False
    allow: Collection[str] = ()
    unpickle: bool = False

    def __post_init__(self) -> None:
        check_number("episodes", self.episodes, 1, 10_000, whole=True)
        check_seed(self.seed)

    @property
    def detectors(self) -> list[str] | None:
        """The names that were asked for; none stands for the defaults, and None for no detection."""
        if self.detect is None or isinstance(self.detect, bool):
            return [] if self.detect or self.outliers or self.attributes else None
        return _listed(self.detect, None)

    def allowing(self, modules: Iterable[str]) -> "EvaluationConfig":
        """A study file is the user's own program, so the modules that it names are allowed."""
        return replace(self, allow=sorted(set(modules)))

    def rules(self, selectors: Collection[str], default_budget: int) -> list[SelectorSpec]:
        """Every selector at every budget. The first of `selectors` is the default."""
        names, budgets = _listed(self.selector, next(iter(selectors))), _listed(self.budget, default_budget)
        for name in names:
            if not (isinstance(name, str) and name in selectors):
                raise unknown("selector", name, selectors)
        for budget in budgets:
            check_number("The budget", budget, 1, MAX_BUDGET, whole=True)
        if not (names and budgets):
            raise InputError("An evaluation needs at least one selector and one budget.")
        return list(dict.fromkeys(SelectorSpec(name, int(budget)) for name, budget in product(names, budgets)))


def shift_names(shifts: Iterable[str]) -> list[str]:
    """The words of names that may combine several shifts, as mass+friction@0.5 does."""
    return re.split(r"[+@\s]+", " ".join(shifts))


def _listed(given: Any, default: Any) -> list[Any]:
    return [default] if given is None else list(given) if isinstance(given, list | tuple | range) else [given]
