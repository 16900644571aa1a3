"""The rules by which a run chooses its weights. None sees a label from a shifted world."""

import math

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, one_hot

from smerl.classifiers.data.inputs import Subset
from smerl.classifiers.method import Rows, TrainingData, outputs
from smerl.classifiers.methods.diversity.divdis import mutual_information
from smerl.classifiers.methods.diversity.head_checks import are_different_rules, split_target
from smerl.classifiers.training.models.networks import Network

MOST_TARGET_ROWS = 2048
DIVERSITY_RULE = "val-accuracy-mi"
COLLAPSE_PENALTY = 2
"""It puts every checkpoint with collapsed heads below every other, since the rest of the score lies within ±1."""


def _by(ids: Tensor, right: Tensor) -> Tensor:
    """Accuracy on each id that occurs: (candidates, ids)."""
    counts = torch.bincount(ids)
    return (right.new_zeros(len(right), len(counts)).index_add_(1, ids, right) / counts)[:, counts > 0]


def measure(model: Network, rows: Rows) -> dict[str, Tensor]:
    """For each candidate."""
    return measure_logits(outputs(model, rows.x), rows)


def measure_logits(logits: Tensor, rows: Rows) -> dict[str, Tensor]:
    if rows.y.is_floating_point():
        errors = (logits.mean(0).T - rows.y).double().square()
        return {"loss": errors.mean(1), "worst_group_loss": _by(rows.group, errors).amax(1)}
    right = (logits.argmax(-1) == rows.y).double()
    return {
        "loss": torch.stack([cross_entropy(own, rows.y, ignore_index=-1) for own in logits]).double(),
        "accuracy": right.mean(1),
        "balanced_accuracy": _by(rows.y + 1, right).mean(1),
        "worst_group_accuracy": _by(rows.group, right).amin(1),
    }


def target_predictions(model: Network, data: TrainingData) -> Tensor:
    """On rows spread evenly through the target data."""
    assert data.target is not None
    rows = torch.arange(0, len(data.target), math.ceil(len(data.target) / MOST_TARGET_ROWS), device=data.train.y.device)
    return outputs(model, Subset(data.target, rows)).argmax(-1)


def _diversity(model: Network, data: TrainingData, validation_logits: Tensor) -> dict[str, float]:
    assert data.target is not None
    trained_on, held_back = (
        outputs(model, Subset(data.target, rows[:MOST_TARGET_ROWS])).softmax(-1)
        for rows in split_target(len(data.target), data.train.y.device)
    )
    # Of the predicted classes: the probabilities of heads that are merely unsure share nothing either.
    predicted = one_hot(trained_on.argmax(-1), data.classes).float()
    return {
        "mutual_information": float(mutual_information(predicted)) / math.log(data.classes),
        "collapsed": float(not are_different_rules(validation_logits.softmax(-1), trained_on, held_back)),
    }


def validate(rule: str, model: Network, data: TrainingData) -> dict[str, float]:
    """Means over the candidates. The rule keeps the weights with the highest `score`."""
    logits = outputs(model, data.validation.x)
    found = {name: float(values.mean()) for name, values in measure_logits(logits, data.validation).items()}
    if rule == "val-loss" or "accuracy" not in found:
        return found | {"score": -found["worst_group_loss" if rule == "val-worst-group" else "loss"]}
    score = found[
        {"val-balanced": "balanced_accuracy", "val-worst-group": "worst_group_accuracy"}.get(rule, "accuracy")
    ]
    if rule == DIVERSITY_RULE:
        found |= _diversity(model, data, logits)
        score -= found["mutual_information"] + COLLAPSE_PENALTY * found["collapsed"]
    return found | {"score": score - 1e-6 * found["loss"]}  # the loss breaks ties
