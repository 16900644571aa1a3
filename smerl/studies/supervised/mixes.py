"""What `prior` and `context` mean in a prediction: the class mix of each row, and the correction for it."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from smerl.classifiers.candidates import Classifiers
from smerl.classifiers.data.labels import MAX_GROUPS, Names, key_of
from smerl.classifiers.data.read_options import ReadOptions
from smerl.classifiers.data.reading import read_table
from smerl.classifiers.data.sources import Reader, is_path
from smerl.classifiers.data.table import Table
from smerl.classifiers.tails.priors import ESTIMATORS, Likelihood, smoothed
from smerl.errors import InputError, check_number, unknown
from smerl.studies.supervised.subject import Subject

UNIFORM, CLASS, SHARES, SHOWN = "uniform", "class", ("share", "count", "prior"), 8
Mix = Callable[[str, np.ndarray], np.ndarray]
"""From a context's value and the probabilities of its rows, to the classes' shares."""


def corrected(
    subject: Subject, probabilities: np.ndarray, prior: Any, context: Any, reader: Reader
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """And each context's mix. `reader` has just read the rows."""
    heads, held = subject.heads, subject.stored[0]
    trained = heads.summary.mix if heads.summary else None
    likelihood = Likelihood.fit(held.probabilities.mean(0), held.probe_labels, trained)
    contexts = _contexts(context, reader, heads, len(probabilities))
    mix = _mix(prior, context, heads, likelihood, reader.notes)
    found, mixes, order = np.empty_like(probabilities), {}, contexts.codes.argsort(kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(contexts.codes[order])) + 1):
        name = contexts.values[contexts.codes[rows[0]]]
        mixes[name] = mix(name, probabilities[rows])
        found[rows] = likelihood.posterior(probabilities[rows], mixes[name])
    for name, shares in list(mixes.items())[:SHOWN]:
        largest = ", ".join(f"{heads.names[n]} {shares[n]:.1%}" for n in np.argsort(-shares, kind="stable")[:SHOWN])
        reader.notes.append(f"The class mix{f' for {name}' * bool(name)}: {largest}{', …' * (len(shares) > SHOWN)}.")
    return found, mixes


def _contexts(context: Any, reader: Reader, heads: Classifiers, count: int) -> Names:
    if context is None:
        return Names(np.zeros(count, int), [""])
    if not isinstance(context, str):
        found = Names.of(context, "contexts")
    elif reader.table is None:
        raise InputError("--context names a column, and the data is not a table.")
    elif key_of(column := reader.table.find(context)) in map(key_of, heads.preparation.columns):
        raise InputError(
            f"The model reads {column!r}, so its class mix would count twice. Train with --drop or --domain for it."
        )
    elif key_of(column) == key_of(heads.spec.label or ""):
        raise InputError(f"{column!r} is the label, so it cannot also be the context.")
    else:
        found = Names(*reader.table.spellings(column)).renamed({})
    if len(found) != count:
        raise InputError(f"The data has {count:,} rows, and the context {len(found):,}.")
    if len(found.values) > MAX_GROUPS:
        raise InputError(f"The context has {len(found.values):,} values, and the limit is {MAX_GROUPS:,}. Bin it.")
    return found.filled()


def _mix(prior: Any, context: Any, heads: Classifiers, likelihood: Likelihood, notes: list[str]) -> Mix:
    word = prior.strip().lower() if isinstance(prior, str) else None
    if word in ESTIMATORS:
        return lambda _, own: ESTIMATORS[str(word)](likelihood, own)
    if is_path(prior) and word != UNIFORM and Path(prior).is_file():
        return _from_table(Path(prior), context, heads, likelihood.usual, notes)
    if isinstance(prior, Mapping):
        pairs = [(str(name), share) for name, share in prior.items()]
    elif word == UNIFORM:
        pairs = [(name, 1) for name in heads.names]
    elif word and "=" in word:
        pairs = _pairs(prior)
    else:
        raise InputError(f"There is no file {prior}. {unknown('prior', str(prior), [*ESTIMATORS, UNIFORM])}")
    if context is not None:
        raise InputError("One mix for all rows has no use for --context. Give a table, or an estimate, as the prior.")
    for name, share in pairs:
        check_number(f"The share of {name}", share, 0, 1e15)
    shares = _shares(_codes(Names.of([name for name, _ in pairs]), heads), np.array([x for _, x in pairs]), heads.names)
    return lambda *_: shares


