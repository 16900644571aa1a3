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
from smerl.classifiers.detection.detector import Context, View, checked_scores, detectors_for, doubt
from smerl.classifiers.detection.metrics import accuracy_threshold
from smerl.classifiers.evaluation.evaluated_run import EvaluatedRun, open_evaluated_run
from smerl.classifiers.evaluation.label_files import write_csv
from smerl.classifiers.evaluation.refitted import is_refitted, without_refit
from smerl.classifiers.method import evaluating
from smerl.classifiers.regression.pager import REGIMES
from smerl.classifiers.regression.regressor import Regressor
from smerl.classifiers.regression.trial import risks
from smerl.classifiers.shifts.label_shift.class_priors import correct
from smerl.errors import InputError, check_number
from smerl.harness.selection.outlook import COVERAGE
from smerl.learning.devices import honours_device
from smerl.registry import DETECTORS
from smerl.runs.folder import RunFolder
from smerl.runs.opening import open_record
from smerl.runs.record import Kind

COLUMNS = "prediction probability confidence suspicion explanation abstained spread risk low high image line".split()  # noqa: SIM905


@dataclass(frozen=True)
class Predictions:
    labels: np.ndarray
    """The predicted classes, in the input's row order."""
    probabilities: np.ndarray
    """The model's probabilities, of shape (rows, classes), corrected for a prior if there is one."""
    classes: np.ndarray
    confidence: np.ndarray
    """The prediction's probability at the temperature that fits the validation rows."""
    notes: list[str]
    suspicion: np.ndarray | None = None
    """The share of the validation rows that the detector, if there is one, finds less suspect."""
    explanations: list[str] | None = None
    abstained: np.ndarray | None = None
    mixes: dict[str, np.ndarray] | None = None
    """The prior's shares of the classes for each value of the context, or under "" without a context."""


@dataclass(frozen=True)
class NumericPredictions:
    labels: np.ndarray
    spread: np.ndarray | None
    risk: np.ndarray | None
    notes: list[str]
    interval: np.ndarray | None = None
    """The low and the high end of each row's prediction interval, (rows, 2). A run of 0.3.0 has none."""


