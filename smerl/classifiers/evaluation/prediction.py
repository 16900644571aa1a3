"""Predicting with a run: classes with a calibrated confidence, or numbers with their spread and risk."""

import os
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from smerl.classifiers.candidates import Classifiers
from smerl.classifiers.data.examples import Raw
from smerl.classifiers.data.images.files import ImageFiles
from smerl.classifiers.data.inputs import Inputs, batches
from smerl.classifiers.data.sources import METADATA, is_path
from smerl.classifiers.data.spec import Source
from smerl.classifiers.detection.calibration import confidence_at, fit_temperature, in_chunks, logits_of
from smerl.classifiers.detection.detector import Context, View, checked_scores
from smerl.classifiers.detection.metrics import accuracy_threshold
from smerl.classifiers.detection.outputs import doubt
from smerl.classifiers.detection.registry import detectors_for
from smerl.classifiers.evaluation.evaluated_run import EvaluatedRun, open_evaluated_run
from smerl.classifiers.evaluation.label_files import write_csv
from smerl.classifiers.method import evaluating
from smerl.classifiers.regression.pager import REGIMES
from smerl.classifiers.regression.regressor import Regressor
from smerl.classifiers.regression.trial import risks
from smerl.classifiers.shifts.label_shift.class_priors import correct
from smerl.errors import InputError, check_number
from smerl.registry import DETECTORS
from smerl.runs.folder import RunFolder
from smerl.runs.opening import open_record
from smerl.runs.record import Kind

COLUMNS = "prediction probability confidence suspicion explanation abstained spread risk image line".split()  # noqa: SIM905


@dataclass(frozen=True)
class Predictions:
    labels: np.ndarray
    """In the input's row order."""
    probabilities: np.ndarray
    """(rows, classes), as the model gives them, or as corrected for a prior."""
    classes: np.ndarray
    confidence: np.ndarray
    """The prediction's probability at the temperature that fits the validation rows."""
    notes: list[str]
    suspicion: np.ndarray | None = None
    """With a detector: the share of the validation rows that it finds less suspect."""
    explanations: list[str] | None = None
    abstained: np.ndarray | None = None
    mixes: dict[str, np.ndarray] | None = None
    """With a prior: the classes' shares for each value of the context, or under "" without one."""


@dataclass(frozen=True)
class NumericPredictions:
    labels: np.ndarray
    spread: np.ndarray | None
    risk: np.ndarray | None
    notes: list[str]


def predict(
    run: str | Path,
    data: Source,
    *,
    out: str | Path | None = None,
    head: int | None = None,
    prior: str | Path | Mapping[Any, float] | None = None,
    context: Any = None,
    abstain: float | None = None,
    detector: str | None = None,
    attributes: str | Path | None = None,
    text_model: str | None = None,
    trained_on: Source = None,
    data_options: Mapping[str, Any] | None = None,
    allow: Collection[str] = (),
    overwrite: bool = False,
) -> Any:
    """The class or number of every row of `data`, also written to the CSV file `out` if that is given.

    A run with several heads needs a `head`, unless it is an ensemble, whose mean is then taken. With `abstain`, only
    so much is answered as reaches that accuracy on the validation rows. Rows are ranked by confidence, or by a
    `detector`, for which `evaluate` describes the next three arguments. Earlier predictions in `out` are replaced, and
    any other file only with `overwrite`. A file that this call reads is never replaced.

    `prior` corrects for another class mix: shares by class, a table of them or of labelled rows, `uniform`, or an
    estimate from `data` by `em` or `confusion`. With a `context`, a column's name or a value for each row, each value
    has a mix of its own, by default from `em`. An estimate that the rows do not support is not applied, and the
    result's `notes` say why.
    """
    record = open_record(run, allow)
    record.require(Kind.SUPERVISED, otherwise=f"{run} holds policies. Predictions are for classifiers.")
    subject, detector = (
        open_evaluated_run(RunFolder(run), record, trained_on),
        detector or ("prime" if attributes else None),
    )
    if head is not None:
        check_number("head", head, 0, len(subject.heads) - 1, whole=True)
        if len(subject.heads) > 1:
            subject = replace(subject, heads=subject.heads[head], stored=[subject.stored[0][head : head + 1]])
    heads = subject.heads
    heads.check_settled()
    if abstain is not None:
        check_number("abstain, the accuracy to reach,", abstain, 0, 1)
    if isinstance(heads, Regressor) and (detector or abstain is not None):
        raise InputError("--abstain and --detector are for classes. A run with anchors gives each number a risk.")
    corrects = prior is not None or context is not None
    if corrects and isinstance(heads, Regressor):
        raise InputError("--prior and --context are for classes.")
    if corrects and abstain is not None:
        raise InputError("--abstain holds for the class mix of the validation rows, so it cannot go with another.")
    if detector:
        DETECTORS[detector]  # refuses `all`
        detectors_for([detector], heads, attributes)
    if out is not None:
        _check_not_read(Path(out), [run, data, prior, attributes, trained_on])
        _check_out(Path(out), overwrite, isinstance(heads, Regressor))
    reader = heads.reader(dict(data_options or {}))
    raw = reader.read(data).inputs
    if out is not None and isinstance(raw, ImageFiles):
        _check_not_read(Path(out), list(raw.paths))
    found: Any
    if isinstance(heads, Regressor):
        estimates = heads.estimates(raw, reader.notes)
        risk = risks(estimates, subject.stored[0].validation)
        found = NumericPredictions(*estimates[:2], None if risk is None else np.take(REGIMES, risk), reader.notes)
        columns = {"prediction": _cells(found.labels, ".7g"), "spread": _cells(found.spread, ".4g"), "risk": found.risk}
    else:
        learnt = Context.of(heads, subject.problem.train, attributes, text_model) if detector else None
        inputs = heads.preparation.transform(raw, heads.device, reader.notes)
        probabilities = _mean_probabilities(heads.adapted_to(raw, reader.notes), inputs)
        found = _classified(subject, raw, probabilities, reader.notes, abstain, detector, learnt)
        if corrects:
            changed, mixes = correct(subject, probabilities, inputs, "em" if prior is None else prior, context, reader)
            confidence = np.where(changed, probabilities.max(1), found.confidence)
            found = replace(found, labels=heads.classes_[probabilities.argmax(1)], confidence=confidence, mixes=mixes)
        columns = _columns(found, heads.names)
    if out is not None:
        columns["image"] = raw.paths if isinstance(raw, ImageFiles) else None
        lines = None if reader.table is None else reader.table.lines()
        if lines is not None and (np.diff(lines) > 1).any():  # they would not line up if pasted beside the input
            columns["line"] = lines
        filled = {name: own for name, own in columns.items() if own is not None}
        Path(out).parent.mkdir(parents=True, exist_ok=True)
        write_csv(Path(out), list(filled), zip(*filled.values(), strict=True))
    return found


