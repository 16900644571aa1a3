"""Training classifiers: checking the request, preparing the data, and training."""

import math
import shutil
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial
from itertools import pairwise
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np
import torch

from smerl.classifiers.config import TrainConfig
from smerl.classifiers.data.examples import Arrays, Examples, Problem
from smerl.classifiers.data.labels import NUMBER, classes_of
from smerl.classifiers.data.request import DataRequest, resumable_record, split_settings
from smerl.classifiers.data.sources import Reader, concat, name_of
from smerl.classifiers.data.spec import DataSpec, Source
from smerl.classifiers.data.splitting.layout import LabelledRows
from smerl.classifiers.data.splitting.sketch import Sketch
from smerl.classifiers.data.splitting.splits import split_world_rows
from smerl.classifiers.data.table import Table
from smerl.classifiers.defaults import default_config
from smerl.classifiers.detection.outliers import is_builtin, read_outliers
from smerl.classifiers.diagnosis.giveaways import find_giveaways
from smerl.classifiers.evaluation.evaluated_run import check_same_images
from smerl.classifiers.evaluation.inspection import inspect, worst_examples
from smerl.classifiers.evaluation.leakage.disclosure import continued_record, holds_rare_values, keeps_examples
from smerl.classifiers.evaluation.leakage.related_runs import (
    check_unseen,
    inherited,
    labels_seen,
    labels_spent,
    origin_name,
    same_rows,
)
from smerl.classifiers.evaluation.leakage.seen_rows import (
    EXPOSURE,
    LABELLED,
    ORIGIN,
    TRAINING,
    SeenRows,
    check_not_scored,
    seen_by,
    training_sketch,
    write_seen,
)
from smerl.classifiers.generators.use import InnerGenerator, NamedGenerator
from smerl.classifiers.loading import open_finished
from smerl.classifiers.method import Method, Need, TrainingData
from smerl.classifiers.methods.adaptation.at_test_time import norms_of
from smerl.classifiers.methods.auto.methods import PortfolioMethod
from smerl.classifiers.methods.auto.task import Task
from smerl.classifiers.methods.auto.training import train_portfolio
from smerl.classifiers.shifts.space import InputSpace
from smerl.classifiers.shifts.sweeps import corrupted_target
from smerl.classifiers.training.assembly import check_needs, rows_of, training_data
from smerl.classifiers.training.augmentation.batches import defend
from smerl.classifiers.training.checkpoints import validate
from smerl.classifiers.training.models.networks import MAX_BLENDED, Member, Network, make_network
from smerl.classifiers.training.preprocessing import Preparation
from smerl.classifiers.training.saving import NetworkSaver, PortfolioSaver, Saver, worlds_of
from smerl.classifiers.training.trainer import SupervisedTrainer
from smerl.classifiers.training.warm_start import WarmStart
from smerl.errors import InputError
from smerl.harness.kind import TrainingPlan
from smerl.harness.panels import Panel, panel_to_json, without_examples
from smerl.harness.selection.labels import LABEL_BUDGET, Random
from smerl.learning.devices import seeded, worthwhile
from smerl.registry import SUPERVISED_METHODS, resolve
from smerl.runs.checksums import fingerprint
from smerl.runs.files import plain, write_arrays, write_json
from smerl.runs.fit import fit
from smerl.runs.folder import RunFolder
from smerl.runs.monitor import Reporter
from smerl.runs.record import Kind, RunRecord
from smerl.runs.revisions import revision_fingerprints
from smerl.runs.variants import differences, variant_text
from smerl.settings import updated

RUN_SETTINGS = ("start_from", "generator")
"""The settings whose values are the folders of other runs."""
SIDE_NEEDS = {"target": Need.TARGET, "labelled": Need.TARGET_LABELS, "exposure": Need.OUTLIERS}


