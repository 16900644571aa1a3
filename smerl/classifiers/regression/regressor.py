"""A trained model of a number, with scikit-learn's `predict`."""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from smerl.classifiers.candidates import Classifiers
from smerl.classifiers.data.columns.encoders import Number
from smerl.classifiers.data.examples import Examples, Raw
from smerl.classifiers.data.inputs import InMemory
from smerl.classifiers.data.spec import Source
from smerl.classifiers.method import outputs
from smerl.classifiers.regression.fallback import Fallback, Predicted
from smerl.classifiers.regression.pager import non_conformity
from smerl.classifiers.training.models.networks import Network
from smerl.errors import InputError, check_number
from smerl.harness.selection.outlook import COVERAGE, half_width

MOST_FEATURES, MOST_ROWS, MOST_NUMBERS = 1000, 20_000, 4_000_000
"""Limits on what a fallback is fitted to, which keep that to a second or so."""
MOST_ERRORS = 199


class Estimates(NamedTuple):
    """A regressor's outputs for each row, in the label's units."""

    mean: np.ndarray
    spread: np.ndarray | None
    """The standard deviation over an ensemble's members, or over anchors."""
    non_conformity: np.ndarray | None
    """How badly the row, as an anchor itself, recovers the labels of the anchors, if the model has any."""


@dataclass(eq=False)
class Regressor(Classifiers):
    """Models that predict a number. An ensemble is one candidate, however many members it has.

    As trained, an interval's width is a conformal quantile of the validation rows' errors. After `select`, it comes
    from the target's labels, each predicted by a choice and a refit that were made without it. On few labels that
    quantile is averaged with Student's, which varies less.

    The checkpoint rule is `val-loss`, or `val-worst-group` for the methods that use groups, which are the attribute or
    the domain alone. Results give R² against the scored rows' own variance.
    """

    def numbers(self, raw: Raw, notes: list[str] | None = None, reused: bool = False) -> np.ndarray:
        """Return every candidate's predictions in the label's units, as (candidates, rows)."""
        assert self.units is not None
        return self.units[0] + self.units[1] * self.outputs(raw, notes, reused)[..., 0].astype(float)

    def with_intervals(self, train: Examples, validation: Examples) -> "Regressor":
        """Return the same candidates with intervals, from evenly spaced quantiles of their `validation` errors."""
        assert train.value is not None and validation.value is not None
        errors = np.abs(self.before_refit.numbers(validation.inputs, reused=True) - validation.value)
        count = min(MOST_ERRORS, len(validation))
        kept = np.quantile(errors, np.arange(1, count + 1) / (count + 1), axis=1, method="weibull").T
        never_negative = bool(min(train.value.min(), validation.value.min()) >= 0)
        by_head = dict(zip(map(str, self.heads), kept.tolist(), strict=True))
        return replace(self, errors=by_head, never_negative=never_negative)

    def half_widths(self, coverage: float = COVERAGE) -> list[float]:
        """Return how far each candidate's intervals reach on either side, or NaN if it has none."""
        check_number("coverage", coverage, 0, 1)
        if coverage in (0, 1):
            raise InputError("coverage must lie between 0 and 1, as 0.9 does.")
        return [
            half_width(self.errors[head], coverage) if head in self.errors else np.nan for head in map(str, self.heads)
        ]

    def predict_interval(self, data: Source, coverage: float = COVERAGE) -> np.ndarray:
        """Return the low and the high end, (rows, 2), of an interval that holds each row's label with this `coverage`.

        All intervals are equally wide. The width comes from the errors on the validation rows, and a shift voids it:
        `smerl.select` sets it anew from the target's labels. The coverage holds on average over rows, not for each.

        If no label of training or of `select` was negative, an interval is cut off at zero. The prediction is not, and
        `evaluate` measures the intervals before the cut.
        """
        if (intervals := self.intervals_around(self.predict(data), coverage)) is None:
            raise InputError("This run was saved without intervals. Select on labelled rows, or train it again.")
        return intervals

    def intervals_around(self, predictions: np.ndarray, coverage: float) -> np.ndarray | None:
        """Return the intervals of `predict_interval` for these `predictions`, or None if the run has none."""
        if np.isnan(width := self.half_widths(coverage)[self.default or 0]):
            return None
        return (predictions[:, None] + [-width, width]).clip(0 if self.never_negative else -np.inf)

    def estimates(self, raw: Raw, notes: list[str] | None = None, reused: bool = False) -> Estimates:
        assert self.units is not None
        inputs, network = self.preparation.transform(raw, self.device, notes, reused), self.network
        centre, scale = self.units
        predicted = self.settled().of_candidates(outputs(network, inputs).cpu().double())
        mean = centre + scale * predicted[0, :, 0].numpy()
        spread = misfit = None
        if self.preparation.config.anchors or network.size != (1, 1):
            spread = scale * outputs(network, inputs, network.opinions)[..., 0].cpu().double().numpy().std(0, ddof=1)
        if self.preparation.config.anchors:
            misfit = scale * outputs(network, inputs, lambda x: non_conformity(network, x), 0).cpu().double().numpy()
        return Estimates(mean, spread, misfit)

    def with_fallback(self, train: Examples, validation: Examples) -> "Regressor":
        """The same weights, with an additive model of the `train` rows that takes over far from them.

        The `validation` rows say how soon it may. Images, texts and very wide inputs get none.
        """
        preparation, first = self.preparation, self.network.members[0]
        width = preparation.table.width if preparation.table else math.prod(preparation.shape)
        reads_text = preparation.table is not None and preparation.table.text_columns
        if preparation.source or reads_text or len(preparation.shape) > 1 or width > MOST_FEATURES:
            return self

        def tensors(examples: Examples) -> tuple[Tensor, Tensor]:
            examples = examples.some(min(MOST_ROWS, MOST_NUMBERS // width))
            assert examples.value is not None and self.units is not None
            labels = torch.tensor((examples.value - self.units[0]) / self.units[1], device=self.device)
            return preparation.transform(examples.inputs, self.device)[:], labels.float()

        if preparation.table:
            table = preparation.table
            columns = [table.slices[column.name] for column in table.encoders if isinstance(column, Number)]
        else:
            columns = [slice(feature, feature + 1) for feature in range(width)]
        if not columns:
            return self
        (x, y), (validation_x, validation_y) = tensors(train), tensors(validation)
        network = Network(list(self.network.members)).train(self.network.training)
        with torch.no_grad():
            train_rows, validation_rows = (
                Predicted(outputs(network, InMemory(rows)), first.stem(rows), first.unclamped(rows))
                for rows in (x, validation_x)
            )
            network.fallback = Fallback.fit(train_rows.clamped, y, columns)
            network.fallback.set_reach(train_rows, validation_rows, validation_y)
        return replace(self, network=network)

    def probabilities(self, raw: Raw, notes: list[str] | None = None, reused: bool = False) -> np.ndarray:
        raise InputError("The run predicts numbers, so it has no classes.")

    def predict(self, data: Source, return_std: bool = False) -> Any:
        """Predict a number for each row of `data`. With `return_std`, also return each prediction's spread."""
        mean, spread, _ = self.estimates(self.reader().read(data).inputs)
        if return_std and spread is None:
            raise InputError("A spread needs an ensemble, or --anchors.")
        return (mean, spread) if return_std else mean
