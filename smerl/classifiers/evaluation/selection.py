"""Choosing one classifier on a few labels, and saving it as a run of its own."""

import shutil
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from smerl.classifiers.candidates import Classifiers
from smerl.classifiers.data.examples import Examples
from smerl.classifiers.data.images.files import ImageFiles
from smerl.classifiers.data.labels import Names
from smerl.classifiers.data.parsing.reading import read_table
from smerl.classifiers.data.problems import checksum
from smerl.classifiers.data.sources import name_of
from smerl.classifiers.data.spec import Source
from smerl.classifiers.data.splitting.contents import contents_digest, row_keys
from smerl.classifiers.evaluation.job import run_job
from smerl.classifiers.evaluation.label_files import ROW, read_answers, write_csv, write_questions
from smerl.classifiers.evaluation.leakage.disclosure import shareable_trial
from smerl.classifiers.evaluation.leakage.seen_rows import new_rows, pass_on
from smerl.classifiers.evaluation.pool import CandidatePool, PooledRun
from smerl.classifiers.evaluation.trial import SupervisedTrial, pooled, read_trials, write_trials
from smerl.errors import InputError, check_number
from smerl.harness.config import EvaluationConfig
from smerl.harness.selection.evidence import Choice, Evidence
from smerl.harness.selection.label_evidence import working_accuracy
from smerl.harness.selection.labels import LABEL_BUDGET, LabelSelector
from smerl.harness.selection.probes import SelectorSpec
from smerl.harness.selection.selector import selector_class
from smerl.registry import LABEL_SELECTORS
from smerl.runs.files import plain, read_json, reading, write_json, writing_to
from smerl.runs.folder import RunFolder
from smerl.runs.record import RunRecord, SpentLabels


def _rule(selector: str | None, budget: int | None, seed: int) -> SelectorSpec:
    return EvaluationConfig(budget=budget, selector=selector, seed=seed).selector_specs(LABEL_SELECTORS, LABEL_BUDGET)[
        0
    ]


@dataclass(frozen=True)
class _Terms:
    """How a selection is made, whatever its rows are."""

    rule: SelectorSpec
    seed: int | Sequence[int]
    default: int | None
    validation_accuracy: float | None
    minimum: float | None

    def selector(self, probabilities: np.ndarray) -> LabelSelector:
        minimum = working_accuracy(probabilities, self.validation_accuracy) if self.minimum is None else self.minimum
        kind = selector_class(self.rule.selector, LABEL_SELECTORS)
        return kind(probabilities, self.rule.budget, seed=self.seed, default=self.default, minimum=minimum)


def _loaded(candidates: Sequence[Any]) -> dict[int, Classifiers]:
    """By index, the candidates that come from runs."""
    return {index: candidate for index, candidate in enumerate(candidates) if isinstance(candidate, Classifiers)}


def _default_among(loaded: Mapping[int, Classifiers]) -> int | None:
    """The first ERM run or, without one, the first plain model or mean of another run."""
    offered = [index for index, heads in loaded.items() if heads.default is not None]
    return min(offered, key=lambda index: any(loaded[index].titles), default=None)


def select_classifier(
    candidates: Sequence[Any],
    data: Source,
    labels: Any,
    budget: int | None,
    selector: str | None,
    seed: int,
    minimum: float | None = None,
) -> Choice:
    if data is None:
        raise InputError("Selecting among classifiers needs data.")
    loaded, known, rename = _loaded(candidates), None, {}
    accuracy = max(filter(None, (heads.validation_accuracy for heads in loaded.values())), default=None)
    terms = _Terms(_rule(selector, budget, seed), seed, _default_among(loaded), accuracy, minimum)
    if isinstance(candidates, Classifiers):
        examples, rename = candidates.reader().read(data), candidates.spec.rename
        probabilities, classes, known = candidates.probabilities(examples.inputs), candidates.names, examples.label
    else:
        if isinstance(data, tuple) and labels is None:
            data, labels = data[:2]
        probabilities, classes = _aligned(candidates, data)
    rows = _rows_new_to(loaded.values(), data, probabilities.shape[1])
    if callable(labels):
        chooser = terms.selector(probabilities[:, rows])
        given = [labels(row) for row in rows[chooser.questions].tolist()]
        answers = Names.of(np.array(given, object)).renamed(rename).among(classes)
        for code in {*answers.codes.tolist()} - {*range(len(classes))}:
            warnings.warn(
                f"The label {[*answers.values, ''][code]!r} is no class, so it counts for none.", stacklevel=3
            )
        evidence: Evidence = chooser.run(dict(zip(chooser.questions, answers.codes.tolist(), strict=True)).get)
    else:
        known = known if labels is None else Names.of(labels).renamed(rename)
        if known is None or (known.codes < 0).all():
            raise InputError("Selection needs labels: a sequence, or a function from a row's index to its label.")
        if len(known) != probabilities.shape[1]:
            raise InputError(f"There are {probabilities.shape[1]:,} rows, and {len(known):,} labels.")
        evidence = _on_known(probabilities[:, rows], known.take(rows), classes, terms)
    return Choice(evidence.chosen, candidates[evidence.chosen], evidence)


