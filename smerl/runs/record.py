"""The record of what was run: its kind, its method and settings, and where its data came from."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from enum import StrEnum
from functools import cache
from importlib.metadata import version
from typing import Any, Self

from smerl.errors import InputError


class Kind(StrEnum):
    """The kinds of run. `smerl.api.kinds` finds the workflow of each."""

    ONLINE = "online"
    OFFLINE = "offline"
    SUPERVISED = "supervised"
    GENERATOR = "generator"


POLICY_KINDS = (Kind.ONLINE, Kind.OFFLINE)


_installed_version = cache(version)  # it reads the package's files


def library_versions() -> dict[str, str]:
    """The versions of smerl and of the libraries that its results depend on."""
    return {name: _installed_version(name) for name in ("smerl", "torch", "numpy", "mujoco", "gymnasium")}


@dataclass(frozen=True, kw_only=True)
class SpentLabels:
    """The target labels on which a classifier was selected."""

    labels: int
    data: str | None
    """The checksum of the data that they came from."""
    pooled: bool = False
    """Whether the candidates came from several runs or snapshots."""


@dataclass(frozen=True, kw_only=True)
class DataOrigin:
    """Where a run's data came from. It is empty for a run that gathered its own experience."""

    builtin: str | None = None
    """The name of a built-in problem."""
    logs: str | None = None
    """The name of a data set of logged episodes."""
    flags: dict[str, Any] = field(default_factory=dict)
    """How the data was read and split."""
    paths: dict[str, list[str]] = field(default_factory=dict)
    """The files, by their role: data, target, labelled or exposure. Data that was in memory has none."""
    checksums: dict[str, list[str]] = field(default_factory=dict)
    """By role; and under origin, of the labelled data that the run's warm start had seen."""
    contents: dict[str, str] = field(default_factory=dict)
    """By role, a digest of the pixels and numbers, for data that is not a table."""
    repeats: dict[str, Any] = field(default_factory=dict)
    """The repeated rows or subjects that the split keeps on one side."""
    start_weights: str | None = None
    """The fingerprint of the weights that the run started from."""
    generator_weights: str | None = None
    """The fingerprint of the generator that it named."""
    selection: SpentLabels | None = None

    def to_json(self) -> dict[str, Any]:
        """One flat table, as `run.json` holds it. Study jobs are keyed by it, so its layout cannot change."""
        if self.logs is not None:
            return {"logs": self.logs, **self.flags, "paths": self.paths["data"], "checksums": self.checksums["data"]}
        if not self.checksums:
            return {}
        optional = {
            "repeats": self.repeats,
            "contents": self.contents,
            "origin": self.start_weights,
            "generator_weights": self.generator_weights,
            "selection": self.selection and asdict(self.selection),
        }
        table = {"builtin": self.builtin, **self.flags, "checksums": self.checksums, "paths": self.paths}
        return table | {name: value for name, value in optional.items() if value}

    @classmethod
    def from_json(cls, table: Mapping[str, Any]) -> Self:
        """The inverse of `to_json`."""
        flags = dict(table)
        logs = flags.pop("logs", None)
        paths, checksums = flags.pop("paths", {}), flags.pop("checksums", {})
        if logs is not None:
            paths, checksums = {"data": paths}, {"data": checksums}
        selection = flags.pop("selection", None)
        return cls(
            builtin=flags.pop("builtin", None),
            logs=logs,
            paths=dict(paths),
            checksums=dict(checksums),
            contents=dict(flags.pop("contents", {})),
            repeats=dict(flags.pop("repeats", {})),
            start_weights=flags.pop("origin", None),
            generator_weights=flags.pop("generator_weights", None),
            selection=selection and SpentLabels(**selection),
            flags=flags,
        )


@dataclass(frozen=True, kw_only=True)
class RunRecord:
    """What `run.json` holds."""

    kind: Kind
    method: str
    problem: str
    """The task or data set, as results name it."""
    task: str | None = None
    """The Gymnasium id that its policies play. None for other runs, and for logs of no registered task."""
    seed: int
    config: dict[str, Any]
    """Every setting, defaults included."""
    variant: str
    """The settings that are not the problem's defaults, as text."""
    data: DataOrigin = field(default_factory=DataOrigin)
    fingerprints: dict[str, str] = field(default_factory=dict)
    """Of what the fields above only name, such as the task and the user's code. Older runs have none."""
    versions: dict[str, str] = field(default_factory=library_versions)

    @property
    def modules(self) -> set[str]:
        """The user's modules that the run names: those of its method, its model, its task and its shifts."""
        shifts = [term for name in self.config.get("shifts") or () for term in name.split("+")]
        tasks = [self.task, self.problem] if self.task else []
        names = self.method, str(self.config.get("model")), *tasks, *shifts
        return {name.partition(":")[0] for name in names if ":" in name}

    def require(self, *kinds: Kind, otherwise: str) -> None:
        """Refuse a run that is of none of `kinds`, with the message `otherwise`."""
        if self.kind not in kinds:
            raise InputError(otherwise)
