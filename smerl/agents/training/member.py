"""One of a run's independent learners, with all that is its own."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import flatdim

from smerl.agents.config import AgentConfig
from smerl.agents.method import Method, Reference
from smerl.agents.networks.actor import load_tensors
from smerl.agents.training.collector import Collector, require_finite
from smerl.agents.training.history import History, RewardRange
from smerl.agents.training.kept_actors import LastFeasible
from smerl.agents.training.level_hints import hint_columns
from smerl.agents.training.replay import Replay
from smerl.envs.shifts.base import Shift
from smerl.learning.devices import arrays_of
from smerl.runs.fit import Checkpoint
from smerl.seeds import Use, episode_seeds


@dataclass(frozen=True, kw_only=True)
class MemberPlan:
    """What sets one learner of a run apart from the others."""

    seed: int
    shifts: Sequence[Shift] = ()
    """The learner's own world. These shifts follow the run's, on the robots that gather its experience."""
    hinted: int = 0
    """For how many shifts that take levels in turn its critics see each robot's level. It is the same for all."""

    def seeds(self, envs: int) -> tuple[int, list[int]]:
        """Return the seed of the learner's generator, and one for each of its `envs` robots."""
        torch_seed, *env_seeds = episode_seeds(Use.TRAIN, self.seed, 1 + envs)
        return torch_seed, env_seeds


class SetMember:
    """An instance of the class `method`, its replay memory, and the robots at `place` in `collector`."""

    def __init__(
        self,
        method: type[Method],
        config: AgentConfig,
        plan: MemberPlan,
        collector: Collector,
        place: int,
        device: torch.device,
    ) -> None:
        self.config, self.plan, self.collector, self.place = config, plan, collector, place
        self.torch_seed, _ = plan.seeds(config.envs)
        features, motors = map(flatdim, (collector.observation_space, collector.action_space))
        self.generator = torch.Generator(device).manual_seed(self.torch_seed)
        self.method = method(config, features, motors, self.generator)
        if collector.privileged_size:
            self.method.see_privileged(collector.privileged_size)
        if plan.hinted:  # they have their size already, and may be constant for long
            columns = torch.arange(collector.privileged_size, 0, -1, device=device)
            self.method.learner.privileged_normaliser.held = columns <= hint_columns(plan.hinted)
        self.feasible = LastFeasible(self.method.actor)
        capacity = min(config.replay_size, config.steps + 2 * config.envs)  # a GPU would reserve all of it
        actions = motors + self.method.disturbances
        self.replay = Replay(capacity, config.envs, features, actions, device, collector.privileged_size)

    @property
    def history(self) -> History:
        return self.collector.histories[self.place]

    @property
    def reward_range(self) -> RewardRange:
        return self.collector.reward_ranges[self.place]

    def seed_round(self) -> None:
        """Seeding each round leaves no generator state to save, so a run can continue on another device."""
        self.generator.manual_seed(self.torch_seed + 1 + self.replay.written)

    def fit_rewards(self, has_learned: bool) -> None:
        """Keep rewards at a size that networks can learn from. Critics that `has_learned` values follow a change."""
        rewards = self.reward_range
        if (change := rewards.rescale()) < 1 and has_learned:
            self.method.rescale_values(change)
        self.replay.set_rewards(rewards.scale, rewards.worst_value(self.config.gamma))

    def _tensors(self) -> dict[str, torch.Tensor]:
        return self.method.tensors() | self.feasible.tensors() | {"replay": self.replay.table[: self.replay.filled]}

    def checkpoint(self) -> Checkpoint:
        arrays = arrays_of(self._tensors())
        for name in self.method.tensors():
            require_finite(arrays[name], "the networks' weights")
        return arrays | self.collector.arrays(self.place), {
            "rounds": self.replay.written,
            "history": asdict(self.history),
            "rewards": asdict(self.reward_range),
            "parted": self.method.latents_active,
            "reference": self.method.reference and asdict(self.method.reference),
            "feasible_at": self.feasible.step,
            "streams": [stream.bit_generator.state for stream in self.collector.streams(self.place)],
        }

    def restore(self, arrays: dict[str, np.ndarray], notes: dict[str, Any], step: int) -> None:
        """Continue from the `arrays` and `notes` of a checkpoint that was written at this `step`."""
        collector = self.collector
        self.replay.written = notes["rounds"]
        self.feasible.step = notes["feasible_at"]
        collector.histories[self.place] = History(**notes["history"])
        collector.reward_ranges[self.place] = RewardRange(**notes.get("rewards", {}))
        if notes["parted"]:
            self.method.activate_latents(notes["reference"] and Reference(**notes["reference"]))
        load_tensors(self._tensors(), arrays)
        for name, array in collector.arrays(self.place).items():
            array[...] = arrays[name]
        for stream, state in zip(collector.streams(self.place), notes["streams"], strict=True):
            stream.bit_generator.state = state
        if not collector.resumable:
            self.replay.cut()
            collector.reset(episode_seeds(Use.TRAIN, self.torch_seed + step, self.config.envs))