class SupervisedTraining(TrainingPlan):
    """A checked request to train a supervised method, with its split settled. Its arguments are the request's."""

    def __init__(
        self,
        name: str,
        method: type[Method],
        data: Source,
        seed: int,
        settings: Mapping[str, Any],
        planned: Mapping[str, RunRecord],
        allow: Collection[str] = (),
    ) -> None:
        self.name, self.method, self.data, self.seed = name, method, data, seed
        self.settings, self.planned, self.allow = settings, planned, allow
        self._config_settings, flags = split_settings(settings, method.Config)
        self.request = DataRequest(data, flags)
        for setting in RUN_SETTINGS:  # a run that this one builds on must not have seen its test rows
            if isinstance(path := self._config_settings.get(setting), str | Path):
                self._config_settings[setting] = str(Path(path).resolve())
                if setting in planned or RunFolder(path).record.is_file():
                    self.request.split_like(planned.get(setting) or RunFolder(path).read_record())
        self._plan()

    def continue_in(self, folder: RunFolder) -> None:
        """Keep the split of the run that `folder` holds."""
        if saved := resumable_record(folder):
            self.request.split_like(saved)
            fingerprints = self.record.fingerprints
            self._plan()
            self.record = replace(self.record, fingerprints=fingerprints | self.record.fingerprints)
            identity = attrgetter("method", "problem", "modules")
            if identity(saved) == identity(self.record) and "data" not in saved.fingerprints:
                check_same_images(folder, saved, self.request)

    def _plan(self) -> None:
        """Set the config, the generator and the record, for the split as it now is."""
        name, method, planned = self.name, self.method, self.planned
        problem = self.request.problem_name
        defaults = default_config(method, self.request.builtin)
        if self.request.spec.regression:
            defaults = _by_loss(defaults)
        self.notes: list[str] = []
        sets_penalty = method.tuned_around in self._config_settings
        tuned = {} if sets_penalty else method.tuned.get(self.request.builtin or "", {})
        self.config = updated(defaults, {**tuned, **self._config_settings})
        if issubclass(method, PortfolioMethod):
            named = self.config.encoder
            defaults = replace(defaults, encoder=method.default_encoder(self.request, [] if named else self.notes))
            self.config = replace(self.config, encoder=None if named == "none" else named or defaults.encoder)
        data_origin = self.request.origin()
        if self.request.spec.regression:
            self.config = _for_regression(name, method, self.config)
        run_terms: dict[str, Any] = {}
        if self.config.start_from:
            if (origin := planned.get("start_from")) is None:
                origin = (source := RunFolder(self.config.start_from)).read_record()
                data_origin = replace(data_origin, start_weights=fingerprint(source.weights))
            self.config, defaults = inherited(self.config, defaults, origin)
            check_unseen(data_origin, origin)
            data_origin.checksums["origin"] = labels_seen(origin)
            run_terms["start_from"] = origin_name(origin, problem)
        frozen = self.config.freeze_trunk
        changed = differences(asdict(self.config), asdict(defaults))
        changed.pop("show_examples", None)  # it changes no result
        self.generator: NamedGenerator | InnerGenerator | None = None
        if method.generator and (path := changed.pop("generator", None)):
            self.generator = NamedGenerator(
                method.generator, path, self.data, data_origin, planned.get("generator"), self.allow
            )
            if "generator" not in planned:
                data_origin = replace(data_origin, generator_weights=fingerprint(RunFolder(path).weights))
            if (maker := origin_name(self.generator.record, problem)) != method.generator:
                run_terms["generator"] = maker
        elif method.generator:
            self.generator = InnerGenerator(method.generator, self.data, self.seed, self.settings, self.request.repeats)
        if self.request.spec.redraw_nuisance and (frozen or (self.config.encoder and not self.config.fine_tune)):
            raise InputError("Features of a frozen trunk or encoder are computed once, so no nuisance can be redrawn.")
        if frozen and method.works_through_trunk:
            raise InputError(f"{name} works by changing the trunk, so with freeze_trunk it would be plain ERM.")
        if ":" in (self.config.model or ""):
            resolve("model", str(self.config.model))
        if self.config.checkpoint == "val-accuracy-mi" and Need.TARGET not in method.needs:
            raise InputError(
                f"The checkpoint rule val-accuracy-mi is for heads trained on target data, not for {name}."
            )
        used = {side for side, need in SIDE_NEEDS.items() if need in (*method.needs, *method.uses)}
        self.record = RunRecord(
            kind=Kind.SUPERVISED, method=name, problem=problem, seed=self.seed, config=plain(asdict(self.config)),
            data=data_origin, variant=variant_text(changed | run_terms | self.request.variant(used)),
            fingerprints=self.request.fingerprints | revision_fingerprints(name),
        )  # fmt: skip

    def run(self, folder: RunFolder, device: torch.device, report: Reporter) -> None:
        if device.type == "cuda":
            device = worthwhile(device, self._multiply_adds())
        with seeded(self.record.seed, device):
            self._run(folder, device, report)

    def _multiply_adds(self) -> float:
        """Count the work in the hidden layers of an MLP. Any other model is taken to be large."""
        config, raw = self.config, self.request.clean[0].train.inputs
        are_vectors = isinstance(raw, Table) or (isinstance(raw, Arrays) and raw.read([0]).ndim == 2)
        if config.encoder or config.model not in (None, "mlp") or not are_vectors:
            return math.inf
        return (len(raw) if config.full_batch else config.batch_size) * sum(a * b for a, b in pairwise(config.hidden))

    def _run(self, folder: RunFolder, device: torch.device, report: Reporter) -> None:
        self.record = continued_record(self.record, folder)
        config, record, side = self.config, self.record, self.request.side
        problem, spec = self.request.load(config)
        check_needs(record.method, self.method.needs, config.checkpoint, problem, self.request.offered)
        classes = [NUMBER] if spec.regression else classes_of(problem.train.labels, spec.rename.values())
        preparation, start, earlier_labels = self._preparation(problem, spec, classes, device)
        reader = Reader(spec, preparation.columns)
        if "target" in side:
            problem = replace(problem, target=reader.read(side["target"]).inputs)
        elif spec.target_corruption and spec.leave_out is None:
            target = corrupted_target(problem.validation, spec.target_corruption, InputSpace(preparation))
            problem = replace(problem, target=target)
        if self.generator:
            self.generator.check(problem.train.inputs, preparation, record.method)
        data = training_data(problem, classes, preparation, device)
        if Need.TARGET in (*self.method.needs, *self.method.uses) and problem.target is not None:
            data = replace(data, target=preparation.transform(problem.target, device, reader.notes, reused=True))
        clean = self.request.clean[0]
        seen_rows = [(TRAINING, training_sketch(clean, preparation.columns)), *self._inherited(clean, reader.notes)]
        if Need.TARGET_LABELS in self.method.needs:
            labelled = self._labelled(problem, reader, classes, preparation.columns)
            data = replace(data, labelled=rows_of(labelled, classes, preparation, device))
            if "labelled" in side:
                seen_rows.append((LABELLED, Sketch.of([labelled], preparation.columns)))
        for giveaway in find_giveaways(problem.train):
            reader.notes.append(giveaway.note(used=giveaway.columns[0] in preparation.columns))
        if Need.OUTLIERS in self.method.needs:
            outliers = read_outliers(side["exposure"], reader, preparation)
            data = replace(data, outliers=preparation.transform(outliers, device, reused=True))
            if not is_builtin(side["exposure"]):
                seen_rows.append((EXPOSURE, Sketch.of([Examples(outliers)], preparation.columns)))
        for name in (name for name in side if name != "target" and SIDE_NEEDS[name] not in self.method.needs):
            reader.notes.append(f"{record.method} does not use --{name}.")
        worlds = worlds_of(problem)
        for part in (part for world in worlds.values() for part in (world.probe, world.score)):
            preparation.transform(part.inputs, device, reused=True)  # a bad row is refused now, not after training

        frozen = start if config.freeze_trunk else None
        new_network = self._networks(data, preparation, start)
        notes = [*self.notes, *problem.notes, *(preparation.table.notes if preparation.table else ()), *reader.notes]
        if issubclass(self.method, PortfolioMethod):
            deadline = time.monotonic() + getattr(config, "time_budget", math.inf)
            is_experiment = self.request.builtin or problem.shifts or spec.long_tail or spec.nuisance
            learns_test = self.method.learns_test and not is_experiment and problem.test.part is None
            task = Task(problem, spec, classes, preparation, data, new_network, record.seed, deadline, learns_test)
            network = train_portfolio(self.method.plan(config, task), task, report, notes)
            if network.learnt_test:
                seen_rows[0] = TRAINING, training_sketch(clean, preparation.columns, with_test=True)
            folder.summary.unlink(missing_ok=True)
            write_arrays(folder.checkpoint, {}, {})  # so that a run that is cut short while saving starts again
            folder.write_record(record)
            write_seen(folder, seen_rows)
            portfolio = PortfolioSaver(problem, worlds, preparation, spec, classes, data, network)
            self._inspect(portfolio, folder)
            return portfolio.save(folder, 0, 0.0, notes)
        data = frozen.features_of(data) if frozen else data
        defences = partial(defend, space=InputSpace(preparation))
        trainer = SupervisedTrainer(self.method, config, data, new_network, record.seed, defences)
        saver = NetworkSaver(problem, worlds, preparation, spec, classes, data, trainer, frozen, earlier_labels)
        if config.adapt:
            norms_of(saver.heads().network, config.adapt)
        if self.generator:
            if not folder.record.exists():  # it marks the folder as a run's, should the generator be cut short
                folder.write_record(record)
            trainer.method.data = replace(trainer.method.data, generator=self.generator.ready(folder, device, report))

        def on_start() -> None:
            for step, snapshot in folder.snapshots().items():
                if step > trainer.spent:  # an interrupted run took it after its last checkpoint
                    shutil.rmtree(snapshot.path)
            write_seen(folder, seen_rows)

        fit(trainer, folder, record, report, on_start=on_start, on_advance=partial(_snapshot_if_due, saver, folder))

        score = trainer.conclude()
        self._inspect(saver, folder, [] if spec.regression else trainer.method.panels(classes))
        saver.save(folder, trainer.state.best_step, score, notes + trainer.method.notes())

    def _inspect(self, saver: Saver, folder: RunFolder, panels: Sequence[Panel] = ()) -> None:
        """Save what classifiers look at and get wrong, after the method's own `panels`."""
        if saver.spec.regression:
            return
        problem, heads = saver.problem, saver.heads()
        shown = (problem.validation.inputs, "validation") if problem.target is None else (problem.target, "target")
        first = (heads.settled() if heads.predicts_by_default else heads[0]).for_test_rows
        panels = [*panels, *inspect(heads, *shown), *worst_examples(first, problem.test, "held-out rows")]
        panels = panels if keeps_examples(self.record) else without_examples(panels)
        write_json(folder.inspection, list(map(panel_to_json, panels)), indent=None)

    def _inherited(self, problem: Problem, notes: list[str]) -> list[SeenRows]:
        """Return the rows that the warm start and the generator learnt from. None of them may be scored."""
        inherited_rows = []
        for setting, role in zip(RUN_SETTINGS, ("run to start from", "generator"), strict=True):
            if not (path := getattr(self.config, setting, None)):
                continue
            same_split = same_rows(self.record, RunFolder(path).read_record())
            seen = [rows for rows in seen_by(RunFolder(path)) if not (same_split and rows.use == TRAINING)]
            notes += check_not_scored(seen, _scored(problem), role)
            inherited_rows += [SeenRows(ORIGIN, sketch) for _, sketch in seen]
        return inherited_rows

    def _preparation(
        self, problem: Problem, spec: DataSpec, classes: list[str], device: torch.device
    ) -> tuple[Preparation, WarmStart | None, int]:
        """Return the preprocessing, the warm start if any, and the number of target labels that went into it."""
        raw = problem.train.inputs
        if not self.config.start_from:
            keep_rare = self.config.keep_rare_values or holds_rare_values(self.record)
            subjects = None if problem.train.subject is None else problem.train.subject.codes
            return Preparation.fit(raw, spec, replace(self.config, keep_rare_values=keep_rare), subjects), None, 0
        folder = RunFolder(self.config.start_from)
        origin = open_finished(folder, record := folder.read_record()).to(device)
        preparation = replace(origin.preparation, config=self.config)
        if isinstance(raw, Table) and (unused := raw.without(list(filter(raw.has, preparation.columns))).names):
            problem.notes.append(f"The run that it started from does not read {', '.join(map(repr, unused[:10]))}.")
        assert origin.summary is not None
        if spent := labels_spent(record, origin.summary):
            problem.notes.append(f"The run that it started from had spent {spent:,} target labels.")
        return preparation, WarmStart(origin, classes, self.method.keeps_head), spent

    def _networks(
        self, data: TrainingData, preparation: Preparation, start: WarmStart | None
    ) -> Callable[[int, int], Network]:
        device = data.train.y.device

        def keep_anchors(members: Sequence[Member]) -> None:
            for member in members if self.config.anchors else ():
                member.keep_anchors(data.train.x[torch.randperm(len(data.train), device=device)[:MAX_BLENDED]])

        keep_anchors([start.member] if start else [])
        if start and self.config.freeze_trunk:
            return lambda members, heads: start.heads_alone(members, heads).to(device)
        sample = None if start else data.train.x[_spread(len(data.train), data.train.x[:1].numel()).to(device)]

        def new_network(members: int, heads: int) -> Network:
            network = make_network(self.config, lambda: preparation.stem(sample), data.classes, members, heads)
            keep_anchors(network.to(device).members)
            return start.adopt(network) if start else network

        return new_network

    def _labelled(self, problem: Problem, reader: Reader, classes: list[str], columns: list[str]) -> Examples:
        """Return the labelled target rows, which are never scored. With a budget, they are the random selector's."""
        count = getattr(self.config, "labels", None)
        if "labelled" in self.request.side:
            examples = reader.labelled(source := self.request.side["labelled"])
            together = LabelledRows.of(examples, [reader.table], reader).together()
            rows = np.arange(len(examples)) if count is None else split_world_rows(examples, 0, together=together)[1]
            usable = _new_labelled(self.request.clean[0], examples, columns, name_of(source), reader.notes)
            if not usable[rows].any():
                raise InputError(f"{name_of(source)} has too few rows that are not in --data.")
            pools = [examples.take(rows[usable[rows]])]
        else:
            pools = [shift.world(level).probe for shift in problem.shifts.values() for level in shift.levels]
            count = count or LABEL_BUDGET
        if count:
            asked = [Random(np.ones((1, len(pool), 1)), count, seed=(0, self.record.seed)).questions for pool in pools]
            pools = [pool.take(np.array(rows)) for pool, rows in zip(pools, asked, strict=True)]
        examples = concat(pools)
        if strangers := [name for name in examples.labels.among(classes).present() if name not in classes]:
            raise InputError(f"The labelled rows have the class {strangers[0]!r}, which the training rows lack.")
        return examples


