"""The policy network π(a | s, z): a Gaussian, squashed into [-1, 1]."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from smerl.agents.networks.modules import ModuleFactory, build_network
from smerl.errors import InputError
from smerl.learning.normaliser import Normaliser
from smerl.learning.stacks import MlpStack, Passes, stack_in_place
from smerl.registry import ONLINE_METHODS
from smerl.runs.record import RunRecord

LOG_STD_RANGE = (-10.0, 2.0)


class Draw(NamedTuple):
    """Sampled actions, and what their gradient needs."""

    action: Tensor
    log_prob: Tensor
    offset: Tensor  # standard deviation × noise
    unclipped: Tensor  # where the log standard deviation lies inside its range


def draw(output: Tensor, noise: Tensor) -> Draw:
    """Compute a = tanh(μ + σ·noise) and log π(a) from the network's output (μ, log σ). It is not differentiable."""
    mean, raw_log_std = output.chunk(2, -1)
    log_std = raw_log_std.clamp(*LOG_STD_RANGE)
    offset = log_std.exp().mul_(noise)
    u = mean + offset
    # log(1 - tanh²u) = 2 (log 2 - |u| - log(1 + exp(-2|u|))), which keeps its precision where tanh saturates
    size = u.abs()
    terms = torch.add(size, size).neg_().exp_().log1p_().add_(size)  # a Python number would cost more than two calls
    terms.add_(terms).sub_(log_std).addcmul_(noise, noise, value=-0.5)
    constant = noise.shape[-1] * (2 * math.log(2) + 0.5 * math.log(2 * math.pi))
    return Draw(u.tanh_(), terms.sum(-1).sub_(constant), offset, log_std == raw_log_std)


def output_gradient(drawn: Draw, dq_da: Tensor, temperature: Tensor) -> tuple[Tensor, Tensor]:
    """Return the gradients of T log π(a | s) - Q(s, a) by μ and by log σ, for the actions that were `drawn`."""
    action, _, offset, unclipped = drawn
    # With the noise fixed, ∂log π/∂u = 2a and ∂log π/∂log σ = -1; also ∂a/∂u = 1 - a².
    d_u = (temperature + temperature) * action - dq_da * (1 - action * action)
    return d_u, (d_u * offset).sub_(temperature).mul_(unclipped)


def _squashed(output: Tensor, noise: Tensor | None) -> Tensor:
    mean, log_std = output.chunk(2, -1)
    return (mean if noise is None else mean.addcmul(log_std.clamp(*LOG_STD_RANGE).exp(), noise)).tanh()


class Actor:
    """One network that holds a policy for each latent. With a `factory`, it is a user's module and not our MLP."""

    def __init__(
        self,
        features: int,
        motors: int,
        latents: int,
        hidden: Sequence[int],
        device: torch.device | str = "cpu",
        factory: ModuleFactory | None = None,
    ) -> None:
        self.features, self.motors, self.latents, self.hidden = features, motors, latents, tuple(hidden)
        self.factory = factory
        self.normaliser = Normaliser(features, device)
        self.codes = torch.zeros(latents, latents, device=device)
        """What the networks see of each latent: zeros during the warm-up, and a one-hot vector after it."""
        self.network = build_network([latents + features, *hidden, 2 * motors], 1, device, factory)

    def inputs(self, observation: Tensor, latent: Tensor) -> Tensor:
        return torch.cat([self.codes.index_select(0, latent), self.normaliser(observation)], -1)

    def observed(self, state: Tensor) -> Tensor:
        """Return the actor's inputs from each `state` of the critics, who may see more."""
        return state[:, : self.latents + self.features]

    def act(self, observation: Tensor, latent: Tensor, noise: Tensor | None = None) -> Tensor:
        """Return actions in [-1, 1]. Without `noise`, they are the squashed mean."""
        return _squashed(self.network(self.inputs(observation, latent))[0], noise)

    def blank(self, device: torch.device | str) -> "Actor":
        """Return an actor of the same architecture, whose weights have yet to be set."""
        return Actor(self.features, self.motors, self.latents, self.hidden, device, self.factory)

    def copy_from(self, source: "Actor") -> Self:
        for tensor, values in zip(self.tensors().values(), source.tensors().values(), strict=True):
            tensor.copy_(values)
        return self

    def copy_to(self, device: torch.device | str) -> "Actor":
        return self.blank(device).copy_from(self)

    def alone(self, latent: int) -> "Actor":
        """Return a copy that has only this latent's policy."""
        single = Actor(self.features, self.motors, 1, self.hidden, self.codes.device)
        single.adopt(self, latent)
        return single

    def adopt(self, source: "Actor", latent: int) -> None:
        """Act as one latent of `source` does. Both must be MLPs, and this actor's latents must still be inactive."""
        tensors, source_tensors = self.tensors(), source.tensors()
        for name in tensors.keys() - {"codes", "weight0", "bias0"}:
            tensors[name].copy_(source_tensors[name])
        on_latent, on_observation = source_tensors["weight0"].split([source.latents, source.features])
        tensors["weight0"][self.latents :].copy_(on_observation)
        tensors["bias0"].copy_(source_tensors["bias0"] + source.codes[latent] @ on_latent)  # a fixed input is a bias

    def tensors(self) -> dict[str, Tensor]:
        """Return live views of all that acting needs, under names that other tools can make sense of."""
        normaliser = self.normaliser
        tensors = {"codes": self.codes, "mean": normaliser.mean, "scale": normaliser.scale, "reach": normaliser.reach}
        if self.factory:
            return tensors | {"motors": torch.tensor(self.motors)} | self.network.tensors("module")
        for number, (weight, bias) in enumerate(self.network.layers):
            tensors |= {f"weight{number}": weight[0], f"bias{number}": bias[0, 0]}
        return tensors

    def load(self, arrays: Mapping[str, np.ndarray]) -> Self:
        load_tensors(self.tensors(), arrays)
        return self


