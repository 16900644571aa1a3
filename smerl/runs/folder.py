"""The layout of a run folder."""

from dataclasses import asdict, fields
from pathlib import Path
from typing import Any, get_origin

from smerl.errors import InputError
from smerl.runs.files import read_json, reading, write_json
from smerl.runs.record import DataOrigin, Kind, RunRecord
from smerl.runs.upgrades import FORMAT, check_format, upgrade_record


class RunFolder:
    """The paths of a run's files in the folder `path`. docs/files.md says what each holds."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self.record = self.path / "run.json"
        self.weights = self.path / "weights.safetensors"
        self.checkpoint = self.path / "checkpoint.safetensors"
        self.summary = self.path / "summary.json"
        self.selection = self.path / "selection.json"
        self.answers = self.path / "answers.json"
        self.held_out = self.path / "held-out.safetensors"
        self.inspection = self.path / "inspection.json"
        self.samples = self.path / "samples.png"
        self.generator = self.path / "generator"
        self.to_label = self.path / "to-label.csv"
        self.tensorboard = self.path / "tensorboard"

    def snapshot(self, step: int) -> "RunFolder":
        """The folder of a classifier's weights at `step`, which is a run of its own."""
        return RunFolder(self.path / "snapshots" / str(step))

    def snapshots(self) -> dict[int, "RunFolder"]:
        """The snapshots that exist, by step."""
        steps = sorted(int(path.name) for path in self.path.glob("snapshots/*") if path.name.isdecimal())
        return {step: self.snapshot(step) for step in steps}

    def is_started(self) -> bool:
        """Whether the folder holds a run that training would continue, and not begin afresh."""
        return self.record.exists() and (self.checkpoint.exists() or self.weights.exists())

    def check_finished(self) -> None:
        if not self.summary.exists():
            raise InputError(f"{self.path} has not finished training. The same train command continues it.")

    def write_record(self, record: RunRecord) -> None:
        write_json(self.record, {"format": FORMAT, **asdict(record), "data": record.data.to_json()})

    def read_record(self) -> RunRecord:
        """The record, brought up to this release's fields. A folder that is no run is refused."""
        if not self.record.is_file():
            cause = f"it has no {self.record.name}" if self.path.is_dir() else "there is no such folder"
            cause = "it is a file" if self.path.is_file() else cause
            raise InputError(f"{self.path} is not a run: {cause}.")
        content = read_json(self.record)
        with reading(self.record):
            check_format(content, self.record)
            content = upgrade_record(content)
            content |= {"kind": Kind(content["kind"]), "data": DataOrigin.from_json(content["data"])}
            for expected in fields(RunRecord):
                wanted: Any = dict if get_origin(expected.type) is dict else expected.type
                if not isinstance(content[expected.name], wanted):
                    raise TypeError(f"{expected.name} is not a {getattr(wanted, '__name__', wanted)}")
            return RunRecord(**{expected.name: content[expected.name] for expected in fields(RunRecord)})
