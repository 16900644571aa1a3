"""K independent SAC runs as the candidates of one run."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from smerl.agents.config import AgentConfig, LatentConfig
from smerl.agents.evaluation.policies import Policies
from smerl.agents.method import Method
from smerl.agents.networks.actor import Actor, ActorSet, under
from smerl.agents.training.trainer import OnlineTrainer
from smerl.errors import InputError
from smerl.runs.fit import Checkpoint
from smerl.settings import within


@dataclass(frozen=True, kw_only=True)
class SetConfig(AgentConfig):
    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self, LatentConfig):
            raise InputError("Each learner of a set has one policy, so its config cannot also extend LatentConfig.")


@dataclass(frozen=True, kw_only=True)
class SacSetConfig(SetConfig):
    members: int = within(5, 2, 256)
    """How many runs to train. Each takes all of --steps, so the set costs this many times as much as one."""

    @property
    def policies(self) -> int:
        return self.members

    def variant_terms(self, changed: dict[str, Any]) -> dict[str, Any]:
        """No table may show the set without its cost."""
        return {name: x for name, x in changed.items() if name != "members"} | {"cost": f"{self.members}x-steps"}


class SacSet(Method[SacSetConfig]):
    """Independent SAC runs as candidates. K of them take K times the environment steps of any other method."""

    Config = SacSetConfig

    @classmethod
    def trainer(cls, config: SacSetConfig, task: str, seed: int, device: torch.device, _: Any = None) -> "SetTrainer":
        others = [OnlineTrainer(cls, config, task, other, device) for other in member_seeds(seed, config.members)[1:]]
        return SetTrainer(cls, config, task, seed, device, others)


def member_seeds(seed: int, members: int) -> list[int]:
    """Return the run's seed, then drawn ones. Were they counted up, the sets of seeds 0 and 1 would share members."""
    return [seed, *np.random.SeedSequence(seed, spawn_key=[0]).generate_state(members - 1).tolist()]


class SetTrainer(OnlineTrainer):
    """The first member's trainer, which takes the `others` along round by round. The log is the first member's."""

    def __init__(
        self,
        method: type[Method],
        config: AgentConfig,
        task: str,
        seed: int,
        device: torch.device,
        others: Sequence[OnlineTrainer],
    ) -> None:
        super().__init__(method, config, task, seed, device)
        self.others = others

    def advance(self) -> None:
        super().advance()
        for other in self.others:
            other.advance()

    def actors(self) -> list[Actor]:
        return [trainer.method.actor.copy_to("cpu") for trainer in (self, *self.others)]

    def policies(self) -> Policies:
        return replace(super().policies(), actor=ActorSet(self.actors()), latents=(), cost=1 + len(self.others))

    def checkpoint(self) -> Checkpoint:
        members = [super().checkpoint(), *(other.checkpoint() for other in self.others)]
        arrays = {f"member{i}.{name}": x for i, (saved, _) in enumerate(members) for name, x in saved.items()}
        return arrays, {"members": [notes for _, notes in members]}

    def restore(self, arrays: dict[str, np.ndarray], notes: dict[str, Any]) -> None:
        for i, restore in enumerate([super().restore, *(other.restore for other in self.others)]):
            restore(under(arrays, f"member{i}."), notes["members"][i])

    def close(self) -> None:
        for trainer in (self, *self.others):
            trainer.collector.envs.close()
