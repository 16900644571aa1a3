"""Asking for a few labels, from whoever has them, and drawing the conclusion."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from smerl.classifiers.candidates import Classifiers
from smerl.classifiers.data.examples import Examples
from smerl.classifiers.data.labels import Names, as_array
from smerl.classifiers.data.splitting.splits import MOST_PROBES
from smerl.classifiers.data.table import Table
from smerl.classifiers.evaluation.refitting import Components, can_refit, groups_of
from smerl.errors import InputError
from smerl.harness.selection.label_evidence import LabelEvidence, working_accuracy
from smerl.harness.selection.label_rule import LabelRule, make_selector
from smerl.harness.selection.labels import LABEL_BUDGET, LabelSelector
from smerl.harness.selection.metrics import metric_named, selector_for
from smerl.harness.selection.refit import Basis, Refitter
from smerl.harness.selection.saved import SelectionRequest
from smerl.registry import LABEL_SELECTORS

Origin = tuple[Classifiers, Examples]
"""The heads of one run, and the data as they read it."""


class Judge:
    """Spends the labels of one request.

    Args:
        request: What the user asked for.
        classes: The candidates' classes, or None if they predict numbers.
        default: The candidate that is left only on evidence.
        validation_accuracy: The best candidate's, if it is known.
    """

    def __init__(
        self,
        request: SelectionRequest,
        classes: list[str] | None,
        default: int | None,
        validation_accuracy: float | None,
    ) -> None:
        if request.by_hand or request.cut_short or request.task or request.shift_options:
            raise InputError(
                "The candidates are classifiers. --by-hand, --cut-short, --task and --shift-option are for policies."
            )
        if classes is None and request.minimum is not None:
            raise InputError("--minimum is an accuracy, and the candidates predict numbers.")
        self.request = request
        self.classes = classes
        self.metric = metric_named(request.metric, classes is None)
        selector = selector_for(request.selector, self.metric)
        self.spec = replace(request, selector=selector).spec(LABEL_SELECTORS, LABEL_BUDGET)
        self.default = default
        self.validation_accuracy = validation_accuracy

    def selector(self, predictions: np.ndarray) -> LabelSelector:
        minimum = self.request.minimum
        if minimum is None:
            minimum = working_accuracy(predictions, self.validation_accuracy)
        options = {"seed": self.request.seed, "default": self.default, "minimum": minimum}
        return make_selector(self.spec.selector, self.metric, predictions, self.spec.budget, **options)

    def labels(self, examples: Examples | None, rename: Mapping[str, str]) -> Any:
        """Return the request's labels, or else those of `examples`, as `Names` or as numbers with NaN for none."""
        if (labels := self.request.labels) is None:
            return examples and (examples.label if self.classes else examples.value)
        return Names.of(labels).renamed(rename) if self.classes else _numbers(labels)

    def on_labels(self, predictions: np.ndarray, rows: np.ndarray, labels: Any) -> tuple[LabelSelector, np.ndarray]:
        """Answer a selector on those of `rows` that have a label, and return both. Only the labels asked for count."""
        if labels is None or not has_label(labels).any():
            raise InputError("Selection needs labels: a sequence, or a function from a row's index to its label.")
        if len(labels) != predictions.shape[1]:
            raise InputError(f"There are {predictions.shape[1]:,} rows, and {len(labels):,} labels.")
        rows = rows[has_label(labels)[rows]]
        if not len(rows):
            raise InputError(
                "Every row that has a label was learnt from. Label rows that the candidates have not seen."
            )
        answers = labels.take(rows)
        if classes := self.classes:
            answers = (coded := answers.among(classes)).codes
            if (answers >= len(classes)).all():
                raise InputError(f"No label is one of the classes: there are {coded.present()[:5]}, and {classes[:5]}.")
        selector = self.selector(predictions[:, rows])
        for row in selector.questions:
            selector.tell(row, answers.item(row))
        return selector, rows

    def on_answers(
        self, selector: LabelSelector, rows: np.ndarray, rename: Mapping[str, str], save_to: Path | None = None
    ) -> LabelSelector:
        """Ask the user's function for each label that `selector` lacks. `rows` has the data's index of each row."""
        while (row := selector.ask()) is not None:
            answer = np.array([self.request.labels(rows.item(row))], object)
            if self.classes is None:
                if np.isnan(value := _numbers(answer).item()):
                    raise InputError(f"The label of row {rows[row]} must be a number, not {answer[0]!r}.")
            else:
                label = Names.of(answer).renamed(rename).among(self.classes)
                if not 0 <= (value := label.codes.item()) < len(self.classes):
                    name = [*label.values, ""][value]
                    warnings.warn(f"The label {name!r} is no class, so it counts for none.", stacklevel=4)
            selector.tell(row, value)
            if save_to:
                selector.save(save_to)
        return selector

    def conclude(
        self,
        selector: LabelSelector,
        rows: np.ndarray,
        predictions: np.ndarray,
        examples: Examples | None,
        places: Sequence[tuple[int, int]],
        origin: Callable[[int], Origin | None],
    ) -> tuple[LabelEvidence, Components | None]:
        """Return what the answers of `selector` show, and the components that its refit reads, if it has one.

        Args:
            selector: It has its answers.
            rows: The data's index of each of its rows.
            predictions: Those of every candidate on all the data.
            examples: The data, for its groups.
            places: For each candidate, a number for its run, and its index there.
            origin: Opens the run with a number, or gives None for a model that cannot be refitted.
        """
        sample = np.random.default_rng(self.request.seed).permutation(predictions.shape[1])[:MOST_PROBES]
        kept = np.union1d(sample, rows[list(selector.answers)])

        @cache
        def view(run: int) -> tuple[Components, Basis] | None:
            if not self.request.refit or (opened := origin(run)) is None or not can_refit(opened[0]):
                return None
            heads, raw = opened[0], opened[1].inputs.take(kept)
            return (components := Components.fit(heads, raw)), components.basis(heads, raw)

        @cache
        def refitter(candidate: int) -> Refitter | None:
            run, place = places[candidate]
            return Refitter(of_run[1], place) if (of_run := view(run)) else None

        groups = groups_of(examples.take(kept)) if examples else None
        rule = LabelRule(predictions[:, kept], self.default, self.metric, groups, refitter)
        evidence = rule.conclude(selector, np.searchsorted(kept, rows), detail=2)
        of_choice = view(places[evidence.chosen][0]) if evidence.refit else None
        return replace(evidence, rows=kept[evidence.rows].tolist()), of_choice and of_choice[0]


def has_label(labels: Any) -> np.ndarray:
    return labels.codes >= 0 if isinstance(labels, Names) else ~np.isnan(labels)


def _numbers(labels: Any) -> np.ndarray:
    values = as_array(labels)
    return Table.of({"labels": values[:, 0] if values.shape[1:] == (1,) else values}, ".").numbers("labels")


def as_chosen(head: Classifiers, evidence: LabelEvidence | None, components: Components | None) -> Classifiers:
    """Return `head` with what the labels have taught it: its refit, and a regression's intervals."""
    if evidence and evidence.refit and components:
        head = components.refitted(head, evidence.refit)
    if evidence and evidence.outlook and evidence.outlook.errors:
        head = replace(head, errors={str(head.heads[0]): evidence.outlook.errors})
    if evidence and evidence.outlook and evidence.outlook.has_negative_label:
        head = replace(head, never_negative=False)
    return head
