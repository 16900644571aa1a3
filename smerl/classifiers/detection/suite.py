"""Scoring detectors and calibration in each world. All is fitted on training and validation rows."""

from collections.abc import Iterator, Mapping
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
    """Labelled rows, through each head and detector."""

    logits: np.ndarray  # (heads, rows, classes)
    labels: np.ndarray
    scores: dict[str, np.ndarray]  # (heads, rows)

    @property
    def right(self) -> np.ndarray:
        return self.logits.argmax(-1) == self.labels


def _by_head(found: list[dict[str, float]], prefix: str = "") -> dict[str, np.ndarray]:
    return {prefix + name: np.array([own[name] for own in found]) for name in found[0]}


class DetectorSuite:
    def __init__(
        self,
        context: Context,
        validation: Examples,
        kinds: Mapping[str, type[Detector]],
        stored: np.ndarray | None = None,
    ) -> None:
        """`stored` holds the probabilities that the run saved for the `validation` rows."""
        self.detectors = {name: kind(context) for name, kind in kinds.items()}
        seen = self.see(context.heads.adapted_to(validation.inputs, reused=True), validation, stored)
        self.temperatures = [calibration.fit_temperature(own, seen.labels) for own in seen.logits]
        self.thresholds = {
            name: list(map(metrics.error_threshold, own, seen.right)) for name, own in seen.scores.items()
        }

    def _scores(self, view: View) -> dict[str, np.ndarray]:
        shape = len(view.heads), len(view.raw)
        scores = {name: checked_scores(name, detector, view) for name, detector in self.detectors.items()}
        return {name: np.broadcast_to(np.nan_to_num(values), shape) for name, values in scores.items()}

    def see(self, heads: Classifiers, examples: Examples, stored: np.ndarray | None = None) -> DetectorOutputs:
        view, codes = View(heads, examples.inputs, stored), examples.labels.among(heads.names).codes
        return DetectorOutputs(view.logits, np.where(codes < len(heads.names), codes, -1), self._scores(view))

    def measure(self, seen: DetectorOutputs) -> dict[str, np.ndarray]:
        found = {}
        for prefix, temperatures in [("", [1.0] * len(seen.logits)), ("scaled_", self.temperatures)]:
            pairs = list(zip(map(calibration.confidence_at, seen.logits, temperatures), seen.right, strict=True))
            found[f"calibration/{prefix}ece"] = np.array([calibration.expected_error(*own) for own in pairs])
            found[f"calibration/{prefix}rms"] = np.array([calibration.rms_error(*own) for own in pairs])
        for name, scores in seen.scores.items():
            found |= _by_head(
                list(map(metrics.mistakes, scores, seen.right, self.thresholds[name])), f"mistakes/{name}/"
            )
        return found | {"calibration/temperature": np.array(self.temperatures)}

    def against(
        self, heads: Classifiers, familiar: DetectorOutputs, outliers: Raw, title: str
    ) -> dict[str, np.ndarray]:
        positive = np.arange(len(familiar.labels) + len(outliers)) >= len(familiar.labels)
        found: dict[str, np.ndarray] = {}
        for name, scores in self._scores(View(heads, outliers)).items():
            both = np.concatenate([familiar.scores[name], scores], 1)
            found |= _by_head([metrics.ranking(own, positive) for own in both], f"outliers/{name}/{title}/")
        return found

    def panels(self, seen: DetectorOutputs, head: int, world: str) -> Iterator[Panel]:
        logits, right, temperature = seen.logits[head], seen.right[head], self.temperatures[head]
        diagrams = {
            name: calibration.reliability(calibration.confidence_at(logits, own), right)[:2].T.round(4).tolist()
            for name, own in [("as trained", 1.0), (f"at temperature {temperature:.2f}", temperature)]
        }
        yield CurvesPanel(title=f"Reliability, {world}", axes=["confidence", "accuracy"], lines=diagrams, diagonal=True)
        rows = np.unique(np.linspace(0, len(right) - 1, CURVE_POINTS + 1)[1:].astype(int))
        curves = {
            name: np.c_[(rows + 1) / len(right), metrics.answered_accuracy(own[head], right)[rows]].round(4).tolist()
            for name, own in seen.scores.items()
        }
        yield CurvesPanel(title=f"Abstaining, {world}", axes=["response rate", "accuracy of the answers"], lines=curves)
