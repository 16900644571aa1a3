"""Choosing one classifier or regressor on a few labels, and saving it as a run of its own."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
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
from smerl.classifiers.evaluation.judging import Judge, Origin, as_chosen
from smerl.classifiers.evaluation.label_files import move_sheets_out, read_answers, write_questions
from smerl.classifiers.evaluation.leakage.disclosure import shareable_trial
from smerl.classifiers.evaluation.leakage.seen_rows import new_rows, pass_on
from smerl.classifiers.evaluation.pool import CandidatePool, predictions_by
from smerl.classifiers.evaluation.refitting import Components
from smerl.classifiers.evaluation.scikit_models import predicts_numbers, probabilities_of
from smerl.classifiers.evaluation.trial import pooled, read_trials, write_trials
from smerl.classifiers.loading import WITHOUT_DEFAULT
from smerl.classifiers.regression.trial import read_regression_trials, write_regression_trials
from smerl.errors import InputError, check_number
from smerl.harness.config import EvaluationConfig
from smerl.harness.selection.evidence import Choice
from smerl.harness.selection.label_evidence import REFITS, LabelEvidence
from smerl.harness.selection.label_rule import LabelProbes
from smerl.harness.selection.labels import LabelSelector
from smerl.harness.selection.saved import OTHER_SETTINGS, LabelsNeeded, Selection, SelectionRequest
from smerl.runs.files import read_json, reading, write_json
from smerl.runs.folder import RunFolder
from smerl.runs.record import SpentLabels


def select_classifier(candidates: Sequence[Any], request: SelectionRequest) -> Choice:
    """Choose among loaded classifiers or regressors, or any objects with `predict_proba` or `predict`."""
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
    """Return the head by which an item of a list predicts: its only one, its default, or an ensemble's mean."""
    heads = heads.settled()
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
    if (data := request.data) is None:
        raise InputError("Selecting among classifiers needs data.")
    read = {index: heads.reader().read(data, labels_count=True) for index, heads in _of_runs(loaded).items()}
    examples, classes = next(iter(read.values()), None), None
    if isinstance(candidates, Classifiers):
        predictions, places = predictions_by(candidates, read[0].inputs), [(0, place) for place in loaded]
        classes, rename = None if candidates.units else candidates.names, candidates.spec.rename
    else:
        (predictions, classes), rename = _aligned(candidates, data), {}
        places = [(index, 0) for index in range(len(candidates))]
    judge = Judge(request, classes, default, accuracy)
    rows, notes = np.arange(predictions.shape[1]), list[str]()
    for index, of_run in read.items():
        if (path := loaded[index].folder) and (run := RunFolder(path)).summary.exists():
            rows = np.intersect1d(rows, new_rows([run], of_run, name_of(data), notes))
    for note in (notes := list(dict.fromkeys(notes))):
        warnings.warn(note, stacklevel=4)
    if callable(request.labels):
        selector = judge.on_answers(judge.selector(predictions[:, rows]), rows, rename)
    else:
        labels = judge.labels(examples if isinstance(candidates, Classifiers) else None, rename)
        selector, rows = judge.on_labels(predictions, rows, labels)

    def origin(index: int) -> Origin | None:
        if isinstance(candidates, Classifiers):
            return candidates, read[0]
        if index not in loaded or len(heads := loaded[index].settled()) > 1 or (classes and heads.names != classes):
            return None
        return heads, heads.reader().read(data)

    evidence, components = judge.conclude(selector, rows, predictions, examples, places, origin)
    chosen = candidates[evidence.chosen]
    if isinstance(chosen, Classifiers) and (components or chosen.units):
        chosen = as_chosen(chosen.settled(), evidence, components)
    return Choice(evidence.chosen, chosen, evidence, notes=notes)


def _of_runs(loaded: Mapping[int, Classifiers]) -> dict[int, Classifiers]:
    """Keep the first of the candidates that come from each run."""
    first = {heads.folder: index for index, heads in reversed(list(loaded.items()))}
    return {index: loaded[index] for index in sorted(first.values())}


