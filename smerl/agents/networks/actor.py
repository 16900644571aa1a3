"""The policy network π(a | s, z): a Gaussian, squashed into [-1, 1]."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from smerl.learning.networks import Mlp
from smerl.learning.normaliser import Normaliser

LOG_STD_RANGE = (-10.0, 2.0)


class Draw(NamedTuple):
    """Sampled actions, and what their gradient needs."""

    action: Tensor
    log_prob: Tensor
    offset: Tensor  # standard deviation × noise
    unclipped: Tensor  # where the log standard deviation lies inside its range


def draw(output: Tensor, noise: Tensor) -> Draw:
    """a = tanh(μ + σ·noise) and log π(a), from the network's output (μ, log σ)."""
    mean, raw_log_std = output.chunk(2, -1)
    log_std = raw_log_std.clamp(*LOG_STD_RANGE)
    offset = log_std.exp().mul_(noise)
    u = mean + offset
    # log(1 - tanh²u) = 2 (log 2 - |u| - log(1 + exp(-2|u|))), which keeps its precision where tanh saturates
    size = u.abs()
    terms = (size * -2).exp_().log1p_().add_(size).mul_(2).sub_(log_std).addcmul_(noise, noise, value=-0.5)
    constant = noise.shape[-1] * (2 * math.log(2) + 0.5 * math.log(2 * math.pi))
    return Draw(u.tanh_(), terms.sum(-1).sub_(constant), offset, log_std == raw_log_std)


class Actor:
    def __init__(
        self, features: int, motors: int, latents: int, hidden: Sequence[int], device: torch.device | str = "cpu"
    ) -> None:
        self.features, self.motors, self.latents, self.hidden = features, motors, latents, tuple(hidden)
        self.normaliser = Normaliser(features, device)
        self.codes = torch.zeros(latents, latents, device=device)
        """What the networks see of each latent: nothing at first, and one-hot once the latents part."""
        self.network = Mlp([latents + features, *hidden, 2 * motors], device=device)

    def inputs(self, observation: Tensor, latent: Tensor) -> Tensor:
        return torch.cat([self.codes.index_select(0, latent), self.normaliser(observation)], -1)

    def act(self, observation: Tensor, latent: Tensor, noise: Tensor | None = None) -> Tensor:
        """Actions in [-1, 1]. Without `noise`, the squashed mean."""
        mean, log_std = self.network(self.inputs(observation, latent))[0].chunk(2, -1)
        return (mean if noise is None else mean.addcmul(log_std.clamp(*LOG_STD_RANGE).exp(), noise)).tanh()

    def copy_from(self, other: "Actor") -> None:
        for own, theirs in zip(self.tensors().values(), other.tensors().values(), strict=True):
            own.copy_(theirs)

    def copy_to(self, device: torch.device | str) -> "Actor":
        copy = Actor(self.features, self.motors, self.latents, self.hidden, device)
        copy.copy_from(self)
        return copy

    def alone(self, latent: int) -> "Actor":
        """A copy that has only this latent's policy."""
        single = Actor(self.features, self.motors, 1, self.hidden, self.codes.device)
        single.adopt(self, latent)
        return single

    def adopt(self, source: "Actor", latent: int) -> None:
        """Act as one latent of `source` does. Our own latents must still be silent."""
        own, theirs = self.tensors(), source.tensors()
        for name in own.keys() - {"codes", "weight0", "bias0"}:
            own[name].copy_(theirs[name])
        on_latent, on_observation = theirs["weight0"].split([source.latents, source.features])
        own["weight0"][self.latents :].copy_(on_observation)
        own["bias0"].copy_(theirs["bias0"] + source.codes[latent] @ on_latent)  # a fixed input is a bias

    def tensors(self) -> dict[str, Tensor]:
        """All that acting needs, under names that other tools can make sense of."""
        normaliser = self.normaliser
        tensors = {"codes": self.codes, "mean": normaliser.mean, "scale": normaliser.scale, "reach": normaliser.reach}
        for number, (weight, bias) in enumerate(self.network.layers):
            tensors |= {f"weight{number}": weight[0], f"bias{number}": bias[0, 0]}
        return tensors

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "Actor":
        """On the CPU, from the values of `tensors`. Sizes come from the arrays themselves."""
        widths = [len(arrays[f"bias{n}"]) for n in range(sum(name.startswith("bias") for name in arrays))]
        actor = cls(len(arrays["mean"]), len(arrays[f"bias{len(widths) - 1}"]) // 2, len(arrays["codes"]), widths[:-1])
        for name, tensor in actor.tensors().items():
            tensor.numpy()[...] = arrays[name].reshape(tensor.shape)
        return actor


class ActorSet:
    """Actors of one policy each, which act as the latents of one."""

    def __init__(self, members: Sequence[Actor]) -> None:
        self.members, first = list(members), members[0]
        self.features, self.motors, self.latents, self.hidden = first.features, first.motors, len(members), first.hidden
        self.codes = torch.eye(len(members), device=first.codes.device)

    def act(self, observation: Tensor, latent: Tensor, noise: Tensor | None = None) -> Tensor:
        """All act on every row, which costs little and leaves no branch for an exporter to trace."""
        actions = torch.stack([member.act(observation, torch.zeros_like(latent), noise) for member in self.members], 1)
        return actions.gather(1, latent[:, None, None].expand(-1, 1, self.motors))[:, 0]

    def tensors(self) -> dict[str, Tensor]:
        return {f"member{i}.{name}": x for i, member in enumerate(self.members) for name, x in member.tensors().items()}


def under(arrays: Mapping[str, np.ndarray], prefix: str) -> dict[str, np.ndarray]:
    return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}


def read_actor(arrays: Mapping[str, np.ndarray]) -> Actor | ActorSet:
    count = sum(name.endswith(".codes") for name in arrays)
    members = [Actor.from_arrays(under(arrays, f"member{i}.")) for i in range(count)]
    return ActorSet(members) if members else Actor.from_arrays(arrays)
