"""CLOvE: the mean over domains of the kernel calibration error, E[(right - c)(right′ - c′) exp(-|c - c′| / s)]."""

from dataclasses import dataclass

import torch
from torch import Tensor

from smerl.classifiers.methods.invariance.domains import DomainBatch, Penalised, PenaltyConfig, on_colored_mnist
from smerl.settings import within


@dataclass(frozen=True, kw_only=True)
class CloveConfig(PenaltyConfig):
    kernel_width: float = within(0.4, 0.05, 100)
    """The kernel's width s: the range of confidences over which calibration errors may cancel."""


def calibration_error(confidence: Tensor, right: Tensor, width: float) -> Tensor:
    """Average over pairs of different rows. In sorted order the kernel factorises, so a running sum suffices."""
    confidence, order = confidence.double().sort()
    error = right[order].double() - confidence
    rising, falling = error * (confidence / width).exp(), error * (-confidence / width).exp()
    return (2 * falling[1:] @ rising.cumsum(0)[:-1] / max(1, len(error) * (len(error) - 1))).float()


class Clove(Penalised[CloveConfig]):
    """Calibration loss over environments (Wald et al., 2021): be calibrated in every domain at once.

    The penalty is each domain's kernel calibration error. In ours, a row is not paired with itself.
    """

    tuned = on_colored_mnist(penalty=1e4, slowdown=15, warmup=200)

    def penalty(self, domains: list[DomainBatch]) -> Tensor:
        errors = []
        for domain in domains:
            confidence, predicted = domain.logits.softmax(-1).max(-1)
            errors.append(calibration_error(confidence, predicted == domain.batch.y, self.config.kernel_width))
        return torch.stack(errors).mean()
