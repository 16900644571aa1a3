"""Evaluating a run's classifiers: on its held-out rows, under its problem's shifts, and on further labelled data.

Each path in `--data` is a world. It is divided into probes, which may be asked for labels, and scored rows, both the
same for every run. The oracle chooses by accuracy on all probes. The unshifted world is the run's test rows, with
validation rows as probes. A run holds its predictions there, so that world does not need the training data.

Corruptions, attacks and detectors read the held-out rows again from the training data. If that was in memory or has
moved, give it with `--trained-on`; other data is refused. With `--data`, shifts act on those rows instead, and are
named `NAME+blur`. An ensemble is scored, attacked and measured by its mean. Its members are further candidates, among
which `--budget` labels may choose.

The report draws what each head looks at, as saliency and as the share of target rows whose prediction changes when a
column, the colour or half of the image is swapped. A text encoder's words are not ranked.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from smerl.classifiers.data.builtin.problems import BUILTIN, LEVELS
from smerl.classifiers.data.checksums import checksum
from smerl.classifiers.data.examples import Examples
from smerl.classifiers.data.problems import names_of_sources
from smerl.classifiers.data.sources import is_path, name_of
from smerl.classifiers.data.spec import DataSpec
from smerl.classifiers.detection.detector import check_names
from smerl.classifiers.detection.outliers import identity
from smerl.classifiers.evaluation.evaluated_run import EvaluatedRun, open_evaluated_run
from smerl.classifiers.evaluation.leakage.disclosure import report_panels, shareable_trial
from smerl.classifiers.evaluation.leakage.given_data import GivenData, read_given
from smerl.classifiers.evaluation.leakage.related_runs import (
    check_generator_unseen,
    labels_spent,
    same_rows,
    shares_images,
)
from smerl.classifiers.evaluation.leakage.seen_rows import EXPOSURE, check_not_scored, seen_by
from smerl.classifiers.evaluation.pool import Defaults, PooledRun, candidate_names, check_unspent, members_of
from smerl.classifiers.evaluation.refitted import is_refitted
from smerl.classifiers.evaluation.refitting import can_refit
from smerl.classifiers.evaluation.stress import StressEvaluation
from smerl.classifiers.evaluation.trial import pooled
from smerl.classifiers.generators.run import generator_record
from smerl.classifiers.regression.regressor import Regressor
from smerl.classifiers.shifts.sweeps import STRESSES, Stress, check_for_regression, is_stress, read_stresses
from smerl.errors import InputError, check_number, unknown
from smerl.harness.config import EvaluationConfig
from smerl.harness.evaluation import Evaluation
from smerl.harness.folder import TABLE, RunDetails
from smerl.harness.merging import shared_names
from smerl.harness.results import UNSHIFTED, Row
from smerl.harness.selection.labels import LABEL_BUDGET
from smerl.harness.selection.metrics import METRICS, metric_named, selector_for
from smerl.harness.selection.probes import SelectorSpec
from smerl.registry import LABEL_SELECTORS
from smerl.runs.folder import RunFolder
from smerl.runs.monitor import Reporter
from smerl.runs.opening import open_record
from smerl.runs.record import RunRecord
from smerl.settings import as_list, updated

TARGET_LABELS = "target-labels"
"""The checkpoint rule of a choice among several runs or snapshots."""


def has_shifts(record: RunRecord) -> bool:
    """Return whether the run's problem has shifted worlds of its own: built-in ones, or held-out domains."""
    flags = "hold_out", "hold_out_range", "periods", "leave_out"
    return bool(record.data.builtin) or any(map(record.data.flags.get, flags))


def check_config(record: RunRecord, config: EvaluationConfig) -> list[SelectorSpec]:
    """Check that `config` can evaluate the run of `record`, which need not exist yet. Return its selectors."""
    if config.task:
        raise InputError("--task is for policies. Classifiers take --shift or --data.")
    updated(DataSpec(), config.data_options or {}, "data option")
    builtin = BUILTIN.get(record.data.builtin or "")
    stresses, problem_shifts = _split_shifts(record, config)
    check_names(config.detectors or ())
    if config.translator:
        translator = generator_record(config.translator, "translator", config.allow)
        check_generator_unseen(record.data, translator, config.trained_on)
    exposure = record.data.checksums.get("exposure")
    for source in config.outliers:
        if [identity(source, record.data.builtin)] == exposure and "outlier_weight" in record.config:
            raise InputError(f"The run was trained against {name_of(source)}. Test it on other outliers.")
    if record.data.flags.get("regression"):
        check_for_regression(stresses)
        if config.translator or config.detectors is not None:
            raise InputError("Translators and detectors are for classes. A regression has corruptions, and its spread.")
    for name, levels in problem_shifts.items():
        for level in as_list([] if levels is None else levels):
            check_number(f"A level of {name}", level, *LEVELS.get(name, ()))
        if builtin and builtin.shifts and name not in builtin.shifts:
            raise unknown("shift", name, [*builtin.shifts, *STRESSES])
        if not has_shifts(record):
            raise InputError(f"{unknown('shift', name, STRESSES)} For labelled data from elsewhere, use --data.")
    _check_data_is_new(record, config)
    return label_specs(config, bool(record.data.flags.get("regression")))


