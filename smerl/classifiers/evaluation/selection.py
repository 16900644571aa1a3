"""Choosing one classifier on a few labels, and saving it as a run of its own."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from types import MappingProxyType
from typing import Any

import numpy as np

from smerl.classifiers.candidates import Classifiers
from smerl.classifiers.data.checksums import checksum, contents_digest, row_keys
from smerl.classifiers.data.images.files import ImageFiles
from smerl.classifiers.data.labels import Names
from smerl.classifiers.data.sources import name_of
from smerl.classifiers.data.spec import Source
from smerl.classifiers.evaluation.evaluating import evaluation_of_run
from smerl.classifiers.evaluation.label_files import move_sheets_out, read_answers, write_questions
from smerl.classifiers.evaluation.leakage.disclosure import shareable_trial
from smerl.classifiers.evaluation.leakage.seen_rows import new_rows, pass_on
from smerl.classifiers.evaluation.pool import CandidatePool
from smerl.classifiers.evaluation.trial import pooled, read_trials, write_trials
from smerl.classifiers.loading import WITHOUT_DEFAULT
from smerl.errors import InputError, check_number
from smerl.harness.config import EvaluationConfig
from smerl.harness.selection.evidence import Choice, Evidence
from smerl.harness.selection.label_evidence import working_accuracy
from smerl.harness.selection.labels import LABEL_BUDGET, LabelSelector
from smerl.harness.selection.saved import OTHER_SETTINGS, LabelsNeeded, Selection, SelectionRequest
from smerl.harness.selection.selector import selector_class
from smerl.registry import LABEL_SELECTORS
from smerl.runs.files import write_json
from smerl.runs.folder import RunFolder
from smerl.runs.record import SpentLabels


class _Judge:
    """Runs the requested selector, given the `default` candidate and the best `validation_accuracy`."""

    def __init__(self, request: SelectionRequest, default: int | None, validation_accuracy: float | None) -> None:
        if request.by_hand or request.cut_short or request.task or request.shift_options:
            raise InputError(
                "The candidates are classifiers. --by-hand, --cut-short, --task and --shift-option are for policies."
            )
        self.request = request
        self.spec = request.spec(LABEL_SELECTORS, LABEL_BUDGET)
        self.default = default
        self.validation_accuracy = validation_accuracy

    def selector(self, probabilities: np.ndarray) -> LabelSelector:
        minimum = self.request.minimum
        if minimum is None:
            minimum = working_accuracy(probabilities, self.validation_accuracy)
        build = selector_class(self.spec.selector, LABEL_SELECTORS)
        return build(probabilities, self.spec.budget, seed=self.request.seed, default=self.default, minimum=minimum)

    def on_labels(
        self, probabilities: np.ndarray, rows: np.ndarray, labels: Names | None, classes: list[str]
    ) -> Evidence:
        """Select on those of `rows` that have a label. Only the labels that the selector asks for count."""
        if labels is None or (labels.codes < 0).all():
            raise InputError("Selection needs labels: a sequence, or a function from a row's index to its label.")
        if len(labels) != probabilities.shape[1]:
            raise InputError(f"There are {probabilities.shape[1]:,} rows, and {len(labels):,} labels.")
        rows = rows[labels.codes[rows] >= 0]
        if not len(rows):
            raise InputError(
                "Every row that has a label was learnt from. Label rows that the candidates have not seen."
            )
        coded = labels.take(rows).among(classes)
        if (coded.codes >= len(classes)).all():
            raise InputError(f"No label is one of the classes: there are {coded.present()[:5]}, and {classes[:5]}.")
        return self.selector(probabilities[:, rows]).run(coded.codes.item)

    def on_answers(
        self,
        selector: LabelSelector,
        rows: np.ndarray,
        classes: list[str],
        rename: Mapping[str, str],
        save_to: Path | None,
    ) -> Evidence:
        """Ask the user's function for each label that `selector` lacks. `rows` has the data's index of each row."""
        while (row := selector.ask()) is not None:
            label = Names.of(np.array([self.request.labels(rows.item(row))], object)).renamed(rename).among(classes)
            if not 0 <= (code := label.codes.item()) < len(classes):
                name = [*label.values, ""][code]
                warnings.warn(f"The label {name!r} is no class, so it counts for none.", stacklevel=4)
            selector.tell(row, code)
            if save_to:
                selector.save(save_to)
        return selector.evidence()


def select_classifier(candidates: Sequence[Any], request: SelectionRequest) -> Choice:
    """Choose among loaded classifiers, or any objects with `predict_proba`."""
    if request.data is None:  # the data may be the second argument of smerl.select
        request = replace(request, data=request.env, env=None)
    if isinstance(request.data, tuple) and request.labels is None and not isinstance(candidates, Classifiers):
        request = replace(request, data=request.data[0], labels=request.data[1])
    loaded = {index: candidate for index, candidate in enumerate(candidates) if isinstance(candidate, Classifiers)}
    if request.out is None and request.head is None and request.shifts is None and not request.data_options:
        return _select_in_memory(candidates, loaded, request)
    if len(loaded) < len(candidates) or not all(heads.folder for heads in loaded.values()):
        raise InputError("out, head, shifts and data_options need classifiers that come from smerl's runs.")
    members = [candidates] if isinstance(candidates, Classifiers) else list(map(_one_head, candidates))
    return ClassifierSelection(CandidatePool(members), request).run()


def _one_head(heads: Classifiers) -> Classifiers:
    """Return the head by which an item of a list predicts: its only one, or an ensemble's mean."""
    heads.check_settled()
    if len(heads) > 1 and heads.default is None:
        raise InputError("The mean of these heads is not one of them, so it cannot be saved as a run.")
    return heads[heads.default or 0]


