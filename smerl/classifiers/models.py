"""Networks: a trunk that gives features, and linear heads on it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, normalize

from smerl.classifiers.config import TrainConfig
from smerl.errors import InputError
from smerl.settings import resolve


class Standardise(nn.Module):
    """Each feature of a vector, or each channel of an image. Inside the model, it leaves inputs in their own units."""

    mean: Tensor
    scale: Tensor

    def __init__(self, shape: Sequence[int], sample: Tensor | None = None, leading: int | None = None) -> None:
        """Fitted on `sample`, if given, and there on the `leading` features only."""
        super().__init__()
        mean, scale = torch.zeros(shape[0]), torch.ones(shape[0])
        if sample is not None:
            spread, centre = torch.std_mean(sample.cpu().transpose(0, 1).flatten(1).double(), dim=1, correction=0)
            mean[:leading], scale[:leading] = centre[:leading], 1 / spread.where(spread > 0, 1)[:leading]
        self.register_buffer("mean", mean.view(-1, *[1] * (len(shape) - 1)))
        self.register_buffer("scale", scale.view_as(self.mean))

    def forward(self, x: Tensor) -> Tensor:
        return (x - self.mean) * self.scale


def mlp(shape: Sequence[int], hidden: Sequence[int], batch_norm: bool = False) -> nn.Module:
    layers: list[nn.Module] = []
    for inputs, width in pairwise([math.prod(shape), *hidden]):
        layers += [nn.Linear(inputs, width), *[nn.BatchNorm1d(width)] * batch_norm, nn.ReLU()]
    return nn.Sequential(nn.Flatten(), *layers)


def cnn(shape: Sequence[int], hidden: Sequence[int], batch_norm: bool = False) -> nn.Module:
    """3×3 convolutions that halve the image until its longer side is 4, then one dense layer."""
    if len(shape) != 3:
        raise InputError(f"A cnn needs images, and these inputs have shape {tuple(shape)}. Use --model mlp.")
    channels, height, width = shape
    layers: list[nn.Module] = []
    while not layers or max(height, width) > 4:
        wider = min(128, 16 * 2 ** (len(layers) // (2 + batch_norm)))
        stride = 1 if not layers and max(height, width) <= 16 else 2
        layers += [nn.Conv2d(channels, wider, 3, stride, padding=1), *[nn.BatchNorm2d(wider)] * batch_norm, nn.ReLU()]
        channels, height, width = wider, -(-height // stride), -(-width // stride)
    return nn.Sequential(*layers, mlp((channels, height, width), hidden[-1:], batch_norm))


class Anchored(nn.Module):
    """A trunk of [c, x - c]. The anchor c is a random row in training; then features are a mean over stored ones."""

    anchors: Tensor
    labels: Tensor

    def __init__(self, inner: nn.Module, count: int, shape: Sequence[int]) -> None:
        super().__init__()
        self.inner = inner
        self.register_buffer("anchors", torch.zeros(count, *shape))
        self.register_buffer("labels", torch.zeros(count))

    def about(self, anchor: Tensor, x: Tensor) -> Tensor:
        return self.inner(torch.cat([anchor.expand_as(x), x - anchor], 1))

    def each(self, x: Tensor) -> Tensor:
        """(anchors, batch, width)."""
        return torch.stack([self.about(anchor, x) for anchor in self.anchors])

    def forward(self, x: Tensor) -> Tensor:
        if self.training:
            return self.about(x[torch.randint(len(x), (len(x),), device=x.device)], x)
        return self.each(x).mean(0)


def make_trunk(config: TrainConfig, shape: Sequence[int]) -> tuple[nn.Module, int]:
    """The module that `config.model` names, and the width of its features."""
    if config.anchors:
        inner, width = make_trunk(replace(config, anchors=None), [2 * shape[0], *shape[1:]])
        return Anchored(inner, config.anchors, shape), width
    name = config.model or ("cnn" if len(shape) == 3 else "mlp")
    if ":" not in name:
        trunk = {"mlp": mlp, "cnn": cnn}[name](shape, config.hidden, config.batch_norm)
    elif not isinstance(trunk := resolve("model", name, {})(tuple(shape)), nn.Module):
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
        self.stem, self.trunk, self.heads, self.classes = stem, trunk, nn.Linear(width, heads * classes), classes

    def use_cosines(self) -> None:
        weight, self.heads = self.heads.weight, Cosine(self.heads.in_features, self.heads.out_features)
        self.heads.weight, self.heads.bias = weight, nn.Parameter(weight.new_zeros(len(weight)), requires_grad=False)

    def features(self, x: Tensor) -> Tensor:
        return self.trunk(self.stem(x))

    def logits(self, features: Tensor) -> Tensor:
        return self.heads(features).unflatten(1, (-1, self.classes)).transpose(0, 1)

    def after_stem(self, x: Tensor) -> Tensor:
        """The first head's logits. Methods change inputs after the stem, where they are numbers of about unit size."""
        return self.logits(self.trunk(x))[0]

    def forward(self, x: Tensor) -> Tensor:
        return self.logits(self.features(x))

    def opinions(self, x: Tensor) -> Tensor:
        if not isinstance(self.trunk, Anchored):
            return self(x)
        return torch.cat(list(map(self.logits, self.trunk.each(self.stem(x)))))

    @torch.no_grad()
    def keep_anchors(self, x: Tensor, labels: Tensor) -> None:
        assert isinstance(self.trunk, Anchored)
        self.trunk.anchors.copy_(self.stem(x))
        self.trunk.labels.copy_(labels)


class Network(nn.Module):
    """Every head of every member is a candidate. Logits are (candidates, batch, classes)."""

    def __init__(self, members: Sequence[Member]) -> None:
        super().__init__()
        self.members: Sequence[Member] = nn.ModuleList(members)  # type: ignore[assignment]
        self.size = len(members), members[0].heads.out_features // members[0].classes
        """Members, and the heads of each."""

    def forward(self, x: Tensor) -> Tensor:
        return self.members[0](x) if len(self.members) == 1 else torch.cat([member(x) for member in self.members])

    def opinions(self, x: Tensor) -> Tensor:
        """The logits of each head, under each anchor if there are any."""
        return torch.cat([member.opinions(x) for member in self.members])


def make_network(
    config: TrainConfig, stem: Callable[[], tuple[nn.Module, Sequence[int]]], classes: int, members: int, heads: int
) -> Network:
    """`stem` makes what comes before the trunk, and says the shape of its output."""
    stems = [stem() for _ in range(members)]
    return Network([Member(module, *make_trunk(config, shape), heads, classes) for module, shape in stems])