def label_specs(config: EvaluationConfig, is_regression: bool) -> list[SelectorSpec]:
    """Check the metric of `config`, and return the selectors and budgets by which labels are spent."""
    selector = selector_for(config.selector, metric_named(config.metric, is_regression))
    return replace(config, selector=selector).selector_specs(LABEL_SELECTORS, LABEL_BUDGET)


def _check_data_is_new(record: RunRecord, config: EvaluationConfig) -> None:
    checksums = record.data.checksums
    for source, name in zip(config.data, names_of_sources(config.data), strict=True):
        # Other images may have the same names, sizes and labels. A run with a digest knows its own by their content.
        lists_images = record.data.contents and is_path(source) and Path(source).suffix not in (".npy", ".npz")
        contents = "" if lists_images and Path(source).exists() else checksum(source)
        if record.data.selection and contents == record.data.selection.data:
            raise InputError(f"Labels of {name} chose this head. Evaluate the run that it was chosen from instead.")
        if contents in checksums.get("data", ()) or shares_images(source, record.data.paths.get("data", ())):
            raise InputError(f"The run was trained from {name}. Without --data, its held-out rows are scored.")
        if contents in checksums.get("origin", ()):
            raise InputError(f"The run started from one that learnt from the labels in {name}.")
        if contents in checksums.get("labelled", ()) and record.config.get("labels", 0) is None:
            raise InputError(f"The run was trained on the labels in {name}, so it cannot be scored on them.")


def _split_shifts(record: RunRecord, config: EvaluationConfig) -> tuple[list[Stress], dict[str, Any]]:
    """Return the corruptions and attacks, and the problem's own shifts. The latter win a name that both have."""
    if not isinstance(shifts := config.shifts or {}, Mapping):
        raise InputError(f"shifts must map names to levels, as in {{'noise': [1, 3]}}, not {shifts!r}.")
    held_out = record.data.flags.get("hold_out", ())
    stresses = {name: levels for name, levels in shifts.items() if is_stress(name) and name not in held_out}
    problem_shifts = {name: levels for name, levels in shifts.items() if name not in stresses}
    return read_stresses(stresses, config.shift_options or {}), problem_shifts


def _shifted_trials(run: EvaluatedRun, shifts: Mapping[str, Any]) -> Iterator[Any]:
    """Yield the run's stored trial for each level or, where it has none, a new one from its built-in problem."""
    for name, levels in shifts.items():
        if not (stored := {trial.level: trial for trial in run.stored if trial.shift == name != UNSHIFTED}):
            raise unknown("shift", name, dict.fromkeys(trial.shift for trial in run.stored[1:]))
        for level in dict.fromkeys(as_list([] if levels is None else levels) or stored):
            if level in stored:
                yield stored[level]
            elif not (unit := next(iter(stored.values())).unit):
                raise InputError(f"{name} is a data set, and has no levels.")
            elif not run.record.data.builtin:
                raise InputError(f"The levels of {name} are {', '.join(f'{x:g}' for x in stored)}.")
            else:
                yield run.trial(run.world(name, level), name, level, unit)


def evaluation_of_run(
    run: str | Path, record: RunRecord, config: EvaluationConfig, in_pool: bool = False
) -> "SupervisedEvaluation":
    """Return the evaluation of the classifiers or regressors in the folder `run`, alone or `in_pool` with others."""
    return SupervisedEvaluation(open_evaluated_run(RunFolder(run), record, config.trained_on), config, in_pool)


def budget_is_idle(config: EvaluationConfig, rivals: Sequence[Evaluation]) -> bool:
    """Whether a budget was given though no run has anything to choose, so that it can only be meant for refitting."""
    return config.budget is not None and not any(getattr(rival, "chooses", False) for rival in rivals)