def _select_in_memory(
    candidates: Sequence[Any], loaded: Mapping[int, Classifiers], request: SelectionRequest
) -> Choice:
    # The default is the first ERM run or, without one, the first plain model or mean of another run.
    offered = [index for index, heads in loaded.items() if heads.default is not None]
    default = min(offered, key=lambda index: any(loaded[index].titles), default=None)
    accuracy = max(filter(None, (heads.validation_accuracy for heads in loaded.values())), default=None)
    judge, data = _Judge(request, default, accuracy), request.data
    if data is None:
        raise InputError("Selecting among classifiers needs data.")
    labels, rename = None, {}
    if isinstance(candidates, Classifiers):
        examples = candidates.reader().read(data)
        probabilities, classes = candidates.probabilities(examples.inputs), candidates.names
        labels, rename = examples.label, candidates.spec.rename
    else:
        probabilities, classes = _aligned(candidates, data)
    rows, notes = np.arange(probabilities.shape[1]), list[str]()
    for path, heads in {heads.folder: heads for heads in loaded.values()}.items():
        if path and (run := RunFolder(path)).summary.exists():
            rows = np.intersect1d(rows, new_rows([run], heads.reader().read(data), name_of(data), notes))
    for note in (notes := list(dict.fromkeys(notes))):
        warnings.warn(note, stacklevel=4)
    if callable(request.labels):
        evidence = judge.on_answers(judge.selector(probabilities[:, rows]), rows, classes, rename, None)
    else:
        labels = labels if request.labels is None else Names.of(request.labels).renamed(rename)
        evidence = judge.on_labels(probabilities, rows, labels, classes)
    return Choice(evidence.chosen, candidates[evidence.chosen], evidence, notes=notes)


def _aligned(candidates: Sequence[Any], data: Source) -> tuple[np.ndarray, list[str]]:
    """Return the candidates' probabilities over one list of classes, however each orders its own, and that list."""
    outputs = [np.asarray(candidate.predict_proba(data)) for candidate in candidates]
    if any(output.ndim != 2 or len(output) != len(outputs[0]) for output in outputs):
        raise InputError("Every candidate's predict_proba must return (rows, classes).")
    names = [Names.of(getattr(c, "classes_", range(y.shape[1]))) for c, y in zip(candidates, outputs, strict=True)]
    classes = Names.concat(names).values
    probabilities = np.zeros((len(outputs), len(outputs[0]), len(classes)))
    for into, output, columns in zip(probabilities, outputs, names, strict=True):
        np.add.at(into.T, columns.among(classes).codes, output.T)
    return probabilities, classes


