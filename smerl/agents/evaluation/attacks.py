"""Gradient attacks on what a policy observes. The world is unchanged; the attacker wraps the policy."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from smerl.agents.evaluation.policies import Policies
from smerl.errors import InputError, check_number, unknown
from smerl.learning.attacks import Ball, ascend
from smerl.settings import levels_of

FIRST_MOVE = 0.1
"""Of a random point in the ball. At the true observation the objective has no slope."""


@dataclass(frozen=True)
class ObservationAttack:
    norm: float
    steps: int
    levels: tuple[float, ...] = (0.01, 0.02, 0.05, 0.1)

    @property
    def unit(self) -> str:
        return f"{'L2' if self.norm == 2 else 'L∞'} radius, in the observation's units"


ATTACKS = {
    "fgsm": ObservationAttack(math.inf, 1),
    "fgsm-l2": ObservationAttack(2, 1),
    "pgd": ObservationAttack(math.inf, 10),
    "pgd-l2": ObservationAttack(2, 10),
}


def read_attacks(
    shifts: Mapping[str, Any] | None, options: Mapping[str, Mapping[str, Any]] | None
) -> dict[str, ObservationAttack]:
    found = {name: ATTACKS[name] for name in (shifts if isinstance(shifts, Mapping) else ()) if name in ATTACKS}
    for name, attack in found.items():
        found[name] = replace(attack, levels=levels_of(name, (shifts or {})[name], attack.levels, 10**6))
    for name, own in ((name, own) for name, own in (options or {}).items() if name in ATTACKS):
        if name not in found:
            raise InputError(f"There is an option for the shift {name!r}, which was not asked for.")
        for key, value in own.items():
            if key != "steps" or ATTACKS[name].steps == 1:
                raise unknown(f"option of {name}", key, ["steps"] * (ATTACKS[name].steps > 1))
            check_number("steps", value, 1, 10_000, whole=True)
            found[name] = replace(found[name], steps=value)
    return found


@dataclass(frozen=True)
class Attacked:
    """Acts on the observation within `radius` that changes the action most (Zhang et al., 2020)."""

    policies: Policies
    attack: ObservationAttack
    radius: float

    def observed(self, observations: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        actor, ball = self.policies.actor, Ball(self.radius, self.attack.norm)
        x = torch.tensor(observations, dtype=torch.float32, device=actor.codes.device).flatten(1)
        latent = torch.tensor(np.take(self.policies.latents, candidates), device=x.device)
        intended = actor.act(x, latent)

        def change(seen: Tensor) -> tuple[Tensor, Tensor]:
            size = (actor.act(seen, latent) - intended).square().sum(1)
            return size, size

        start = FIRST_MOVE * ball.random_move(x[:1], torch.Generator().manual_seed(0))  # the same for every episode
        return ascend(change, x, ball, [start], self.attack.steps).cpu().numpy()

    def __call__(self, observations: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        return self.policies.act(self.observed(observations, candidates) if self.radius else observations, candidates)
