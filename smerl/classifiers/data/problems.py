"""Making a problem of the user's own sources."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from smerl.classifiers.data.examples import Examples, Problem, ProblemShift, WorldData
from smerl.classifiers.data.labels import Names, key_of
from smerl.classifiers.data.parsing.cells import fold
from smerl.classifiers.data.privacy import without_rare_names
from smerl.classifiers.data.sources import Reader, concat, is_path, name_of
from smerl.classifiers.data.spec import Source
from smerl.classifiers.data.splitting.layout import NO_REPEATS, LabelledRows, Repeats, lay_out
from smerl.classifiers.data.splitting.repeats import copies_in, merge_units
from smerl.classifiers.data.splitting.splits import periods_of, split_world
from smerl.classifiers.data.table import Table
from smerl.errors import InputError, unknown


def names_of_sources(sources: Sequence[Source]) -> list[str]:
    """Return the shortest names that tell the sources apart."""
    paths = [Path(source).resolve() if is_path(source) else Path(f"data{n + 1}") for n, source in enumerate(sources)]
    for names in (map(name_of, sources), (p.name for p in paths), (f"{p.parent.name}/{p.name}" for p in paths), paths):
        if len(distinct := dict.fromkeys(map(str, names))) == len(sources):
            return list(distinct)
    raise InputError(f"{max(paths, key=paths.count)} is given twice.")


def read_rows(sources: Sequence[Source], reader: Reader, names: Sequence[str] | None = None) -> LabelledRows:
    """Read the labelled rows of all the sources, each of which is a domain unless a column says otherwise."""
    parts, tables = [], []
    for source in sources:
        parts.append(reader.labelled(source))
        tables.append(reader.table)
    spec = reader.spec
    if unused := [repr(old) for old in spec.rename if key_of(old) not in reader.labels_seen]:
        reader.notes.append(f"--rename names {', '.join(unused)}, which no row of the training data has.")
    if len(parts) > 1 and spec.domain is None:
        named = zip(parts, names or names_of_sources(sources), strict=True)
        parts = [replace(part, domain=part.domain or Names.constant(len(part), name)) for part, name in named]
    return LabelledRows.of(concat(parts), tables, reader)


def problem_from_rows(rows: LabelledRows, repeats: Repeats = NO_REPEATS) -> Problem:
    """Split the rows into a problem, with `repeats` on one side. Part of each held-out domain becomes the target."""
    examples, spec = rows.examples, rows.spec
    layout = lay_out(rows, repeats)
    notes = rows.notes + layout.notes
    if repeats.subject and isinstance(table := examples.inputs, Table) and table.has(repeats.subject):
        named = {fold(name) for name in (*spec.categorical, *spec.numeric, *spec.text)}
        if fold(repeats.subject) not in named and len(table.names) > 1:
            examples = replace(examples, inputs=table.without([repeats.subject]))
    if repeats.subject:
        examples = replace(examples, subject=rows.subject_names(repeats.subject))
    file_names = examples.domains() if spec.domain is None else []
    examples = without_rare_names(examples, [*spec.hold_out, *filter(None, [spec.leave_out]), *file_names])
    worlds = {}
    for name, (score, probe, _) in layout.worlds.items():
        worlds[name] = WorldData(examples.take(probe), examples.take(score))
    if spec.periods:
        periods = tuple(range(1, len(worlds) + 1))
        shifts = {"period": ProblemShift(lambda level: worlds[str(int(level))], periods, "periods after training")}
    else:
        shifts = {name: ProblemShift(partial(_fixed_world, world)) for name, world in worlds.items()}
    unlabelled = [unlabelled_rows for _, _, unlabelled_rows in layout.worlds.values()]
    target = examples.inputs.take(np.concatenate(unlabelled)) if shifts else None
    train, validation, test = map(examples.take, layout.parts)
    if spec.hold_out_range:
        shifts["full-range"] = ProblemShift(partial(_fixed_world, WorldData(validation, test)))
        train, validation, test = (_outside_range(part, *spec.hold_out_range) for part in (train, validation, test))
    if spec.periods and train.domain is None:
        count = max(2, spec.periods)
        train = replace(train, domain=Names(periods_of(train, count), [f"past {n + 1}" for n in range(count)]))
    if train.subject and validation.subject and test.subject and not repeats.subject:
        both = len(np.intersect1d(train.subject.codes, np.concatenate([validation.subject.codes, test.subject.codes])))
        leak = f"{both:,} subjects are both in the training rows and outside them"
        if both and spec.split is None:
            raise InputError(f"In the data's own split, {leak}. Give --split subject, or name its column with --split.")
        if both:
            notes.append(f"{leak}, which flatters the scores.")
    return Problem(train, validation, test, target, shifts, notes)


def _outside_range(examples: Examples, low: float, high: float) -> Examples:
    assert examples.value is not None
    if not len(rows := np.flatnonzero((examples.value < low) | (examples.value > high))):
        raise InputError("--hold-out-range leaves no row for training, validation or testing.")
    return examples.take(rows)


def _fixed_world(world: WorldData, level: float) -> WorldData:
    return world


def leaving_out(problem: Problem, domain: str, seed: int, repeats: Repeats = NO_REPEATS) -> Problem:
    """Return the problem in which one training domain stands in for the shifts and the target."""
    parts = problem.train, problem.validation, problem.test
    if domain not in problem.train.domains():
        raise unknown("training domain", domain, problem.train.domains())
    is_kept = [
        part.domain.codes != part.domain.values.index(domain) if part.domain else np.ones(len(part), bool)
        for part in parts
    ]
    if not all(mask.any() for mask in is_kept):
        raise InputError(f"Without the domain {domain!r}, no row is left for training, validation or testing.")
    in_domain = [part.take((~mask).nonzero()[0]) for part, mask in zip(parts[:2], is_kept, strict=False)]
    left = concat([part for part in in_domain if len(part)])
    together = merge_units(left.subject.codes if left.subject else None, copies_in(left) if repeats.copies else None)
    left = replace(left, subject=None) if repeats.subject else left
    unlabelled, world = split_world(left, seed, True, together)
    train, validation, test = (part.take(mask.nonzero()[0]) for part, mask in zip(parts, is_kept, strict=True))
    shifts = {f"left out: {domain}": ProblemShift(partial(_fixed_world, world))}
    return Problem(train, validation, test, left.inputs.take(unlabelled), shifts, problem.notes)
