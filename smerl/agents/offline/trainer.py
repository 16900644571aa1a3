"""A few updates at a time, for each combination of settings. Its whole state can be saved."""

import math
from dataclasses import asdict, replace
from itertools import product
from typing import Any

import gymnasium as gym
import numpy as np
import torch

from smerl.agents.evaluation.policies import Policies
from smerl.agents.networks.actor import Actor, ActorSet, under
from smerl.agents.offline.config import OfflineConfig
from smerl.agents.offline.datasets.dataset import layout_in, read_logs
from smerl.agents.offline.datasets.source import Source
from smerl.agents.offline.method import Batch, OfflineMethod
from smerl.agents.offline.summary import Candidate, OfflineSummary
from smerl.agents.training.collector import require_finite
from smerl.agents.training.reward_range import scale_for
from smerl.agents.training.snapshots import Snapshots
from smerl.agents.training.task_notes import ignored_columns
from smerl.errors import InputError
from smerl.seeds import Use, episode_seeds

ROUND = 10
"""Updates whose batches are drawn at once."""
SHUFFLED = (
    "Nearly every logged episode has one step. If the rows were shuffled, then the logged returns, IQL's scale of "
    "rewards and the behaviours of iql-mixture mean little."
)


class OfflineTrainer:
    def __init__(
        self, method: type[OfflineMethod], config: OfflineConfig, source: Source, seed: int, device: torch.device
    ) -> None:
        self.config, self.source = config, source
        logs = read_logs(source)
        size = torch.linalg.vector_norm(logs.rewards, dtype=torch.float64).item() / math.sqrt(logs.transitions)
        self.reward_scale = scale_for(size, logs.rewards.abs().max().item())
        """What the rewards and returns in `logs` have been multiplied by."""
        logs.rewards.mul_(self.reward_scale)
        logs.returns.mul_(self.reward_scale)
        self.logs = logs.to(device)
        [self._torch_seed] = episode_seeds(Use.TRAIN, seed, 1)
        self.generator = torch.Generator(device)
        self.learners = [
            method(own, self.logs, self.generator.manual_seed(self._torch_seed)) for own in config.points()
        ]
        self.spent, self.budget = 0, config.steps
        self.snapshots = Snapshots(config.snapshots)
        self._described: list[list[Candidate]] = []  # at each snapshot

    def _due(self) -> int:
        return min(self.config.snapshots * self.spent // self.budget, self.config.snapshots - 1)

    def advance(self) -> None:
        """To the end of the round, the next snapshot or the last step."""
        start, count = self.spent - self.spent % ROUND, self.config.snapshots
        stop = min(start + ROUND, -(-(self._due() + 1) * self.budget // count))
        for learner in self.learners:
            # Seeds that follow from the step leave no generator state to save.
            self.generator.manual_seed(self._torch_seed + 2 * start + 1)
            learner.begin_round(start)
            self.generator.manual_seed(self._torch_seed + 2 * start + 1)
            size = learner.config.batch_size
            batches = list(zip(*(column.split(size) for column in learner.sample(ROUND * size)), strict=True))
            for number in range(self.spent, stop):
                self.generator.manual_seed(self._torch_seed + 2 * number + 2)
                learner.update(Batch(*batches[number - start]), number)
        self.spent = stop
        if len(self.snapshots.kept) < self._due():
            self.snapshots.kept.append(self._actors())
            self._described.append(self._describe())

    def _actors(self) -> list[Actor]:
        return [own.actor.copy_to("cpu").alone(z) for own in self.learners for z in range(own.actor.latents)]

    def _describe(self) -> list[Candidate]:
        config, logs, found = self.config, self.logs, []
        for learner, latent in product(self.learners, range(config.behaviours)):
            owners = learner.latents_of(torch.arange(len(logs.ends), device=logs.ends.device))
            own = (owners == (latent if owners.any() else 0)).nonzero()[:, 0]  # at first, all learn from all
            starts = own[:: 1 + len(own) // 10_000]
            value = learner.value(learner.actor.inputs(logs.observations[logs.first_rows[starts]], owners[starts]))
            settings = {name: getattr(learner.config, name) for name in config.over or ()}
            settings |= {"latent": latent} if config.behaviours > 1 else {}
            settings |= {"step": self.spent} if config.snapshots > 1 else {}
            found.append(
                Candidate(
                    settings=" ".join(f"{name}={setting}" for name, setting in settings.items()),
                    share=len(own) / len(owners),
                    logged_return=logs.returns[own].mean().item() / self.reward_scale,
                    value=None if value is None else value.double().mean().item() / self.reward_scale,
                    gamma=getattr(learner.config, "gamma", None),
                )
            )
        return found

    def policies(self) -> Policies:
        config, source = self.config, self.source
        several = config.policies > config.behaviours
        actor = self.snapshots.as_set(self._actors()) if several else self.learners[0].actor.copy_to("cpu")
        assert isinstance(source.action_space, gym.spaces.Box)
        shape = source.observation_space.shape or (actor.features,)
        policies = Policies(actor, shape, source.action_space, self.spent, layout=layout_in(source))
        return replace(policies, snapshots=config.snapshots) if isinstance(actor, ActorSet) else policies

    def scalars(self) -> dict[str, float]:
        return {f"train/{name}": x.float().mean().item() for name, x in self.learners[0].logged.items()}

    def note(self) -> str:
        return ""

    def summary(self) -> OfflineSummary:
        moments = [*self._described, self._describe()]
        warnings = [SHUFFLED] if (self.logs.lengths == 1).float().mean() > 0.9 else []
        return OfflineSummary(
            transitions=self.logs.transitions,
            episodes=len(self.logs.ends),
            candidates=[candidate for own in zip(*moments, strict=True) for candidate in own],
            random_return=self.source.random_return,
            expert_return=self.source.expert_return,
            warnings=warnings + ignored_columns(self.learners[0].actor.normaliser),
        )

    def state(self) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        """Arrays and JSON from which `restore` continues. A state that is not finite is refused."""
        arrays = {
            f"learner{number}.{name}": tensor.cpu().numpy()
            for number, learner in enumerate(self.learners)
            for name, tensor in learner.tensors().items()
        }
        for array in arrays.values():
            require_finite(array, "the networks' weights")
        described = [list(map(asdict, moment)) for moment in self._described]
        notes = {"steps": self.budget, "spent": self.spent, "snapshots": described}
        return arrays | self.snapshots.arrays(), notes

    def restore(self, arrays: dict[str, np.ndarray], notes: dict[str, Any]) -> None:
        if notes["spent"] > self.budget:
            raise InputError(f"The run has trained for {notes['spent']:,} steps. It can be extended, not cut.")
        if self.config.snapshots > 1 and notes["steps"] != self.budget:
            raise InputError(f"Its snapshots are spaced over {notes['steps']:,} steps. For other steps, train afresh.")
        self.spent = notes["spent"]
        for number, learner in enumerate(self.learners):
            saved = under(arrays, f"learner{number}.")
            for name, tensor in learner.tensors().items():
                tensor.copy_(torch.from_numpy(saved[name].reshape(tensor.shape)))
        self._described = [[Candidate(**own) for own in moment] for moment in notes["snapshots"]]
        self.snapshots.restore(arrays, len(self._described), self.config.policies // self.config.snapshots)
