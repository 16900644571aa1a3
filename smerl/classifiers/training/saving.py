"""What a classifier's folder holds: weights, predictions on held-out rows, and a summary. A snapshot holds the same."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import torch

from smerl.classifiers.candidates import Classifiers, NetworkWithMean, SupervisedSummary
from smerl.classifiers.data.examples import Problem, WorldData
from smerl.classifiers.data.spec import DataSpec
from smerl.classifiers.data.splitting.splits import MOST_PROBES
from smerl.classifiers.evaluation.trial import SupervisedTrial, by_size, divergence, write_trials
from smerl.classifiers.method import TrainingData, outputs
from smerl.classifiers.regression.regressor import Regressor
from smerl.classifiers.regression.trial import RegressionTrial, write_regression_trials
from smerl.classifiers.shifts.label_shift.remix import input_profile
from smerl.classifiers.shifts.nuisances import twins
from smerl.classifiers.training.assembly import units_of
from smerl.classifiers.training.checkpoints import measure_logits, target_predictions
from smerl.classifiers.training.models.networks import Network
from smerl.classifiers.training.models.portfolio import Portfolio
from smerl.classifiers.training.preprocessing import Preparation
from smerl.classifiers.training.trainer import SupervisedTrainer
from smerl.classifiers.training.warm_start import WarmStart
from smerl.harness.results import UNSHIFTED
from smerl.runs.files import write_json
from smerl.runs.folder import RunFolder

Worlds = dict[tuple[str, float, str], WorldData]
"""The held-out data of each world, by its shift, level and unit."""
PLAIN = UNSHIFTED, 0.0, ""
COLLAPSED = (
    "DivDis found no second rule: at every checkpoint its heads gave up on the target rows, or differed there no more "
    "than on the source. So each head is a copy of the plain model. --checkpoint last keeps the heads as trained."
)


def plain_world(problem: Problem) -> WorldData:
    return WorldData(problem.validation.some(MOST_PROBES), problem.test)


def worlds_of(problem: Problem) -> Worlds:
    worlds = {PLAIN: plain_world(problem)}
    for name, shift in problem.shifts.items():
        worlds |= {(name, level, shift.unit): shift.world(level) for level in shift.levels}
    return worlds


@dataclass(frozen=True)
class Saver(ABC):
    problem: Problem
    worlds: Worlds
    preparation: Preparation
    spec: DataSpec
    classes: list[str]
    data: TrainingData

    @abstractmethod
    def heads(self) -> Classifiers:
        """Return the candidates as they now are."""

    @abstractmethod
    def _with_honest_probes(self, heads: Classifiers, trial: SupervisedTrial) -> SupervisedTrial:
        """Give the unshifted `trial` predictions on the validation rows that come from no fit to those rows."""

    @abstractmethod
    def _summary(self, step: int, score: float, notes: list[str]) -> SupervisedSummary: ...

    def save(self, folder: RunFolder, step: int, score: float, notes: Sequence[str] = ()) -> None:
        """Save the model as it is at `step`. The summary comes last, since it marks `folder` as finished."""
        heads = self.heads()
        if isinstance(heads, Regressor):
            heads = heads.with_intervals(self.problem.train, self.worlds[PLAIN].probe)
        self._stored(heads).save(folder.weights)
        heads = heads.for_test_rows
        if isinstance(heads, Regressor):
            validation = heads.before_refit.estimates(self.worlds[PLAIN].probe.inputs, reused=True)
            trials = [RegressionTrial.of(heads, validation, world, *key) for key, world in self.worlds.items()]
            write_regression_trials(folder.held_out, trials)
        else:
            plain, *shifted = (SupervisedTrial.of(heads, world, *key) for key, world in self.worlds.items())
            plain = self._with_honest_probes(heads, plain)
            write_trials(folder.held_out, [plain.with_measured(self._by_size(heads, plain)), *shifted])
        write_json(folder.summary, asdict(self._summary(step, score, list(notes))))

    def _stored(self, heads: Classifiers) -> Classifiers:
        return heads

    def _by_size(self, heads: Classifiers, trial: SupervisedTrial) -> dict[str, np.ndarray]:
        labels = trial.slices["class"].codes
        sizes = torch.bincount(self.data.train.y).tolist()
        metrics = by_size("accuracy", trial.predicted == labels, labels, sizes)
        if metrics and (twin := twins(raw := self.problem.test.inputs)):
            metrics |= by_size("nuisance_kl", divergence(*map(heads.probabilities, (raw, twin))), labels, sizes)
        return metrics

    def _validation(self, measured: dict[str, torch.Tensor]) -> dict[str, list[float]]:
        has_groups = self.problem.train.attribute is not None
        return {name: x.tolist() for name, x in measured.items() if has_groups or not name.startswith("worst_group")}

    def _summarised(self, notes: list[str], **details: Any) -> SupervisedSummary:
        data, problem = self.data, self.problem
        splits = {"training": problem.train, "validation": problem.validation, "test": problem.test}
        parts = splits | {"target": data.target, "labelled": data.labelled}
        return SupervisedSummary(
            rows={name: len(part) for name, part in parts.items() if part is not None},
            class_rows=[] if self.spec.regression else torch.bincount(data.train.y).tolist(),
            notes=list(dict.fromkeys(notes)),
            input_profile=None if self.spec.regression else input_profile(self.heads(), self.worlds[PLAIN].probe),
            **details,
        )


@dataclass(frozen=True)
class PortfolioSaver(Saver):
    """Saves unlike candidates, some of which have been refitted on the validation rows."""

    network: Portfolio

    def heads(self) -> Classifiers:
        parts = self.network, self.preparation, self.spec, self.classes, tuple(range(self.network.size[0]))
        if units := units_of(self.problem.train):
            return Regressor(*parts, units=units)
        return Classifiers(*parts, label_type=self.problem.train.labels.label_type)

    def _with_honest_probes(self, heads: Classifiers, trial: SupervisedTrial) -> SupervisedTrial:
        return replace(trial, probabilities=heads.before_refit.probabilities(self.worlds[PLAIN].probe.inputs))

    def _summary(self, step: int, score: float, notes: list[str]) -> SupervisedSummary:
        network, rows = self.network, self.data.validation
        each = [measure_logits(logits[None], rows) for logits in outputs(network.before_refit(), rows.x)]
        validation = self._validation({name: torch.cat([measured[name] for measured in each]) for name in each[0]})
        score = (
            -validation["loss"][network.default] if self.spec.regression else validation["accuracy"][network.default]
        )
        return self._summarised(
            notes, step=step, validation_score=score, validation=validation, cross_fitted=bool(network.unrefitted),
        )  # fmt: skip


@dataclass(frozen=True)
class NetworkSaver(Saver):
    """Saves the network that a trainer holds."""

    trainer: SupervisedTrainer
    frozen: WarmStart | None
    """The frozen trunk that the trainer's heads sit on, if there is one."""
    earlier_labels: int

    def _with_mean(self, network: Network) -> Network:
        """An ensemble of classifiers offers its mean as a candidate."""
        if self.trainer.method.averaged and not self.spec.regression:
            return NetworkWithMean(network.members).train(network.training)
        return network

    def _trained(self) -> Network:
        """Return the method's network and, once training has ended, the plain model after it."""
        network, plain = self.trainer.method.model, self.trainer.plain
        return Network([*network.members, plain.method.member]) if plain and self.trainer.concluded else network

    def heads(self) -> Classifiers:
        method = self.trainer.method
        network = self._with_mean(self.frozen.on_trunk(self._trained()) if self.frozen else self._trained())
        parts = network, self.preparation, self.spec, self.classes
        if units := units_of(self.problem.train):
            regressor = Regressor(*parts, heads=(0,), units=units)
            return regressor.with_fallback(self.problem.train, self.problem.validation)
        count = math.prod(method.model.size)
        plain = count if self.trainer.plain and self.trainer.concluded else None
        heads = tuple(range(count + (plain is not None or method.averaged)))
        return Classifiers(*parts, heads, method.averaged, self.problem.train.labels.label_type, plain=plain)

    def _stored(self, heads: Classifiers) -> Classifiers:
        return replace(heads, plain=0) if self.trainer.method.is_plain and heads.network.size == (1, 1) else heads

    def _with_honest_probes(self, heads: Classifiers, trial: SupervisedTrial) -> SupervisedTrial:
        """The validation rows calibrate the head, so their predictions must not come from a fit to them."""
        if not self.trainer.refitted:
            return trial
        member = heads.network.members[0]
        inputs = self.preparation.transform(self.worlds[PLAIN].probe.inputs, heads.device, reused=True)
        logits = self.trainer.method.cross_fitted_logits(outputs(member, inputs, member.features, dim=0))
        return trial if logits is None else replace(trial, probabilities=logits.softmax(-1).cpu().numpy())

    def _summary(self, step: int, score: float, notes: list[str]) -> SupervisedSummary:
        data, model = self.data, self.trainer.method.model
        logits = outputs(self._with_mean(self._trained()), data.validation.x)
        cross_fitted = disagreement = drawn = None
        if self.trainer.refitted:
            member = self.trainer.method.member
            features = outputs(member, data.validation.x, member.features, dim=0)
            cross_fitted = self.trainer.method.cross_fitted_logits(features)
        measured = measure_logits(logits if cross_fitted is None else cross_fitted, data.validation)
        validation = self._validation(measured)
        if self.trainer.refitted and cross_fitted is None:  # its accuracy on the validation rows would flatter it
            validation = {"worst_group_accuracy": [score]}
        if self.trainer.collapsed:
            notes.append(COLLAPSED)
        elif data.target is not None and math.prod(model.size) > 1:
            predicted = target_predictions(model, data)
            disagreement = float((predicted != predicted[0]).any(0).float().mean())
            if disagreement < 0.05:
                notes.append(
                    f"The heads differ on only {disagreement:.1%} of the target rows, so a choice can gain little."
                )
        if not self.spec.regression and (weights := self.trainer.method.draw_weights()) is not None:
            drawn = (data.train.y.cpu().bincount(weights.cpu()) / float(weights.sum())).tolist()
        return self._summarised(
            notes, step=step, validation_score=score, validation=validation, disagreement=disagreement,
            earlier_labels=self.earlier_labels, cross_fitted=cross_fitted is not None, drawn=drawn,
        )  # fmt: skip
