"""Hands tensors to the kernels. Each structure here mirrors the one of the same name in C."""

from collections.abc import Iterable, Sequence
from ctypes import CDLL, Structure, c_double, c_float, c_int64, c_void_p
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from smerl.learning.networks import Adam, Mlp
from smerl.learning.normaliser import Normaliser

if TYPE_CHECKING:
    from smerl.agents.training.learner import Learner
    from smerl.agents.training.replay import NStepBatch

MOST_LAYERS = 8


def _fields(kind: type, names: str) -> list[tuple[str, type]]:
    return [(name, kind) for name in names.split()]


class _Mlp(Structure):
    _fields_ = (
        *_fields(c_int64, "members layers"),
        ("sizes", c_int64 * (MOST_LAYERS + 1)),
        *_fields(c_void_p, "parameters gradient"),
    )


class _Adam(Structure):
    _fields_ = ("size", c_int64), *_fields(c_void_p, "parameters gradient mean square steps"), ("rate", c_double)


class _Normaliser(Structure):
    _fields_ = ("size", c_int64), *_fields(c_void_p, "mean scale reach moments held")


class _Learner(Structure):
    _fields_ = (
        *_fields(_Mlp, "actor critics targets"),
        *_fields(_Adam, "actor_adam critics_adam temperature_adam"),
        *_fields(_Normaliser, "observations rewards privileged"),
        ("latents", c_int64),
        ("codes", c_void_p),
        *_fields(c_float, "tau target_entropy sees_reward"),
    )


def _address(tensor: Tensor | None) -> int | None:
    if tensor is None or not tensor.numel():
        return None
    if not (tensor.is_cpu and tensor.is_contiguous()):
        raise ValueError("The kernels take contiguous tensors on the CPU.")
    return tensor.data_ptr()


def call(function: object, *arguments: object) -> None:
    """Call a kernel, which releases the GIL. A tuple of tensors is passed as a `Batch`."""
    converted = []
    for argument in arguments:
        if isinstance(argument, tuple):
            argument = (c_void_p * len(argument))(*map(_address, argument))
        elif isinstance(argument, Tensor | None):
            argument = c_void_p(_address(argument))
        elif isinstance(argument, int | float):
            argument = c_int64(argument) if isinstance(argument, int) else c_double(argument)
        converted.append(argument)
    function(*converted)  # type: ignore[operator]


