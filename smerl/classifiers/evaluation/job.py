"""Evaluating a run's classifiers: on its held-out rows, under its problem's shifts, and on further labelled data."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from smerl.classifiers.data.builtin.problems import BUILTIN, LEVELS
from smerl.classifiers.data.examples import Examples
from smerl.classifiers.data.problems import checksum, names_of_sources
from smerl.classifiers.data.sources import is_path, name_of
from smerl.classifiers.data.spec import DataSpec
from smerl.classifiers.detection.outliers import identity
from smerl.classifiers.detection.registry import check_names
from smerl.classifiers.evaluation.evaluated_run import EvaluatedRun, open_evaluated_run
from smerl.classifiers.evaluation.leakage.disclosure import report_panels, shareable_trial
from smerl.classifiers.evaluation.leakage.given_data import Given, read_given
from smerl.classifiers.evaluation.leakage.related_runs import (
    check_generator_unseen,
    labels_spent,
    same_rows,
    shares_images,
)
from smerl.classifiers.evaluation.leakage.seen_rows import EXPOSURE, check_not_scored, seen_by
from smerl.classifiers.evaluation.stress import StressEvaluation
from smerl.classifiers.evaluation.trial import SupervisedTrial
from smerl.classifiers.generators.run import generator_record
from smerl.classifiers.shifts.stresses import LABEL_SHIFT, STRESSES, Stress, read_stresses
from smerl.errors import InputError, check_number, unknown
from smerl.harness.config import EvaluationConfig
from smerl.harness.folder import Assessment, RunDetails
from smerl.harness.results import UNSHIFTED, Row
from smerl.harness.selection.labels import LABEL_BUDGET
from smerl.harness.selection.probes import SelectorSpec
from smerl.harness.trial import assess
from smerl.registry import LABEL_SELECTORS
from smerl.runs.folder import RunFolder
from smerl.runs.monitor import Reporter
from smerl.runs.record import RunRecord
from smerl.settings import as_list, updated

TARGET_LABELS = "target-labels"
"""The checkpoint rule of a choice among several runs or snapshots."""


def has_shifts(record: RunRecord) -> bool:
    return bool(record.data.builtin) or any(
        map(record.data.flags.get, ("hold_out", "hold_out_range", "periods", "leave_out"))
    )


def check_protocol(record: RunRecord, protocol: EvaluationConfig) -> list[SelectorSpec]:
    if protocol.task:
        raise InputError("--task is for policies. Classifiers take --shift or --data.")
    updated(DataSpec(), protocol.data_options or {}, "data option")
    builtin = BUILTIN.get(record.data.builtin or "")
    stresses, own_shifts = _two_kinds(record, protocol)
    check_names(protocol.detectors or ())
    if protocol.translator:
        check_generator_unseen(
            record.data, generator_record(protocol.translator, "translator", protocol.allow), protocol.trained_on
        )
    for source in protocol.outliers:
        if [identity(source, record.data.builtin)] == record.data.checksums.get(
            "exposure"
        ) and "outlier_weight" in record.config:
            raise InputError(f"The run was trained against {name_of(source)}. Test it on other outliers.")
    if record.data.flags.get("regression") and (
        protocol.translator or any(own.name == LABEL_SHIFT for own in stresses)
    ):
        raise InputError("Label shift and translators are for classes.")
    if record.data.flags.get("regression") and (protocol.detectors is not None or any(own.attack for own in stresses)):
        raise InputError("Attacks and detectors are for classes. A regression has corruptions, and its spread.")
    for name, levels in own_shifts.items():
        for level in _levels(levels):
            check_number(f"A level of {name}", level, *LEVELS.get(name, ()))
        if builtin and builtin.shifts and name not in builtin.shifts:
            raise unknown("shift", name, [*builtin.shifts, *STRESSES])
        if not has_shifts(record):
            raise InputError(f"{unknown('shift', name, STRESSES)} For labelled data from elsewhere, use --data.")
    sums = record.data.checksums
    for source, name in zip(protocol.data, names_of_sources(protocol.data), strict=True):
        # Other images may have the same names, sizes and labels. A run with a digest knows its own by their content.
        lists_images = record.data.contents and is_path(source) and Path(source).suffix not in (".npy", ".npz")
        own = "" if lists_images and Path(source).exists() else checksum(source)
        if record.data.selection and own == record.data.selection.data:
            raise InputError(f"Labels of {name} chose this head. Evaluate the run that it was chosen from instead.")
        if own in sums.get("data", ()) or shares_images(source, record.data.paths.get("data", ())):
            raise InputError(f"The run was trained from {name}. Without --data, its held-out rows are scored.")
        if own in sums.get("origin", ()):
            raise InputError(f"The run started from one that learnt from the labels in {name}.")
        if own in sums.get("labelled", ()) and record.config.get("labels", 0) is None:
            raise InputError(f"The run was trained on the labels in {name}, so it cannot be scored on them.")
    return protocol.selector_specs(LABEL_SELECTORS, LABEL_BUDGET)


def _two_kinds(record: RunRecord, protocol: EvaluationConfig) -> tuple[list[Stress], dict[str, Any]]:
    """Corruptions and attacks; and the problem's own shifts, which win a name that both have."""
    if not isinstance(shifts := protocol.shifts or {}, Mapping):
        raise InputError(f"shifts must map names to levels, as in {{'noise': [1, 3]}}, not {shifts!r}.")
    own = {
        name: x for name, x in shifts.items() if name not in STRESSES or name in record.data.flags.get("hold_out", ())
    }
    return read_stresses({name: shifts[name] for name in shifts if name not in own}, protocol.shift_options or {}), own


