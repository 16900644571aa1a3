"""Random numbers for several learners at once."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor


def draw_for_each(sample: Callable[..., Tensor], shape: Sequence[int], generators: Sequence[torch.Generator]) -> Tensor:
    """Return (learners, *shape) numbers from `sample`, such as `torch.randn`, given a generator for each learner.

    On a CPU each learner draws what it would draw alone. On a GPU that would take a kernel each, so the first
    generator draws for all.
    """
    device = generators[0].device
    if device.type != "cpu" or len(generators) == 1:
        return sample((len(generators), *shape), generator=generators[0], device=device)
    return torch.stack([sample(shape, generator=generator) for generator in generators])