@honours_device
def predict(
    run: str | Path,
    data: Source,
    *,
    out: str | Path | None = None,
    head: int | None = None,
    prior: str | Path | Mapping[Any, float] | None = None,
    context: Any = None,
    abstain: float | None = None,
    coverage: float | None = None,
    detector: str | None = None,
    attributes: str | Path | None = None,
    text_model: str | None = None,
    trained_on: Source = None,
    data_options: Mapping[str, Any] | None = None,
    device: str = "auto",
    allow: Collection[str] = (),
    overwrite: bool = False,
) -> Any:
    """Predict the class or number of every row of `data`. Returns `Predictions` or `NumericPredictions`.

    `confidence` is the probability at the temperature that fits the validation rows (Guo et al., 2017), or the model's
    own if none of them is wrong. Where a run abstains, the file's prediction is empty and `abstained` says yes.
    `suspicion` is the share of validation rows that the `detector` finds less suspect. A DivDis run needs a selection
    or a `head`. A regression's file has `low` and `high`, and `spread` and `risk` where the model has them.

    Args:
        run: The folder of a finished supervised run.
        data: The rows, in any form that training takes. They need no labels.
        out: A CSV file to write too. It replaces earlier predictions, but never a file that this call reads.
        head: The candidate to use. By default, that which `auto` picked, or an ensemble's mean.
        prior: The class mix to correct for: shares by class, a table of them or of labelled rows, `uniform`, or an
            estimate by `em` or `confusion`. One that the rows do not support is not applied, and `notes` say why.
        context: A column's name or a value for each row. Each value gets a mix of its own, by default from `em`.
        abstain: Answer only so many rows as reach this accuracy on the validation rows.
        coverage: In a regression, the share of labels that the intervals are to hold, by default 0.9.
        detector: A built-in detector or `module:Name`, which ranks the rows in place of their confidence.
        attributes: For the detector `prime`, a table with the columns class and attribute.
        text_model: The image-text model that embeds those attributes.
        trained_on: Where the run's training data is now, if it has moved. A detector reads it.
        data_options: Settings for reading `data`, where they differ from those of training.
        device: `cpu`, `cuda`, `cuda:N`, or `auto` for a GPU if the run has an encoder.
        allow: The modules that the run may name.
        overwrite: Whether `out` may replace a file that holds something other than predictions.
    """
    record = open_record(run, allow)
    record.require(Kind.SUPERVISED, otherwise=f"{run} holds policies. Predictions are for classifiers.")
    opened = open_evaluated_run(RunFolder(run), record, trained_on)
    detector = detector or ("prime" if attributes else None)
    if head is None and opened.heads.predicts_by_default:
        head = opened.heads.default
    if head is not None:
        check_number("head", head, 0, len(opened.heads) - 1, whole=True)
        if len(opened.heads) > 1:
            opened = replace(opened, heads=opened.heads[head], stored=[opened.stored[0][head : head + 1]])
    heads = opened.heads
    heads.check_settled()
    if abstain is not None:
        check_number("abstain, the accuracy to reach,", abstain, 0, 1)
    if isinstance(heads, Regressor) and (detector or abstain is not None):
        raise InputError("--abstain and --detector are for classes. A run with anchors gives each number a risk.")
    if coverage is not None and not isinstance(heads, Regressor):
        raise InputError("--coverage is for the intervals of a regression.")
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
    result: Any
    if isinstance(heads, Regressor):
        estimates = heads.estimates(raw, reader.notes)
        risk = risks(estimates, opened.stored[0].validation)
        result = NumericPredictions(*estimates[:2], None if risk is None else np.take(REGIMES, risk), reader.notes)
        columns = {"prediction": _cells(result.labels, ".7g"), "spread": _cells(result.spread, ".4g")}
        columns["risk"] = result.risk
        interval = heads.intervals_around(result.labels, COVERAGE if coverage is None else coverage)
        if interval is not None:
            result = replace(result, interval=interval)
            columns["low"], columns["high"] = (_cells(end, ".7g") for end in result.interval.T)
    else:
        training = Context.of(heads, opened.problem.train, attributes, text_model) if detector else None
        inputs = heads.preparation.transform(raw, heads.device, reader.notes)
        probabilities = _mean_probabilities(heads.adapted_to(raw, reader.notes), inputs)
        result = _classified(opened, raw, probabilities, reader.notes, abstain, detector, training)
        if corrects:
            prior = "em" if prior is None else prior
            corrected = probabilities
            if is_refitted(heads.network):  # its refit has learnt the new class mix, which would count twice
                opened = replace(opened, heads=replace(heads, network=without_refit(heads.network)))
                corrected = _mean_probabilities(opened.heads, inputs)
            changed, mixes = correct(opened, corrected, raw, inputs, prior, context, reader)
            if corrected is not probabilities and changed.any():
                probabilities[changed] = corrected[changed]
                reader.notes.append("Where the class mix is corrected, that takes the place of the selection's refit.")
            confidence = np.where(changed, probabilities.max(1), result.confidence)
            result = replace(result, labels=heads.classes_[probabilities.argmax(1)], confidence=confidence, mixes=mixes)
        columns = _columns(result, heads.names)
    if out is not None:
        columns["image"] = raw.paths if isinstance(raw, ImageFiles) else None
        lines = None if reader.table is None else reader.table.lines()
        if lines is not None and (np.diff(lines) > 1).any():  # they would not line up if pasted beside the input
            columns["line"] = lines
        filled = {name: cells for name, cells in columns.items() if cells is not None}
        Path(out).parent.mkdir(parents=True, exist_ok=True)
        write_csv(Path(out), list(filled), zip(*filled.values(), strict=True))
    return result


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
    run: EvaluatedRun,
    raw: Raw,
    probabilities: np.ndarray,
    notes: list[str],
    accuracy: float | None,
    name: str | None,
    context: Context | None,
) -> Predictions:
    heads, validation = run.heads, run.stored[0]
    known = logits_of(validation.probabilities.mean(axis=0))
    temperature = fit_temperature(known, validation.probe_labels)
    temperature_here = 1.0 if is_refitted(heads.network) else temperature  # a refit is calibrated already
    confidence = in_chunks(lambda chunk: confidence_at(logits_of(chunk), temperature_here), probabilities)
    result = Predictions(heads.classes_[probabilities.argmax(1)], probabilities, heads.classes_, confidence, notes)
    if accuracy is None and not name:
        return result
    scores = in_chunks(lambda chunk: doubt(logits_of(chunk) / temperature_here), probabilities)
    usual = doubt(known / temperature)
    if name and context:
        detector, view = DETECTORS[name](context), View(heads.adapted_to(raw), raw)
        probes = run.world().probe.inputs
        probe_view = View(heads.adapted_to(probes), probes, validation.probabilities)
        scores, usual = (checked_scores(name, detector, rows).mean(0) for rows in (view, probe_view))
        suspicion = np.searchsorted(np.sort(usual), scores) / len(usual)
        result = replace(result, suspicion=suspicion, explanations=detector.explain(view))
    if accuracy is None:
        return result
    if (threshold := accuracy_threshold(usual, known.argmax(1) == validation.probe_labels, accuracy)) is None:
        raise InputError(f"No threshold gives an accuracy of {accuracy:g} on the {len(usual):,} validation rows.")
    share, there = (scores > threshold).mean(), (usual > threshold).mean()
    notes.append(f"It abstains on {share:.1%} of these rows, and on {there:.1%} of the {len(usual):,} validation rows.")
    return replace(result, abstained=scores > threshold)


def _cells(values: np.ndarray | None, form: str) -> Iterable[str] | None:
    return None if values is None else (format(x, form) for x in values)


def _columns(result: Predictions, names: list[str]) -> dict[str, Any]:
    best = result.probabilities.argmax(1)
    if result.abstained is not None:
        best[result.abstained] = len(names)
    return {
        "prediction": map([*names, ""].__getitem__, best),
        "probability": _cells(result.probabilities.max(1), ".4f"),
        "confidence": _cells(result.confidence, ".4f"),
        "suspicion": _cells(result.suspicion, ".3f"),
        "explanation": result.explanations,
        "abstained": None if result.abstained is None else np.where(result.abstained, "yes", "no"),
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
    is_predictions = header == [name for name in COLUMNS if name in header] and any(
        header[: len(s)] == s for s in starts
    )
    if not is_predictions:
        raise InputError(f"{path} exists and holds something else. Choose another file, or pass --overwrite.")