def _rows_new_to(loaded: Iterable[Classifiers], data: Source, size: int) -> np.ndarray:
    """Of the `size` rows of `data`, those that no run behind the candidates has learnt from."""
    rows, notes = np.arange(size), list[str]()
    for path, heads in {heads.folder: heads for heads in loaded}.items():
        if path and (run := RunFolder(path)).summary.exists():
            rows = np.intersect1d(rows, new_rows([run], heads.reader().read(data), name_of(data), notes))
    for note in dict.fromkeys(notes):
        warnings.warn(note, stacklevel=4)
    return rows


def _aligned(candidates: Sequence[Any], data: Source) -> tuple[np.ndarray, list[str]]:
    """Their probabilities over one list of classes, however each orders its own."""
    found = [np.asarray(candidate.predict_proba(data)) for candidate in candidates]
    if any(own.ndim != 2 or len(own) != len(found[0]) for own in found):
        raise InputError("Every candidate's predict_proba must return (rows, classes).")
    names = [Names.of(getattr(c, "classes_", range(own.shape[1]))) for c, own in zip(candidates, found, strict=True)]
    classes = Names.concat(names).values
    probabilities = np.zeros((len(found), len(found[0]), len(classes)))
    for into, own, columns in zip(probabilities, found, names, strict=True):
        np.add.at(into.T, columns.among(classes).codes, own.T)
    return probabilities, classes


def _on_known(probabilities: np.ndarray, labels: Names, classes: Sequence[str], terms: _Terms) -> Evidence:
    """Among the rows that have a label. Only those asked for count."""
    rows, coded = (labels.codes >= 0).nonzero()[0], labels.among(classes)
    if not len(rows):
        raise InputError("Every row that has a label was learnt from. Label rows that the candidates have not seen.")
    if (coded.codes[rows] >= len(classes)).all():
        raise InputError(f"No label is one of the classes: there are {coded.present()[:5]}, and {list(classes[:5])}.")
    return terms.selector(probabilities[:, rows]).run(coded.codes[rows].item)


@dataclass(frozen=True)
class Waiting:
    """The selection goes on once the user has filled in `path`."""

    path: Path
    column: str
    blank: int
    classes: list[str]


def select_run(
    pool: CandidatePool,
    *,
    out: str | Path,
    data: Source = None,
    data_options: Mapping[str, Any] | None = None,
    shifts: Mapping[str, Any] | None = None,
    head: int | None = None,
    budget: int | None = None,
    selector: str | None = None,
    seed: int = 0,
    minimum: float | None = None,
    notes: list[str] | None = None,
) -> Choice | Waiting:
    """Choose a head on `data`, under one of the problem's `shifts`, or by its number; save it as the run `out`.

    `minimum` is the accuracy under which a candidate does not work.
    What reading the data gave cause to say is added to `notes`.
    """
    heads, folder, rule = pool.first, RunFolder(out), _rule(selector, budget, seed)
    source, record = pool.members[0]
    terms = _Terms(rule, seed, pool.default, pool.validation_accuracy, minimum)
    if sum(x is not None for x in (data, shifts, head)) > 1:
        raise InputError("Choose on --data, under a --shift, or by --head: one of them.")
    request = {
        "run": str(source.path.resolve()), "weights": " ".join(checksum(own.weights) for own, _ in pool.members),
        "shifts": shifts, "head": head, "data": None if data is None else checksum(data), "seed": seed,
        **rule._asdict(),
    }  # fmt: skip
    evidence: Evidence | None = None
    examples: Examples | None = None
    if head is not None:
        check_number("head", head, 0, len(pool.places) - 1, whole=True)
    elif data is None:
        trials = pooled([_stored(member, shifts) for member in pool.members])
        if len(trials) != 1:
            choices = f", or name one --shift ({', '.join(dict.fromkeys(t.shift for t in trials))})" if trials else ""
            raise InputError(f"A selection takes place in one world: give --data from there{choices}.")
        probes = replace(trials[0], seed=(seed, record.seed)).probe(rule.budget)
        evidence = replace(probes, default=pool.default, minimum=minimum).select(rule)
    else:
        probabilities, by_member, reader = pool.probabilities(data, data_options or {})
        examples, rows, remarks = by_member[0], np.arange(len(by_member[0])), list[str]()
        # The checksum covers neither how the file is read nor the pixels of the images that it names.
        request["rows"] = contents_digest(replace(examples, label=None), row_keys(examples.inputs))
        for member, as_read in zip(pool.members, by_member, strict=True):
            rows = np.intersect1d(rows, new_rows([member.folder], as_read, name_of(data), remarks))
        probabilities, known = probabilities[:, rows], examples.label and examples.label.take(rows)
        if notes is not None:
            notes += [*reader.notes, *dict.fromkeys(remarks)]
        if known and reader.table is None and isinstance(examples.inputs, ImageFiles):
            # Folders that are named for no class only sort the images.
            known = known if (known.among(heads.names).codes < len(heads.names))[known.codes >= 0].any() else None
        if known and (known.codes >= 0).sum() >= min(rule.budget, len(rows)):
            evidence = _on_known(probabilities, known, heads.names, terms)

    with writing_to(folder.path, folder.selection.name):
        _record_request(folder, plain(request))
        if examples is not None and evidence is None:
            chooser = terms.selector(probabilities)
            column = heads.spec.label or "label"
            asked = dict(zip(rows[chooser.questions].tolist(), chooser.questions, strict=True))
            if not folder.to_label.exists():
                write_questions(folder.to_label, sorted(asked), column, examples.inputs, reader.table)
            answers = read_answers(folder.to_label, list(asked), column, heads.names, reader.spec.rename)
            if blank := sum(label < 0 for label in answers.values()):
                return Waiting(folder.to_label, column, blank, heads.names)
            for row, label in answers.items():
                chooser.tell(asked[row], label)
            evidence = chooser.evidence()
            chooser.save(folder.answers)
            if reader.table is not None:
                remarks = _move_sheets_out(folder, column, {row: heads.names[label] for row, label in answers.items()})
                if notes is not None:
                    notes += remarks
        chosen = head if evidence is None else evidence.chosen
        assert chosen is not None
        spent = SpentLabels(
            labels=len(evidence.outcomes[0]) if evidence else 0,
            data=None if data is None else checksum(data),
            pooled=bool(evidence and pool.members[1:]),
        )
        number, place = pool.places[chosen]
        heads, (source, record) = pool.open(number), pool.members[number]
        if evidence and evidence.verdict == "none-works" and heads.summary:
            heads = replace(heads, summary=replace(heads.summary, notes=[*heads.summary.notes, str(evidence)]))
        pass_on(source, folder, None if examples is None else by_member[number])
        _save(heads, place, replace(record, data=replace(record.data, selection=spent)), source, folder)
    return Choice(chosen, heads[place], evidence)  # type: ignore[arg-type]


