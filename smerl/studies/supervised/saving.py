"""What a classifier's folder holds: weights, predictions on held-out rows, and a summary. A snapshot holds the same."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace

import numpy as np
import torch

from smerl.classifiers.assembly import units_of
from smerl.classifiers.candidates import Classifiers, Summary
from smerl.classifiers.checkpoints import measure, target_predictions
from smerl.classifiers.data.examples import Problem, World
from smerl.classifiers.data.spec import DataSpec
from smerl.classifiers.data.splits import MOST_PROBES
from smerl.classifiers.loop import Trainer
from smerl.classifiers.preparation import Preparation
from smerl.classifiers.regression.regressor import Regressor
from smerl.classifiers.regression.trial import RegressionTrial, write_regression_trials
from smerl.classifiers.starting import Start
from smerl.classifiers.tails.by_size import by_size, divergence
from smerl.classifiers.tails.nuisances import twins
from smerl.classifiers.trial import SupervisedTrial, write_trials
from smerl.harness.results import UNSHIFTED
from smerl.runs.files import write_json
from smerl.runs.folder import RunFolder

Worlds = dict[tuple[str, float, str], World]
"""By shift, level and unit."""
PLAIN = UNSHIFTED, 0.0, ""


def plain_world(problem: Problem) -> World:
    return World(problem.validation.some(MOST_PROBES), problem.test)


def worlds_of(problem: Problem) -> Worlds:
    worlds = {PLAIN: plain_world(problem)}
    return worlds | {(name, x, own.unit): own.world(x) for name, own in problem.shifts.items() for x in own.levels}


@dataclass(frozen=True)
class Saver:
    trainer: Trainer
    problem: Problem
    worlds: Worlds
    preparation: Preparation
    spec: DataSpec
    classes: list[str]
    frozen: Start | None
    """What the trainer's heads sit on, if it trains nothing else."""
    earlier_labels: int

    def heads(self) -> Classifiers:
        method = self.trainer.method
        network = self.frozen.on_trunk(method.model) if self.frozen else method.model
        parts = network, self.preparation, self.spec, self.classes
        if units := units_of(self.problem.train):
            return Regressor(*parts, heads=(0,), units=units)
        heads = tuple(range(math.prod(network.size)))
        return Classifiers(*parts, heads, method.averaged, self.problem.train.labels.text)

    def save(self, folder: RunFolder, step: int, score: float, notes: Sequence[str] = ()) -> None:
        """The summary comes last, since it marks the folder as finished."""
        heads = self.heads()
        heads.save(folder.weights)
        if isinstance(heads, Regressor):
            validation = heads.estimates(self.worlds[PLAIN].probe.inputs, reused=True)
            trials = [RegressionTrial.of(heads, validation, own, *key) for key, own in self.worlds.items()]
            write_regression_trials(folder.held_out, trials)
        else:
            plain, *shifted = (SupervisedTrial.of(heads, own, *key) for key, own in self.worlds.items())
            write_trials(folder.held_out, [replace(plain, measured=self._by_size(heads, plain)), *shifted])
        write_json(folder.summary, asdict(self._summary(step, score, list(notes))))

    def _by_size(self, heads: Classifiers, trial: SupervisedTrial) -> dict[str, np.ndarray]:
        labels, sizes = trial.slices["class"].codes, torch.bincount(self.trainer.data.train.y).tolist()
        found = by_size("accuracy", trial.predicted == labels, labels, sizes)
        if found and (twin := twins(raw := self.problem.test.inputs)):
            found |= by_size("nuisance_kl", divergence(*map(heads.probabilities, (raw, twin))), labels, sizes)
        return found

    def _summary(self, step: int, score: float, notes: list[str]) -> Summary:
        data, problem, model, disagreement = self.trainer.data, self.problem, self.trainer.method.model, None
        validation = {name: values.tolist() for name, values in measure(model, data.validation).items()}
        if problem.train.attribute is None:
            validation = {name: own for name, own in validation.items() if not name.startswith("worst_group")}
        if self.trainer.refitted:  # its accuracy on the validation rows would flatter it
            validation = {"worst_group_accuracy": [score]}
        if data.target is not None and math.prod(model.size) > 1:
            predicted = target_predictions(model, data)
            disagreement = float((predicted != predicted[0]).any(0).float().mean())
            if disagreement < 0.05:
                notes.append(
                    f"The heads differ on only {disagreement:.1%} of the target rows, so a choice can gain little."
                )
        rows = {"training": problem.train, "validation": problem.validation, "test": problem.test}
        weights = None if self.spec.regression else self.trainer.method.sampling()
        return Summary(
            rows={
                name: len(own)
                for name, own in (rows | {"target": data.target, "labelled": data.labelled}).items()
                if own is not None
            },
            class_rows=[] if self.spec.regression else torch.bincount(data.train.y).tolist(),
            step=step,
            validation_score=score,
            validation=validation,
            disagreement=disagreement,
            notes=list(dict.fromkeys(notes)),
            earlier_labels=self.earlier_labels,
            drawn=None
            if weights is None
            else (data.train.y.cpu().bincount(weights.cpu()) / float(weights.sum())).tolist(),
        )