def _scored(problem: Problem) -> list[Examples]:
    return [world.score for world in worlds_of(problem).values()]


def _new_labelled(problem: Problem, examples: Examples, columns: list[str], name: str, notes: list[str]) -> np.ndarray:
    """Whether each of the --labelled rows may be trained on: it is neither a training row nor one that is scored."""
    sketches = [training_sketch(problem, columns), *(Sketch.of([part], columns) for part in _scored(problem))]
    known = np.any(
        [np.zeros(len(examples), bool), *(sketch.matches(examples) for sketch in sketches if sketch)], axis=0
    )
    cause = f"{known.sum():,} of the {len(known):,} rows of {name} are among the training or the scored rows of --data"
    if known.mean() > 0.5:
        raise InputError(f"{cause}. Give --labelled rows from elsewhere.")
    if known.any():
        notes.append(f"{cause}, and are left out of --labelled.")
    return ~known


def _by_loss(config: TrainConfig) -> TrainConfig:
    """Choose checkpoints by the loss, since regression has no accuracy."""
    return replace(config, checkpoint="val-loss") if config.checkpoint in ("val-accuracy", "val-balanced") else config


def _for_regression(name: str, method: type[Method], config: TrainConfig) -> TrainConfig:
    if not method.regresses:
        able = [other for other in SUPERVISED_METHODS if SUPERVISED_METHODS[other].regresses]
        raise InputError(f"{name} needs classes. With --regression, choose from: {', '.join(able)}.")
    for setting in ("adversarial", "adapt", "augment"):
        if getattr(config, setting):
            raise InputError(f"--{setting} is for labels that are classes.")
    return _by_loss(config)


def _snapshot_if_due(saver: NetworkSaver, folder: RunFolder) -> None:
    trainer = saver.trainer
    step, every = trainer.spent, trainer.config.snapshot_every
    if not every or step % every or step <= max(trainer.landmarks):
        return
    record, snapshot = folder.read_record(), folder.snapshot(step)
    config = record.config | {"checkpoint": "last"}
    snapshot.write_record(replace(record, variant=f"{record.variant} step={step}".strip(), config=config))
    saver.save(snapshot, step, validate("last", trainer.method.model, trainer.data)["score"])


def _spread(rows: int, size: int) -> torch.Tensor:
    """Pick the rows on which to standardise inputs of that `size`: all of them, or about 16 million numbers' worth."""
    return torch.arange(0, rows, max(1, rows * size // 2**24))
