"""Whether results may be compared. A world's shift and level do not say all that its scores depend on.

A run's conditions are JSON, with these keys:

- `common`: what holds in every world, by a description that fits "with different …";
- `options`: each shift's options;
- `data`: for each world that is a data set, its `contents` as a checksum, its `path`, and the `options` that read it.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations, product
from pathlib import Path, PurePath
from typing import Any, NamedTuple

from smerl.errors import InputError
from smerl.harness.folder import ResultsFolder, RunKey
from smerl.harness.results import Row
from smerl.runs.files import read_json, reading
from smerl.settings import as_list

Conditions = dict[str, Any]
EPISODES, SEED = "numbers of episodes", "evaluation seeds"


def conditions_in(folder: ResultsFolder, rows: Sequence[Row]) -> dict[RunKey, Conditions]:
    """Those of each run in `rows`, which are the folder's. They are empty where the folder does not say."""
    details = folder.read_details()
    by_run: dict[RunKey, list[Row]] = {}
    for row in rows:
        by_run.setdefault(row[:4], []).append(row)
    with reading(folder.request):
        request = read_json(folder.request)["request"] if folder.request.exists() else {}
        return {
            run: (details[run].conditions if run in details else {}) or _from_request(request, own_rows)
            for run, own_rows in by_run.items()
        }


def _from_request(request: Mapping[str, Any], rows: Sequence[Row]) -> Conditions:
    """For results that were saved without conditions, as far as `evaluation.json` tells them."""
    if "seed" not in request:
        return {}
    common = {SEED: request["seed"]}
    if any(row.metric == "return" for row in rows):
        common[EPISODES] = request["episodes"]
    data = {}
    for path, shift in product(request.get("data", ()), {_without_mark(row.shift) for row in rows}):
        if re.search(rf"(^|/){re.escape(shift)}((\.\w+){{0,2}}|/|/metadata\.csv)$", path.replace("\\", "/")):
            data[shift] = {"path": path, "options": request.get("data_options") or {}}
    return {"common": common, "options": request.get("shift_options") or {}, "data": data}


def combined(first: Conditions, second: Conditions) -> Conditions:
    """The conditions of a run that was evaluated twice, in worlds that do not conflict."""
    return {part: first.get(part, {}) | second.get(part, {}) for part in sorted({*first, *second})}


def check_comparable(sources: Sequence[tuple[Path, Sequence[Row], Mapping[RunKey, Conditions]]]) -> None:
    """Refuse folders that give one name to different worlds. Each source is a path, its rows and their conditions."""
    known = [(path, _facts_by_world(rows, conditions)) for path, rows, conditions in sources]
    for (first, ours), (second, theirs) in combinations(known, 2):
        for key in (key for key in ours if key in theirs):
            problem, shift, aspect = key
            if not any(_alike(a, b) for a, b in product(ours[key], theirs[key])):
                values = _shown(ours[key][0], theirs[key][0])
                subject = f"worlds named {shift}" if shift else "results"
                raise InputError(
                    f"{first} and {second} score {problem} with different {aspect}{values}, so their {subject} "
                    "cannot be compared. Evaluate the runs alike, or report the folders one by one."
                )


def _facts_by_world(
    rows: Sequence[Row], conditions: Mapping[RunKey, Conditions]
) -> dict[tuple[str, str, str], list[Any]]:
    """The values that occur, by problem, shift and aspect. The shift is empty for what holds in every world."""
    facts: dict[tuple[str, str, str], list[Any]] = {}
    for run, shift in dict.fromkeys((row[:4], row.shift) for row in rows):
        for place, aspect, value in _facts(conditions[run], shift) if conditions[run] else ():
            if value not in (values := facts.setdefault((run[2], place, aspect), [])):
                values.append(value)
    return facts


def _facts(conditions: Conditions, shift: str) -> Iterator[tuple[str, str, Any]]:
    for aspect, value in conditions["common"].items():
        yield "", aspect, value
    data = conditions["data"].get(_without_mark(shift))
    if data:
        yield shift, "data", _Data(data.get("contents"), data["path"])
        yield shift, "options for reading the data", data["options"]
    for name in re.split(r"[+@\s]+", shift):
        options = conditions["options"].get(name, {})
        yield shift, f"options of {name}", {option: as_list(value) for option, value in options.items()}


class _Data(NamedTuple):
    contents: str | None
    path: str | None


def _alike(ours: Any, theirs: Any) -> bool:
    if not isinstance(ours, _Data):
        return bool(ours == theirs)
    if ours.contents and theirs.contents:
        return ours.contents == theirs.contents
    if not (ours.path and theirs.path):
        return False
    backwards = ([part for part in PurePath(path).parts[::-1] if part != ".."] for path in (ours.path, theirs.path))
    return all(a == b for a, b in zip(*backwards, strict=False))  # one may have been typed in another folder


def _shown(ours: Any, theirs: Any) -> str:
    """Checksums would tell a reader nothing."""
    if isinstance(ours, dict):
        return f" ({ours or 'the defaults'} and {theirs or 'the defaults'})"
    return f" ({ours} and {theirs})" if isinstance(ours, int) else ""


def _without_mark(shift: str) -> str:
    """A data set that is named like a shift has a mark after its name."""
    return shift.removesuffix(" (data)")
