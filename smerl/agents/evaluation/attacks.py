"""Gradient attacks on what a policy observes. The world is unchanged; the attacker wraps the policy."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from smerl.agents.evaluation.policies import Policies
from smerl.errors import check_number, unknown
from smerl.harness.shift_requests import read_requests
from smerl.learning.attacks import Ball, ascend

FIRST_MOVE = 0.1
"""The search starts this share of the way to a random point in the ball, since the true observation has no gradient."""


@dataclass(frozen=True)
class ObservationAttack:
    """Gradient steps on an observation, within a ball of the given norm. The levels are the ball's radii."""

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
    """The attacks among `shifts`, by name, with their levels and `options` checked."""
    attack_options = {name: values for name, values in (options or {}).items() if name in ATTACKS}
    attacks = {}
    for request in read_requests({} if shifts is None else shifts, attack_options):
        if attack := ATTACKS.get(request.label):
            valid_options = ["steps"] if attack.steps > 1 else []
            changes = attack_options.get(request.name, {})
            if invalid := [key for key in changes if key not in valid_options]:
                raise unknown(f"option of {request.name}", invalid[0], valid_options)
            attack = replace(attack, levels=request.levels_or(attack.levels), **changes)
            check_number("steps", attack.steps, 1, 10_000, whole=True)
            for level in attack.levels:
                check_number(f"A level of {request.name}", level, 0, 10**6)
            attacks[request.name] = attack
    return attacks


@dataclass(frozen=True)
class Attacked:
    """Policies that act on the observation within `radius` that changes their action most (Zhang et al., 2020)."""

    policies: Policies
    attack: ObservationAttack
    radius: float

    def observed(self, observations: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        """The adversarial observations that `candidates` get in place of `observations`."""
        actor = self.policies.actor
        ball = Ball(self.radius, self.attack.norm)
        x = torch.tensor(observations, dtype=torch.float32, device=actor.codes.device).flatten(1)
        latent = torch.tensor(np.take(self.policies.latents, candidates), device=x.device)
        intended = actor.act(x, latent)

        def action_change(perturbed: Tensor) -> tuple[Tensor, Tensor]:
            size = (actor.act(perturbed, latent) - intended).square().sum(1)
            return size, size

        start = FIRST_MOVE * ball.random_move(x[:1], torch.Generator().manual_seed(0))  # the same for every episode
        return ascend(action_change, x, ball, [start], self.attack.steps).cpu().numpy()

    def __call__(self, observations: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        return self.policies.act(self.observed(observations, candidates) if self.radius else observations, candidates)