def _levels(given: Any) -> list[Any]:
    return [] if given is None else as_list(given)


def shifted_trials(subject: EvaluatedRun, shifts: Mapping[str, Any]) -> Iterator[Any]:
    """Those that the run stored where they will do; others are made from its built-in problem."""
    for name, given in shifts.items():
        if not (own := {trial.level: trial for trial in subject.stored if trial.shift == name != UNSHIFTED}):
            raise unknown("shift", name, dict.fromkeys(trial.shift for trial in subject.stored[1:]))
        for level in dict.fromkeys(_levels(given) or own):
            if level in own:
                yield own[level]
            elif not (unit := next(iter(own.values())).unit):
                raise InputError(f"{name} is a data set, and has no levels.")
            elif not subject.record.data.builtin:
                raise InputError(f"The levels of {name} are {', '.join(f'{x:g}' for x in own)}.")
            else:
                yield subject.trial(subject.world(name, level), name, level, unit)


def run_job(run: str | Path, record: RunRecord, protocol: EvaluationConfig) -> "SupervisedJob":
    return SupervisedJob(open_evaluated_run(RunFolder(run), record, protocol.trained_on), protocol)


class SupervisedJob:
    def __init__(self, subject: EvaluatedRun, protocol: EvaluationConfig) -> None:
        record, self.heads, self.subject, self.protocol = subject.record, subject.heads, subject, protocol
        self.rules, summary = check_protocol(record, protocol), self.heads.summary
        predicts_by_mean = self.heads.averaged and self.heads.default is not None and protocol.budget is None
        if len(self.heads) == 1 or predicts_by_mean:  # the only labels spent are those that chose or trained it
            self.rules = [SelectorSpec(self.rules[0].selector, labels_spent(record, summary) if summary else 0)]
        rule = TARGET_LABELS if record.data.selection and record.data.selection.pooled else subject.checkpoint_rule
        self.key = Row(record.method, record.variant, record.problem, record.seed, checkpoint_rule=rule)
        stresses, own_shifts = _two_kinds(record, protocol)
        if protocol.shifts is None:
            self._trials = list(subject.stored[:1] if protocol.data else subject.stored)
        else:
            self._trials = [subject.stored[0], *shifted_trials(subject, own_shifts)]
        self._stresses, self._own_trials = (
            stresses,
            [shareable_trial(trial, self.heads, record) for trial in self._trials],
        )
        self.given: dict[str, Given] = {}
        folder = subject.folder
        seen = seen_by(folder, protocol.trained_on) if folder and (protocol.data or protocol.outliers) else []
        for source, name in zip(protocol.data, names_of_sources(protocol.data), strict=True):
            name = f"{name} (data)" if name in {*STRESSES, *(trial.shift for trial in self._trials)} else name
            self.given[name] = read_given(subject, source, name, protocol.data_options or {}, seen)
        self.prepare()
        for name, raw in self._ordeal.outliers.items():
            if any(sketch.matches(Examples(raw)).mean() > 0.5 for use, sketch in seen if use == EXPOSURE):
                raise InputError(f"The run was trained against {name}. Test it on other outliers.")
        self.notes = [*(summary.notes if summary else ()), *subject.notes]
        if protocol.translator and not same_rows(record, generator_record(protocol.translator)):
            translated = [subject.world().score]
            self.notes += check_not_scored(seen_by(RunFolder(protocol.translator)), translated, "translator")

    def prepare(self) -> None:
        """Predict on the rows of the `given` data that are not left out."""
        worlds, self._trials = {name: given.world() for name, given in self.given.items()}, list(self._own_trials)
        for name, world in worlds.items():
            sizes = f"{len(world.score):,} rows are scored, and {len(world.probe):,} set aside for selection."
            trial = self.subject.trial(world, name, 1)
            self._trials.append(replace(trial, notes=[*self.given[name].notes, sizes, *trial.notes]))
        self._ordeal = StressEvaluation(self.subject, self.protocol, self._stresses, worlds)

    def trials(self, report: Reporter) -> list[Any]:
        """In every world. What they give cause to say is added to `notes`."""
        found, label = [], f"stressing {self.key.method} (seed {self.key.seed})"
        for trial in self._ordeal.trials(self._trials):
            found.append(trial)
            place = "held-out rows" if trial.shift == UNSHIFTED else trial.shift
            self.notes += [f"{place}: {note}" for note in trial.notes]
            if self._ordeal.is_work:
                report(label, len(found), len(self._trials) + self._ordeal.count)
        return found

    def run(self, report: Reporter) -> Assessment:
        trials = self.trials(report)
        panels = report_panels(
            self.subject, self._ordeal.panels(), self.protocol.show_examples, bool(self.protocol.data)
        )
        names = self.heads.titles if any(self.heads.titles) else []
        details = RunDetails({}, list(dict.fromkeys(self.notes)), panels, names=names)
        return assessed(trials, self.rules, self.key, self.protocol, details, report)


