"""Boosted trees and linear models as torch modules, and unlike models side by side as one network.

As modules they are stored as arrays, and are evaluated, shifted and exported by the code that serves networks.
"""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from smerl.classifiers.training.models.networks import Member, Network

DEPTH = 8
"""The most splits on the way from a tree's root to a leaf."""
GRID = 1024
"""Trees split between multiples of 1 / GRID, so no threshold is a row's value, and rounding errors cross none."""
MOST_VISITS = 2**18
"""The number of rows × trees that descend at once."""


class _Arrays(nn.Module):
    """A module of named arrays, whose shapes come with the weights that it loads."""

    NAMES: tuple[str, ...]

    def __init__(self, **arrays: Tensor) -> None:
        super().__init__()
        for name in self.NAMES:
            self.register_buffer(name, arrays.get(name, torch.empty(0)))

    def _load_from_state_dict(self, state_dict: dict[str, Tensor], prefix: str, *args: Any, **kwargs: Any) -> None:
        for name in self.NAMES:
            self.register_buffer(name, torch.empty_like(state_dict[prefix + name]))
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)


class LinearInputs(_Arrays):
    """The features that a linear model reads. For those marked `straight`, it undoes a table's squashing of tails."""

    NAMES = "kept", "straight"
    kept: Tensor
    straight: Tensor

    def forward(self, x: Tensor) -> Tensor:
        x = x.flatten(1).index_select(1, self.kept)
        return torch.where(self.straight, 3 * (x * self.straight / 3).sinh(), x)


class TreeInputs(_Arrays):
    """What trees split on: the `kept` features, and a `projection` of those that are too many to try one by one."""

    NAMES = "kept", "projection"
    kept: Tensor
    projection: Tensor

    def forward(self, x: Tensor) -> Tensor:
        x = x.flatten(1)
        projected = [x @ self.projection] if self.projection.numel() else []
        return (GRID * torch.cat([x.index_select(1, self.kept), *projected], 1)).round()


