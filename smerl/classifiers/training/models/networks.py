"""Networks: a trunk that gives features, and linear heads on it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, normalize

from smerl.classifiers.config import TrainConfig
from smerl.classifiers.regression.fallback import Fallback
from smerl.classifiers.training.models.standardise import Standardise
from smerl.errors import InputError
from smerl.registry import resolve

MAX_BLENDED = 512
"""The most training rows that go into one anchor."""


def mlp(shape: Sequence[int], hidden: Sequence[int], batch_norm: bool = False) -> nn.Module:
    layers: list[nn.Module] = []
    for inputs, width in pairwise([math.prod(shape), *hidden]):
        layers += [nn.Linear(inputs, width), *([nn.BatchNorm1d(width)] if batch_norm else []), nn.ReLU()]
    return nn.Sequential(nn.Flatten(), *layers)


def cnn(shape: Sequence[int], hidden: Sequence[int], batch_norm: bool = False) -> nn.Module:
    """Make 3×3 convolutions that halve the image until its longer side is 4, then one dense layer."""
    if len(shape) != 3:
        raise InputError(f"A cnn needs images, and these inputs have shape {tuple(shape)}. Use --model mlp.")
    channels, height, width = shape
    layers: list[nn.Module] = []
    while not layers or max(height, width) > 4:
        wider = min(128, 16 * 2 ** (len(layers) // (2 + batch_norm)))
        stride = 1 if not layers and max(height, width) <= 16 else 2
        norm = [nn.BatchNorm2d(wider)] if batch_norm else []
        layers += [nn.Conv2d(channels, wider, 3, stride, padding=1), *norm, nn.ReLU()]
        channels, height, width = wider, -(-height // stride), -(-width // stride)
    return nn.Sequential(*layers, mlp((channels, height, width), hidden[-1:], batch_norm))


def blends(x: Tensor, count: int) -> Tensor:
    """Draw from the normal distribution with the mean and covariance of the rows `x`. Every row is in every draw."""
    mean = x.mean(0)
    weights = torch.randn(count, len(x), device=x.device) / math.sqrt(len(x))
    return mean + torch.tensordot(weights, x - mean, 1)


class Anchored(nn.Module):
    """A trunk of [c, x - c]. In training the anchor c is random; afterwards features are a mean over stored ones.

    The stored anchors are blends of many rows, so the weights hold no row. Half of those in training are such blends
    too, and half are rows, since PAGER makes each new row an anchor.
    """

    anchors: Tensor
    labels: Tensor
    """These are all 0, except in a run of 0.3.0, whose anchors are training rows with these labels."""

    def __init__(self, inner: nn.Module, count: int, shape: Sequence[int]) -> None:
        super().__init__()
        self.inner = inner
        self.register_buffer("anchors", torch.zeros(count, *shape))
        self.register_buffer("labels", torch.zeros(count))

    def about(self, anchor: Tensor, x: Tensor) -> Tensor:
        """Return the features of `x` relative to `anchor`."""
        return self.inner(torch.cat([anchor.expand_as(x), x - anchor], 1))

    def each(self, x: Tensor) -> Tensor:
        """Return the features under each stored anchor: (anchors, batch, width)."""
        return torch.stack([self.about(anchor, x) for anchor in self.anchors])

    def forward(self, x: Tensor) -> Tensor:
        if self.training:
            rows = x[torch.randint(len(x), (len(x) - len(x) // 2,), device=x.device)]
            anchors = torch.cat([rows, blends(x[:MAX_BLENDED], len(x) // 2)])
            return self.about(anchors[torch.rand(len(x), device=x.device).argsort()], x)
        return self.each(x).mean(0)


def make_trunk(config: TrainConfig, shape: Sequence[int]) -> tuple[nn.Module, int]:
    """Build the module that `config.model` names for inputs of `shape`, and return it with its features' width."""
    if config.anchors:
        inner, width = make_trunk(replace(config, anchors=None), [2 * shape[0], *shape[1:]])
        return Anchored(inner, config.anchors, shape), width
    name = config.model or ("cnn" if len(shape) == 3 else "mlp")
    if ":" not in name:
        trunk = {"mlp": mlp, "cnn": cnn}[name](shape, config.hidden, config.batch_norm)
    elif not isinstance(trunk := resolve("model", name)(tuple(shape)), nn.Module):
        raise InputError(f"{name} must take the inputs' shape and return a torch Module, not a {type(trunk).__name__}.")
    try:
        with torch.no_grad():
            features = trunk.eval()(torch.zeros(2, *shape))
    except RuntimeError as error:
        raise InputError(f"The model {name} fails on inputs of shape {tuple(shape)}: {error}") from error
    if not (isinstance(features, Tensor) and features.ndim == 2):
        raise InputError(f"The model {name} must return features of shape (batch, width).")
    return trunk.train(), features.shape[1]


