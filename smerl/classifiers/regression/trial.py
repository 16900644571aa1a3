"""A model of a number in one world, as the harness sees it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.stats import spearmanr

from smerl.classifiers.data.examples import WorldData
from smerl.classifiers.regression.pager import REGIMES, regimes
from smerl.classifiers.regression.regressor import Estimates, Regressor
from smerl.harness.selection.probes import NoChoice
from smerl.harness.trial import Scores
from smerl.runs.files import read_arrays, reading, write_arrays
from smerl.runs.upgrades import upgrade_regression_trials


class Uncertainty(NamedTuple):
    """Each row's `Estimates` without the prediction itself."""

    spread: np.ndarray | None
    non_conformity: np.ndarray | None


Uncertain = Estimates | Uncertainty


def risks(rows: Uncertain, validation: Uncertain) -> np.ndarray | None:
    """Each row's index in `REGIMES`, or None for a model without anchors."""
    scores = (np.array([x.spread, x.non_conformity]) for x in (rows, validation))
    return None if rows.non_conformity is None else regimes(*scores)


@dataclass(frozen=True)
class RegressionTrial:
    shift: str
    level: float
    unit: str
    notes: list[str]
    errors: np.ndarray
    """Each scored row's absolute error. Neither labels nor predictions are kept, since a run is handed on."""
    label_variance: float
    uncertainty: Uncertainty
    groups: np.ndarray
    validation: Uncertainty
    """The uncertainty of the validation rows, which sets the regimes of risk in every world."""
    seed: Sequence[int] = (0,)

    @classmethod
    def of(
        cls, model: Regressor, validation: Uncertain, world: WorldData, shift: str, level: float, unit: str = ""
    ) -> "RegressionTrial":
        rows, notes = world.score, list[str]()
        groups = names.codes if (names := rows.attribute or rows.domain) else np.zeros(len(rows), int)
        estimates = model.estimates(rows.inputs, notes, reused=True)
        assert rows.value is not None
        errors, variance = np.abs(estimates.mean - rows.value), float(rows.value.var())
        uncertainty, usual = (Uncertainty(x.spread, x.non_conformity) for x in (estimates, validation))
        return cls(shift, float(level), unit, notes, errors, variance, uncertainty, groups, usual)

    def probe(self, budget: int) -> NoChoice:
        return NoChoice()

    def score(self) -> Scores:
        error = self.errors
        overall = {"error/rmse": np.sqrt(np.mean(error**2)), "error/mae": error.mean()}
        if len(groups := np.unique(self.groups)) > 1:
            overall["error/worst_group_rmse"] = max(np.sqrt(np.mean(error[self.groups == n] ** 2)) for n in groups)
        if (spread := self.uncertainty.spread) is not None and np.ptp(spread) and np.ptp(error):
            overall["error/spread_rank"] = spearmanr(spread, error).statistic
        if (risk := risks(self.uncertainty, self.validation)) is not None:
            for number, name in enumerate(REGIMES):
                overall[f"risk/{name}/share"] = (risk == number).mean()
                overall[f"risk/{name}/mae"] = error[risk == number].mean() if number in risk else np.nan
        explained = 1 - error**2 / (self.label_variance or 1)
        return Scores({"r2": explained[None]}, {name: np.array([value]) for name, value in overall.items()})


def write_regression_trials(path: Path, trials: Sequence[RegressionTrial]) -> None:
    parts = {"validation": trials[0].validation._asdict()}
    for number, trial in enumerate(trials):
        scores = {"errors": trial.errors, "label_variance": np.array([trial.label_variance]), "groups": trial.groups}
        parts[str(number)] = trial.uncertainty._asdict() | scores
    arrays = {f"{part}.{name}": x for part in parts for name, x in parts[part].items() if x is not None}
    write_arrays(path, arrays, [[t.shift, t.level, t.unit, t.notes] for t in trials])


def read_regression_trials(path: Path) -> list[RegressionTrial]:
    def uncertainty(part: object) -> Uncertainty:
        return Uncertainty(*(arrays.get(f"{part}.{name}") for name in Uncertainty._fields))

    def trial(n: int, shift: str, level: float, unit: str, remarks: list[str]) -> RegressionTrial:
        errors, [variance], groups = (arrays[f"{n}.{name}"] for name in ("errors", "label_variance", "groups"))
        usual = uncertainty("validation")
        return RegressionTrial(shift, level, unit, remarks, errors, variance, uncertainty(n), groups, usual)

    arrays, notes = read_arrays(path)
    with reading(path):
        arrays = upgrade_regression_trials(arrays)
        return [trial(number, *world) for number, world in enumerate(notes)]
