"""K independent SAC runs as the candidates of one run."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from smerl.agents.config import AgentConfig, within
from smerl.agents.evaluation.policies import Policies
from smerl.agents.method import Method
from smerl.agents.methods.sac import Sac
from smerl.agents.networks.actor import Actor, ActorSet, under
from smerl.agents.training.trainer import OnlineTrainer
from smerl.settings import names_of


@dataclass(frozen=True, kw_only=True)
class SacSetConfig(AgentConfig):
    members: int = within(5, 2, 256)
    """How many runs to train. Each takes all of --steps, so the set costs this many times as much as one."""

    @property
    def policies(self) -> int:
        return self.members


class SacSet(Method[SacSetConfig]):
    """Independent SAC runs as candidates. K of them take K times the environment steps of any other method."""

    Config = SacSetConfig


def member_seeds(seed: int, members: int) -> list[int]:
    """The first is the run's own. The rest are drawn, or the sets of seeds 0 and 1 would share members."""
    return [seed, *np.random.SeedSequence(seed, spawn_key=[0]).generate_state(members - 1).tolist()]


def each_of(config: AgentConfig) -> AgentConfig:
    """The settings of one member."""
    return AgentConfig(**{name: getattr(config, name) for name in names_of(AgentConfig)})


class SetTrainer(OnlineTrainer):
    """The first member's trainer, which takes the others along round by round. The log is the first member's."""

    def __init__(
        self, each: AgentConfig, task: str, seed: int, device: torch.device, others: Sequence[OnlineTrainer]
    ) -> None:
        super().__init__(Sac, each, task, seed, device)
        self.others = others

    def advance(self) -> None:
        super().advance()
        for other in self.others:
            other.advance()

    def actors(self) -> list[Actor]:
        return [trainer.method.actor.copy_to("cpu") for trainer in (self, *self.others)]

    def policies(self) -> Policies:
        return replace(super().policies(), actor=ActorSet(self.actors()), latents=(), cost=1 + len(self.others))

    def state(self) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        states = [super().state(), *(other.state() for other in self.others)]
        arrays = {f"member{i}.{name}": array for i, (own, _) in enumerate(states) for name, array in own.items()}
        return arrays, {"members": [notes for _, notes in states]}

    def restore(self, arrays: dict[str, np.ndarray], notes: dict[str, Any]) -> None:
        for i, restore in enumerate([super().restore, *(other.restore for other in self.others)]):
            restore(under(arrays, f"member{i}."), notes["members"][i])

    def close(self) -> None:
        for trainer in (self, *self.others):
            trainer.collector.envs.close()


def set_trainer(config: SacSetConfig, task: str, seed: int, device: torch.device) -> SetTrainer:
    each = each_of(config)
    others = [OnlineTrainer(Sac, each, task, own, device) for own in member_seeds(seed, config.members)[1:]]
    return SetTrainer(each, task, seed, device, others)