class ClassifierSelection(Selection):
    """A choice among the heads of `pool`: on the request's data, under one of the problem's shifts, or by number."""

    changes = MappingProxyType({
        "weights": "other weights: the run has been trained since, or other runs are named",
        "rows": OTHER_SETTINGS,
    })  # fmt: skip

    def __init__(self, pool: CandidatePool, request: SelectionRequest) -> None:
        self.pool = pool
        self.request = request if request.data is not None else replace(request, data=request.env, env=None)
        self.judge = _Judge(self.request, pool.default, pool.validation_accuracy)
        self.data = self.request.data
        self.notes: list[str] = []
        self.evidence: Evidence | None = None
        if pool.default is None and pool.members[0].record.method == "divdis" and not pool.loaded:
            self.notes.append(WITHOUT_DEFAULT["divdis"])
        if sum(way is not None for way in (self.data, request.shifts, request.head)) > 1:
            raise InputError("Choose on --data, under a --shift, or by --head: one of them.")
        if self.data is not None:
            self._read_data()
        elif request.labels is not None:
            raise InputError("labels need the data that they belong to.")
        elif request.head is not None:
            check_number("head", request.head, 0, len(pool.places) - 1, whole=True)
        else:
            self.evidence = self._under_shift()

    def _under_shift(self) -> Evidence:
        config, by_member = EvaluationConfig(shifts=self.request.shifts), []
        for number, (folder, record) in enumerate(self.pool.members):
            heads, trials = (
                self.pool.stored_heads(number),
                evaluation_of_run(folder.path, record, config).trials(lambda *_: None),
            )
            by_member.append([trial[heads] for trial in trials[1:]])
        trials = pooled(by_member, self.pool.default)
        if len(trials) != 1:
            choices = f", or name one --shift ({', '.join(dict.fromkeys(t.shift for t in trials))})" if trials else ""
            raise InputError(f"A selection takes place in one world: give --data from there{choices}.")
        trial = replace(trials[0], seed=(self.request.seed, self.pool.members[0].record.seed))
        return replace(trial.probe(self.judge.spec.budget), minimum=self.request.minimum).select(self.judge.spec)

    def _read_data(self) -> None:
        """Predict on the data, find the rows that no member has learnt from, and select if they have labels."""
        pool, request, classes = self.pool, self.request, self.pool.first.names
        self.probabilities, self.examples, self.reader = pool.probabilities(self.data, request.data_options or {})
        self.rows, remarks = np.arange(len(self.examples[0])), list[str]()
        for member, examples in zip(pool.members, self.examples, strict=True):
            self.rows = np.intersect1d(self.rows, new_rows([member.folder], examples, name_of(self.data), remarks))
        self.notes += [*self.reader.notes, *dict.fromkeys(remarks)]
        if callable(request.labels):
            return
        labels = self.examples[0].label
        if request.labels is not None:
            labels = Names.of(request.labels).renamed(self.reader.spec.rename)
        elif request.out is not None and not self._has_enough(labels):
            return
        self.evidence = self.judge.on_labels(self.probabilities, self.rows, labels, classes)

    def _has_enough(self, labels: Names | None) -> bool:
        if labels is None:
            return False
        labels, classes = labels.take(self.rows), self.pool.first.names
        labelled = labels.codes >= 0
        in_folders = self.reader.table is None and isinstance(self.examples[0].inputs, ImageFiles)
        if in_folders and not (labels.among(classes).codes < len(classes))[labelled].any():
            return False  # folders that are named for no class only sort the images
        return labelled.sum() >= min(self.judge.spec.budget, len(self.rows))

    def description(self) -> dict[str, Any]:
        description = {
            "run": str(self.pool.members[0].folder.path.resolve()),
            "weights": " ".join(checksum(folder.weights) for folder, _ in self.pool.members),
            "shifts": self.request.shifts,
            "head": self.request.head,
            "data": None if self.data is None else checksum(self.data),
            "seed": self.request.seed,
            **self.judge.spec._asdict(),
        }
        if self.pool.loaded:
            description["heads"] = [heads.heads for heads in self.pool.loaded]
        if self.data is not None:  # the checksum covers neither how the file is read nor the images that it names
            examples = self.examples[0]
            description["rows"] = contents_digest(replace(examples, label=None), row_keys(examples.inputs))
        return description

    def can_resume(self, saved: Mapping[str, Any], folder: RunFolder) -> bool:
        return callable(self.request.labels)  # answers in a file are read again, since the user may correct them

    def choose(self, folder: RunFolder | None, resumed: LabelSelector | None) -> Choice:
        pool, evidence = self.pool, self.evidence
        if evidence is None and self.data is not None:
            selector = resumed or self.judge.selector(self.probabilities[:, self.rows])
            if folder and self.request.labels is None:
                evidence = self._on_label_file(selector, folder)
            else:
                answers = folder.answers if folder else None
                evidence = self.judge.on_answers(
                    selector, self.rows, pool.first.names, self.reader.spec.rename, answers
                )
        index = evidence.chosen if evidence else self.request.head or 0
        number, place = pool.places[index]
        names = pool.names if pool.members[1:] else pool.first.titles
        return Choice(index, pool.open(number)[place], evidence, names, self.notes)

    def _on_label_file(self, selector: LabelSelector, folder: RunFolder) -> Evidence:
        """Write the rows to label into `folder`, or select on the labels that the user has filled in there."""
        classes, column = self.pool.first.names, self.pool.first.spec.label or "label"
        asked = dict(zip(self.rows[selector.questions].tolist(), selector.questions, strict=True))
        if not folder.to_label.exists():
            write_questions(folder.to_label, sorted(asked), column, self.examples[0].inputs, self.reader.table)
        answers = read_answers(folder.to_label, list(asked), column, classes, self.reader.spec.rename)
        if blank := sum(label < 0 for label in answers.values()):
            listed = ", ".join(classes[:20]) + (", …" if len(classes) > 20 else "")
            message = (
                f"{blank} rows in {folder.to_label} need a label. Fill in the column {column!r} with: {listed}\n"
                "Delete any row that you cannot label. Then run this command again."
            )
            raise LabelsNeeded(message, folder.to_label, self.notes)
        for row, label in answers.items():
            selector.tell(asked[row], label)
        evidence = selector.evidence()
        selector.save(folder.answers)
        if self.reader.table is not None:
            self.notes += move_sheets_out(folder, column, {row: classes[label] for row, label in answers.items()})
        return evidence

    def save(self, choice: Choice, folder: RunFolder) -> None:
        number, place = self.pool.places[choice.index]
        source, record = self.pool.members[number]
        head, evidence = choice.candidate, choice.evidence
        spent = SpentLabels(
            labels=len(evidence.outcomes[0]) if evidence else 0,
            data=None if self.data is None else checksum(self.data),
            pooled=bool(evidence and self.pool.several_runs),
        )
        record = replace(record, data=replace(record.data, selection=spent))
        verdicts = [str(evidence)] if evidence and evidence.verdict == "none-works" else []
        pass_on(source, folder, None if self.data is None else self.examples[number])
        head.save(folder.weights)
        stored_at = [self.pool.stored_heads(number)[place]]
        trials = [shareable_trial(trial, head, record)[stored_at] for trial in read_trials(source.held_out)]
        write_trials(folder.held_out, trials)
        write_json(folder.summary, asdict(head.summary) | {"notes": [*head.summary.notes, *verdicts]})
        folder.write_record(replace(record, variant=f"{record.variant} head={head.titles[0] or head.heads[0]}".strip()))