def _dense(tensor: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
    return tensor if tensor.dtype is dtype and tensor.is_contiguous() else tensor.to(dtype).contiguous()


class CompiledLearners:
    """Acts and learns for `learners` with the kernels in `library`, in the learners' own memory.

    Their tensors must stay where they are from now on, so stack them first.
    """

    def __init__(self, library: CDLL, learners: Sequence["Learner"]) -> None:
        self._library, self._first = library, learners[0]
        self._kept: list[Tensor] = []
        self._learners = (_Learner * len(learners))(*map(self._describe, learners))
        self._memory, self._most_rows = self._first.log_temperature.new_empty(0), 0
        self._logs = self._memory.new_zeros(len(learners), 3)
        self._losses = self._logs[0].unbind()

    def _addresses(self, tensors: Iterable[Tensor | None]) -> list[int | None]:
        """The kernels keep these addresses, so the memory must outlive whatever is done to the tensors' owners."""
        tensors = list(tensors)
        self._kept += [tensor.detach() for tensor in tensors if tensor is not None]
        return [_address(tensor) for tensor in tensors]

    def _describe(self, learner: "Learner") -> _Learner:
        def mlp(network: Mlp) -> _Mlp:
            addresses = self._addresses([network.parameters, network.gradient])
            return _Mlp(network.members, len(network.sizes) - 1, network.sizes, *addresses)

        def adam(optimiser: Adam) -> _Adam:
            state = optimiser.parameters, optimiser.gradient, optimiser.mean, optimiser.square, optimiser.steps
            return _Adam(len(optimiser.parameters), *self._addresses(state), optimiser.learning_rate)

        def normaliser(of: Normaliser) -> _Normaliser:
            return _Normaliser(len(of.mean), *self._addresses([of.mean, of.scale, of.reach, of.moments, of.held]))

        actor, config = learner.actor, learner.config
        return _Learner(
            *map(mlp, (actor.network, learner.critics, learner.targets)),
            *(adam(learner.optimisers[name]) for name in ("actor", "critics", "temperature")),
            *map(normaliser, (actor.normaliser, learner.reward_normaliser, learner.privileged_normaliser)),
            actor.latents,
            *self._addresses([actor.codes]),
            config.tau,
            config.target_entropy * actor.motors,
            config.critic_sees_reward,
        )

    def _workspace(self, rows: int) -> Tensor:
        if rows > self._most_rows:
            self._library.workspace_size.restype = c_int64
            self._memory = self._memory.new_zeros(self._library.workspace_size(self._learners, c_int64(rows)))
            self._most_rows = rows
        return self._memory

    def act(self, observation: Tensor, latent: Tensor, noise: Tensor) -> Tensor:
        """Note each `observation`, (learners, robots, features), in the normalisers. Return actions, given `noise`."""
        learners, robots = latent.shape
        actions = self._memory.new_empty(learners, robots, self._first.actor.motors)
        inputs = _dense(observation), _dense(latent, torch.int64), noise
        call(self._library.act, self._learners, learners, robots, *inputs, self._workspace(robots), actions)
        return actions

    def note_hints(self, rewards: Tensor, privileged: Tensor) -> None:
        """Note one step's `rewards` and `privileged` state, each (learners, robots, columns), in their normalisers."""
        call(self._library.note_hints, self._learners, *rewards.shape[:2], _dense(rewards), _dense(privileged))

    def learn(
        self, batch: "NStepBatch", reward: Tensor, noise: Tensor, actor_turns: Sequence[bool]
    ) -> dict[str, Tensor]:
        """Do what `LearnerStack._updates` does, and return the first learner's log."""
        learners, _, rows, _ = noise.shape
        batch = batch._replace(reward=reward.expand_as(batch.weight), next_observation=batch.weight)  # it is not read
        self._check_shapes(batch, learners * rows)
        columns = tuple(_dense(column, torch.int64 if column is batch.latent else torch.float32) for column in batch)
        batch_size = self._first.config.batch_size
        sizes = len(batch.weight), batch.privileged.shape[1], rows, batch_size
        memory = self._workspace(batch_size)
        turns = bytes(actor_turns)
        call(self._library.learn, self._learners, learners, columns, *sizes, noise, turns, memory, self._logs)
        names = ("critic_loss", "actor_loss", "ent_coef") if any(actor_turns) else ("critic_loss",)
        return dict(zip(names, self._losses, strict=False))

    def _check_shapes(self, batch: "NStepBatch", rows: int) -> None:
        """A user's method may have changed the batch, and the kernels would read past the end of a short column."""
        actor, privileged = self._first.actor, max(self._first.privileged, batch.privileged.shape[1])
        expected = dict.fromkeys(("previous_reward", "latent", "last_reward", "discount"), (rows,)) | {
            "observation": (rows, actor.features),
            "last_observation": (rows, actor.features),
            "action": (rows, actor.motors),
            "weight": (len(batch.weight), rows),
            "privileged": (rows, privileged),
            "last_privileged": (rows, privileged),
        }
        for name, shape in expected.items():
            if getattr(batch, name).shape != shape:
                raise ValueError(
                    f"The batch's {name} must have shape {shape}, not {tuple(getattr(batch, name).shape)}."
                )
        if not (batch.latent.numpy().astype("uint64") < actor.latents).all():
            raise ValueError(f"The batch's latents must be under {actor.latents}.")
