"""The part of an evaluation that runs the model on rows again: shifts with levels, detectors, calibration, styles."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain, product
from typing import Any, NamedTuple

import numpy as np

from smerl.classifiers.candidates import Classifiers
from smerl.classifiers.data.examples import WorldData
from smerl.classifiers.data.problems import names_of_sources
from smerl.classifiers.detection.detector import Context, detectors_for
from smerl.classifiers.detection.outliers import read_outliers
from smerl.classifiers.detection.prime import read_attributes
from smerl.classifiers.detection.suite import DetectorOutputs, DetectorSuite
from smerl.classifiers.evaluation.evaluated_run import EvaluatedRun
from smerl.classifiers.evaluation.inspection import worst_examples
from smerl.classifiers.evaluation.trial import SupervisedTrial, by_size, pooled
from smerl.classifiers.generators.run import check_shape, open_generator
from smerl.classifiers.generators.styles import under_styles
from smerl.classifiers.loading import open_finished
from smerl.classifiers.shifts.attacks import Attack
from smerl.classifiers.shifts.space import InputSpace
from smerl.classifiers.shifts.sweeps import Stress, fitted_to
from smerl.classifiers.training.models.portfolio import family_of
from smerl.errors import InputError
from smerl.harness.config import EvaluationConfig
from smerl.harness.panels import Panel
from smerl.harness.results import UNSHIFTED
from smerl.learning.devices import seeded
from smerl.runs.folder import RunFolder
from smerl.runs.opening import open_record
from smerl.runs.record import Kind


class PicturedHead(NamedTuple):
    """The head that does best on a world's probes, whose mistakes the report may show."""

    accuracy: float
    world_name: str
    head: int
    world: WorldData
    detector_outputs: DetectorOutputs | None