def compared_alike(jobs: Sequence[Any]) -> None:
    """Have the classifiers of one problem scored on the same rows: those that none of them has learnt from."""
    problems: dict[str, list[SupervisedJob]] = {}
    for job in jobs:
        if isinstance(job, SupervisedJob):
            problems.setdefault(job.key.problem, []).append(job)
    for rivals in problems.values():
        for job in rivals:
            widened = [
                given.also_leave_out(other.given[name])
                for name, given in job.given.items()
                for other in rivals
                if name in other.given
            ]
            if any(widened):
                job.prepare()


def assessed(
    trials: Sequence[SupervisedTrial],
    rules: Sequence[SelectorSpec],
    key: Row,
    protocol: EvaluationConfig,
    details: RunDetails,
    report: Reporter,
) -> Assessment:
    """In every world. The worlds' units are added to `details`."""
    label, outcomes = " ".join(filter(None, ["evaluating", *key[:2], f"(seed {key.seed})"])), []
    for trial in trials:
        world = key._replace(shift=trial.shift, level=trial.level)
        outcomes.append(assess(replace(trial, seed=(protocol.seed, key.seed)), rules, world))
        report(label, len(outcomes), len(trials))
    return Assessment(outcomes, replace(details, units={trial.shift: trial.unit for trial in trials if trial.unit}))
