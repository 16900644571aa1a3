"""What a detector is, and what it may see."""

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

MOST_FITTED_ROWS = 20_000
TEXT_MODEL = "google/siglip-base-patch16-224"


@dataclass(frozen=True)
class View:
    """Some rows as the heads see them. Each part is worked out once, if it is asked for."""

    heads: Classifiers
    raw: Raw
    stored: np.ndarray | None = None
    """For the validation rows: the probabilities that the run stored. They are used if they are cross-fitted."""

    @cached_property
    def inputs(self) -> Inputs:
        return self.heads.preparation.transform(self.raw, self.heads.device, reused=True)

    @cached_property
    def logits(self) -> np.ndarray:
        """(heads, rows, classes)."""
        logits = outputs(self.heads.network, self.inputs)[list(self.heads.heads)].cpu().double().numpy()
        if self.stored is not None and self.heads.summary and self.heads.summary.cross_fitted:
            centred = logits_of(self.stored) - logits_of(self.stored).mean(-1, keepdims=True)
            return centred + logits.mean(-1, keepdims=True)
        return logits

    def features(self, member: Member) -> Tensor:
        """Of inputs that are not clamped to the training range, since a detector must see how far out they lie."""
        return outputs(member, self.inputs, lambda x: member.trunk(member.unclamped(x)), dim=0).cpu().double()

    def opinions(self) -> np.ndarray:
        """The logits of every head of the network, and under every anchor: (opinions, rows, classes)."""
        return outputs(self.heads.network, self.inputs, self.heads.network.opinions).cpu().numpy()


@dataclass(frozen=True)
class Context:
    heads: Classifiers
    train: Examples
    """Some of the training rows."""
    attributes: str | Path | None = None
    text_model: str | None = None

    @classmethod
    def of(cls, heads: Classifiers, train: Examples, attributes: str | Path | None, model: str | None) -> "Context":
        return cls(heads, train.some(MOST_FITTED_ROWS), attributes, model)

    @cached_property
    def view(self) -> View:
        return View(self.heads, self.train.inputs)


class Detector:
    """Building one may train it."""

    def __init__(self, context: Context) -> None: ...

    @classmethod
    def obstacle(cls, heads: Classifiers, attributes: object) -> str | None:
        """Why it cannot work here, if so."""
        return None

    def __call__(self, view: View) -> np.ndarray:
        """(heads, rows), or (1, rows) if the same for all. Higher is more suspect."""
        raise NotImplementedError
