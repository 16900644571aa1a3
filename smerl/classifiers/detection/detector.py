"""The base class of detectors, what they may see, and the choice among them by name."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from torch import Tensor

from smerl.classifiers.candidates import Classifiers
from smerl.classifiers.data.examples import Examples, Raw
from smerl.classifiers.data.inputs import Inputs
from smerl.classifiers.detection.calibration import logits_of
from smerl.classifiers.method import outputs
from smerl.classifiers.training.models.networks import Member
from smerl.errors import InputError
from smerl.registry import DETECTORS

MOST_FITTED_ROWS = 20_000
TEXT_MODEL = "google/siglip-base-patch16-224"


@dataclass(frozen=True)
class View:
    """The rows `raw` as the candidates `heads` see them. Each part is computed once, when it is first used."""

    heads: Classifiers
    raw: Raw
    stored: np.ndarray | None = None
    """The probabilities that the run stored, if these are its validation rows. Only cross-fitted ones are used."""

    @cached_property
    def inputs(self) -> Inputs:
        return self.heads.preparation.transform(self.raw, self.heads.device, reused=True)

    @cached_property
    def logits(self) -> np.ndarray:
        """The logits, of shape (candidates, rows, classes)."""
        logits = outputs(self.heads.network, self.inputs)[list(self.heads.heads)].cpu().double().numpy()
        if self.stored is not None and self.heads.summary and self.heads.summary.cross_fitted:
            centred = logits_of(self.stored) - logits_of(self.stored).mean(-1, keepdims=True)
            return centred + logits.mean(-1, keepdims=True)
        return logits

    def features(self, member: Member) -> Tensor:
        """The `member`'s last features, of inputs that are not clamped, so that they show how far out a row lies."""
        return outputs(member, self.inputs, lambda x: member.trunk(member.unclamped(x)), dim=0).cpu().double()

    def opinions(self) -> np.ndarray:
        """The logits of every head of the network, and under every anchor: (opinions, rows, classes)."""
        return outputs(self.heads.network, self.inputs, self.heads.network.opinions).cpu().numpy()


@dataclass(frozen=True)
class Context:
    """What a detector may learn from: the candidates `heads`, and a sample `train` of their training rows."""

    heads: Classifiers
    train: Examples
    attributes: str | Path | None = None
    text_model: str | None = None

    @classmethod
    def of(cls, heads: Classifiers, train: Examples, attributes: str | Path | None, model: str | None) -> "Context":
        return cls(heads, train.some(MOST_FITTED_ROWS), attributes, model)

    @cached_property
    def view(self) -> View:
        return View(self.heads, self.train.inputs)


class Detector:
    """Scores how suspect each row is, as a mistake or an outlier. A subclass needs only `__call__`.

    Args:
        context: What the detector may learn from. A subclass that learns does so in its constructor.
    """

    def __init__(self, context: Context) -> None: ...

    @classmethod
    def obstacle(cls, heads: Classifiers, attributes: object) -> str | None:
        """Why the detector cannot work on the candidates `heads` with this `--attributes` table, or None if it can."""
        return None

    def __call__(self, view: View) -> np.ndarray:
        """Score the rows in `view`, higher if more suspect: (candidates, rows), or (rows,) if alike for all."""
        raise InputError(f"The detector {type(self).__name__} must define __call__(self, view).")

    def explain(self, view: View) -> list[str] | None:
        """A reason for the score of each row in `view`, which `predict` writes out, or None if there are none."""
        return None


def checked_scores(name: str, detector: Detector, view: View) -> np.ndarray:
    """The scores that the `detector` called `name` gives to `view`, as (candidates, rows) or (1, rows)."""
    scores, shape = np.atleast_2d(detector(view)), (len(view.heads), len(view.raw))
    if scores.shape not in (shape, (1, shape[1])) or scores.dtype.kind not in "fiub":
        raise InputError(
            f"The detector {name} must return numbers of shape (candidates, rows) = {shape}, or one for each row. "
            f"It returned {scores.dtype} of shape {scores.shape}."
        )
    if name not in DETECTORS and np.isnan(scores).any():
        raise InputError(f"The detector {name} returned NaN, which cannot be ranked.")
    return scores.astype(float) if scores.dtype.kind != "f" else scores