class StressEvaluation:
    """Makes the trials under `stresses`, and adds detectors and styles to all trials. Building it checks the request.

    The stresses act on `data_worlds`, which the user gave by name, or else on the run's held-out rows.
    """

    def __init__(
        self, run: EvaluatedRun, config: EvaluationConfig, stresses: list[Stress], data_worlds: Mapping[str, WorldData]
    ) -> None:
        self.run = run
        self.config = config
        self.heads = run.heads
        self.data_worlds = data_worlds
        self.space = InputSpace(self.heads.preparation)
        self.stresses = fitted_to(self.space, stresses)
        self.sources = {stress.name: self._source(stress.name, stress.attack) for stress in stresses if stress.attack}
        self.bases = {f"{name}+": world for name, world in data_worlds.items()}
        self.on_validation = not data_worlds
        """Whether the stressed probes are validation rows, on which trees and linear models have been refitted."""
        if stresses and not data_worlds:
            self.bases = {"": run.world()}
        self.count = len(self.bases) * sum(len(stress.shifts) for stress in self.stresses)

        detects = config.detectors is not None
        self.is_work = bool(self.count) or detects
        self.detectors = detectors_for(config.detectors or [], self.heads, config.attributes) if detects else None
        self.validation = run.world().probe if detects else None
        if config.attributes:
            read_attributes(config.attributes, self.heads.names, self.heads.spec.rename)
        reader = self.heads.reader(dict(config.data_options or {}))
        outliers = (read_outliers(source, reader, self.heads.preparation) for source in config.outliers)
        self.outliers = dict(zip(names_of_sources(config.outliers), outliers, strict=True))
        for raw in self.outliers.values():
            self.heads.probabilities(raw.take(np.arange(1)))  # refuses inputs of another kind

        self.translator = open_generator(config.translator, "translator", config.allow) if config.translator else None
        if self.translator:
            check_shape(self.translator, self.heads.preparation)
        self.styles: list[Panel] = []
        self.pictured: dict[bool, PicturedHead] = {}
        """By whether the world is shifted: the unshifted world's head, and that of the worst shifted one."""

    def _source(self, name: str, attack: Attack) -> Classifiers | None:
        """Check `attack`, and open the run that it is made against, if that is another."""
        if attack.needs_gradients and not self.run.differentiable:
            raise InputError(f"{name} needs gradients, and the model gives none. The attack square needs none.")
        attack.target_among(self.heads.names)
        if attack.source is None:
            _check_gradients(name, attack, self.heads)
            return None
        record = open_record(attack.source, self.config.allow)
        misuse = f"{attack.source} holds policies, and the source of an attack is a classifier."
        record.require(Kind.SUPERVISED, otherwise=misuse)
        source = open_finished(RunFolder(attack.source), record)
        source = source.settled()
        if _classes_and_inputs(source) != _classes_and_inputs(self.heads):
            raise InputError(f"{attack.source} has other classes or inputs, so its attack cannot be transferred.")
        _check_gradients(name, attack, source)
        return source

    @cached_property
    def suite(self) -> DetectorSuite | None:
        """The fitted detectors, if any were asked for."""
        if self.detectors is None or self.validation is None:
            return None
        context = Context.of(self.heads, self.run.problem.train, self.config.attributes, self.config.text_model)
        return DetectorSuite(context, self.validation, self.detectors, self.run.stored[0].probabilities)

    def trials(self, stored: Iterable[Any]) -> Iterator[Any]:
        """The `stored` trials and then those under stress, each with its accuracy by class size."""
        for trial in chain(map(self._extended, stored), self._stressed_trials()):
            if isinstance(trial, SupervisedTrial) and self.heads.summary:
                labels, sizes = trial.slices["class"].codes, self.heads.summary.class_rows
                trial = trial.with_measured(by_size("accuracy", trial.predicted == labels, labels, sizes))
                trial = replace(trial, class_rows=sizes)
            yield trial

    def _extended(self, trial: Any) -> Any:
        """A stored trial, with the detectors' scores and the translator's styles."""
        if self.suite:
            world = self.data_worlds.get(trial.shift) or self.run.world(trial.shift, trial.level)
            trial = self._inspected(trial, world)
        if self.translator and trial.shift == UNSHIFTED:
            with seeded(self.config.seed, self.heads.device):
                self.styles, metrics = under_styles(self.heads.for_test_rows, self.translator, self.run.world())
            trial = trial.with_measured(metrics)
        return trial

    def _stressed_trials(self) -> Iterator[Any]:
        for (prefix, base), stress in product(self.bases.items(), self.stresses):
            for number, shift in enumerate(stress.fixed.values(), 1):
                base = shift.shifted(base, self.heads, self.config.seed + number)  # so that no two draw alike
            for level, shift in stress.shifts.items():
                key = prefix + stress.name, level, shift.unit_in(self.space)
                if isinstance(shift, Attack):
                    yield self._attacked(base, shift, self.sources[stress.name], key)
                    continue
                world = shift.shifted(base, self.heads, self.config.seed)
                trial = self.run.with_rows(self.run.trial(world, *key, self.on_validation), world, self.on_validation)
                trial = self._inspected(trial, world)
                if isinstance(trial, SupervisedTrial):
                    trial = trial.with_measured(shift.metrics(self.run, world, trial.slices["class"].codes))
                yield trial

    def _attacked(
        self, base: WorldData, attack: Attack, source: Classifiers | None, key: tuple[str, float, str]
    ) -> Any:
        """The trial in which each head meets an attack on itself, or all meet the attack on `source`."""
        parts = []
        for number, victim in enumerate(self.heads if source is None else [source]):
            world = attack.shifted(base, victim, self.config.seed)
            heads = slice(number, number + 1) if source is None else slice(None)
            trial = self.run.trial(world, *key, self.on_validation)
            parts.append([self._inspected(trial, world, range(len(self.heads))[heads])[heads]])
        [trial] = pooled(parts, self.heads.default)
        target = attack.target_among(self.heads.names)
        if target is not None and (others := trial.slices["class"].codes != target).any():
            trial = trial.with_measured({"target_hit_rate": (trial.predicted[:, others] == target).mean(1)})
        notes = []
        if len(world.score) < len(base.score):
            notes.append(f"{len(world.score):,} of the {len(base.score):,} rows are attacked and scored.")
        if self.heads.preparation.config.adapt:
            notes.append("The model adapts again after the attack, which an attacker who foresaw that could undo.")
        return replace(trial, notes=trial.notes + notes).with_rows(world, ())  # a refit would escape the attack

    def _inspected(self, trial: Any, world: WorldData, among: Sequence[int] | None = None) -> Any:
        """Add the detectors' scores to `trial`, and note its best head `among` those given for the pictures."""
        if not isinstance(trial, SupervisedTrial):
            return trial
        shifted = trial.shift != UNSHIFTED
        among = among or range(len(self.heads))
        outputs = None
        if self.suite:
            heads = self.run.heads_in(trial.shift).adapted_to(world.score.inputs, reused=True)
            outputs = self.suite.see(heads, world.score)
            metrics = self.suite.measure(outputs)
            for title, raw in () if shifted else self.outliers.items():
                metrics |= self.suite.against(heads, outputs, raw, title)
            trial = trial.with_measured(metrics)
        head = max(among, key=trial.probe(0).outcomes.mean(1).__getitem__)
        if self.heads.averaged and self.heads.default is not None:  # an ensemble is pictured by its mean
            if self.heads.default not in among:
                return trial
            head = self.heads.default
        accuracy = float((trial.predicted[head] == trial.slices["class"].codes).mean())
        if shifted not in self.pictured or accuracy < self.pictured[shifted].accuracy:
            name = f"{trial.shift} {trial.level:g}" if trial.unit else trial.shift
            self.pictured[shifted] = PicturedHead(accuracy, name if shifted else "held-out rows", head, world, outputs)
        return trial

    def panels(self) -> list[Panel]:
        """The report's pictures: styles, the surest mistakes in the worst world, and what the detectors found."""
        panels = list(self.styles)
        for shifted, (_, name, head, world, outputs) in self.pictured.items():
            if shifted:
                panels += worst_examples(self.heads[head], world.score, name)
            if self.suite and outputs:
                whose = f", {self.heads.titles[head] or f'head {head}'}" if len(self.heads) > 1 else ""
                panels += self.suite.panels(outputs, head, name + whose)
        self.pictured.clear()  # an evaluation keeps all its jobs, and attacked images are large
        return panels


def _check_gradients(name: str, attack: Attack, victims: Classifiers) -> None:
    members = (member for head in victims.heads for member, _ in victims.places(head))
    if attack.needs_gradients and "trees" in map(family_of, members):
        raise InputError(
            f"{name} follows gradients, which trees lack, so they would seem robust. Use the attack square."
        )


def _classes_and_inputs(model: Classifiers) -> tuple[Any, ...]:
    preparation = model.preparation
    return model.names, preparation.shape, preparation.divisor, preparation.table and preparation.to_json()
