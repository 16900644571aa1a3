"""The data that a run asks for: which sources, under which flags, and the names and checksums that identify them."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from smerl.classifiers.config import TrainConfig
from smerl.classifiers.data.builtin import BUILTIN
from smerl.classifiers.data.examples import Problem
from smerl.classifiers.data.problems import checksum, leaving_out, names_of_sources, own_problem
from smerl.classifiers.data.sources import Reader, is_path, name_of
from smerl.classifiers.data.spec import FEATURE_FLAGS, DataSpec, Source
from smerl.classifiers.detection.outliers import identity, is_builtin
from smerl.classifiers.tails.nuisances import NUISANCES
from smerl.classifiers.tails.thinning import long_tailed, with_nuisance
from smerl.errors import InputError, unknown
from smerl.runs.files import plain
from smerl.settings import names_of, updated
from smerl.studies.records import differences, variant_text

SIDE_SOURCES = ("target", "labelled", "exposure")
FOR_ANY_DATA = ("name", "leave_out", "long_tail", "nuisance", "redraw_nuisance", "target_corruption")


def builtin_named(data: Source) -> str | None:
    """A built-in name wins over a file of that name, which is ./NAME."""
    name = data[0] if isinstance(data, list | tuple) and len(data) == 1 else data
    return name if isinstance(name, str) and name in BUILTIN else None


def default_spec(builtin: str | None) -> DataSpec:
    return DataSpec(**BUILTIN[builtin].flags) if builtin else DataSpec()


def split_settings(settings: Mapping[str, Any], config: type) -> tuple[dict[str, Any], dict[str, Any]]:
    """Those of the config, and the data's flags."""
    for setting in settings.keys() - (known := names_of(config) + names_of(DataSpec)):
        raise unknown("setting", setting, known)
    own = {key: value for key, value in settings.items() if key in names_of(config)}
    return own, {key: value for key, value in settings.items() if key not in own}


def _joined(flags: Mapping[str, Any]) -> dict[str, Any]:
    return {name: ",".join(map(str, x)) if isinstance(x, list) else x for name, x in flags.items()}


class DataRequest:
    def __init__(self, data: Source, flags: Mapping[str, Any]) -> None:
        self.builtin = builtin_named(data)
        several = isinstance(data, list) or (isinstance(data, tuple) and all(map(is_path, data)))
        self.sources = [] if self.builtin else list(data) if several else [data]
        self.side = {name: flags[name] for name in SIDE_SOURCES if flags.get(name) is not None}
        if flags.get("leave_out") is not None:  # the domain that is left out takes the target's place
            self.side = {name: source for name, source in self.side.items() if name == "exposure"}
        defaults = default_spec(self.builtin)
        self.spec = updated(defaults, {name: value for name, value in flags.items() if name not in SIDE_SOURCES})
        self.changed = differences(asdict(self.spec), asdict(defaults))
        self._check()
        self.checksums = {"data": list(map(checksum, self.sources))}
        self.checksums |= {
            name: [identity(x, self.builtin) if name == "exposure" else checksum(x)] for name, x in self.side.items()
        }

    @property
    def offered(self) -> set[str]:
        """The further sources that there are."""
        return {*self.side, *["target"] * bool(self.spec.target_corruption)}

    def _check(self) -> None:
        if self.spec.target_corruption and "target" in self.side:
            raise InputError("Give --target or --target-corruption, not both.")
        if self.spec.nuisance not in (None, *NUISANCES):
            raise unknown("nuisance", self.spec.nuisance, NUISANCES)
        if self.builtin:
            for flag in self.changed.keys() - {*BUILTIN[self.builtin].flags, *FOR_ANY_DATA}:
                raise InputError(f"--{flag.replace('_', '-')} does not apply to the built-in {self.builtin}.")
            return
        if not self.sources:
            raise InputError("There is no data to train on.")
        for flag in self.changed.keys() & {"correlation", "target_correlation"}:
            raise InputError(f"--{flag.replace('_', '-')} is for built-in problems with a shortcut.")
        for source in self.sources:
            if isinstance(source, str) and not Path(source).exists() and not set(source) & set("./\\"):
                raise InputError(f"There is no file or folder {source}. {unknown('built-in problem', source, BUILTIN)}")

    def load(self, config: TrainConfig | None = None) -> tuple[Problem, DataSpec]:
        """And the spec with what was detected filled in. Files under a nuisance take the size of `config`'s encoder."""
        if self.builtin:
            problem, spec = BUILTIN[self.builtin].make(self.spec), self.spec
        else:
            reader = Reader(self.spec)
            problem, spec = own_problem(self.sources, reader), reader.spec
        if spec.leave_out is not None:
            problem = leaving_out(problem, spec.leave_out, spec.split_seed)
        if spec.long_tail:
            problem = long_tailed(problem, spec.long_tail, spec.split_seed)
        return with_nuisance(problem, spec, config) if spec.nuisance else problem, spec

    @property
    def problem_name(self) -> str:
        """Runs are compared under one name, so it tells apart whatever changes the scored rows."""
        scoring = {name: value for name, value in self.changed.items() if name not in FEATURE_FLAGS}
        if self.spec.name:
            return self.spec.name if self.spec.leave_out is None else f"{self.spec.name} without {self.spec.leave_out}"
        if self.builtin:
            return f"{self.builtin} {variant_text(_joined(scoring))}".strip()
        mark = hashlib.sha256(json.dumps([self.checksums["data"], scoring], sort_keys=True).encode()).hexdigest()[:4]
        first, *others = names_of_sources(self.sources)
        held = variant_text(_joined({name: x for name, x in scoring.items() if name in ("hold_out", "leave_out")}))
        return " ".join(filter(None, [first, f"and {len(others)} more" * bool(others), held[:80], f"#{mark}"]))

    def variant(self, used: set[str]) -> dict[str, Any]:
        """What sets a run apart from others on the problem, given which side sources its method uses."""
        shown = {name: x for name, x in self.changed.items() if name in FEATURE_FLAGS}
        if "target" not in used:
            shown = {name: x for name, x in shown.items() if name not in ("target_correlation", "target_corruption")}
        return _joined(shown) | {name: name_of(source) for name, source in self.side.items() if name in used}

    def to_json(self) -> dict[str, Any]:
        given = {"data": self.sources} | {
            name: [source] for name, source in self.side.items() if not is_builtin(source)
        }
        paths = {name: [str(Path(x).resolve()) for x in own if is_path(x)] for name, own in given.items()}
        flags = {name: value for name, value in asdict(self.spec).items() if name not in SIDE_SOURCES}
        return plain({"builtin": self.builtin, **flags, "checksums": self.checksums, "paths": paths})
