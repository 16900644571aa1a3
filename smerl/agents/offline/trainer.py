"""The trainer of offline methods, which makes a few updates at a time for each combination of settings."""

import math
from dataclasses import asdict, replace
from itertools import product
from typing import Any

import gymnasium as gym
import numpy as np
import torch

from smerl.agents.evaluation.policies import Policies
from smerl.agents.networks.actor import Actor, ActorSet, load_tensors, under
from smerl.agents.offline.config import OfflineConfig
from smerl.agents.offline.datasets.dataset import layout_in, read_logs
from smerl.agents.offline.datasets.source import LogSource
from smerl.agents.offline.method import OfflineMethod
from smerl.agents.offline.summary import Candidate, OfflineSummary
from smerl.agents.training.collector import require_finite
from smerl.agents.training.history import scale_for
from smerl.agents.training.kept_actors import Snapshots
from smerl.agents.training.task_notes import ignored_columns
from smerl.agents.training.trainer import PolicyTrainer
from smerl.errors import InputError
from smerl.learning.graphs import uses_graphs
from smerl.runs.fit import Checkpoint, TrainerState, cannot_be_cut
from smerl.seeds import Use, episode_seeds

ROUND = 10
"""How many updates have their batches drawn at once."""
AVERAGING = 24
"""A run keeps an average of its actor's weights, in which those of update t count as about t ** (AVERAGING - 1)."""
SHUFFLED = (
    "Nearly every logged episode has one step. If the rows were shuffled, then the logged returns, IQL's scale of "
    "rewards and the behaviours of iql-mixture mean little."
)
DIVERGED = (
    "The critics have diverged: they predict a value that the best logged reward at every step would not give. Raise "
    "--n-step, or keep the policy nearer to the logs: with a lower --alpha for td3-bc, or a higher one for cql."
)