def _record_request(folder: RunFolder, request: dict[str, Any]) -> None:
    """Start a selection in `folder`, or check that the one there is of the same weights, rows and settings."""
    if not folder.selection.exists():
        write_json(folder.selection, request)
        return
    saved = read_json(folder.selection)
    with reading(folder.selection):
        changed = [key for key, value in request.items() if saved.get(key, value if key == "rows" else None) != value]
    if changed:
        cause = "other settings or data"
        if "weights" in changed and "run" not in changed:
            cause = "other weights: the run has been trained since, or other runs are named"
        raise InputError(f"{folder.path} holds a selection with {cause}. Choose another folder.")


def _move_sheets_out(folder: RunFolder, column: str, answers: Mapping[int, str]) -> list[str]:
    """The chosen run may be handed on, so it keeps only the answers. The filled-in rows go beside it. Returns notes."""
    sheets = [sheet for sheet in (folder.to_label, folder.to_label.with_suffix(".xlsx")) if sheet.is_file()]
    if sheets == [folder.to_label] and len(read_table(folder.to_label).names) <= 2:
        return []
    run, notes = folder.path.resolve(), []
    for sheet in sheets:
        names = (f"{run.name}-labelled{f'-{number}' if number > 1 else ''}{sheet.suffix}" for number in count(1))
        copy = next(path for path in map(run.with_name, names) if not path.exists())
        try:
            shutil.copyfile(sheet, copy)
        except OSError:
            return [f"{sheet} holds rows of your data. Remove it before you hand the run on."]
        notes.append(f"The rows that you labelled are now in {copy}, so that the run holds none of them.")
    write_csv(folder.to_label, [ROW, column], [(row + 1, answers[row]) for row in sorted(answers)], "utf-8-sig")
    folder.to_label.with_suffix(".xlsx").unlink(missing_ok=True)
    return notes


def _stored(member: PooledRun, shifts: Mapping[str, Any] | None) -> list[SupervisedTrial]:
    return run_job(member.folder.path, member.record, EvaluationConfig(shifts=shifts)).trials(lambda *_, **__: None)[1:]


def _save(heads: Classifiers, chosen: int, record: RunRecord, source: RunFolder, folder: RunFolder) -> None:
    own = heads[chosen]
    assert own.summary is not None
    own.save(folder.weights)
    trials = [shareable_trial(trial, heads, record) for trial in read_trials(source.held_out)]
    write_trials(folder.held_out, [trial[chosen : chosen + 1] for trial in trials])
    write_json(folder.summary, asdict(own.summary))
    folder.write_record(replace(record, variant=f"{record.variant} head={own.titles[0] or own.heads[0]}".strip()))
