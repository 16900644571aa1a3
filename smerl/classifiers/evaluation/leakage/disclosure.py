"""What a run and its reports may show of the data. They are handed on, so by default they show no example.

- A rare category is not stored, and shares one feature with unseen ones. A rare word is stored as a hash so short that
  1 in 8 of all possible words matches one.
- A column's median, spread, quantiles and range are rounded, the extremes to a quarter of a standard deviation or
  coarser.
- A small group or domain, or a rare label that training lacked, has its scores under a number, as in `(rare 3)`.
- Of a regression's held-out labels, a run stores each row's absolute error and the labels' variance.
- Δ-UQ's anchors are blends of up to 512 rows. Of SiSTA's images, a run stores a seed to make them again.
- Once a selection's rows are all labelled, it stores only their numbers and the answers.
- Notes name columns and lines, and quote no cell. Built-in problems are public, so their runs keep their pictures.

`--show-examples` adds saliency maps, the surest mistakes with their file names or lines, and the image sheets of
`sista`, `git` and translators. Given to `evaluate` alone, it leaves the run as it is.

Runs saved by 0.3.0 hold rare categories and words, anchors that are rows, held-out labels and pictures, and keep them
if they are continued or selected from. New results and reports leave out their pictures, lists of words and quoted
cells, and `evaluate` numbers their groups of under 10 scored rows. An export leaves out their rare categories, with a
warning, so it can differ from the run on rows that have one. If the training data has moved, it leaves out all
categories of a column with many small ones. Medians and quantiles remain exact. An MLP's anchors are folded into its
first layer, and other models with anchors are not exported.
"""

import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from smerl.classifiers.candidates import Classifiers
from smerl.classifiers.data.privacy import pseudonymised
from smerl.classifiers.evaluation.evaluated_run import EvaluatedRun, open_evaluated_run
from smerl.classifiers.evaluation.inspection import inspect, worst_examples
from smerl.classifiers.evaluation.trial import SupervisedTrial
from smerl.classifiers.export import export_classifier
from smerl.errors import InputError
from smerl.harness.panels import Panel, lists_words, shows_examples, without_examples
from smerl.runs.folder import RunFolder
from smerl.runs.record import RunRecord

_SETTINGS = ("show_examples", "keep_rare_values")


def keeps_examples(record: RunRecord) -> bool:
    """Whether the user asked for examples, or all of them are from a public built-in problem."""
    is_public = record.data.builtin and "target" not in record.data.checksums
    return bool(is_public or record.config.get("show_examples"))


def holds_rare_values(record: RunRecord) -> bool:
    """Whether the run was begun by 0.3.0, which stored rare values without being asked."""
    return bool(record.config) and _SETTINGS[0] not in record.config


def continued_record(record: RunRecord, folder: RunFolder) -> RunRecord:
    """The `record` with which to continue the run in `folder`. One that 0.3.0 began keeps its rare values."""
    if not (folder.checkpoint.exists() and folder.record.exists() and holds_rare_values(folder.read_record())):
        return record
    return replace(record, config={name: x for name, x in record.config.items() if name not in _SETTINGS})


def shareable_trial(trial: Any, heads: Classifiers, record: RunRecord) -> Any:
    """A stored `trial` without the names of small groups, which 0.3.0 stored. Its scored rows tell their sizes."""
    if not (isinstance(trial, SupervisedTrial) and holds_rare_values(record)) or record.data.builtin:
        return trial
    slices = {kind: pseudonymised(names, keep=heads.names) for kind, names in trial.slices.items()}
    notes = [re.sub(r"(?<=classes not in training) \(.*\)", "", note) for note in trial.notes]
    return replace(trial, slices=slices, notes=notes)


def export_shareable(heads: Classifiers, folder: RunFolder, path: Path) -> list[str]:
    """Export `heads` of the run in `folder`, less the rare categories that 0.3.0 stored. Returns the input names."""
    record, training = folder.read_record(), None
    hide_rare = holds_rare_values(record) and heads.preparation.table is not None and not record.data.builtin
    if hide_rare:
        with suppress(InputError):  # the data has moved or changed
            training = open_evaluated_run(folder, record).problem.train
    return export_classifier(heads, path, hide_rare, training)


def report_panels(run: EvaluatedRun, evaluated: list[Panel], asked: bool, further_data: bool) -> list[Panel]:
    """The `run`'s panels and the `evaluated` ones, with examples only where they are wanted.

    If the evaluation was `asked` for examples, those that the run lacks are made from its data. The run's own setting
    does not extend to `further_data` that the evaluation read.
    """
    stored, record, heads = run.panels(), run.record, run.heads.for_test_rows
    if asked:
        if not (heads.units or any(map(shows_examples, stored))):
            looks = inspect(heads, run.problem.validation.inputs, "validation") if run.differentiable else []
            stored += [*filter(shows_examples, looks), *worst_examples(heads[0], run.problem.test, "held-out rows")]
        return stored + evaluated
    if keeps_examples(record):
        return stored + (without_examples(evaluated) if further_data else evaluated)
    if holds_rare_values(record):
        stored = [panel for panel in stored if not lists_words(panel)]
    return without_examples(stored + evaluated)
