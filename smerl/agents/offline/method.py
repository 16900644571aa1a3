"""The base classes of offline methods: a config, and an update from a batch of logged transitions."""

from collections.abc import Sequence
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

import torch
from torch import Tensor

from smerl.agents.kernels.passes import fastest_mlp
from smerl.agents.networks.actor import Actor
from smerl.agents.offline.config import CriticConfig, OfflineConfig
from smerl.agents.offline.datasets.dataset import OfflineDataset
from smerl.learning.graphs import graphed
from smerl.learning.networks import Adam, Mlp
from smerl.runs.record import Kind

C = TypeVar("C", bound=OfflineConfig)

LOG_STD = -2.0
"""The log σ of a policy that learns only its mean. It matters once the policy explores, as in fine-tuning."""


class Batch(NamedTuple):
    """Logged transitions. A state is what the actor sees: the latent's code, then the normalised observation.

    With `critic_sees_reward`, the normalised previous reward follows. With an `n_step` above 1, `reward` is the
    discounted sum of that many, `next_state` comes after them, and `alive` holds all but one factor of the discount.
    """

    state: Tensor
    action: Tensor
    reward: Tensor
    alive: Tensor  # 0 after a death; a time limit is not one
    next_state: Tensor

    def split(self, size: int) -> list["Batch"]:
        return [Batch(*columns) for columns in zip(*(column.split(size) for column in self), strict=True)]


class OfflineMethod(Generic[C]):
    """An actor that learns from logged episodes. A subclass sets `Config` and implements `update`.

    `smerl/agents/offline/methods/bc.py` is the shortest example.

    All offline methods normalise observations and rescale extreme rewards as `sac` does, and values bootstrap through a
    time limit. For speed, the defaults are networks of 128-128 and 50,000 updates, where the papers have 256-256 or
    deeper and a million. On logs of the built-in cheetah, Hopper and Walker they are smaller still, and critics learn
    from 5-step returns, where the papers have one: `smerl train METHOD --data LOGS --help-all` shows them.

    A run keeps a running average of its actor's weights, mostly over the last tenth of the updates. It is there for the
    same reason as a decaying step size, but needs no known end. So runs continue and extend bit for bit, though one
    with `--snapshots` cannot be extended. Each observation is held once, as float32, on the training device. At the
    default sizes, `--device auto` takes a GPU only for `cql`.

    Args:
        config: The settings, an instance of the class's `Config`.
        logs: The logged episodes, on the training device.
        generator: The source of random numbers. It is seeded anew for each update.
    """

    kind: ClassVar[Kind] = Kind.OFFLINE
    Config: ClassVar[type[OfflineConfig]]

    def __init__(self, config: C, logs: OfflineDataset, generator: torch.Generator) -> None:
        self.config, self.logs, self.generator = config, logs, generator
        self.device = logs.rewards.device
        self.is_built_in = type(self).__module__.startswith("smerl.")
        """A user's method gets neither CUDA graphs nor compiled networks, which would pass over its own Python."""
        features, self.motors = logs.observations.shape[1], logs.actions.shape[1]
        self.actor = Actor(features, self.motors, config.behaviours, config.hidden, self.device)
        self.actor.network = self.blank_network(self.actor.network.sizes, 1)
        self.actor.network.initialise(generator, silent_inputs=config.behaviours)
        weight, bias = self.actor.network.layers[-1]
        weight[..., self.motors :], bias[..., self.motors :] = 0, LOG_STD
        for observations in logs.observations.split(65_536):
            self.actor.normaliser.update(observations)
        self.inputs = config.behaviours + features
        self.optimisers = {"actor": self.adam(self.actor.network)}
        self.buffers: dict[str, Tensor] = {}
        """What changes in training and has no optimiser, such as target networks. Checkpoints save these."""
        self.logged: dict[str, Tensor] = {}

    def blank_network(self, sizes: Sequence[int], members: int) -> Mlp:
        return (fastest_mlp if self.is_built_in else Mlp)(sizes, members, self.device)

    def adam(self, network: Mlp) -> Adam:
        return Adam(network.parameters, network.gradient, self.config.learning_rate)

    def begin_round(self, updates_done: int) -> None:
        """Prepare for the next few updates, whose batches have yet to be drawn."""

    def latents_of(self, episodes: Tensor) -> Tensor:
        return torch.zeros_like(episodes)

    def states(self, rows: Tensor, latent: Tensor) -> Tensor:
        """Return the state in each of these `rows` of the logs."""
        return self.actor.inputs(self.logs.observations.index_select(0, rows), latent)

    def sample(self, count: int) -> Batch:
        logs = self.logs
        rows, episodes = logs.draw(count, self.generator)
        latent, last = self.latents_of(episodes), rows
        reward, alive = logs.rewards[rows], (~logs.terminated[rows]).float()
        if isinstance(config := self.config, CriticConfig):
            final_rows = logs.ends[episodes] + episodes - 1
            for _ in range(config.n_step - 1):
                goes_on = last < final_rows
                last = last + goes_on
                alive = torch.where(goes_on, config.gamma * alive, alive)
                reward = reward + goes_on * alive * logs.rewards[last]
                alive = alive * ~logs.terminated[last]
        action = logs.actions.index_select(0, rows)
        return Batch(self.states(rows, latent), action, reward, alive, self.states(last + 1, latent))

    def update(self, batch: Batch, number: int) -> None:
        """Learn from one `batch`. `number` counts the updates from 0."""
        raise NotImplementedError

    def draw_noise(self, rows: int) -> tuple[Tensor, ...]:
        """Draw the random numbers of an update on `rows`. In a CUDA graph, `update` gets them as further arguments."""
        return ()

    def phase(self, number: int) -> int:
        """Return the lowest number of an update that runs the same kernels as the update `number`."""
        return 0

    @graphed
    def update_round(self, batch: Batch, phases: tuple[int, ...], noises: tuple[Any, ...]) -> dict[str, Tensor]:
        """Make one update for each of the `phases`, on its share of `batch`, and return what they logged."""
        self.logged = {}
        for share, phase, noise in zip(batch.split(self.config.batch_size), phases, noises, strict=True):
            self.update(share, phase, *noise)
        return self.logged

    def value(self, state: Tensor) -> Tensor | None:
        """Return the discounted return that the method expects from each `state`, if it learns one."""
        return None

    def action(self, state: Tensor, network: Mlp | None = None) -> Tensor:
        return (network or self.actor.network)(self.actor.observed(state))[0, :, : self.motors].tanh()

    def step_actor(self, trace: list[Tensor], action: Tensor, d_action: Tensor) -> None:
        """Descend a loss, given its gradient with respect to `action`, the tanh of the mean in `trace`."""
        d_mean = d_action * (1 - action * action)
        self.actor.network.backward(trace, torch.nn.functional.pad(d_mean, (0, self.motors))[None])
        self.optimisers["actor"].step()

    def imitate(self, state: Tensor, logged: Tensor, weight: Tensor | float = 1.0) -> None:
        """Minimise the mean of weight · ‖π(s) - a‖²."""
        trace = self.actor.network.forward(self.actor.observed(state))
        action = trace[-1][0, :, : self.motors].tanh()
        error = action - logged
        self.step_actor(trace, action, error * (weight * (2 / len(state))))
        self.logged["action_error"] = error.square_()

    def tensors(self) -> dict[str, Tensor]:
        """Return live views of everything that is learned."""
        optimisers = self.optimisers.items()
        return self.buffers | {f"{owner}.{name}": x for owner, adam in optimisers for name, x in adam.tensors().items()}


