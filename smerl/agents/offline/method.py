"""What an offline method is: a config, and an update from a batch of logged transitions."""

from typing import ClassVar, Generic, NamedTuple, TypeVar

import torch
from torch import Tensor

from smerl.agents.networks.actor import Actor
from smerl.agents.offline.config import OfflineConfig
from smerl.agents.offline.datasets.dataset import OfflineDataset
from smerl.learning.networks import Adam, Mlp
from smerl.runs.record import Kind

C = TypeVar("C", bound=OfflineConfig)

LOG_STD = -2.0
"""Of a policy that learns only its mean. It matters once that is asked to explore, as in fine-tuning."""


class Batch(NamedTuple):
    """States are what the actor sees: the latent's code, then the normalised observation."""

    state: Tensor
    action: Tensor
    reward: Tensor
    alive: Tensor  # 0 after a death; a time limit is not one
    next_state: Tensor


class OfflineMethod(Generic[C]):
    kind: ClassVar[Kind] = Kind.OFFLINE
    Config: ClassVar[type[OfflineConfig]]

    def __init__(self, config: C, logs: OfflineDataset, generator: torch.Generator) -> None:
        self.config, self.logs, self.generator, self.device = config, logs, generator, logs.rewards.device
        features, self.motors = logs.observations.shape[1], logs.actions.shape[1]
        self.actor = Actor(features, self.motors, config.behaviours, config.hidden, self.device)
        self.actor.network.initialise(generator, silent_inputs=config.behaviours)
        weight, bias = self.actor.network.layers[-1]
        weight[..., self.motors :], bias[..., self.motors :] = 0, LOG_STD
        for observations in logs.observations.split(65_536):
            self.actor.normaliser.update(observations)
        self.inputs = config.behaviours + features
        self.optimisers = {"actor": self.adam(self.actor.network)}
        self.held: dict[str, Tensor] = {}
        """What else changes in training, such as target networks."""
        self.logged: dict[str, Tensor] = {}

    def adam(self, network: Mlp) -> Adam:
        return Adam(network.parameters, network.gradient, self.config.learning_rate)

    def begin_round(self, updates_done: int) -> None:
        """Before the batches of the next few updates are drawn."""

    def latents_of(self, episodes: Tensor) -> Tensor:
        return torch.zeros_like(episodes)

    def sample(self, count: int) -> Batch:
        logs, (rows, episodes) = self.logs, self.logs.draw(count, self.generator)
        latent = self.latents_of(episodes)
        state, next_state = (
            self.actor.inputs(logs.observations.index_select(0, at), latent) for at in (rows, rows + 1)
        )
        return Batch(
            state, logs.actions.index_select(0, rows), logs.rewards[rows], ~logs.terminated[rows] * 1.0, next_state
        )

    def update(self, batch: Batch, number: int) -> None:
        raise NotImplementedError

    def value(self, state: Tensor) -> Tensor | None:
        """The discounted return that the method expects of its policy, if it learns one."""
        return None

    def action(self, state: Tensor, network: Mlp | None = None) -> Tensor:
        return (network or self.actor.network)(state)[0, :, : self.motors].tanh()

    def step_actor(self, trace: list[Tensor], action: Tensor, d_action: Tensor) -> None:
        """Descend a loss, given its gradient with respect to `action`, the tanh of the mean in `trace`."""
        d_mean = d_action * (1 - action * action)
        self.actor.network.backward(trace, torch.nn.functional.pad(d_mean, (0, self.motors))[None])
        self.optimisers["actor"].step()

    def imitate(self, state: Tensor, logged: Tensor, weight: Tensor | float = 1.0) -> None:
        """Minimise the mean of weight · ‖π(s) - a‖²."""
        trace = self.actor.network.forward(state)
        action = trace[-1][0, :, : self.motors].tanh()
        error = action - logged
        self.step_actor(trace, action, error * (weight * (2 / len(state))))
        self.logged["action_error"] = error.square_()

    def tensors(self) -> dict[str, Tensor]:
        """Live views of everything that is learned."""
        owned = (
            (f"{owner}.{name}", x) for owner, part in self.optimisers.items() for name, x in part.tensors().items()
        )
        return self.held | dict(owned)