@torch.no_grad()
def _mean_probabilities(heads: Classifiers, inputs: Inputs) -> np.ndarray:
    """The heads' mean, (rows, classes). It is filled batch by batch, since it can be the largest thing in memory."""
    probabilities, start = np.empty((len(inputs), len(heads.names)), np.float32), 0
    with evaluating(heads.network):
        for batch in batches(inputs):
            each = heads.network(batch)[list(heads.heads)].softmax(-1).cpu().numpy()
            probabilities[start : start + len(batch)] = each.mean(axis=0)
            start += len(batch)
    return probabilities


def _classified(
    subject: EvaluatedRun,
    raw: Raw,
    probabilities: np.ndarray,
    notes: list[str],
    accuracy: float | None,
    name: str | None,
    context: Context | None,
) -> Predictions:
    heads, validation = subject.heads, subject.stored[0]
    known = logits_of(validation.probabilities.mean(axis=0))
    temperature = fit_temperature(known, validation.probe_labels)
    confidence = in_chunks(lambda chunk: confidence_at(logits_of(chunk), temperature), probabilities)
    found = Predictions(heads.classes_[probabilities.argmax(1)], probabilities, heads.classes_, confidence, notes)
    if accuracy is None and not name:
        return found
    scores = in_chunks(lambda chunk: doubt(logits_of(chunk) / temperature), probabilities)
    usual = doubt(known / temperature)
    if name and context:
        detector, view = DETECTORS[name](context), View(heads.adapted_to(raw), raw)
        held = subject.world().probe.inputs
        held_view = View(heads.adapted_to(held), held, validation.probabilities)
        scores, usual = (checked_scores(name, detector, rows).mean(0) for rows in (view, held_view))
        explanations = detector.explain(view)
        found = replace(
            found, suspicion=np.searchsorted(np.sort(usual), scores) / len(usual), explanations=explanations
        )
    if accuracy is None:
        return found
    if (threshold := accuracy_threshold(usual, known.argmax(1) == validation.probe_labels, accuracy)) is None:
        raise InputError(f"No threshold gives an accuracy of {accuracy:g} on the {len(usual):,} validation rows.")
    here, there = (scores > threshold).mean(), (usual > threshold).mean()
    notes.append(f"It abstains on {here:.1%} of these rows, and on {there:.1%} of the {len(usual):,} validation rows.")
    return replace(found, abstained=scores > threshold)


def _cells(values: np.ndarray | None, form: str) -> Iterable[str] | None:
    return None if values is None else (format(x, form) for x in values)


def _columns(found: Predictions, names: list[str]) -> dict[str, Any]:
    best = found.probabilities.argmax(1)
    if found.abstained is not None:
        best[found.abstained] = len(names)
    return {
        "prediction": map([*names, ""].__getitem__, best),
        "probability": _cells(found.probabilities.max(1), ".4f"),
        "confidence": _cells(found.confidence, ".4f"),
        "suspicion": _cells(found.suspicion, ".3f"),
        "explanation": found.explanations,
        "abstained": None if found.abstained is None else np.where(found.abstained, "yes", "no"),
    }


def _check_not_read(out: Path, sources: Iterable[Any]) -> None:
    """Refuse an `out` that is one of the `sources`' files under any name. Sources may also be data in memory."""
    for source in sources if out.is_file() else ():
        if isinstance(source, list | tuple):
            _check_not_read(out, source)
        elif is_path(source) and os.path.exists(source):  # noqa: PTH110 (Path raises for a long text)
            path = Path(source)
            is_run = (path / "run.json").is_file()
            files = [file for file in path.iterdir() if file.suffix != ".csv"] if is_run else [path, path / METADATA]
            if any(file.exists() and file.samefile(out) for file in files):
                raise InputError(f"{out} is an input of this prediction, so it is never replaced. Choose another file.")


def _check_out(path: Path, overwrite: bool, numeric: bool) -> None:
    """Refuse to replace anything but an empty file or earlier predictions. `numeric` ones may have a single column."""
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a CSV file for the predictions.")
    if overwrite or not path.exists() or (path.is_file() and not path.stat().st_size):
        return
    header = []
    if path.is_file():
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            header = file.readline(200).rstrip("\n").split(",")
    starts = [COLUMNS[:3], ["prediction", "spread"], *([["prediction"]] if numeric else [])]
    is_ours = header == [name for name in COLUMNS if name in header] and any(header[: len(s)] == s for s in starts)
    if not is_ours:
        raise InputError(f"{path} exists and holds something else. Choose another file, or pass --overwrite.")
