"""PAGER (Thiagarajan et al., 2024): regimes of risk, from an anchored model's spread and its non-conformity."""

import numpy as np
import torch
from torch import Tensor

from smerl.classifiers.training.models.networks import Anchored, Network

REGIMES = ("in-distribution", "low", "moderate", "high")
QUANTILES = (0.25, 0.75)
_BY_SUM_OF_BANDS = np.array([0, 1, 1, 2, 3])


def non_conformity(network: Network, x: Tensor) -> Tensor:
    """The maximum over anchors r of |f([x, r - x]) - the label of r|, as a mean over members.

    An anchor that is a blend of rows has no label, so the member's own prediction for it stands in.
    """
    misfits = []
    for member in network.members:
        trunk, rows = member.trunk, member.unclamped(x)
        assert isinstance(trunk, Anchored)
        labels = trunk.labels if trunk.labels.any() else member.heads(trunk.each(trunk.anchors).mean(0))[:, 0]
        recovered = torch.stack([member.heads(trunk.about(rows, r.expand_as(rows)))[:, 0] for r in trunk.anchors])
        misfits.append((recovered - labels[:, None]).abs().amax(0))
    return torch.stack(misfits).mean(0)


def regimes(scores: np.ndarray, validation: np.ndarray) -> np.ndarray:
    """Each row's index in `REGIMES`, from its spread and non-conformity, (2, rows), and the `validation` quartiles."""
    bands = (scores > np.quantile(validation, QUANTILES, axis=1)[..., None]).sum(0)
    return _BY_SUM_OF_BANDS[bands.sum(0)]