class ActorStack:
    """The live MLP `actors` of several learners in training. Inputs and outputs are (learners, rows, …)."""

    def __init__(self, actors: Sequence[Actor]) -> None:
        self.networks = MlpStack([actor.network for actor in actors])
        self.normaliser = Normaliser.stack([actor.normaliser for actor in actors])
        self._codes = stack_in_place([actor.codes for actor in actors])
        self._passes: dict[int, tuple[Tensor, Passes]] = {}

    def codes_of(self, latent: Tensor) -> Tensor:
        return self._codes.gather(1, latent[..., None].expand(-1, -1, self._codes.shape[-1]))

    def act(self, observation: Tensor, latent: Tensor, noise: Tensor) -> Tensor:
        """Return each learner's actions in [-1, 1] for its own rows."""
        learners, rows = latent.shape
        if rows not in self._passes:
            inputs = observation.new_empty(learners, rows, self.networks.sizes[0])
            self._passes[rows] = inputs, Passes(self.networks, inputs)
        inputs, passes = self._passes[rows]
        torch.cat([self.codes_of(latent), self.normaliser(observation)], -1, out=inputs)
        passes.forward()
        return _squashed(passes.outputs[0], noise)


class ActorSet:
    """Several actors of one policy each, which are used like the latents of a single actor."""

    def __init__(self, members: Sequence[Actor]) -> None:
        self.members = list(members)
        first = members[0]
        self.features, self.motors, self.latents, self.hidden = first.features, first.motors, len(members), first.hidden
        self.codes = torch.eye(len(members), device=first.codes.device)

    def act(self, observation: Tensor, latent: Tensor, noise: Tensor | None = None) -> Tensor:
        """Every member acts on every row, which costs little and leaves no branch for an exporter to trace."""
        actions = torch.stack([member.act(observation, torch.zeros_like(latent), noise) for member in self.members], 1)
        return actions.gather(1, latent[:, None, None].expand(-1, 1, self.motors))[:, 0]

    def tensors(self) -> dict[str, Tensor]:
        return {f"member{i}.{name}": x for i, member in enumerate(self.members) for name, x in member.tensors().items()}


def under(arrays: Mapping[str, np.ndarray], prefix: str) -> dict[str, np.ndarray]:
    """Return the arrays whose names start with `prefix`, without that prefix."""
    return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}


def load_tensors(tensors: Mapping[str, Tensor], arrays: Mapping[str, np.ndarray]) -> None:
    """Overwrite each of the `tensors`, in place, with the array of the same name."""
    for name, tensor in tensors.items():
        tensor.copy_(torch.from_numpy(arrays[name].reshape(tensor.shape)))


def read_actor(arrays: Mapping[str, np.ndarray], record: RunRecord | None = None) -> Actor | ActorSet:
    """Rebuild an actor on the CPU from the values of its `tensors`.

    A user's network is built by importing the method in `record`, so pass only a record that the user has allowed.
    """
    count = sum(name.endswith(".codes") for name in arrays)
    members = [_read_single(under(arrays, f"member{i}."), record) for i in range(count)]
    return ActorSet(members) if members else _read_single(arrays, record)


def _read_single(arrays: Mapping[str, np.ndarray], record: RunRecord | None) -> Actor:
    features, latents = len(arrays["mean"]), len(arrays["codes"])
    if "motors" not in arrays:
        *hidden, outputs = (len(arrays[f"bias{n}"]) for n in range(sum(name.startswith("bias") for name in arrays)))
        return Actor(features, outputs // 2, latents, hidden).load(arrays)
    if record is None:
        raise InputError("That run's method builds its own actor_network, and only our MLP can be used here.")
    method = ONLINE_METHODS[record.method]
    config = method.Config(**record.config)
    factory = method.actor_network and partial(method.actor_network, config)
    actor = Actor(features, int(arrays["motors"]), latents, config.hidden, factory=factory)
    if {name: x.shape for name, x in actor.tensors().items()} != {name: x.shape for name, x in arrays.items()}:
        raise InputError(f"The actor_network of {record.method} has changed since the run was trained.")
    return actor.load(arrays)