def _aligned(candidates: Sequence[Any], data: Source) -> tuple[np.ndarray, list[str] | None]:
    """Return the candidates' probabilities over one list of classes, and that list; or their numbers, and None."""
    if len(kinds := set(map(predicts_numbers, candidates))) > 1:
        raise InputError("Some of the candidates predict classes and others numbers.")
    if kinds.pop():
        return np.array([np.reshape(candidate.predict(data), (-1, 1)) for candidate in candidates], float), None
    outputs = [probabilities_of(candidate, data) for candidate in candidates]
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
        self.judge = Judge(
            self.request, None if pool.first.units else pool.first.names, pool.default, pool.validation_accuracy
        )
        self.data = self.request.data
        self.notes: list[str] = []
        self.evidence: LabelEvidence | None = None
        self.components: Components | None = None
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

    def _under_shift(self) -> LabelEvidence:
        request, by_member = self.request, []
        config = EvaluationConfig(shifts=request.shifts, metric=request.metric, refit=request.refit)
        for number, (folder, record) in enumerate(self.pool.members):
            heads, trials = (
                self.pool.stored_heads(number),
                evaluation_of_run(folder.path, record, config, in_pool=True).trials(lambda *_: None),
            )
            by_member.append([trial[heads] for trial in trials[1:]])
        trials = pooled(by_member, self.pool.default)
        if len(trials) != 1:
            choices = f", or name one --shift ({', '.join(dict.fromkeys(t.shift for t in trials))})" if trials else ""
            raise InputError(f"A selection takes place in one world: give --data from there{choices}.")
        trial = replace(trials[0], seed=(self.request.seed, self.pool.members[0].record.seed))
        if not isinstance(probes := trial.probe(self.judge.spec.budget), LabelProbes):
            raise InputError("The run has stored no labelled rows of that world. Give --data from there.")
        evidence = replace(probes, minimum=request.minimum).select(self.judge.spec, detail=2)
        self.notes += [note for note in trial.notes if "--trained-on" in note]
        self.components = trial.refit_rows[evidence.chosen].components if evidence.refit else None
        return evidence

    def _read_data(self) -> None:
        """Predict on the data, find the rows that no member has learnt from, and select if they have labels."""
        pool, request = self.pool, self.request
        self.predictions, self.examples, self.reader = pool.predictions(self.data, request.data_options or {})
        self.rows, remarks = np.arange(len(self.examples[0])), list[str]()
        for member, examples in zip(pool.members, self.examples, strict=True):
            self.rows = np.intersect1d(self.rows, new_rows([member.folder], examples, name_of(self.data), remarks))
        self.notes += [*self.reader.notes, *dict.fromkeys(remarks)]
        if callable(request.labels):
            return
        if request.labels is None and request.out is not None and not self._has_enough(self.examples[0].label):
            return
        labels = self.judge.labels(self.examples[0], self.reader.spec.rename)
        selector, rows = self.judge.on_labels(self.predictions, self.rows, labels)
        self._conclude(selector, rows)
        if self.judge.classes and (strays := list(selector.answers.values()).count(-1)):
            self.notes.append(
                f"No candidate knows the class of {strays} of the {selector.spent} labels, so those count as wrong. "
                "If a class is spelt another way, map it with --rename OLD NEW."
            )

    def _conclude(self, selector: LabelSelector, rows: np.ndarray) -> None:
        self.evidence, self.components = self.judge.conclude(
            selector, rows, self.predictions, self.examples[0], self.pool.places,
            lambda number: (self.pool.open(number), self.examples[number]),
        )  # fmt: skip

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
        if self.judge.metric not in ("accuracy", "rmse"):
            description["metric"] = self.judge.metric
        if not self.request.refit:
            description["refit"] = False
        if self.pool.loaded:
            description["heads"] = [heads.heads for heads in self.pool.loaded]
        if self.data is not None:  # the checksum covers neither how the file is read nor the images that it names
            examples = self.examples[0]
            description["rows"] = contents_digest(replace(examples, label=None, value=None), row_keys(examples.inputs))
        return description

    def can_resume(self, saved: Mapping[str, Any], folder: RunFolder) -> bool:
        return callable(self.request.labels)  # answers in a file are read again, since the user may correct them

    def _claim(self, folder: RunFolder, description: dict[str, Any]) -> bool:
        """Also go on with a larger budget, which asks about the same rows first and keeps their answers."""
        earlier = budget = description["budget"]
        if folder.selection.exists():
            with reading(folder.selection):
                earlier = min(budget, read_json(folder.selection)["budget"])
        if earlier == budget:
            return super()._claim(folder, description)
        resumes = super()._claim(folder, description | {"budget": earlier})
        if self.evidence is None and self.data is not None:
            selector = self.judge.selector(self.predictions[:, self.rows])
            if resumes and folder.answers.exists():
                for row, label in LabelSelector.load(folder.answers).answers.items():
                    selector.tell(row, label)
                selector.save(folder.answers)
            elif folder.to_label.exists():
                asked = self.rows[selector.questions].tolist()
                self._write_sheet(folder, dict.fromkeys(asked[earlier:]) | self._read_sheet(folder, asked))
        write_json(folder.selection, description)
        return resumes

    def choose(self, folder: RunFolder | None, resumed: LabelSelector | None) -> Choice:
        pool = self.pool
        if self.evidence is None and self.data is not None:
            selector = resumed or self.judge.selector(self.predictions[:, self.rows])
            if folder and self.request.labels is None:
                self._on_label_file(selector, folder)
            else:
                self.judge.on_answers(selector, self.rows, self.reader.spec.rename, folder.answers if folder else None)
                self._conclude(selector, self.rows)
        index = self.evidence.chosen if self.evidence else self.request.head or 0
        number, place = pool.places[index]
        names = pool.names if pool.members[1:] else pool.first.titles
        head = as_chosen(pool.open(number)[place], self.evidence, self.components)
        return Choice(index, head, self.evidence, names, self.notes)

    @property
    def _label_column(self) -> str:
        return self.pool.first.spec.label or "label"

    def _read_sheet(self, folder: RunFolder, asked: list[int]) -> dict[int, Any]:
        """Return the class's name or the number that the user has given each row, or None for a blank."""
        classes = self.judge.classes
        answers = read_answers(folder.to_label, asked, self._label_column, classes, self.reader.spec.rename)
        return {row: classes[label] if classes and label is not None else label for row, label in answers.items()}

    def _write_sheet(self, folder: RunFolder, answers: Mapping[int, Any]) -> None:
        write_questions(folder.to_label, answers, self._label_column, self.examples[0].inputs, self.reader.table)

    def _on_label_file(self, selector: LabelSelector, folder: RunFolder) -> None:
        """Write the rows to label into `folder`, or select on the labels that the user has filled in there."""
        classes, column = self.judge.classes, self._label_column
        asked = dict(zip(self.rows[selector.questions].tolist(), selector.questions, strict=True))
        if not folder.to_label.exists():
            self._write_sheet(folder, dict.fromkeys(asked))
        answers = self._read_sheet(folder, list(asked))
        if blank := sum(label is None for label in answers.values()):
            listed = ", ".join(classes[:20]) + (", …" if len(classes) > 20 else "") if classes else "a number"
            message = (
                f"{blank} rows in {folder.to_label} need a label. Fill in the column {column!r} with: {listed}\n"
                "Delete any row that you cannot label. Then run this command again."
            )
            raise LabelsNeeded(message, folder.to_label, self.notes)
        for row, label in answers.items():
            selector.tell(asked[row], classes.index(label) if classes else label)
        self._conclude(selector, self.rows)
        selector.save(folder.answers)
        if self.reader.table is not None:
            self.notes += move_sheets_out(folder, column, answers)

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
        refit = self.evidence and self.evidence.refit
        if refit and not verdicts:
            verdicts = [f"{spent.labels} labels chose this candidate. {REFITS[refit.kind]}"]
        pass_on(source, folder, None if self.data is None else self.examples[number])
        head.save(folder.weights)
        stored_at = [self.pool.stored_heads(number)[place]]
        stored: Any = (read_regression_trials if head.units else read_trials)(source.held_out)
        trials = [shareable_trial(trial, head, record)[stored_at] for trial in stored]
        (write_regression_trials if head.units else write_trials)(folder.held_out, trials)
        write_json(folder.summary, asdict(head.summary) | {"notes": [*head.summary.notes, *verdicts]})
        name = f"candidate={head.titles[0]}" if head.titles[0] else f"head={head.heads[0]}"
        variant = f"{record.variant} {name} {'refitted' if refit else ''}"
        folder.write_record(replace(record, variant=variant.strip()))
