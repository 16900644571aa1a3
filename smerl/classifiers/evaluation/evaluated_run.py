"""A supervised run, opened for evaluation."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property, partial
from typing import Any
from weakref import WeakValueDictionary

from smerl.classifiers.candidates import Classifiers
from smerl.classifiers.config import TrainConfig
from smerl.classifiers.data.examples import Problem, WorldData
from smerl.classifiers.data.images.files import ImageFiles
from smerl.classifiers.data.request import DataRequest, recorded_request
from smerl.classifiers.data.spec import Source
from smerl.classifiers.evaluation.refitting import refit_rows
from smerl.classifiers.evaluation.trial import SupervisedTrial, read_trials
from smerl.classifiers.loading import open_finished
from smerl.classifiers.regression.regressor import Regressor
from smerl.classifiers.regression.trial import RegressionTrial, read_regression_trials
from smerl.classifiers.training.saving import plain_world
from smerl.errors import InputError
from smerl.harness.panels import Panel, panel_from_json
from smerl.harness.results import UNSHIFTED
from smerl.runs.checksums import digest
from smerl.runs.files import read_json, reading
from smerl.runs.folder import RunFolder
from smerl.runs.record import RunRecord

_SHARED: WeakValueDictionary[str, Problem] = WeakValueDictionary()
"""The problems that are in use, so that the runs of one evaluation hold one copy of their data."""


@dataclass(frozen=True)
class EvaluatedRun:
    """A run's heads and stored predictions. Its rows are read, by `load`, only when they are needed."""

    heads: Classifiers
    record: RunRecord
    stored: Sequence[Any]
    """The stored trials: the unshifted one, then those of the problem's default shifts."""
    checkpoint_rule: str
    load: Callable[[], Problem]
    panels: Callable[[], list[Panel]]
    notes: list[str] = field(default_factory=list)
    differentiable: bool = True
    folder: RunFolder | None = None
    """None for a model that smerl did not train."""
    refits: bool = False
    """Whether its trials hold what a refit needs."""

    @cached_property
    def problem(self) -> Problem:
        return self.load()

    def world(self, shift: str = UNSHIFTED, level: float = 0) -> WorldData:
        return plain_world(self.problem) if shift == UNSHIFTED else self.problem.shifts[shift].world(level)

    def heads_in(self, shift: str) -> Classifiers:
        """Return the heads that may be scored under `shift`. Without one, the rows are the run's test rows."""
        return self.heads.for_test_rows if shift == UNSHIFTED else self.heads

    def trial(self, world: WorldData, shift: str, level: float, unit: str = "", on_validation: bool = False) -> Any:
        """Predict in `world`. If its probes are made `on_validation` rows, no model that learnt those predicts them."""
        heads = self.heads_in(shift)
        if isinstance(heads, Regressor):
            return RegressionTrial.of(heads, self.stored[0].validation, world, shift, level, unit, on_validation)
        return SupervisedTrial.of(heads, world, shift, level, unit, on_validation)

    def with_rows(self, trial: Any, world: WorldData, on_validation: bool = False) -> Any:
        """Add to `trial` what a selection needs of the rows of its `world`. Nothing is refitted without a shift."""
        refits = self.refits and trial.shift != UNSHIFTED
        return trial.with_rows(world, refit_rows(self.heads, world, on_validation) if refits else ())


def open_evaluated_run(folder: RunFolder, record: RunRecord, trained_on: Source = None) -> EvaluatedRun:
    """Open the finished run in `folder`. `trained_on` is its training data, if that was in memory or has moved."""
    heads = open_finished(folder, record)
    stored = (read_regression_trials if isinstance(heads, Regressor) else read_trials)(folder.held_out)
    config = heads.preparation.config
    load = partial(_problem_of, folder, record, trained_on, config)
    return EvaluatedRun(heads, record, stored, config.checkpoint, load, partial(_panels, folder), folder=folder)


def check_same_images(folder: RunFolder, record: RunRecord, request: DataRequest) -> None:
    """Refuse a run of 0.3.0, which has no digest of its image files, if it no longer predicts what it stored."""
    if request.builtin or request.spec.regression or not (folder.summary.exists() and folder.held_out.exists()):
        return
    if "data" not in request.contents or not isinstance(request.rows.examples.inputs, ImageFiles):
        return
    heads = open_finished(folder, record)
    test, stored = request.load(heads.preparation.config)[0].test, read_trials(folder.held_out)[0].predicted[0]
    if len(test) != len(stored) or (heads.probabilities(test.inputs)[0].argmax(-1) != stored).mean() > 0.2:
        raise InputError(f"{folder.path} holds a run on other data: its images have changed. Choose another folder.")


def _panels(folder: RunFolder) -> list[Panel]:
    with reading(folder.inspection):
        return list(map(panel_from_json, read_json(folder.inspection))) if folder.inspection.exists() else []


def _problem_of(folder: RunFolder, record: RunRecord, trained_on: Source, config: TrainConfig) -> Problem:
    request = recorded_request(folder, record, trained_on)
    identity = [request.builtin, request.checksums["data"], request.contents, asdict(request.repeats)]
    key = digest([identity, asdict(request.spec), request.spec.nuisance and config.encoder])
    return _SHARED.get(key) or _SHARED.setdefault(key, request.load(config)[0])
