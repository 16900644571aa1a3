"""How two sets of rows differ, and what a random split hides. A small random forest stands in for any model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.stats import chi2_contingency, mannwhitneyu
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GroupKFold
from sklearn.tree import DecisionTreeClassifier

from smerl.classifiers.data.examples import Examples
from smerl.classifiers.data.splitting.repeats import copies_in, joined
from smerl.errors import InputError

TREES, MOST_FOLDS, PAST_SHARE, MOST_COMPARED, FEWEST_ROWS = 50, 5, 0.7, 5000, 10

Fold = tuple[np.ndarray, np.ndarray]
"""The rows to train on, and those to score."""


@dataclass(frozen=True)
class Sample:
    examples: Examples
    x: np.ndarray
    """(rows, features)."""
    columns: Mapping[str, np.ndarray]
    """Parts of the inputs that a person can name, each (rows, features)."""
    halves: Fold
    """Whatever is fitted, a vocabulary too, sees only the first. Otherwise the old rows would look more familiar."""
    units: np.ndarray
    """For each row, a number that it shares with its copies and its subject's other rows. Tests count each once."""


@dataclass(frozen=True)
class Separation:
    """How well a model tells the new rows from the old, on rows that it did not learn from."""

    auc: float
    """0.5 is chance."""
    p: float
    """The chance of so high an AUC if both were drawn alike."""
    by_column: dict[str, float]
    """The AUC from each alone, highest first."""


@dataclass(frozen=True)
class LabelMix:
    classes: list[str]
    old: list[float]
    new: list[float]
    p: float
    """Of a χ² test that the shares are equal."""
    predicted: bool
    """Whether these are a model's predictions for both, since the new rows have no labels."""


@dataclass(frozen=True)
class Flattery:
    """Accuracies with as many rows to train on, and to score."""

    split: str
    honest: float
    random: float


def _forest(x: np.ndarray, y: np.ndarray, rows: np.ndarray) -> RandomForestClassifier:
    return RandomForestClassifier(TREES, random_state=0).fit(x[rows], y[rows])


def units_of(examples: Examples) -> np.ndarray:
    """For each row, a number from 0 that it shares with its copies and with its subject's other rows."""
    alone = np.arange(len(examples))
    subjects = np.where(examples.subject.codes < 0, -1 - alone, examples.subject.codes) if examples.subject else None
    units = joined(subjects, copies_in(examples))
    return alone if units is None else np.unique(units, return_inverse=True)[1]


def halves_of(units: np.ndarray, rng: np.random.Generator) -> Fold:
    """A unit stays on one side, or a model would know it again."""
    first = (rng.permutation(units.max() + 1) % 2 == 0)[units]
    if len(units) < FEWEST_ROWS or first.all():
        raise InputError(f"A diagnosis needs {FEWEST_ROWS} rows or more on each side, of two subjects or more.")
    return rng.permutation(first.nonzero()[0]), rng.permutation((~first).nonzero()[0])


def separation(old: Sample, new: Sample) -> Separation:
    halves = zip(old.halves, new.halves, strict=True)
    train, test = (np.r_[ours[:MOST_COMPARED], len(old.x) + theirs[:MOST_COMPARED]] for ours, theirs in halves)
    is_new = np.arange(len(old.x) + len(new.x)) >= len(old.x)
    _, first, units = np.unique(np.r_[old.units, len(old.x) + new.units][test], return_index=True, return_inverse=True)

    def tested(model: RandomForestClassifier | DecisionTreeClassifier, *parts: np.ndarray) -> tuple[float, float]:
        x = np.concatenate(parts)
        odds = model.fit(x[train], is_new[train]).predict_proba(x[test])[:, 1]
        means, unit_is_new = np.bincount(units, odds) / np.bincount(units), is_new[test][first]
        p = mannwhitneyu(means[unit_is_new], means[~unit_is_new], alternative="greater", method="asymptotic").pvalue
        return float(roc_auc_score(is_new[test], odds)), float(np.nan_to_num(p, nan=1))

    tree = DecisionTreeClassifier(max_leaf_nodes=16, min_samples_leaf=5, class_weight="balanced", random_state=0)
    alone = {name: tested(tree, own, new.columns[name])[0] for name, own in old.columns.items()}
    forest = RandomForestClassifier(TREES, min_samples_leaf=2, class_weight="balanced", random_state=0)
    return Separation(*tested(forest, old.x, new.x), dict(sorted(alone.items(), key=lambda pair: -pair[1])))


def label_mix(old: Sample, new: Sample) -> LabelMix:
    """Without new labels, this is black-box shift detection (Lipton et al., 2018)."""
    labels, given = old.examples.labels, new.examples.label
    if given is None or (given.codes < 0).all():
        train, test = old.halves
        model, classes, given = _forest(old.x, labels.codes, train), labels.values, None
        sides = model.predict(old.x[test]), model.predict(new.x)
        units = old.units[test], new.units
    else:
        given = given.among(labels.values)
        classes, sides = given.values, (labels.codes, given.codes[given.codes >= 0])
        units = old.units, new.units[given.codes >= 0]
    counts = np.array([np.bincount(side, minlength=len(classes)) for side in sides])
    present = np.flatnonzero(counts.sum(0))
    shares = counts[:, present] / counts.sum(1, keepdims=True)
    weighted = [
        np.bincount(side, 1 / np.bincount(own)[own], len(classes)) for side, own in zip(sides, units, strict=True)
    ]
    p = float(chi2_contingency(np.array(weighted)[:, present]).pvalue)
    return LabelMix([classes[n] for n in present], shares[0].tolist(), shares[1].tolist(), p, given is None)


def flattery(split: str, x: np.ndarray, y: np.ndarray, folds: Sequence[Fold], rng: np.random.Generator) -> Flattery:
    def accuracy(order: np.ndarray) -> float:
        right = [_forest(x, y, order[train]).predict(x[order[test]]) == y[order[test]] for train, test in folds]
        return float(np.concatenate(right).mean())

    return Flattery(split, accuracy(np.arange(len(y))), accuracy(rng.permutation(len(y))))


def honest_folds(examples: Examples) -> dict[str, list[Fold]]:
    """For each column that a split could follow."""
    folds = {}
    for way, names in (("domain", examples.domain), ("subject", examples.subject)):
        if names and (count := len(names.present())) > 1:
            folds[way] = list(GroupKFold(min(count, MOST_FOLDS)).split(names.codes, groups=names.codes))
    if examples.time is not None:
        past = examples.time < float(np.quantile(examples.time, PAST_SHARE, method="higher"))
        if past.any():
            folds["time"] = [(np.flatnonzero(past), np.flatnonzero(~past))]
    return folds
