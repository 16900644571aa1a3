import copy

import numpy as np
import pytest
import torch
from torch import nn

from smerl.classifiers.training.updater import moments_of, restore_moments


def transposed(layer):
    layer.weight = nn.Parameter(layer.weight.data.transpose(0, 1).contiguous().transpose(0, 1))
    return layer


@pytest.mark.parametrize("kind", [torch.optim.Adam, torch.optim.AdamW])
@pytest.mark.parametrize("laid_out", [lambda x: x, lambda x: x.to(memory_format=torch.channels_last), transposed])
def test_a_resumed_optimiser_steps_as_an_unbroken_one_whatever_the_weights_strides(kind, laid_out):
    def step(model, optimiser):
        optimiser.zero_grad()
        model(images).square().mean().backward()
        optimiser.step()

    torch.manual_seed(0)
    images, unbroken = torch.randn(4, 3, 6, 6), laid_out(nn.Conv2d(3, 5, 3))
    first = kind(unbroken.parameters(), 0.1, fused=True)
    step(unbroken, first)
    resumed = copy.deepcopy(unbroken)
    second = kind(resumed.parameters(), 0.1, fused=True)
    restore_moments(second, {name: np.array(x.numpy(), order="C") for name, x in moments_of(first).items()})
    step(unbroken, first)
    step(resumed, second)
    assert resumed.weight.equal(unbroken.weight)