K = TypeVar("K", bound=CriticConfig)


def min_q(critics: Mlp, state: Tensor, action: Tensor) -> Tensor:
    first, second = critics(torch.cat([state, action], -1))[..., 0]
    return torch.minimum(first, second)


class WithCritics(OfflineMethod[K]):
    """An offline method with twin critics Q(s, a) and their slowly following targets."""

    def __init__(self, config: K, logs: OfflineDataset, generator: torch.Generator) -> None:
        super().__init__(config, logs, generator)
        if config.critic_sees_reward:
            self.inputs += 1
            previous = logs.rewards.roll(1).index_fill_(0, logs.first_rows, logs.rewards[logs.first_rows].mean())
            self.previous_rewards = (previous - previous.mean()) / (previous.std() + 1e-8)
            """Standardised, by row. An episode's first state has the mean of all first rewards."""
        self.critics = self.value_network(self.inputs + self.motors, members=2)
        self.targets = self.target_network("targets", self.critics)
        self.optimisers["critics"] = self.adam(self.critics)

    def states(self, rows: Tensor, latent: Tensor) -> Tensor:
        state = super().states(rows, latent)
        return torch.cat([state, self.previous_rewards[rows, None]], -1) if self.config.critic_sees_reward else state

    def value_network(self, inputs: int, members: int) -> Mlp:
        network = self.blank_network([inputs, *self.config.hidden, 1], members)
        return network.initialise(self.generator, silent_inputs=self.actor.latents)

    def target_network(self, name: str, network: Mlp) -> Mlp:
        copy = self.blank_network(network.sizes, network.members)
        self.buffers[name] = copy.parameters.copy_(network.parameters)
        return copy

    def fit_critics(self, state: Tensor, action: Tensor, target: Tensor) -> None:
        """Minimise ½ (Q(s, a) - target)², for each critic."""
        trace = self.critics.forward(torch.cat([state, action], -1))
        error = trace[-1] - target[:, None]
        self.critics.backward(trace, error / len(state))
        self.optimisers["critics"].step()
        self.logged |= {"critic_loss": error.square_(), "value": trace[-1]}

    def value(self, state: Tensor) -> Tensor:
        return min_q(self.critics, state, self.action(state))
