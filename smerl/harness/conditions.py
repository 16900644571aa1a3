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
from smerl.harness.folder import TABLE, ResultsFolder, RunKey
from smerl.harness.results import Row
from smerl.runs.files import read_json, reading
from smerl.runs.revisions import FIRST, revision_of
from smerl.settings import as_list

Conditions = dict[str, Any]
EPISODES = "numbers of episodes"
SEED = "evaluation seeds"
METRIC = "metrics to choose by"


def conditions_in(folder: ResultsFolder, rows: Sequence[Row]) -> dict[RunKey, Conditions]:
    """Return the conditions of each run in the `rows` of `folder`. They are empty where the folder does not say."""
    details = folder.read_details()
    by_run: dict[RunKey, list[Row]] = {}
    for row in rows:
        by_run.setdefault(row[:4], []).append(row)
    with reading(folder.request):
        request = read_json(folder.request)["request"] if folder.request.exists() else {}
        return {
            run: (details[run].conditions if run in details else {}) or _from_request(request, rows_of_run)
            for run, rows_of_run in by_run.items()
        }


def _from_request(request: Mapping[str, Any], rows: Sequence[Row]) -> Conditions:
    """Return the conditions of results that 0.3.0 saved without any, as far as `evaluation.json` tells them."""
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


def check_comparable(sources: Sequence[tuple[Path, Sequence[Row], Mapping[RunKey, Conditions]]]) -> None:
    """Refuse folders that give one name to different worlds. Each source is a path, its rows and their conditions."""
    known = [(path, _facts_by_world(rows, conditions)) for path, rows, conditions in sources]
    for (first, first_facts), (second, second_facts) in combinations(known, 2):
        for key in (key for key in first_facts if key in second_facts):
            problem, shift, aspect = key
            if not any(_alike(a, b) for a, b in product(first_facts[key], second_facts[key])):
                values = _shown(first_facts[key][0], second_facts[key][0])
                scope = f"worlds named {shift}" if shift else "results"
                raise InputError(
                    f"{first} and {second} score {problem} with different {aspect}{values}, so their {scope} "
                    "cannot be compared. Evaluate the runs alike, or report the folders one by one."
                )


def _facts_by_world(
    rows: Sequence[Row], conditions: Mapping[RunKey, Conditions]
) -> dict[tuple[str, str, str], list[Any]]:
    """Return the values that occur, by problem, shift and aspect. The shift is empty for what holds everywhere."""
    facts: dict[tuple[str, str, str], list[Any]] = {}
    for run, shift in dict.fromkeys((row[:4], row.shift) for row in rows):
        for place, aspect, value in _facts(conditions[run], run[0], run[2], shift) if conditions[run] else ():
            if value not in (values := facts.setdefault((run[2], place, aspect), [])):
                values.append(value)
    return facts


def _facts(conditions: Conditions, method: str, problem: str, shift: str) -> Iterator[tuple[str, str, Any]]:
    unstated = {f"code of {method}": FIRST} if revision_of(method, problem) > 1 else {}
    for aspect, value in (unstated | conditions["common"]).items():
        # Where both runs know their table's values, the checksums of its files may differ.
        yield "", aspect, _Data(conditions["common"].get(TABLE), value) if aspect == "held-out rows" else value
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


def _alike(first: Any, second: Any) -> bool:
    if not isinstance(first, _Data):
        return bool(first == second)
    if first.contents and second.contents:
        return first.contents == second.contents
    if not (first.path and second.path):
        return False
    backwards = ([part for part in PurePath(path).parts[::-1] if part != ".."] for path in (first.path, second.path))
    return all(a == b for a, b in zip(*backwards, strict=False))  # one may have been typed in another folder


def _shown(first: Any, second: Any) -> str:
    """Return the two values as text, unless they are checksums, which would tell a reader nothing."""
    if isinstance(first, dict):
        return f" ({first or 'the defaults'} and {second or 'the defaults'})"
    return f" ({first} and {second})" if isinstance(first, int) else ""


def _without_mark(shift: str) -> str:
    """Remove the mark that follows the name of a data set that is named like a shift."""
    return shift.removesuffix(" (data)")
