"""What `prior` and `context` mean in a prediction: the class mix of each row, and the correction for it.

`--prior em` takes the likeliest mix for the rows (Saerens et al., 2002). `confusion` takes the one that the validation
rows' confusion matrix turns into the predicted mix (Lipton et al., 2018), for up to 1,000 classes. A given mix needs a
share or a count for every class. A table of them has the columns `class` and `share`; the first may have the label's
name, and the second may be `proportion`, `percent` or `count`.

With `--context COLUMN`, each value's mix is estimated from its rows, or read from a table that has the column too. A
column that the model reads is refused, since its mix would count twice, so train with `--drop` or `--domain` for it.

The model is first calibrated on up to 1,000 validation rows, by a temperature and a bias for each class (Alexandari et
al., 2020). A model that was trained on resampled classes is thus corrected rightly too. The prediction, probability and
confidence are all corrected. `--abstain` is refused, as its threshold holds for the old mix.
"""

import os
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from smerl.classifiers.candidates import Classifiers
from smerl.classifiers.data.examples import Raw
from smerl.classifiers.data.inputs import Inputs
from smerl.classifiers.data.labels import MAX_GROUPS, Names, key_of
from smerl.classifiers.data.parsing.read_options import ReadOptions
from smerl.classifiers.data.parsing.reading import read_table
from smerl.classifiers.data.sources import Reader, is_path
from smerl.classifiers.data.spec import DataSpec
from smerl.classifiers.data.table import Table
from smerl.classifiers.evaluation.evaluated_run import EvaluatedRun
from smerl.classifiers.evaluation.refitted import is_refitted, without_refit
from smerl.classifiers.shifts.label_shift.estimation import MixEstimator, PriorDecision
from smerl.classifiers.shifts.label_shift.priors import ESTIMATORS, Likelihood, smoothed
from smerl.classifiers.shifts.label_shift.remix import Profile, input_profile, sketch_of
from smerl.classifiers.shifts.label_shift.sliding import Slidable, slidable
from smerl.errors import InputError, check_number, unknown

UNIFORM, CLASS, SHOWN = "uniform", "class", 8
SHARES = ("share", "prior", "proportion", "percent", "count")
Mix = Callable[[str], np.ndarray]
"""A function from a context's value to the classes' shares."""


