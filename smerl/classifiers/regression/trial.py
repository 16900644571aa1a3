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


class Doubts(NamedTuple):
    """What `Estimates` says of each row, but for the prediction itself."""

    spread: np.ndarray | None
    non_conformity: np.ndarray | None

    @classmethod
    def of(cls, estimates: "Estimates | Doubts") -> "Doubts":
        return cls(estimates.spread, estimates.non_conformity)


def risks(rows: Estimates | Doubts, validation: Estimates | Doubts) -> np.ndarray | None:
    """Each row's place in `REGIMES`."""
    return None if rows.non_conformity is None else regimes(np.array(Doubts.of(rows)), np.array(Doubts.of(validation)))


@dataclass(frozen=True)
class RegressionTrial:
    shift: str
    level: float
    unit: str
    notes: list[str]
    errors: np.ndarray
    """Each scored row's absolute error. Neither labels nor predictions are kept, since a run is handed on."""
    label_variance: float
    doubts: Doubts
    groups: np.ndarray
    validation: Doubts
    """Of the validation rows, which set the regimes of risk in every world."""
    seed: Sequence[int] = (0,)

    @classmethod
    def of(
        cls,
        model: Regressor,
        validation: Estimates | Doubts,
        world: WorldData,
        shift: str,
        level: float,
        unit: str = "",
    ) -> "RegressionTrial":
        rows, notes = world.score, list[str]()
        groups = own.codes if (own := rows.attribute or rows.domain) else np.zeros(len(rows), int)
        found = model.estimates(rows.inputs, notes, reused=True)
        assert rows.value is not None
        errors, variance = np.abs(found.mean - rows.value), float(rows.value.var())
        return cls(shift, float(level), unit, notes, errors, variance, Doubts.of(found), groups, Doubts.of(validation))

    def probe(self, budget: int) -> NoChoice:
        return NoChoice()

    def score(self) -> Scores:
        error = self.errors
        overall = {"error/rmse": np.sqrt(np.mean(error**2)), "error/mae": error.mean()}
        if len(groups := np.unique(self.groups)) > 1:
            overall["error/worst_group_rmse"] = max(np.sqrt(np.mean(error[self.groups == n] ** 2)) for n in groups)
        if (spread := self.doubts.spread) is not None and np.ptp(spread) and np.ptp(error):
            overall["error/spread_rank"] = spearmanr(spread, error).statistic
        if (risk := risks(self.doubts, self.validation)) is not None:
            for number, name in enumerate(REGIMES):
                overall[f"risk/{name}/share"] = (risk == number).mean()
                overall[f"risk/{name}/mae"] = error[risk == number].mean() if number in risk else np.nan
        explained = 1 - error**2 / (self.label_variance or 1)
        return Scores({"r2": explained[None]}, {name: np.array([value]) for name, value in overall.items()})


def write_regression_trials(path: Path, trials: Sequence[RegressionTrial]) -> None:
    parts = {"validation": trials[0].validation._asdict()}
    for number, trial in enumerate(trials):
        scores = {"errors": trial.errors, "label_variance": np.array([trial.label_variance]), "groups": trial.groups}
        parts[str(number)] = trial.doubts._asdict() | scores
    arrays = {f"{part}.{name}": x for part, own in parts.items() for name, x in own.items() if x is not None}
    write_arrays(path, arrays, [[t.shift, t.level, t.unit, t.notes] for t in trials])


def read_regression_trials(path: Path) -> list[RegressionTrial]:
    def doubts(part: object) -> Doubts:
        return Doubts(*(arrays.get(f"{part}.{name}") for name in Doubts._fields))

    def trial(n: int, shift: str, level: float, unit: str, remarks: list[str]) -> RegressionTrial:
        if (truth := arrays.get(f"{n}.truth")) is not None:  # 0.3.0 stored labels and predictions
            errors, variance = np.abs(arrays[f"{n}.mean"] - truth), truth.var()
        else:
            errors, [variance] = arrays[f"{n}.errors"], arrays[f"{n}.label_variance"]
        groups = arrays[f"{n}.groups"]
        return RegressionTrial(shift, level, unit, remarks, errors, variance, doubts(n), groups, doubts("validation"))

    arrays, notes = read_arrays(path)
    with reading(path):
        return [trial(number, *world) for number, world in enumerate(notes)]
