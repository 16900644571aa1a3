"""The first layer of a model: it standardises the inputs, and holds them to the range that training had."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from smerl.classifiers.data.columns.scaling import (
    NEVER,
    ROUNDING,
    most_exceptions,
    spread_of_exceptions,
    stray_distances,
)

LEAST_BOUND = 3
"""Nothing within this many standard deviations of the mean is clamped, unless nearly all rows have one value."""
MOST_UNBOUNDED = 10


class Standardise(nn.Module):
    """Standardises each feature or channel. It is part of the model, so that inputs stay in their own units.

    A network knows nothing beyond the values that it was trained on, so a feature is clamped to their range, rounded
    to whole standard deviations. A feature that was constant in training is ignored.
    """

    mean: Tensor
    scale: Tensor
    bounds: Tensor
    """The least and the greatest output."""
    strays: Tensor
    """The distances from the mean between which an input is read as the mean."""

    def __init__(self, shape: Sequence[int], sample: Tensor | None = None, leading: int | None = None) -> None:
        """Without a `sample`, the layer changes nothing until weights are loaded.

        Args:
            shape: The shape of one input, with its features or channels first.
            sample: Training inputs to fit it on.
            leading: How many features to standardise, by default all. The others are a table's, and are only clamped.
        """
        super().__init__()
        layout = (shape[0], *[1] * (len(shape) - 1))
        self.leading = shape[0] if leading is None else leading
        self.register_buffer("mean", torch.zeros(layout))
        self.register_buffer("scale", torch.ones(layout))
        self.register_buffer("bounds", torch.stack([torch.full(layout, -NEVER), torch.full(layout, NEVER)]))
        self.register_buffer("strays", torch.full((2, *layout), NEVER))
        self.has_strays = False
        self.clamps = True
        """Whether to clamp. A model that adapts at test time does not, since it must see all of a shift to undo it."""
        self.reads_images = len(shape) == 3
        if sample is not None:
            self._fit(sample.cpu().transpose(0, 1).flatten(1))

    def _fit(self, values: Tensor) -> None:
        """Fit to `values`, of shape (features, rows)."""
        mean, scale, strays = self.mean.view(-1), self.scale.view(-1), self.strays.view(2, -1)
        for feature, column in enumerate(values[: self.leading].numpy()):
            centre, spread = _centre_and_spread(column.astype(np.float64), self.reads_images)
            mean[feature], scale[feature] = centre, min(1 / spread, NEVER) if spread else 0.0
            near, far = stray_distances(centre, spread) if spread else (NEVER, NEVER)
            strays[:, feature] = torch.tensor([near, far])
        low, high = ((end - mean) * scale for end in values.aminmax(dim=1))
        # A feature that nearly always has one value gets no room beyond its few exceptions.
        has_usual_value = (values != mean[:, None]).sum(1) < most_exceptions(values.shape[1])
        has_usual_value[self.leading :] = False
        least = torch.where(has_usual_value, torch.maximum(-low, high).log2().ceil().exp2().clamp(max=1), LEAST_BOUND)
        self.bounds.view(2, -1).copy_(torch.stack([low.round().minimum(-least), high.round().maximum(least)]))
        extent = self.bounds.view(2, -1).abs().amax(0) / scale
        strays[0] = strays[0].maximum(2 * extent).clamp(max=NEVER)  # no training row is a stray
        self.has_strays = bool((strays[0] < NEVER).any())

    def _centred(self, x: Tensor) -> Tensor:
        centred = x - self.mean
        if not self.has_strays:
            return centred
        return centred.masked_fill((centred.abs() > self.strays[0]) & (centred.abs() < self.strays[1]), 0)

    def forward(self, x: Tensor) -> Tensor:
        if not self.clamps:
            return self.unclamped(x)
        return (self._centred(x) * self.scale).clamp(self.bounds[0], self.bounds[1])

    def unclamped(self, x: Tensor) -> Tensor:
        """Standardise with room beyond the training range, for callers that must notice an input there."""
        return (self._centred(x) * self.scale).clamp(self.bounds[0] - MOST_UNBOUNDED, self.bounds[1] + MOST_UNBOUNDED)

    def _load_from_state_dict(self, state_dict: dict[str, Tensor], prefix: str, *args: Any, **kwargs: Any) -> None:
        if prefix + "bounds" not in state_dict:
            self._complete_format_1(state_dict, prefix)
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)
        self.has_strays = bool((self.strays[0] < NEVER).any())

    def _complete_format_1(self, state_dict: dict[str, Tensor], prefix: str) -> None:
        """Weights from 0.3.0 record no range, so only values that no training row can have had are set aside."""
        blank = Standardise(self.mean.shape).state_dict()
        for name, tensor in blank.items():
            state_dict.setdefault(prefix + name, tensor)
        mean, scale = (state_dict[prefix + name].flatten()[: self.leading] for name in ("mean", "scale"))
        if not mean.any() and (scale == 1).all():  # the inputs were not standardised
            return
        strays = blank["strays"].view(2, -1)
        for feature, (centre, factor) in enumerate(zip(mean.tolist(), scale.tolist(), strict=True)):
            near, far = stray_distances(centre, 1 / factor)
            if factor == 1:  # it was constant, so the weights on it are as they were drawn
                near, far = MOST_UNBOUNDED, NEVER
            elif factor >= 100:  # a row so far out would have made the deviation larger
                near, far = min(near, max(100 / factor, 2 * ROUNDING * abs(centre))), NEVER
            strays[:, feature] = torch.tensor([near, far])


def _centre_and_spread(values: np.ndarray, are_pixels: bool) -> tuple[float, float]:
    """Return a feature's centre and spread. The spread is 0 if it is constant but for float32's rounding."""
    centre, spread = float(values.mean()), float(values.std())
    if np.ptp(values) <= ROUNDING * abs(centre):
        return centre, 0.0
    usual = float(np.median(values[:: len(values) // 1000 + 1]))
    is_background = are_pixels and (values != usual).mean() > 0.01  # as most of a handwritten digit is
    if not is_background and (rare_spread := spread_of_exceptions(values - usual)):
        return usual, rare_spread
    return centre, spread
