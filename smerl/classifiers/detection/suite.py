"""Scoring detectors and calibration in each world. Everything is fitted on training and validation rows."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from smerl.classifiers.candidates import Classifiers
from smerl.classifiers.data.examples import Examples, Raw
from smerl.classifiers.detection import calibration, metrics
from smerl.classifiers.detection.detector import Context, Detector, View, checked_scores
from smerl.harness.panels import CurvesPanel, Panel

CURVE_POINTS = 50


@dataclass(frozen=True)
class DetectorOutputs:
    """What each head and each detector gave for some labelled rows."""

    logits: np.ndarray  # (heads, rows, classes)
    labels: np.ndarray
    scores: dict[str, np.ndarray]  # (heads, rows)

    @property
    def right(self) -> np.ndarray:
        return self.logits.argmax(-1) == self.labels


def _by_head(by_head: Iterable[dict[str, float]], prefix: str) -> dict[str, np.ndarray]:
    values = list(by_head)
    return {prefix + name: np.array([head[name] for head in values]) for name in values[0]}


class DetectorSuite:
    """Detectors of the classes `kinds`, with thresholds and temperatures that are fitted on the `validation` rows."""

    def __init__(
        self, context: Context, validation: Examples, kinds: Mapping[str, type[Detector]], stored: np.ndarray | None
    ) -> None:
        self.detectors = {name: kind(context) for name, kind in kinds.items()}
        seen = self.see(context.heads.adapted_to(validation.inputs, reused=True), validation, stored)
        self.temperatures = [calibration.fit_temperature(logits, seen.labels) for logits in seen.logits]
        self.thresholds = {name: list(map(metrics.error_threshold, seen.scores[name], seen.right)) for name in kinds}

    def _scores(self, view: View) -> dict[str, np.ndarray]:
        shape = len(view.heads), len(view.raw)
        scores = {name: checked_scores(name, detector, view) for name, detector in self.detectors.items()}
        return {name: np.broadcast_to(np.nan_to_num(values), shape) for name, values in scores.items()}

    def see(self, heads: Classifiers, examples: Examples, stored: np.ndarray | None = None) -> DetectorOutputs:
        """Run `heads` and the detectors on `examples`. `stored` has the probabilities that the run saved for them."""
        view, codes = View(heads, examples.inputs, stored), examples.labels.among(heads.names).codes
        return DetectorOutputs(view.logits, np.where(codes < len(heads.names), codes, -1), self._scores(view))

    def measure(self, seen: DetectorOutputs) -> dict[str, np.ndarray]:
        """By metric, each head's calibration, and how well each detector finds its mistakes."""
        measured = {}
        for prefix, temperatures in [("", [1.0] * len(seen.logits)), ("scaled_", self.temperatures)]:
            confidences = list(map(calibration.confidence_at, seen.logits, temperatures))
            for name, error in [("ece", calibration.expected_error), ("rms", calibration.rms_error)]:
                measured[f"calibration/{prefix}{name}"] = np.array(list(map(error, confidences, seen.right)))
        for name, scores in seen.scores.items():
            measured |= _by_head(map(metrics.mistakes, scores, seen.right, self.thresholds[name]), f"mistakes/{name}/")
        return measured | {"calibration/temperature": np.array(self.temperatures)}

    def against(self, heads: Classifiers, seen: DetectorOutputs, outliers: Raw, title: str) -> dict[str, np.ndarray]:
        """By metric, how well each detector tells the `outliers` named `title` from the familiar rows `seen`."""
        positive = np.arange(len(seen.labels) + len(outliers)) >= len(seen.labels)
        measured: dict[str, np.ndarray] = {}
        for name, scores in self._scores(View(heads, outliers)).items():
            both = np.concatenate([seen.scores[name], scores], 1)
            measured |= _by_head((metrics.ranking(head, positive) for head in both), f"outliers/{name}/{title}/")
        return measured

    def panels(self, seen: DetectorOutputs, head: int, world: str) -> Iterator[Panel]:
        logits, right, temperature = seen.logits[head], seen.right[head], self.temperatures[head]
        diagrams = {
            name: calibration.reliability(calibration.confidence_at(logits, value), right)[:2].T.round(4).tolist()
            for name, value in [("as trained", 1.0), (f"at temperature {temperature:.2f}", temperature)]
        }
        yield CurvesPanel(title=f"Reliability, {world}", axes=["confidence", "accuracy"], lines=diagrams, diagonal=True)
        rows = np.unique(np.linspace(0, len(right) - 1, CURVE_POINTS + 1)[1:].astype(int))
        curves = {
            name: np.c_[(rows + 1) / len(right), metrics.answered_accuracy(scores[head], right)[rows]].round(4).tolist()
            for name, scores in seen.scores.items()
        }
        yield CurvesPanel(title=f"Abstaining, {world}", axes=["response rate", "accuracy of the answers"], lines=curves)
