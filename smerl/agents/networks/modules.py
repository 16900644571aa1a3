"""A user's torch modules in the place of our own networks."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from smerl.errors import InputError
from smerl.learning.networks import Mlp

ModuleFactory = Callable[[int, int], nn.Module]
"""Builds a module, given its numbers of inputs and outputs."""


class ModuleNetwork:
    """Several copies of a module that are called as an `Mlp` is, and likewise keep their weights in one vector."""

    def __init__(self, factory: ModuleFactory, inputs: int, outputs: int, members: int, device: Any) -> None:
        self._build = lambda: nn.ModuleList(factory(inputs, outputs) for _ in range(members))
        self.modules = self._seeded_modules(0).eval()
        if (shape := self(torch.zeros(3, inputs)).shape[1:]) != (3, outputs):
            raise InputError(f"The method's network must map (3, {inputs}) to (3, {outputs}), not to {tuple(shape)}.")
        self.trainable = [weight for weight in self.modules.to(device).parameters() if weight.requires_grad]
        self.modules.requires_grad_(False)
        self.parameters = parameters_to_vector(self.trainable)
        self.gradient = torch.zeros_like(self.parameters)
        vector_to_parameters(self.parameters, self.trainable)  # each weight becomes a view of the vector

    def _seeded_modules(self, seed: int) -> nn.ModuleList:
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(seed)
            return self._build()

    def initialise(self, generator: torch.Generator, silent_inputs: int = 0) -> None:
        """Let the modules draw their own first weights, with a seed from `generator`. No input is silenced."""
        seed = int(torch.randint(2**31, (), generator=generator, device=generator.device))
        self.modules.load_state_dict(self._seeded_modules(seed).state_dict())

    def __call__(self, x: Tensor) -> Tensor:
        return torch.stack([module(x) for module in self.modules])

    def tensors(self, prefix: str) -> dict[str, Tensor]:
        """Return live views of the weights and buffers, under names that cannot be mistaken for an actor's own."""
        return {f"{prefix}/{name.replace('.', '/')}": x for name, x in self.modules.state_dict().items()}


def build_network(sizes: Sequence[int], members: int, device: Any, factory: ModuleFactory | None) -> Any:
    """Build an `Mlp` with layers of these `sizes` or, given a `factory`, a `ModuleNetwork` with the same ends."""
    return ModuleNetwork(factory, sizes[0], sizes[-1], members, device) if factory else Mlp(sizes, members, device)
