"""The layout of a run folder, and the record of what was run."""

from dataclasses import asdict, dataclass, field, fields
from importlib.metadata import version
from pathlib import Path
from typing import Any, get_origin

from smerl.errors import InputError
from smerl.runs.files import read_json, reading, write_json

FORMAT = 1


def library_versions() -> dict[str, str]:
    return {name: version(name) for name in ("smerl", "torch", "numpy", "mujoco", "gymnasium")}


def check_format(content: dict[str, Any], path: Path) -> None:
    if content["format"] != FORMAT:
        raise InputError(f"{path} has format {content['format']}; this smerl reads {FORMAT}. Upgrade smerl.")


@dataclass(frozen=True, kw_only=True)
class RunRecord:
    method: str
    problem: str
    seed: int
    config: dict[str, Any]
    """Every setting, defaults included."""
    variant: str
    """The settings that are not the problem's defaults, as text."""
    data: dict[str, Any] = field(default_factory=dict)
    """For a classifier or an offline run: its data's flags, paths and checksums."""
    fingerprints: dict[str, str] = field(default_factory=dict)
    """Of what the fields above only name, such as the task and the user's code. Older runs have none."""
    versions: dict[str, str] = field(default_factory=library_versions)

    @property
    def offline(self) -> bool:
        return "logs" in self.data

    @property
    def generative(self) -> bool:
        return "generative" in self.data

    @property
    def supervised(self) -> bool:
        return bool(self.data) and not (self.offline or self.generative)

    @property
    def task(self) -> str | None:
        """None for a classifier, and for logs of no registered task."""
        return self.problem if not self.data or self.data.get("task") else None

    @property
    def modules(self) -> set[str]:
        """The user's modules that the run names."""
        names = self.method, str(self.config.get("model")) if self.data and not self.offline else self.problem
        return {name.partition(":")[0] for name in names if ":" in name}


class RunFolder:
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
        """A classifier's weights at that step, as a run of their own."""
        return RunFolder(self.path / "snapshots" / str(step))

    def snapshots(self) -> dict[int, "RunFolder"]:
        steps = sorted(int(path.name) for path in self.path.glob("snapshots/*") if path.name.isdecimal())
        return {step: self.snapshot(step) for step in steps}

    def check_finished(self) -> None:
        if not self.summary.exists():
            raise InputError(f"{self.path} has not finished training. The same train command continues it.")

    def write_record(self, record: RunRecord) -> None:
        write_json(self.record, {"format": FORMAT, **asdict(record)})

    def read_record(self) -> RunRecord:
        if not self.record.is_file():
            cause = f"it has no {self.record.name}" if self.path.is_dir() else "there is no such folder"
            cause = "it is a file" if self.path.is_file() else cause
            raise InputError(f"{self.path} is not a run: {cause}.")
        content = read_json(self.record)
        with reading(self.record):
            check_format(content, self.record)
            content.setdefault("data", {})
            content.setdefault("fingerprints", {})
            for expected in fields(RunRecord):
                kind: Any = get_origin(expected.type) or expected.type
                if not isinstance(content[expected.name], kind):
                    raise TypeError(f"{expected.name} is not a {kind.__name__}")
            return RunRecord(**{expected.name: content[expected.name] for expected in fields(RunRecord)})