def _pairs(text: str) -> list[tuple[str, float]]:
    """A class's name may hold = and commas."""
    pair = r"\s*(.+?)\s*=\s*(-?\d*\.?\d+(?:[eE]-?\d+)?)\s*(%?)\s*(?:[,;]|$)"
    if re.sub(pair, "", text).strip() or re.search(r"=\s*\d+,\d+\s*(?:[,;%]|$)", text):
        raise InputError(f"A prior is written CLASS=SHARE,CLASS=SHARE with decimal points, not {text!r}.")
    return [(name, float(share) / (100 if percent else 1)) for name, share, percent in re.findall(pair, text)]


def _codes(labels: Names, heads: Classifiers) -> np.ndarray:
    """A class goes by its own name before any that training renamed to it."""
    named = labels.among(heads.names)
    if len(named.values) > len(heads.names):
        named = labels.renamed(heads.spec.rename).among(heads.names)
    for name in named.take(named.codes >= len(heads.names)).present():
        raise unknown("class", name, heads.names)
    return named.codes


def _shares(codes: np.ndarray, given: np.ndarray, classes: list[str], where: str = "") -> np.ndarray:
    times = np.bincount(codes[codes >= 0], minlength=len(classes))
    if (times != 1).any():
        count, name = times[times != 1][0], classes[int((times != 1).argmax())]
        raise InputError(
            f"The prior gives the class {name!r} {count or 'no'} shares{where}. Each needs one, even of 0."
        )
    if not (shares := np.bincount(codes[codes >= 0], given[codes >= 0])).sum() > 0:
        raise InputError(f"The prior's shares{where} add up to 0.")
    return shares / shares.sum()


def _read(path: Path, heads: Classifiers) -> tuple[Table, str]:
    """With its column of classes. Labelled rows may be laid out as the training data is, even without a header."""
    if heads.spec.columns and len((table := read_table(path, ReadOptions())).names) == len(heads.spec.columns):
        (reader := heads.reader()).read(path)
        table = reader.table or table
    else:
        table = read_table(path, ReadOptions(encoding=heads.spec.encoding))
    for column in filter(table.has, filter(None, [heads.spec.label, CLASS])):
        return table, table.find(column)
    raise InputError(f"{path} needs a column {heads.spec.label or CLASS!r}. It has: {', '.join(table.names)}.")


def _from_table(path: Path, context: Any, heads: Classifiers, usual: np.ndarray, notes: list[str]) -> Mix:
    """A row for each class with its share, or else labelled rows to count."""
    if context is not None and not isinstance(context, str):
        raise InputError("With a table as the prior, the context must be the name of a column that both have.")
    table, label = _read(path, heads)
    codes, others = _codes(Names(*table.spellings(label)), heads), [label, *[table.find(context or label)]]
    places = (
        Names(*table.spellings(others[1])).renamed({}).filled() if context else Names(np.zeros(len(table), int), [""])
    )
    rest, weights = table.without(others).names, None
    if (named := [name for name in rest if key_of(name) in SHARES]) and len(rest) <= 2:
        weights = table.numbers(named[0])
        for row in np.flatnonzero(~(weights >= 0) | np.isinf(weights))[:1]:
            raise InputError(f"{table.where(int(row))}: {named[0]!r} must be a number from 0 up.")
    elif len(rest) == 1 and len(np.unique(places.codes * len(usual) + codes)) == len(codes):
        raise InputError(f"If {rest[0]!r} in {path} holds the classes' shares, name it share.")

    def counted(rows: np.ndarray | slice, usual: np.ndarray) -> np.ndarray:
        return smoothed(np.bincount(codes[rows][codes[rows] >= 0], minlength=len(usual)), usual)

    overall, known = counted(slice(None), usual), {key_of(name): name for name in places.present()}

    def mix(name: str, _: np.ndarray) -> np.ndarray:
        if key_of(name) not in known:
            if weights is not None:
                raise InputError(f"{path} has no shares for the context {name!r}.")
            notes.append(f"{path.name} has no rows for {name!r}, which takes the mix of all its rows.")
            return overall
        rows = places.codes == places.values.index(known[key_of(name)])
        if weights is None:
            return counted(rows, overall) if context else overall
        return _shares(codes[rows], weights[rows], heads.names, f" for {name!r}" * bool(context))

    return mix
