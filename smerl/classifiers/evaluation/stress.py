"""The part of an evaluation that runs the model on rows again: shifts with levels, detectors, calibration, styles."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from smerl.classifiers.candidates import Classifiers
from smerl.classifiers.data.examples import WorldData
from smerl.classifiers.data.problems import names_of_sources
from smerl.classifiers.detection.attributes import read_attributes
from smerl.classifiers.detection.detector import Context
from smerl.classifiers.detection.outliers import read_outliers
from smerl.classifiers.detection.registry import detectors_for
from smerl.classifiers.detection.suite import DetectorOutputs, DetectorSuite
from smerl.classifiers.evaluation.by_size import by_size
from smerl.classifiers.evaluation.evaluated_run import EvaluatedRun
from smerl.classifiers.evaluation.inspection import worst_examples
from smerl.classifiers.evaluation.trial import SupervisedTrial, pooled
from smerl.classifiers.generators.run import check_shape, open_generator
from smerl.classifiers.generators.styles import under_styles
from smerl.classifiers.generators.translator import Translator
from smerl.classifiers.loading import open_finished
from smerl.classifiers.shifts.attacks import Attack
from smerl.classifiers.shifts.label_shift.class_priors import corrected_accuracies
from smerl.classifiers.shifts.long_tail import label_shifted
from smerl.classifiers.shifts.space import InputSpace
from smerl.classifiers.shifts.stresses import LABEL_SHIFT, Stress, attacked, corrupted, fitted, target_of
from smerl.errors import InputError
from smerl.harness.config import EvaluationConfig
from smerl.harness.panels import Panel
from smerl.harness.results import UNSHIFTED
from smerl.learning.devices import seeded
from smerl.runs.folder import RunFolder
from smerl.runs.opening import open_record
from smerl.runs.record import Kind


class Pictured(NamedTuple):
    """The head that does best on a world's probes."""

    accuracy: float
    name: str
    head: int
    world: WorldData
    seen: DetectorOutputs | None


