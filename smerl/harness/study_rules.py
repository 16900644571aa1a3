"""What a study needs to know about a kind of run. Each domain has a `study_rules.py`."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from smerl.errors import InputError
from smerl.harness.config import EvaluationConfig
from smerl.harness.folder import Assessment
from smerl.harness.results import Row
from smerl.runs.checksums import digest
from smerl.runs.folder import RunFolder
from smerl.runs.record import RunRecord

Settings = Mapping[str, Any]
NO_WARM_START = "Only classifiers can start from a run of the same study. Give a run's folder."


class Prerequisite(NamedTuple):
    """A run that a study trains first, on the same data, because another run uses it."""

    method: str
    settings: dict[str, Any]


class StudyRules:
    """The answers for a kind of run that has no domains, prerequisites or pools. An instance serves one study."""

    path_settings: ClassVar[tuple[str, ...]] = ()
    """The settings whose text may be a path. What they name travels to a cluster."""
    folder_settings: ClassVar[tuple[str, ...]] = ()
    """The settings that are a path only if such a folder exists, and otherwise a name on a hub."""

    def source(self, record: RunRecord, requested: dict[str, Any]) -> dict[str, Any]:
        """The `task` or `data` by which a worker on any machine finds what the study file `requested`."""
        return requested

    def carrier(self, path: Path) -> Path:
        """The file or folder that must travel to a cluster for the input at `path` to be readable there."""
        return path

    def run_files(self, config: Settings) -> dict[str, Path]:
        """For each setting in `config` that names another run, the file whose contents stand for it in a job's key."""
        return {"start_from": RunFolder(config["start_from"]).weights} if config.get("start_from") else {}

    def problem_key(self, record: RunRecord) -> str:
        """A digest that is equal for runs whose scores may compete in a grid."""
        return digest([record.problem, record.data.to_json()])

    def prerequisites(self, method: str, settings: Settings) -> tuple[dict[str, Prerequisite], dict[str, Any]]:
        """The runs to train before `method`, by the setting that will name each, and the settings left for `method`."""
        return {}, dict(settings)

    def warm_start_settings(self, first_method: str, settings: Settings) -> dict[str, Any]:
        """The `settings` of a run that also apply to the run of `first_method` that it starts from."""
        raise InputError(NO_WARM_START)

    def rotation(self, data: Any, settings: Settings) -> list[dict[str, Any]]:
        """`settings` with each domain of `data` held out in turn."""
        raise InputError("rotate is for classifiers.")

    def leave_one_out(self, method: str, data: Any, settings: Settings) -> list[dict[str, Any]]:
        """`settings` with each training domain of `data` left out in turn."""
        raise InputError("Leaving one domain out is for classifiers.")

    def check_data(self, record: RunRecord, data: Any, settings: Settings, config: EvaluationConfig) -> None:
        """Refuse `data` on which training with `settings`, or evaluating with `config`, would fail."""

    def has_shifts(self, record: RunRecord) -> bool:
        """Whether the run's problem comes with shifts to score on."""
        return True

    def check_validation_grid(self, grid: Collection[str]) -> None:
        """Refuse a grid over the settings named in `grid` if validation scores cannot decide it."""

    def validation_basis(self, record: RunRecord) -> str:
        """What the report calls the run's validation score."""
        return "validation score"

    def check_poolable(self, record: RunRecord, start_is_planned: bool) -> None:
        """Refuse a run that cannot join a pool. `start_is_planned` says that the study trains its warm start."""
        raise InputError('decide = "labels" is for classifiers.')

    def pool_key(self, records: Sequence[RunRecord]) -> Row:
        """The name of a pool of runs in the results."""
        raise NotImplementedError

    def assess_pool(self, runs: Sequence[Path], config: EvaluationConfig) -> Assessment:
        """Select among all the candidates of the finished `runs` on target labels, and score the choice."""
        raise NotImplementedError
