"""An adversarial patch (Brown et al., 2017): one picture that misleads wherever it lies, however turned and sized."""

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid, pad

from smerl.classifiers.data.inputs import Inputs
from smerl.classifiers.shifts.corruptions import warp
from smerl.classifiers.shifts.goal import Goal

BATCH, STEP_SIZE, MOST_TURN, MOST_RESIZE = 32, 0.05, torch.pi / 9, 0.1


def pasted(x: Tensor, patch: Tensor, chance: Tensor) -> Tensor:
    """`chance` holds four numbers from 0 to 1 for each image: its patch's angle, size and place."""
    turn, resize, place = (2 * chance.to(x) - 1).tensor_split([1, 2], 1)
    above, left = (whole - part for whole, part in zip(x.shape[2:], patch.shape[1:], strict=True))
    layers = torch.cat([patch, torch.ones_like(patch[:1])])  # the last says where it is
    centred = pad(layers, (left // 2, left - left // 2, above // 2, above - above // 2)).expand(len(x), -1, -1, -1)
    move = place * x.new_tensor([left / x.shape[3], above / x.shape[2]]) / 2
    placed = warp(centred, MOST_TURN * turn[:, 0], move, 1 + MOST_RESIZE * resize[:, 0], "zeros")
    return x * (1 - placed[:, -1:]) + placed[:, :-1]


def fit_patch(
    goal: Goal,
    images: Inputs,
    labels: Tensor,
    share: float,
    bounds: tuple[float, float],
    steps: int,
    generator: torch.Generator,
) -> Tensor:
    """A square of that share of the area, which maximises the mean log chance of success over images and places."""
    (low, high), (channels, height, width) = bounds, images[:1].shape[1:]
    side = min(height, width, max(1, round((share * height * width) ** 0.5)))
    patch = (low + (high - low) * torch.rand(channels, side, side, generator=generator)).to(labels.device)
    optimiser = torch.optim.Adam([patch.requires_grad_()], STEP_SIZE * (high - low), maximize=True)
    for _ in range(steps):
        rows, chance = (
            torch.randint(len(images), (BATCH,), generator=generator),
            torch.rand(BATCH, 4, generator=generator),
        )
        odds, _ = goal(pasted(images[rows].to(labels.device), patch, chance), labels[rows])
        [patch.grad] = torch.autograd.grad(logsigmoid(odds).mean(), patch)
        optimiser.step()
        patch.detach().clamp_(low, high)
    return patch.detach()
