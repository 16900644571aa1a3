"""What a study needs to know about runs that train policies."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

from smerl.errors import InputError
from smerl.harness.study_rules import Settings, StudyRules
from smerl.runs.folder import RunFolder
from smerl.runs.record import RunRecord


class PolicyStudyRules(StudyRules):
    """Policies compete in a grid on their return in the world that they trained in."""

    path_settings = ("reference", "start_from")

    def run_files(self, config: Settings) -> dict[str, Path]:
        files = super().run_files(config)
        if isinstance(config.get("reference"), str):
            files["reference"] = RunFolder(config["reference"]).summary
        return files

    def check_validation_grid(self, grid: Collection[str]) -> None:
        if "shifts" in grid or "shift_options" in grid:
            raise InputError('Runs in different worlds cannot compete on their own returns. Use decide = "none".')

    def validation_basis(self, record: RunRecord) -> str:
        return "return in its training world" if record.config.get("shifts") else "unshifted return"


class OfflineStudyRules(PolicyStudyRules):
    """Offline runs read logs, and have no return of their own."""

    def source(self, record: RunRecord, requested: dict[str, Any]) -> dict[str, Any]:
        return {"data": record.data.paths["data"][0]}  # an id in this machine's store must travel as a path

    def check_validation_grid(self, grid: Collection[str]) -> None:
        raise InputError(
            "An offline run has no return to decide a grid by. To choose on the budget of episodes, move the grid "
            'to config.over; to report every point, use decide = "none".'
        )