class Trees(_Arrays):
    """Sums of trees, whose nodes lie in flat arrays. A leaf is its own child, so every row takes `DEPTH` steps."""

    NAMES = "roots", "feature", "threshold", "branches", "value"
    roots: Tensor  # (sums, trees in each)
    feature: Tensor
    threshold: Tensor
    branches: Tensor  # each node's left and right child, in turn
    value: Tensor

    def forward(self, x: Tensor) -> Tensor:
        if torch.compiler.is_exporting():
            return self._sums(x)
        sums = torch.cat([self._sums(rows) for rows in x.split(max(1, MOST_VISITS // self.roots.numel()))])
        return sums + 0 * x[:, :1]  # the gradient is zero, not absent

    def _sums(self, x: Tensor) -> Tensor:
        def at(array: Tensor, nodes: Tensor) -> Tensor:
            return array.index_select(0, nodes.flatten()).view(-1, self.roots.numel())

        nodes = self.roots.view(1, -1).expand(x.shape[0], -1)
        for _ in range(DEPTH):
            goes_right = x.gather(1, at(self.feature, nodes).long()) > at(self.threshold, nodes)
            nodes = at(self.branches, 2 * nodes + goes_right.int())
        return at(self.value, nodes).view(-1, *self.roots.shape).sum(2)


def fitted_member(stem: nn.Module, trunk: nn.Module, weight: Tensor, bias: Tensor) -> Member:
    """Put a head with this `weight` and `bias` on `trunk`. It draws no random number, so any thread may call it."""
    with torch.device("meta"):
        member = Member(stem, trunk, weight.shape[1], 1, len(weight))
    member.heads.load_state_dict({"weight": weight.float(), "bias": bias.float()}, assign=True)
    return member


def family_of(member: Member) -> str:
    """Tell what `member` is: `linear`, `trees` or `network`."""
    if isinstance(member.trunk, LinearInputs):
        return "linear"
    return "trees" if any(isinstance(module, Trees) for module in member.trunk.modules()) else "network"


def mixed(outputs: Tensor, shares: Tensor) -> Tensor:
    """Average `outputs`, (models, rows, classes), by `shares`: probabilities, or in a regression the numbers."""
    shares = shares[:, None, None]
    if outputs.shape[-1] == 1:
        return (shares * outputs).sum(0)
    # The offset changes no probability. It gives the mean its models' mean energy, which detectors read.
    energy = (shares * outputs.logsumexp(-1, keepdim=True)).sum(0)
    return (outputs.log_softmax(-1) + shares.log()).logsumexp(0) + energy


Mix = Sequence[tuple[int, float]]
"""A candidate: the numbers of the models that it averages, each with its share. Each head of each part is a model."""


class Portfolio(Network):
    """Unlike models on the same inputs, whose candidates are single models and weighted means of them.

    Args:
        parts: Networks of one member each.
        mixes: The candidates, by title.
        default: The number of the candidate that predicts when none is chosen.
        unrefitted: For each part that was refitted on the validation rows, by its number, the part before that.
        learnt_test: Whether those parts were refitted on the test rows too.
    """

    def __init__(
        self,
        parts: Sequence[Network],
        mixes: dict[str, Mix],
        default: int,
        unrefitted: dict[int, Network],
        learnt_test: bool = False,
    ) -> None:
        nn.Module.__init__(self)
        self.parts: Sequence[Network] = nn.ModuleList(parts)  # type: ignore[assignment]
        self.unrefitted = nn.ModuleDict({str(number): part for number, part in unrefitted.items()})
        self.members = [part.members[0] for part in parts]
        self.mixes, self.default = mixes, default
        self.learnt_test = learnt_test
        self.size, self.fallback = (len(mixes), 1), None

    def forward(self, x: Tensor) -> Tensor:
        outputs = torch.cat([part(x) for part in self.parts])

        def candidate(mix: Mix) -> Tensor:
            models, shares = zip(*mix, strict=True)
            return mixed(outputs[list(models)], outputs.new_tensor(shares)) if models[1:] else outputs[models[0]]

        return torch.stack(list(map(candidate, self.mixes.values())))

    def places(self, head: int) -> list[tuple[Member, int]]:
        places = [(part.members[0], index) for part in self.parts for index in range(part.size[1])]
        return [places[model] for model, _ in list(self.mixes.values())[head]]

    def before_refit(self) -> "Portfolio":
        """Return the same candidates as they were before they learnt from the validation rows."""
        earlier = dict(self.unrefitted.items())
        parts: Any = [earlier.get(str(number), part) for number, part in enumerate(self.parts)]
        return Portfolio(parts, self.mixes, self.default, {}).train(self.training)

    def layout(self) -> dict[str, Any]:
        """Describe, for JSON, what `blank` needs to make a portfolio into which these weights load."""
        parts = [
            [family_of(member), member.heads.in_features, part.size[1]]
            for part, member in zip(self.parts, self.members, strict=True)
        ]
        mixes = list(self.mixes.items())
        refits = {"refitted": list(map(int, self.unrefitted)), "learnt_test": self.learnt_test}
        return {"parts": parts, "mixes": mixes, "default": self.default, **refits}

    @classmethod
    def blank(
        cls, layout: dict[str, Any], classes: int, stem: nn.Module, new_network: Callable[[int, int], Network]
    ) -> "Portfolio":
        """Make an untrained portfolio of this `layout`, whose trees and linear models get copies of `stem`."""

        def part(family: str, width: int, heads: int) -> Network:
            if family == "network":
                return new_network(1, heads)
            trunk = LinearInputs() if family == "linear" else nn.Sequential(TreeInputs(), Trees())
            return Network([Member(unclamped(stem), trunk, width, 1, classes)])

        parts = [part(*description) for description in layout["parts"]]
        unrefitted = {number: part(*layout["parts"][number]) for number in layout["refitted"]}
        return cls(parts, dict(layout["mixes"]), layout["default"], unrefitted, layout.get("learnt_test", False))


def unclamped(stem: Any) -> nn.Module:
    """Copy a `Standardise` layer for a model that may go on beyond the training range."""
    stem = copy.deepcopy(stem)
    stem.clamps = False
    return stem