class OfflineTrainer(PolicyTrainer):
    def __init__(
        self, method: type[OfflineMethod], config: OfflineConfig, source: LogSource, seed: int, device: torch.device
    ) -> None:
        self.config, self.source = config, source
        logs = read_logs(source)
        size = torch.linalg.vector_norm(logs.rewards, dtype=torch.float64).item() / math.sqrt(logs.transitions)
        self.reward_scale = scale_for(size, logs.rewards.abs().max().item())
        """The factor by which the rewards and returns in `logs` have been multiplied."""
        logs.rewards.mul_(self.reward_scale)
        logs.returns.mul_(self.reward_scale)
        self.logs = logs.to(device)
        [self._torch_seed] = episode_seeds(Use.TRAIN, seed, 1)
        self.generator = torch.Generator(device)
        self.learners = [
            method(point, self.logs, self.generator.manual_seed(self._torch_seed)) for point in config.points()
        ]
        self._averages = [learner.actor.network.parameters.clone() for learner in self.learners]
        """Each actor's weights, averaged over the starts of the rounds before `step`."""
        self.step = 0
        self.budget = config.steps
        self.checkpoint_every = config.checkpoint_every
        self.state = TrainerState()
        self.snapshots = Snapshots(config.snapshots)
        self._described: list[list[Candidate]] = []  # at each snapshot

    @property
    def spent(self) -> int:
        return self.step

    def _snapshots_due(self) -> int:
        return min(self.config.snapshots * self.spent // self.budget, self.config.snapshots - 1)

    def advance(self) -> None:
        """Train to the end of the round, the next snapshot or the last step."""
        start = self.step - self.step % ROUND
        stop = min(start + ROUND, -(-(self._snapshots_due() + 1) * self.budget // self.config.snapshots))
        if start == self.step:
            self._averages = self._averaged()
        for learner in self.learners:
            self._train(learner, start, stop)
        self.step = stop
        if len(self.snapshots.kept) < self._snapshots_due():
            self.snapshots.kept.append(self._actors())
            self._described.append(self._describe())

    def _train(self, learner: OfflineMethod, start: int, stop: int) -> None:
        """Make the updates before `stop` that remain of the round which began at `start`."""
        # Seeds that follow from the step leave no generator state to save.
        self.generator.manual_seed(self._torch_seed + 2 * start + 1)
        learner.begin_round(start)
        self.generator.manual_seed(self._torch_seed + 2 * start + 1)
        size, numbers = learner.config.batch_size, range(self.spent, stop)
        batch = learner.sample(ROUND * size)
        as_graph = uses_graphs(learner.device) and learner.is_built_in and len(numbers) == ROUND
        shares, noises = [] if as_graph else batch.split(size), []
        for number in numbers:
            self.generator.manual_seed(self._torch_seed + 2 * number + 2)
            if as_graph:
                noises.append(learner.draw_noise(size))
            else:
                learner.update(shares[number - start], number)
        if as_graph:
            phases = tuple(map(learner.phase, numbers))
            learner.logged = learner.logged | learner.update_round(batch, phases, tuple(noises))

    def _averaged(self) -> list[torch.Tensor]:
        """Return each actor's average weights, with the present ones taken in."""
        share = AVERAGING / (self.step / ROUND + AVERAGING)
        pairs = zip(self._averages, self.learners, strict=True)
        return [average.lerp(learner.actor.network.parameters, share) for average, learner in pairs]

    def _averaged_actors(self) -> list[Actor]:
        actors = [learner.actor.copy_to("cpu") for learner in self.learners]
        for actor, weights in zip(actors, self._averaged(), strict=True):
            actor.network.parameters.copy_(weights)
        return actors

    def _actors(self) -> list[Actor]:
        return [actor.alone(z) for actor in self._averaged_actors() for z in range(actor.latents)]

    def _describe(self) -> list[Candidate]:
        config, logs = self.config, self.logs
        candidates = []
        for learner, latent in product(self.learners, range(config.behaviours)):
            owners = learner.latents_of(torch.arange(len(logs.ends), device=logs.ends.device))
            episodes = (owners == (latent if owners.any() else 0)).nonzero()[:, 0]  # at first, all learn from all
            starts = episodes[:: 1 + len(episodes) // 10_000]
            value = learner.value(learner.states(logs.first_rows[starts], owners[starts]))
            settings = {name: getattr(learner.config, name) for name in config.over or ()}
            settings |= {"latent": latent} if config.behaviours > 1 else {}
            settings |= {"step": self.spent} if config.snapshots > 1 else {}
            candidates.append(
                Candidate(
                    settings=" ".join(f"{name}={setting}" for name, setting in settings.items()),
                    share=len(episodes) / len(owners),
                    logged_return=logs.returns[episodes].mean().item() / self.reward_scale,
                    value=None if value is None else value.double().mean().item() / self.reward_scale,
                    gamma=getattr(learner.config, "gamma", None),
                )
            )
        return candidates

    def policies(self) -> Policies:
        config, source = self.config, self.source
        several = config.policies > config.behaviours
        actor = self.snapshots.as_set(self._actors()) if several else self._averaged_actors()[0]
        assert isinstance(source.action_space, gym.spaces.Box)
        shape = source.observation_space.shape or (actor.features,)
        policies = Policies(actor, shape, source.action_space, self.spent, layout=layout_in(source))
        return replace(policies, snapshots=config.snapshots) if isinstance(actor, ActorSet) else policies

    def scalars(self) -> dict[str, float]:
        return {f"train/{name}": x.float().mean().item() for name, x in self.learners[0].logged.items()}

    def summary(self) -> OfflineSummary:
        moments = [*self._described, self._describe()]
        warnings = [SHUFFLED] if (self.logs.lengths == 1).float().mean() > 0.9 else []
        lowest, highest = (reward.item() / self.reward_scale for reward in self.logs.rewards.aminmax())
        highest += 0.1 * max(highest, -lowest)  # true values may lie at the bound, and their estimates around it
        if any(x.value and x.gamma and x.value * (1 - x.gamma) > highest for x in moments[-1]):
            warnings.append(DIVERGED)
        return OfflineSummary(
            transitions=self.logs.transitions,
            episodes=len(self.logs.ends),
            candidates=[candidate for versions in zip(*moments, strict=True) for candidate in versions],
            random_return=self.source.random_return,
            expert_return=self.source.expert_return,
            warnings=warnings + ignored_columns(self.learners[0].actor.normaliser),
        )

    def checkpoint(self) -> Checkpoint:
        arrays = {
            f"learner{number}.{name}": tensor.cpu().numpy()
            for number, learner in enumerate(self.learners)
            for name, tensor in (learner.tensors() | {"average": self._averages[number]}).items()
        }
        for array in arrays.values():
            require_finite(array, "the networks' weights")
        described = [list(map(asdict, moment)) for moment in self._described]
        notes = {"steps": self.budget, "spent": self.spent, "snapshots": described}
        return arrays | self.snapshots.arrays(), notes

    def restore(self, arrays: dict[str, np.ndarray], notes: dict[str, Any]) -> None:
        if notes["spent"] > self.budget:
            raise cannot_be_cut(notes["spent"])
        if self.config.snapshots > 1 and notes["steps"] != self.budget:
            raise InputError(f"Its snapshots are spaced over {notes['steps']:,} steps. For other steps, train afresh.")
        self.step = notes["spent"]
        for number, learner in enumerate(self.learners):
            saved = under(arrays, f"learner{number}.")
            saved.setdefault("average", saved["actor.parameters"])  # 0.3.0 kept none
            load_tensors(learner.tensors() | {"average": self._averages[number]}, saved)
        self._described = [[Candidate(**fields) for fields in moment] for moment in notes["snapshots"]]
        self.snapshots.restore(arrays, len(self._described), self._actors())
