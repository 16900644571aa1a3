"""Exporting policies as ONNX graphs that map observations to deterministic actions, in the task's units."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from smerl.agents.evaluation.policies import Policies
from smerl.learning.onnx_files import to_onnx, write_onnx


class _DeterministicPolicy(nn.Module):
    def __init__(self, policies: Policies) -> None:
        super().__init__()
        self.actor = policies.actor
        self.latents = torch.tensor(policies.latents)
        self.low, self.high = (torch.tensor(x).float() for x in (policies.action_space.low, policies.action_space.high))

    def forward(self, inputs: list[Tensor]) -> Tensor:
        observation = inputs[0].flatten(1)
        index = inputs[1] if len(inputs) > 1 else torch.zeros_like(observation[:, 0]).long()
        action = self.actor.act(observation, self.latents[index]).reshape(-1, *self.low.shape)
        return ((self.high + self.low) / 2 + (self.high - self.low) / 2 * action).clamp(self.low, self.high)


def export_policies(policies: Policies, path: Path) -> list[str]:
    """Write `policies` to `path` and return the inputs' names. If there are several, `latent` picks one per row."""
    examples = {"observation": torch.zeros(2, *policies.observation_shape)}
    if len(policies) > 1:
        examples["latent"] = torch.zeros(2, dtype=torch.long)
    metadata: dict[str, Any] = {"task": policies.task, "latents": len(policies)}
    if policies.task_statistics:
        metadata["task_statistics"] = policies.task_statistics
    write_onnx(path, to_onnx(_DeterministicPolicy(policies), examples, "action"), metadata)
    return list(examples)