def correct(
    run: EvaluatedRun, probabilities: np.ndarray, raw: Raw, inputs: Inputs, prior: Any, context: Any, reader: Reader
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Correct the `probabilities` of `inputs` in place. `reader` has just read them as `raw`, and takes the notes.

    Returns which rows were corrected, and each context's mix. Where an estimate is declined, that is the old mix.
    """
    heads, stored = run.heads, run.stored[0]
    trained = heads.summary.mix if heads.summary else None
    likelihood = Likelihood.fit(stored.probabilities.mean(0), stored.probe_labels, trained)
    contexts = _contexts(context, reader, heads, len(probabilities))
    order = contexts.codes.argsort(kind="stable")
    parts = np.split(order, np.flatnonzero(np.diff(contexts.codes[order])) + 1)
    rows_of = {contexts.values[contexts.codes[rows[0]]]: rows for rows in parts}
    word = prior.strip().lower() if isinstance(prior, str) else None
    if word in ESTIMATORS:
        estimator = MixEstimator(likelihood, _profile(run, reader.notes))
        numbers = partial(slidable, heads, raw, inputs)
        decisions = _estimates(str(word), estimator, probabilities, sketch_of(heads, inputs), numbers, rows_of)
    else:
        mix = _given_mix(prior, context, heads, likelihood, reader)
        decisions = {name: PriorDecision(mix(name)) for name in rows_of}
    corrected = np.zeros(len(probabilities), bool)
    for name, (shares, _) in decisions.items():
        if shares is not None:
            corrected[rows_of[name]] = True
            for rows in np.array_split(rows_of[name], 1 + len(rows_of[name]) // 1000):
                probabilities[rows] = likelihood.posterior(probabilities[rows], shares)
    reader.notes += _notes(decisions, heads.names)
    return corrected, {name: likelihood.usual if shares is None else shares for name, (shares, _) in decisions.items()}


def corrected_accuracies(run: EvaluatedRun, raw: Raw, labels: np.ndarray) -> dict[str, np.ndarray]:
    """By metric, each candidate's accuracy on `raw` under each way to correct for the class mix.

    A selection's refit is left out, since it has learnt a class mix of its own, which would count twice.
    """
    heads, stored, profile = run.heads, run.stored[0], _profile(run, [])
    if is_refitted(heads.network):
        heads = replace(heads, network=without_refit(heads.network))
    trained = heads.summary.mix if heads.summary else None
    inputs = heads.preparation.transform(raw, heads.device, reused=True)
    sketch, scores = sketch_of(heads, inputs), []
    for head, (old, new) in enumerate(zip(stored.probabilities, heads.probabilities(raw, reused=True), strict=True)):
        estimator = MixEstimator(Likelihood.fit(old, stored.probe_labels, trained), profile)
        numbers = partial(slidable, heads[head], raw, inputs, np.arange(len(raw)))
        scores.append(estimator.accuracies(new, labels, sketch, numbers))
    return {f"prior/{name}": np.array([score[name] for score in scores]) for name in scores[0]}


def _profile(run: EvaluatedRun, notes: list[str]) -> Profile | None:
    """The profile that the run stored or, if it stored none, one from its validation rows."""
    if (summary := run.heads.summary) and summary.input_profile:
        return summary.input_profile
    with suppress(InputError):
        return input_profile(run.heads, run.world().probe)
    notes.append("Only the model's scores were checked for other shifts. To check the inputs too, give --trained-on.")
    return None


def _estimates(
    name: str,
    estimator: MixEstimator,
    probabilities: np.ndarray,
    sketch: np.ndarray,
    numbers: Callable[[np.ndarray], Slidable | None],
    rows_of: Mapping[str, np.ndarray],
) -> dict[str, PriorDecision]:
    if len(rows_of) == 1:  # without a copy of the probabilities
        return dict.fromkeys(
            rows_of, estimator.decide(name, probabilities, sketch, partial(numbers, *rows_of.values()))
        )
    # A context of one class that slides onto another passes for a new mix, but all the rows together do not.
    if objection := estimator.objection(probabilities, sketch):
        return dict.fromkeys(rows_of, PriorDecision(None, objection))
    return {
        context: estimator.decide(name, probabilities[rows], sketch[rows], partial(numbers, rows))
        for context, rows in rows_of.items()
    }


def _notes(decisions: Mapping[str, PriorDecision], classes: list[str]) -> list[str]:
    notes: list[str] = []
    declined: dict[str, list[str]] = {}
    for context, (shares, reason) in decisions.items():
        if shares is None:
            declined.setdefault(reason, []).append(context)
        elif len(notes) < SHOWN:
            largest = [f"{classes[n]} {shares[n]:.1%}" for n in np.argsort(-shares, kind="stable")[: SHOWN + 1]]
            notes.append(f"The class mix{f' for {context}' if context else ''}: {_first(largest)}.")
    for reason, contexts in declined.items():
        rows = f"The rows for {_first(contexts)}" if any(contexts) else "The rows"
        notes.append(f"{rows} keep the old class mix and are not corrected: {reason}.")
    return notes


def _first(items: list[str]) -> str:
    return ", ".join(items[:SHOWN]) + (", …" if len(items) > SHOWN else "")


def _one_context(count: int) -> Names:
    return Names(np.zeros(count, int), [""])


def _contexts(context: Any, reader: Reader, heads: Classifiers, count: int) -> Names:
    if context is None:
        return _one_context(count)
    if not isinstance(context, str):
        contexts = Names.of(context, "contexts")
    elif reader.table is None:
        raise InputError("--context names a column, and the data is not a table.")
    elif key_of(column := reader.table.find(context)) in map(key_of, heads.preparation.columns):
        raise InputError(
            f"The model reads {column!r}, so its class mix would count twice. Train with --drop or --domain for it."
        )
    elif key_of(column) == key_of(heads.spec.label or ""):
        raise InputError(f"{column!r} is the label, so it cannot also be the context.")
    else:
        contexts = Names(*reader.table.spellings(column)).renamed({})
    if len(contexts) != count:
        raise InputError(f"The data has {count:,} rows, and the context {len(contexts):,}.")
    if len(contexts.values) > MAX_GROUPS:
        raise InputError(f"The context has {len(contexts.values):,} values, and the limit is {MAX_GROUPS:,}. Bin it.")
    return contexts.filled()


def _given_mix(prior: Any, context: Any, heads: Classifiers, likelihood: Likelihood, reader: Reader) -> Mix:
    word = prior.strip().lower() if isinstance(prior, str) else None
    if is_path(prior) and word != UNIFORM and os.path.isfile(prior):  # noqa: PTH113 (Path raises for a long mix)
        return _from_table(Path(prior), context, heads, likelihood.usual, reader)
    if isinstance(prior, Mapping):
        pairs = [(str(name), share) for name, share in prior.items()]
    elif word == UNIFORM:
        pairs = [(name, 1) for name in heads.names]
    elif word and "=" in word:
        pairs = _pairs(prior)
    elif not is_path(prior):
        raise InputError(f"A prior is text, a path or a mapping from classes to shares, not a {type(prior).__name__}.")
    else:
        raise InputError(f"There is no file {prior}. {unknown('prior', str(prior), [*ESTIMATORS, UNIFORM])}")
    if context is not None:
        raise InputError("One mix for all rows has no use for --context. Give a table, or an estimate, as the prior.")
    for name, share in pairs:
        check_number(f"The share of {name}", share, 0, 1e15)
    shares = _shares(_codes(Names.of([name for name, _ in pairs]), heads), np.array([x for _, x in pairs]), heads.names)
    return lambda _: shares


def _pairs(text: str) -> list[tuple[str, float]]:
    """Parse CLASS=SHARE,CLASS=SHARE, in which a class's name may hold = and commas."""
    pair = r"\s*(.+?)\s*=\s*(-?\d*\.?\d+(?:[eE]-?\d+)?)\s*(%?)\s*(?:[,;]|$)"
    if re.sub(pair, "", text).strip() or re.search(r"=\s*\d+,\d+\s*(?:[,;%]|$)", text):
        raise InputError(f"A prior is written CLASS=SHARE,CLASS=SHARE with decimal points, not {text!r}.")
    return [(name, float(share) / (100 if percent else 1)) for name, share, percent in re.findall(pair, text)]


def _codes(labels: Names, heads: Classifiers, raw: bool = False) -> np.ndarray:
    """Labels that are `raw` are renamed as in training, and others only if they are not all classes."""
    if raw or len(labels.among(heads.names).values) > len(heads.names):
        labels = labels.renamed(heads.spec.rename)
    named = labels.among(heads.names)
    if strangers := named.take(named.codes >= len(heads.names)).present():
        raise unknown("class", strangers[0], heads.names)
    return named.codes


def _shares(codes: np.ndarray, weights: np.ndarray, classes: list[str], where: str = "") -> np.ndarray:
    times = np.bincount(codes[codes >= 0], minlength=len(classes))
    if (times != 1).any():
        name = classes[wrong := int((times != 1).argmax())]
        count = times[wrong] or "no"
        raise InputError(f"The prior gives the class {name!r} {count} shares{where}. Each needs one, even of 0.")
    if not (shares := np.bincount(codes[codes >= 0], weights[codes >= 0])).sum() > 0:
        raise InputError(f"The prior's shares{where} add up to 0.")
    return shares / shares.sum()


def _read(path: Path, spec: DataSpec) -> tuple[Table, str]:
    """Read the prior's table as the data was read, or else with the defaults, and find its column of classes."""
    names, causes = [name for name in (spec.label, CLASS) if name], []
    for options in (spec.read_options, ReadOptions()):
        try:
            for column in filter((table := read_table(path, options)).has, names):
                return table, table.find(column)
            causes.append(f"{path} needs a column {names[0]!r}. It has: {', '.join(table.names)}.")
        except InputError as error:
            causes.append(str(error))
    raise InputError(" Or: ".join(dict.fromkeys(causes)))


def _weights(table: Table, roles: list[str], heads: Classifiers, path: Path) -> np.ndarray | None:
    """Each row's share; or None if the rows are to be counted. `roles` are the columns of classes and contexts."""
    rest, features = table.without(roles), heads.preparation.columns
    if not rest.names or (features and all(map(table.has, features))):
        return None
    for column in map(rest.find, filter(rest.has, SHARES)):
        weights = table.numbers(column)
        if (wrong := ~(weights >= 0) | np.isinf(weights)).any():
            raise InputError(f"{table.where(int(wrong.argmax()))}: {column!r} must be a number from 0 up.")
        return weights
    counts = np.unique(table.spellings(roles[0])[0], return_counts=True)[1]
    if counts.min() == counts.max() or counts.max() <= len(table.spellings(roles[-1])[1]) * len(roles[1:]):
        raise InputError(f"{path} looks like a summary. Of {', '.join(rest.names)}, name the one with the mix share.")
    return None


def _from_table(path: Path, context: Any, heads: Classifiers, usual: np.ndarray, reader: Reader) -> Mix:
    """The mix in a table that has either a row for each class with its share, or labelled rows to count."""
    if context is not None and not isinstance(context, str):
        raise InputError("With a table as the prior, the context must be the name of a column that both have.")
    (table, label), notes = _read(path, reader.spec), reader.notes
    roles = [label, table.find(context)] if context else [label]
    places = Names(*table.spellings(roles[1])).renamed({}).filled() if context else _one_context(len(table))
    weights = _weights(table, roles, heads, path)
    codes = _codes(Names(*table.spellings(label)), replace(heads, spec=reader.spec), raw=weights is None)
    if weights is None:
        notes.append(f"The mix is counted from {(codes >= 0).sum():,} rows of {path.name}.")

    def counted(rows: np.ndarray | slice, usual: np.ndarray) -> np.ndarray:
        return smoothed(np.bincount(codes[rows][codes[rows] >= 0], minlength=len(usual)), usual)

    overall, known = counted(slice(None), usual), {key_of(name): name for name in places.present()}

    def mix(name: str) -> np.ndarray:
        if key_of(name) not in known:
            if weights is not None:
                raise InputError(f"{path} has no shares for the context {name!r}.")
            notes.append(f"{path.name} has no rows for {name!r}, which takes the mix of all its rows.")
            return overall
        rows = places.codes == places.values.index(known[key_of(name)])
        if weights is None:
            return counted(rows, overall) if context else overall
        return _shares(codes[rows], weights[rows], heads.names, f" for {name!r}" if context else "")

    return mix