class SupervisedEvaluation(Evaluation):
    """The classifiers or the regressor of `run`: on its held-out rows, under shifts, and on further data."""

    def __init__(self, run: EvaluatedRun, config: EvaluationConfig, in_pool: bool = False) -> None:
        if not config.data and run.heads.learnt_test:  # such a run has no shifts, so every world is of its test rows
            run = replace(run, heads=run.heads.for_test_rows)
        record, summary = run.record, run.heads.summary
        self.heads = run.heads
        self.config = config
        self.specs = check_config(record, config)
        spent = labels_spent(record, summary) if summary else 0
        predicts_by_mean = self.heads.averaged and self.heads.default is not None and config.budget is None
        self.chooses = len(self.heads) > 1 and not predicts_by_mean
        self.may_spend = not (spent or record.data.selection)
        self.spends = self.chooses or (self.may_spend and (in_pool or bool(config.refit)))
        self.evaluated = replace(run, refits=self._refits())
        self._given_specs = self.specs
        if not self.spends:  # the only labels spent are those that chose or trained it
            self.specs = [SelectorSpec(config.selector_specs(LABEL_SELECTORS, LABEL_BUDGET)[0].selector, spent)]
        rule = TARGET_LABELS if record.data.selection and record.data.selection.pooled else run.checkpoint_rule
        self.key = Row(record.method, record.variant, record.problem, record.seed, checkpoint_rule=rule)
        self._stresses, problem_shifts = _split_shifts(record, config)
        if config.shifts is None:
            trials = list(run.stored[:1] if config.data else run.stored)
        else:
            trials = [run.stored[0], *_shifted_trials(run, problem_shifts)]
        self._problem_trials = [shareable_trial(trial, self.heads, record) for trial in trials]
        self.datasets: dict[str, GivenData] = {}
        seen = seen_by(run.folder, config.trained_on) if run.folder and (config.data or config.outliers) else []
        for source, name in zip(config.data, names_of_sources(config.data), strict=True):
            name = f"{name} (data)" if name in {*STRESSES, *(trial.shift for trial in trials)} else name
            self.datasets[name] = read_given(self.evaluated, source, name, config.data_options or {}, seen)
        self._predict()
        for name, raw in self._stress.outliers.items():
            if any(sketch.matches(Examples(raw)).mean() > 0.5 for use, sketch in seen if use == EXPOSURE):
                raise InputError(f"The run was trained against {name}. Test it on other outliers.")
        self.notes = [*(summary.notes if summary else ()), *run.notes]
        if config.translator and not same_rows(record, generator_record(config.translator, allow=config.allow)):
            self.notes += check_not_scored(
                seen_by(RunFolder(config.translator)), [self.evaluated.world().score], "translator"
            )

    def _refits(self) -> bool:
        return self.spends and self.may_spend and self.config.refit is not False and can_refit(self.heads)

    def _renewed(self, stored: Any) -> Any:
        """Go back to the rows of a `stored` trial, if labels may refit there or have refitted since it was stored.

        Returns None if the stored scores are outdated and the rows are gone.
        """
        run, is_outdated = self.evaluated, is_refitted(self.heads.network)
        wants_groups = METRICS[metric_named(self.config.metric, bool(self.heads.units))].needs_groups
        if not (is_outdated or (self.spends and (wants_groups or (run.refits and stored.shift != UNSHIFTED)))):
            return stored
        try:
            world = run.world(stored.shift, stored.level)
        except InputError:
            if wants_groups or (is_outdated and not self.datasets):
                raise
            outcome = "its rows cannot be scored with the refit" if is_outdated else "the choice is not refitted"
            note = f"The training data is not at hand, so {outcome}. Name it with --trained-on."
            self.notes += [note] if is_outdated else []
            return None if is_outdated else replace(stored, notes=[*stored.notes, note])
        trial = run.trial(world, stored.shift, stored.level, stored.unit)
        if stored.shift == UNSHIFTED and not self.heads.units:  # only the stored ones are free of the validation labels
            trial = replace(trial, probabilities=stored.probabilities)
        return run.with_rows(trial, world)

    def _predict(self) -> None:
        """Predict on the rows of the given data that are not left out."""
        worlds = {name: data.world() for name, data in self.datasets.items()}
        self._trials = []
        for name, world in worlds.items():
            sizes = f"{len(world.score):,} rows are scored, and {len(world.probe):,} set aside for selection."
            trial = self.evaluated.with_rows(self.evaluated.trial(world, name, 1), world)
            self._trials.append(replace(trial, notes=[*self.datasets[name].notes, sizes, *trial.notes]))
        self._stress = StressEvaluation(self.evaluated, self.config, self._stresses, worlds)

    def align_with(self, rivals: Sequence[Evaluation]) -> None:
        """Share the `rivals`' rows, and take up a budget that none of them has a use for."""
        can_use_labels = self.may_spend and (self.config.refit is not False or bool(self.heads.units))
        if can_use_labels and not self.spends and budget_is_idle(self.config, rivals):
            self.spends, self.specs = True, self._given_specs
            self.evaluated = replace(self.evaluated, refits=self._refits())
            self._predict()
        self.share_rows(rivals)

    def share_rows(self, rivals: Sequence[Evaluation]) -> None:
        """Leave out the rows that any classifier of the same problem has learnt from."""
        left_out = [
            self.datasets[name].also_leave_out(rival.datasets[name])
            for name in self.datasets
            for rival in rivals
            if isinstance(rival, SupervisedEvaluation)
            and rival.key.problem == self.key.problem
            and name in rival.datasets
        ]
        if any(left_out):
            self._predict()

    def trials(self, report: Reporter) -> list[Any]:
        trials, label = [], f"stressing {self.key.method} (seed {self.key.seed})"
        settings: dict[str, Any] = {"seed": (self.config.seed, self.key.seed)}
        if self.spends:
            settings["metric"] = metric_named(self.config.metric, bool(self.heads.units))
        if isinstance(self.heads, Regressor):
            settings |= {"default": self.heads.default, "half_widths": self.heads.half_widths()}
        unstressed = [*filter(None, map(self._renewed, self._problem_trials)), *self._trials]
        for trial in self._stress.trials(unstressed):
            trials.append(replace(trial, **settings))
            place = "held-out rows" if trial.shift == UNSHIFTED else trial.shift
            self.notes += [f"{place}: {note}" for note in trial.notes]
            if self._stress.is_work:
                report(label, len(trials), len(unstressed) + self._stress.count)
        return trials

    def details(self) -> RunDetails:
        panels = report_panels(self.evaluated, self._stress.panels(), self.config.show_examples, bool(self.config.data))
        names = self.heads.titles if any(self.heads.titles) else []
        return RunDetails(notes=list(dict.fromkeys(self.notes)), panels=panels, names=names)