class StressEvaluation:
    """Building it checks the request. Stresses act on the `given` worlds or, without any, on the held-out rows."""

    def __init__(
        self, subject: EvaluatedRun, protocol: EvaluationConfig, stresses: list[Stress], given: Mapping[str, WorldData]
    ) -> None:
        self.subject, self.protocol, self.heads, self.given = subject, protocol, subject.heads, given
        self.space = InputSpace(self.heads.preparation)
        self.stresses, names = fitted(stresses, self.space), protocol.detectors
        self.detectors = None if names is None else detectors_for(names, self.heads, protocol.attributes)
        if not subject.differentiable and (
            needy := [own.name for own in stresses if own.attack and own.name != "square"]
        ):
            raise InputError(f"{needy[0]} needs gradients, and the model gives none. The attack square needs none.")
        self.sources = {own.name: self._source(own.attack) for own in self.stresses if own.attack}
        self.bases = {f"{name}+": own for name, own in given.items()} or ({"": subject.world()} if stresses else {})
        self.count = len(self.bases) * sum(len(own.levels) for own in self.stresses)
        self.is_work = bool(self.count) or names is not None
        if protocol.attributes:
            read_attributes(protocol.attributes, self.heads.names, self.heads.spec.rename)
        reader = self.heads.reader(dict(protocol.data_options or {}))
        found = (read_outliers(source, reader, self.heads.preparation) for source in protocol.outliers)
        self.outliers = dict(zip(names_of_sources(protocol.outliers), found, strict=True))
        for raw in self.outliers.values():
            self.heads.probabilities(raw.take(np.arange(1)))  # refuses inputs of another kind
        self.validation = None if names is None else subject.world().probe
        self.translator = (
            open_generator(protocol.translator, "translator", protocol.allow) if protocol.translator else None
        )
        if self.translator:
            check_shape(self.translator, self.heads.preparation)
        self.styles: list[Panel] = []
        self.pictured: dict[bool, Pictured] = {}
        """The unshifted world under False, and the worst of the others under True."""

    def _source(self, attack: Attack) -> Classifiers | None:
        target_of(attack, self.heads.names)
        if attack.source is None:
            return None
        record = open_record(attack.source, self.protocol.allow)
        misuse = f"{attack.source} holds policies, and the source of an attack is a classifier."
        record.require(Kind.SUPERVISED, otherwise=misuse)
        other = open_finished(RunFolder(attack.source), record)
        other.check_settled()
        ours, theirs = (
            (
                own.names,
                own.preparation.shape,
                own.preparation.divisor,
                own.preparation.table and own.preparation.to_json(),
            )
            for own in (self.heads, other)
        )
        if ours != theirs:
            raise InputError(f"{attack.source} has other classes or inputs, so its attack cannot be transferred.")
        return other

    @cached_property
    def watch(self) -> DetectorSuite | None:
        if self.detectors is None or self.validation is None:
            return None
        context = Context.of(self.heads, self.subject.problem.train, self.protocol.attributes, self.protocol.text_model)
        return DetectorSuite(context, self.validation, self.detectors, self.subject.stored[0].probabilities)

    def trials(self, stored: Iterable[Any]) -> Iterator[Any]:
        """Those that there are already, then the stresses', each with its accuracy by class size."""
        for trial in self._trials(stored):
            if isinstance(trial, SupervisedTrial) and self.heads.summary:
                labels, sizes = trial.slices["class"].codes, self.heads.summary.class_rows
                trial = trial.with_measured(by_size("accuracy", trial.predicted == labels, labels, sizes))
            yield trial

    def _trials(self, stored: Iterable[Any]) -> Iterator[Any]:
        """Those that there are already, with the detectors' scores; then the stresses'."""
        for trial in stored:
            if self.watch:
                trial = self._watched(
                    trial, self.given.get(trial.shift) or self.subject.world(trial.shift, trial.level)
                )
            yield self._restyled(trial, self.translator) if self.translator and trial.shift == UNSHIFTED else trial
        for prefix, base in self.bases.items():
            for stress in self.stresses:
                for level in stress.levels:
                    key = prefix + stress.name, level, stress.unit(self.space)
                    if stress.attack:
                        yield self._attacked(base, stress.attack, self.sources[stress.name], key)
                    elif stress.name == LABEL_SHIFT:
                        world = label_shifted(base, self.heads.names, level, self.protocol.seed)
                        yield self._corrected(self._watched(self.subject.trial(world, *key), world), world)
                    else:
                        world = corrupted(base, stress.name, int(level), self.space, self.protocol.seed)
                        yield self._watched(self.subject.trial(world, *key), world)

    def _corrected(self, trial: SupervisedTrial, world: WorldData) -> SupervisedTrial:
        """With the accuracy under each way to correct for the class mix."""
        return trial.with_measured(corrected_accuracies(self.subject, world.score.inputs, trial.slices["class"].codes))

    def _restyled(self, trial: SupervisedTrial, translator: Translator) -> SupervisedTrial:
        with seeded(self.protocol.seed, self.heads.device):
            self.styles, measured = under_styles(self.heads, translator, self.subject.world())
        return trial.with_measured(measured)

    def _attacked(
        self, base: WorldData, attack: Attack, source: Classifiers | None, key: tuple[str, float, str]
    ) -> Any:
        """Each head meets an attack on itself, unless all meet the source's."""
        parts = []
        for number, victim in enumerate(self.heads if source is None else [source]):
            world = attacked(base, attack, key[1], victim, self.protocol.seed)
            own = slice(number, number + 1) if source is None else slice(None)
            parts.append([self._watched(self.subject.trial(world, *key), world, range(len(self.heads))[own])[own]])
        [trial] = pooled(parts, self.heads.default)
        target = target_of(attack, self.heads.names)
        if target is not None and (others := trial.slices["class"].codes != target).any():
            hits = {"target_hit_rate": (trial.predicted[:, others] == target).mean(1)}
            trial = trial.with_measured(hits)
        cut = f"{len(world.score):,} of the {len(base.score):,} rows are attacked and scored."
        notes = [cut] * (len(world.score) < len(base.score))
        if self.heads.preparation.config.adapt:
            notes.append("The model adapts again after the attack, which an attacker who foresaw that could undo.")
        return replace(trial, notes=trial.notes + notes)

    def _watched(self, trial: Any, world: WorldData, among: Sequence[int] | None = None) -> Any:
        if not isinstance(trial, SupervisedTrial):
            return trial
        seen, plain, among = None, trial.shift == UNSHIFTED, among or range(len(self.heads))
        if self.watch:
            heads = self.heads.adapted_to(world.score.inputs, reused=True)
            seen = self.watch.see(heads, world.score)
            measured = self.watch.measure(seen)
            for title, raw in self.outliers.items() if plain else ():
                measured |= self.watch.against(heads, seen, raw, title)
            trial = trial.with_measured(measured)
        head = max(among, key=trial.probe(0).outcomes.mean(1).__getitem__)
        if self.heads.averaged and self.heads.default is not None:  # an ensemble is pictured by its mean
            if self.heads.default not in among:
                return trial
            head = self.heads.default
        accuracy = float((trial.predicted[head] == trial.slices["class"].codes).mean())
        if (not plain) not in self.pictured or accuracy < self.pictured[not plain].accuracy:
            name = "held-out rows" if plain else f"{trial.shift} {trial.level:g}" if trial.unit else trial.shift
            self.pictured[not plain] = Pictured(accuracy, name, head, world, seen)
        return trial

    def panels(self) -> list[Panel]:
        found = list(self.styles)
        for shifted, (_, name, head, world, seen) in self.pictured.items():
            if shifted:
                found += worst_examples(self.heads[head], world.score, name)
            if self.watch and seen:
                whose = f", {self.heads.titles[head] or f'head {head}'}" if len(self.heads) > 1 else ""
                found += self.watch.panels(seen, head, name + whose)
        self.pictured.clear()  # an evaluation keeps all its jobs, and attacked images are large
        return found
