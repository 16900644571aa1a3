"""Which trainer runs which method."""

import torch

from smerl.agents.config import AgentConfig
from smerl.agents.method import Method, Reference
from smerl.agents.methods.restarts import RestartsConfig, RestartsTrainer
from smerl.agents.methods.sac_set import SacSetConfig, set_trainer
from smerl.agents.training.trainer import OnlineTrainer


def make_trainer(
    method: type[Method],
    config: AgentConfig,
    task: str,
    seed: int,
    device: torch.device,
    reference: Reference | None = None,
) -> OnlineTrainer:
    if isinstance(config, RestartsConfig):
        return RestartsTrainer(config, task, seed, device)
    if isinstance(config, SacSetConfig):
        return set_trainer(config, task, seed, device)
    return OnlineTrainer(method, config, task, seed, device, reference)
