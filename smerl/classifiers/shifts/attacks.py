"""Attacks by name, with their options. Each turns a world's rows into adversarial ones."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from smerl.classifiers.data.inputs import InMemory, Inputs, batches
from smerl.classifiers.shifts.corruptions import Changed
from smerl.classifiers.shifts.goal import Goal
from smerl.classifiers.shifts.patch import fit_patch, pasted
from smerl.classifiers.shifts.space import InputSpace, range_of
from smerl.classifiers.shifts.square import search
from smerl.errors import InputError
from smerl.learning.attacks import Ball, ascend
from smerl.settings import check_fields, within

Attacker = Callable[[Inputs, Tensor], Inputs]
"""From rows and their labels."""


@dataclass(frozen=True)
class Setting:
    """What an attacker has to work with."""

    goal: Goal
    space: InputSpace
    level: float
    generator: torch.Generator
    spare: Inputs
    """Rows that are not scored."""
    spare_labels: Tensor


@dataclass(frozen=True, kw_only=True)
class Attack:
    rows: int = within(1000, 1, 100_000)
    """How many of the scored rows are attacked and scored."""
    target: str | None = None
    """The class to bring about. By default any wrong one."""
    source: str | None = None
    """Another run, which is attacked in this one's place."""

    norm: ClassVar[float] = math.inf
    levels: ClassVar[tuple[float, ...]] = (0.01, 0.03, 0.1, 0.3)
    most: ClassVar[float] = 10**6

    def __post_init__(self) -> None:
        if isinstance(self.target, int | float):  # a class that is spelt in digits
            object.__setattr__(self, "target", str(self.target))
        check_fields(self)

    def unit(self, space: InputSpace) -> str:
        size = "pixels run from 0 to 1" if space.bounds else "standard deviations" if space.columns else "input units"
        return f"{'L2' if self.norm == 2 else 'L∞'} radius ({size})"

    def attacker(self, setting: Setting) -> Attacker:
        def attack(inputs: Inputs, labels: Tensor) -> Inputs:
            space, found = setting.space, list[Tensor]()
            for x in batches(inputs, 256):
                x, own = x.to(labels.device), labels[sum(map(len, found)) :][: len(x)]
                best = self.move(setting, Ball(setting.level, self.norm, space.bounds), x, own)
                found.append(space.moved(x, best).cpu())
            return InMemory(torch.cat(found))

        return attack

    def move(self, setting: Setting, ball: Ball, x: Tensor, labels: Tensor) -> Tensor:
        """The adversarial coordinates of one batch."""
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class Fgsm(Attack):
    """One step along the gradient, to the edge of the ball (Goodfellow et al., 2015)."""

    def move(self, setting: Setting, ball: Ball, x: Tensor, labels: Tensor) -> Tensor:
        space, start = setting.space, setting.space.coordinates(x)
        return ascend(lambda own: setting.goal(space.moved(x, own), labels), start, ball, [0 * start], 1, ball.radius)


@dataclass(frozen=True, kw_only=True)
class Pgd(Attack):
    """Projected gradient steps from a random start (Madry et al., 2018)."""

    steps: int = within(40, 1, 100_000)
    step_size: float | None = within(None, 0, 10**6)
    first_step: float | None = within(None, 0, 100)
    """In radii, and in the place of `step_size`: the steps then fall from that to 0."""
    restarts: int = within(1, 1, 1000)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.step_size is not None and self.first_step is not None:
            raise InputError("Give PGD a step_size or a first_step, not both.")

    def move(self, setting: Setting, ball: Ball, x: Tensor, labels: Tensor) -> Tensor:
        space, start = setting.space, setting.space.coordinates(x)
        starts = (ball.random_move(start, setting.generator) for _ in range(self.restarts))
        size = self.step_size if self.first_step is None else self.first_step * ball.radius
        return ascend(
            lambda own: setting.goal(space.moved(x, own), labels), start, ball, starts, self.steps, size,
            falling=self.first_step is not None,
        )  # fmt: skip


@dataclass(frozen=True, kw_only=True)
class FgsmL2(Fgsm):
    """The same in an L2 ball."""

    norm: ClassVar[float] = 2
    levels: ClassVar[tuple[float, ...]] = (0.25, 0.5, 1, 2)


@dataclass(frozen=True, kw_only=True)
class PgdL2(Pgd):
    """The same in an L2 ball."""

    norm: ClassVar[float] = 2
    levels: ClassVar[tuple[float, ...]] = (0.25, 0.5, 1, 2)


@dataclass(frozen=True, kw_only=True)
class Square(Attack):
    """A random search that sees only the logits (Andriushchenko et al., 2020)."""

    queries: int = within(1000, 1, 1_000_000)

    def move(self, setting: Setting, ball: Ball, x: Tensor, labels: Tensor) -> Tensor:
        def margin(points: Tensor, rows: Tensor) -> Tensor:
            return setting.goal(setting.space.moved(x[rows], points), labels[rows])[1]

        return search(margin, setting.space.coordinates(x), ball, self.queries, setting.generator)


@dataclass(frozen=True, kw_only=True)
class Patch(Attack):
    """One sticker for all images, fitted on rows that are not scored (Brown et al., 2017)."""

    steps: int = within(300, 1, 100_000)
    levels: ClassVar[tuple[float, ...]] = (0.02, 0.05, 0.1, 0.2)
    most: ClassVar[float] = 1

    def unit(self, space: InputSpace) -> str:
        return "share of the image's area"

    def attacker(self, setting: Setting) -> Attacker:
        bounds, seed = range_of(setting.space, setting.spare), setting.generator.initial_seed()
        patch = fit_patch(
            setting.goal, setting.spare, setting.spare_labels, setting.level, bounds, self.steps, setting.generator
        ).cpu()
        return lambda inputs, _: Changed(
            inputs,
            lambda x, chances: pasted(x, patch, torch.tensor([own.random(4).tolist() for own in chances])),
            [seed],
        )


ATTACKS: dict[str, type[Attack]] = {
    "fgsm": Fgsm,
    "fgsm-l2": FgsmL2,
    "pgd": Pgd,
    "pgd-l2": PgdL2,
    "square": Square,
    "patch": Patch,
}