class Cosine(nn.Linear):
    """Logits that are scaled cosines between features and weights. The bias stays 0."""

    SCALE = 30

    def forward(self, x: Tensor) -> Tensor:
        return self.SCALE * linear(normalize(x), normalize(self.weight))


class Member(nn.Module):
    """One trunk and its heads. Logits are (heads, batch, classes)."""

    def __init__(self, stem: nn.Module, trunk: nn.Module, width: int, heads: int, classes: int) -> None:
        super().__init__()
        self.stem, self.trunk, self.classes = stem, trunk, classes
        self.heads = nn.Linear(width, heads * classes)

    def use_cosines(self) -> None:
        """Turn the heads into `Cosine` heads with the same weights, as LDAM needs."""
        weight, self.heads = self.heads.weight, Cosine(self.heads.in_features, self.heads.out_features)
        self.heads.weight, self.heads.bias = weight, nn.Parameter(weight.new_zeros(len(weight)), requires_grad=False)

    def features(self, x: Tensor) -> Tensor:
        """Return the trunk's features for the inputs `x`: (batch, width)."""
        return self.trunk(self.stem(x))

    def logits(self, features: Tensor) -> Tensor:
        """Apply every head to the trunk's `features`."""
        return self.heads(features).unflatten(1, (-1, self.classes)).transpose(0, 1)

    def after_stem(self, x: Tensor) -> Tensor:
        """Return the first head's logits from the stem's output, whose unit scale suits methods that change inputs."""
        return self.logits(self.trunk(x))[0]

    def forward(self, x: Tensor) -> Tensor:
        return self.logits(self.features(x))

    def unclamped(self, x: Tensor) -> Tensor:
        """Return the stem's output without clamping, since uncertainty must reflect how far out an input is."""
        return self.stem.unclamped(x) if isinstance(self.stem, Standardise) else self.stem(x)

    def opinions(self, x: Tensor) -> Tensor:
        if not isinstance(self.trunk, Anchored):
            return self.logits(self.trunk(self.unclamped(x)))
        return torch.cat(list(map(self.logits, self.trunk.each(self.unclamped(x)))))

    @torch.no_grad()
    def keep_anchors(self, x: Tensor) -> None:
        """Draw the anchors as blends of the training rows `x`."""
        assert isinstance(self.trunk, Anchored)
        self.trunk.anchors.copy_(blends(self.stem(x), len(self.trunk.anchors)))
        self.trunk.labels.zero_()


class Network(nn.Module):
    """Every head of every member is a candidate. Logits are (candidates, batch, classes)."""

    def __init__(self, members: Sequence[Member]) -> None:
        super().__init__()
        self.members: Sequence[Member] = nn.ModuleList(members)  # type: ignore[assignment]
        self.size = len(members), members[0].heads.out_features // members[0].classes
        """The number of members, and of heads on each."""
        self.fallback: Fallback | None = None
        """What a trained regression turns to for rows unlike those of training."""

    def forward(self, x: Tensor) -> Tensor:
        first = self.members[0]
        outputs = first(x) if len(self.members) == 1 else torch.cat([member(x) for member in self.members])
        return outputs if self.fallback is None else self.fallback(outputs, first.stem(x), first.unclamped(x))

    def _load_from_state_dict(self, state_dict: dict[str, Tensor], prefix: str, *args: Any, **kwargs: Any) -> None:
        if (axes := state_dict.get(prefix + "fallback.axes")) is not None:
            self.fallback = Fallback(len(state_dict[prefix + "fallback.linear"]), len(axes))
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)

    def opinions(self, x: Tensor) -> Tensor:
        """Return the logits of each head, under each anchor if there are any."""
        return torch.cat([member.opinions(x) for member in self.members])


def make_network(
    config: TrainConfig, stem: Callable[[], tuple[nn.Module, Sequence[int]]], classes: int, members: int, heads: int
) -> Network:
    """Build a fresh network. `stem` makes the layer before a trunk, and returns it with its output's shape."""
    stems = [stem() for _ in range(members)]
    for module, _ in stems:
        if config.adapt and isinstance(module, Standardise):
            module.clamps = False
    return Network([Member(module, *make_trunk(config, shape), heads, classes) for module, shape in stems])