ANY_METHOD = "any-method"
POOLED = "pooled"


def pooled_key(records: Sequence[RunRecord]) -> Row:
    """Return the name of a pool in the results, made of what its runs have in common."""
    first = records[0]
    shared = [word for word in first.variant.split() if all(word in record.variant.split() for record in records)]
    method = first.method if len({record.method for record in records}) == 1 else ANY_METHOD
    return Row(method, " ".join([*shared, POOLED]), first.problem, first.seed, checkpoint_rule=TARGET_LABELS)


def pooled_evaluations(runs: Sequence[str | Path], config: EvaluationConfig) -> list["PooledEvaluation"]:
    """Return an evaluation for each problem and seed among `runs`."""
    groups: dict[tuple[str, int], list[str | Path]] = {}
    records = [open_record(run, config.allow) for run in runs]
    names = shared_names((record.problem, record.fingerprints.get(TABLE)) for record in records)
    for run, record in zip(runs, records, strict=True):
        groups.setdefault((names.get(record.problem, record.problem), record.seed), []).append(run)
    return [PooledEvaluation(group, config) for group in groups.values()]


class PooledEvaluation(Evaluation):
    """The heads and snapshots of `runs`, which share a problem and a seed, as one set of candidates."""

    def __init__(self, runs: Sequence[str | Path], config: EvaluationConfig) -> None:
        members = members_of(runs, config.allow)
        records = [open_record(run, config.allow) for run in runs]
        self.specs = check_config(records[0], config)
        self.key = pooled_key(records)
        self.names: list[str] = []
        self.notes = []

        def opened(member: PooledRun) -> SupervisedEvaluation:
            evaluation = evaluation_of_run(member.folder.path, member.record, config, in_pool=True)
            check_unspent(member, evaluation.heads)
            return evaluation

        first = opened(members[0])  # it gathers the given rows that any member has learnt from
        if config.data:  # a snapshot has learnt from the same rows as its run
            for run in list(map(PooledRun, map(RunFolder, runs), records))[1:]:
                first.share_rows([opened(run)])
        defaults, trials = Defaults(), []
        for member in members:
            evaluation = first if member is members[0] else opened(member)
            evaluation.share_rows([first])
            trials.append(evaluation.trials(lambda *_, **__: None))
            self.names += candidate_names(member.record, evaluation.heads)
            defaults.add(member.record, evaluation.heads)
            self.notes += evaluation.notes
        self._trials = pooled(trials, defaults.index)
        if not self._trials[1:]:
            raise InputError("A pool is chosen from on target labels. Give labelled --data, or hold a domain out.")

    def trials(self, report: Reporter) -> list[Any]:
        return self._trials

    def details(self) -> RunDetails:
        return RunDetails(notes=list(dict.fromkeys(self.notes)), names=self.names)
