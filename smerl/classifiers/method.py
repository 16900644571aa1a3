"""The base class of supervised methods, and the data that a method sees."""

from collections.abc import Callable, Iterator, Mapping, Sized
from contextlib import contextmanager
from dataclasses import dataclass
from enum import Enum
from typing import Any, ClassVar, Generic, TypeVar, get_args

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, pad
from torch.optim import Optimizer

from smerl.classifiers.config import TrainConfig
from smerl.classifiers.data.inputs import Inputs, batches
from smerl.classifiers.generators.base import Generator
from smerl.classifiers.training.models.networks import Member, Network
from smerl.harness.panels import Panel
from smerl.runs.record import Kind

C = TypeVar("C", bound=TrainConfig)


class Need(Enum):
    """Something that a method needs of the data. The value tells the user how to supply it."""

    GROUPS = "groups: name an attribute's column with --group"
    DOMAINS = "two training domains or more: name their column with --domain, or give several files"
    GROUPS_OR_DOMAINS = "groups or domains: name a column with --group or --domain, or give several files"
    TARGET = "unlabelled data from where it will be used: give it with --target, or --hold-out a domain"
    TARGET_LABELS = "a few labelled rows from where it will be used: give them with --labelled, or --hold-out a domain"
    OUTLIERS = "out-of-distribution examples: give them with --exposure"


@dataclass(frozen=True)
class Rows:
    """Labelled rows on the device. Ids count from 0 without gaps, and are all 0 where the data has none."""

    x: Inputs
    y: Tensor
    """The classes or, in a regression, the standardised labels."""
    attribute: Tensor
    """The value of the `--group` column or, without one, the domain."""
    group: Tensor
    """The combination of attribute and label."""
    domain: Tensor
    weight: Tensor | None = None
    """The user's sample weights, scaled to a mean of 1. Batches are drawn in proportion to them."""

    def __len__(self) -> int:
        return len(self.y)


class Strata:
    """Draws rows from within chosen domains or groups, whose numbers are `ids`, in proportion to any `weight`."""

    def __init__(self, ids: Tensor, weight: Tensor | None) -> None:
        self.order = ids.argsort(stable=True)
        self.sizes = torch.bincount(ids)
        self.starts = self.sizes.cumsum(0) - self.sizes
        self._mass = None if weight is None else pad(weight[self.order].cumsum(0), (1, 0))

    def draw(self, strata: Tensor, fractions: Tensor) -> Tensor:
        """Return a row of each of `strata`, given as many uniform random `fractions`."""
        starts, sizes = self.starts[strata], self.sizes[strata]
        if self._mass is None:
            return self.order[starts + (fractions * sizes).long()]
        points = self._mass[starts].lerp(self._mass[starts + sizes], fractions)
        return self.order[(torch.searchsorted(self._mass, points) - 1).clamp(min=starts)]


@dataclass(frozen=True)
class Batch:
    """The `rows` at `index`. Each read of `x` fetches the inputs again, and augments them afresh."""

    rows: Rows
    index: Tensor

    @property
    def x(self) -> Tensor:
        return self.rows.x[self.index]

    @property
    def y(self) -> Tensor:
        return self.rows.y[self.index]

    @property
    def group(self) -> Tensor:
        return self.rows.group[self.index]

    @property
    def domain(self) -> Tensor:
        return self.rows.domain[self.index]


@dataclass(frozen=True)
class TrainingData:
    """All that a method may see. The optional parts are there if its `needs` or `generator` ask for them."""

    train: Rows
    validation: Rows
    classes: int
    groups: int
    """The number of classes, and of groups, in the training rows."""
    target: Inputs | None = None
    labelled: Rows | None = None
    outliers: Inputs | None = None
    generator: Generator | None = None


def row_losses(outputs: Tensor, y: Tensor) -> Tensor:
    """Return each row's cross-entropy or, in a regression, its squared error."""
    return (outputs[:, 0] - y).square() if y.is_floating_point() else cross_entropy(outputs, y, reduction="none")


class Method(nn.Module, Generic[C]):
    """A way to train classifiers. Most methods name their config, as in `Method[MyConfig]`, and define `loss`.

    The trainer calls `size` and `setup` once, `sampling` at the start of each stage, `update` on each batch, and
    `finish` at the end. Modules and buffers that a method adds are trained, saved and resumed with `self.model`.

    A batch has `x`, `y`, `group` and `domain`, and `self.model(x)` gives logits of shape (heads, batch, classes). With
    `needs = (Need.TARGET,)`, `self.target_batch()` draws unlabelled rows. The config in the brackets supplies the
    flags, unless the class sets `Config`. A subclass of a built-in method inherits all that its parent does. So a
    subclass of `Erm` counts as a plain model, which a selection leaves only on evidence, unless it sets
    `is_plain = False`.

    Args:
        config: The settings, an instance of the class's `Config`.
        data: The rows that the method may learn from.
        new_network: Makes a fresh network from a number of members and a number of heads on each.
    """

    kind: ClassVar[Kind] = Kind.SUPERVISED
    Config: ClassVar[type[TrainConfig]] = TrainConfig
    """The class of the settings, whose fields become flags. By default it is the one in the base class's brackets."""
    tuned: ClassVar[Mapping[str, Mapping[str, Any]]] = {}
    """By built-in problem, defaults tuned for this method. Variants show them."""
    tuned_around: ClassVar[str] = "penalty"
    """The setting that the `tuned` defaults were chosen for. A user who gives it gets none of them."""
    needs: ClassVar[tuple[Need, ...]] = ()
    """What the data must offer beside labelled rows. A run without it is refused."""
    uses: ClassVar[tuple[Need, ...]] = ()
    """What the method takes too if the data offers it."""
    averaged: ClassVar[bool] = False
    """Whether the mean of the candidates is a fair prediction, when none has been selected."""
    is_plain: ClassVar[bool] = False
    """Whether the method is the plain baseline, which a selection among runs leaves only on evidence."""
    offers_plain: ClassVar[bool] = False
    """Whether an ERM network is trained beside the method's, as the last candidate and the selectors' default."""
    graph_safe: ClassVar[bool] = True
    """Whether every update launches the same kernels at every step, so that a CUDA graph can replay it."""
    works_through_trunk: ClassVar[bool] = False
    """Whether the method has no effect when the trunk is frozen."""
    keeps_head: ClassVar[bool] = False
    """Whether the method adapts the head of the run that it starts from, since it has no labels to learn a new one."""
    regresses: ClassVar[bool] = False
    """Whether the method also works for regression, where the label is a number."""
    generator: ClassVar[str | None] = None
    """The generator that the method finds in `data.generator`, as a built-in name or `module:Name`."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        bracketed = [argument for base in vars(cls).get("__orig_bases__", ()) for argument in get_args(base)]
        configs = [config for config in bracketed if isinstance(config, type) and issubclass(config, cls.Config)]
        if configs and "Config" not in vars(cls):
            cls.Config = configs[0]

    def __init__(self, config: C, data: TrainingData, new_network: Callable[[int, int], Network]) -> None:
        super().__init__()
        self.config, self.data, self.new_network = config, data, new_network
        self.model = new_network(*self.size())
        """The network that is saved. It maps a batch of inputs to logits of shape (heads, batch, classes)."""
        self.logged: dict[str, Tensor] = {}
        """Scalars from the last update, which go to TensorBoard beside the loss."""
        self.further_loss: Callable[[], Tensor] | None = None
        """A term that an augmentation, such as AugMix, adds to the method's loss."""
        self.step, self.total = 0, config.total_steps(len(data.train))
        """The number of updates done so far, and in the whole run."""
        self.setup()

    @property
    def member(self) -> Member:
        """The model's first network, which has a `stem`, a `trunk` and `heads`."""
        return self.model.members[0]

    @property
    def target_inputs(self) -> Inputs:
        """The unlabelled target rows, for a method that has `Need.TARGET`."""
        assert self.data.target is not None
        return self.data.target

    def size(self) -> tuple[int, int]:
        """Return the number of separate networks, and the number of heads on each. Every head is a candidate."""
        return 1, 1

    def setup(self) -> None:
        """Add the method's own modules and buffers, once the model exists."""

    def sampling(self) -> Tensor | None:
        """Return each training row's weight in the draw of batches, or None to draw them uniformly."""
        return None

    def draw_weights(self) -> Tensor | None:
        """Return the weights of `sampling`, times the user's sample weights."""
        of_method, of_user = self.sampling(), self.data.train.weight
        if of_method is None or of_user is None:
            return of_user if of_method is None else of_method
        return of_method * of_user.to(of_method.device)

    def lr_scale(self) -> float:
        """Return a factor on the learning rate of the current stage."""
        return 1.0

    def losses(self, batch: Batch) -> Tensor:
        """Return the first head's loss on each row of `batch`."""
        return row_losses(self.model(batch.x)[0], batch.y)

    def loss(self, batch: Batch) -> Tensor:
        """Return the scalar to minimise on `batch`. By default it is the mean cross-entropy or squared error."""
        if batch.rows.y.is_floating_point():
            return self.losses(batch).mean()
        return cross_entropy(self.model(batch.x)[0], batch.y)

    def regularised(self, loss: Tensor) -> Tensor:
        """Add the config's L2 penalty to `loss`."""
        if not self.config.l2:
            return loss
        return loss + self.config.l2 * sum(weight.square().sum() for weight in self.model.parameters())

    def descend(self, loss: Tensor, optimiser: Optimizer) -> Tensor:
        """Take one step of `optimiser` on the regularised `loss`, and return the loss, detached."""
        optimiser.zero_grad()
        self.regularised(loss + self.further_loss() if self.further_loss else loss).backward()
        optimiser.step()
        return loss.detach()

    def update(self, batch: Batch, optimiser: Optimizer) -> Tensor:
        """Learn from `batch` with `optimiser`, and return the loss to log. Override it if a loss is not enough."""
        return self.descend(self.loss(batch), optimiser)

    def warmup(self) -> int:
        """Return the number of updates before the method proper begins. No checkpoint among them is chosen."""
        return 0

    def stages(self) -> tuple[int, ...]:
        """Return the steps at which a new stage begins. The optimiser and the choice of checkpoint start afresh."""
        return ()

    def next_stage(self) -> None:
        """Prepare the stage that begins at `self.step`."""

    def restart(self) -> None:
        """Reinitialise the model's weights."""
        self.model.load_state_dict(self.new_network(*self.size()).state_dict())

    def finish(self) -> float | None:
        """Make last changes to the chosen weights. If these fit validation rows, return a score on rows left out."""
        return None

    def cross_fitted_logits(self, features: Tensor) -> Tensor | None:
        """If `finish` fitted validation rows, map their `features` to logits by heads that were fitted without them."""
        return None

    def notes(self) -> list[str]:
        """Return sentences on how training went, which are printed and appear in the report."""
        return []

    def panels(self, classes: list[str]) -> list[Panel]:
        """Return the method's own pictures for the report, given the names of the `classes`."""
        return []

    def draw(self, rows: Sized, count: int | None = None) -> Tensor:
        """Draw `count` indices into `rows` with replacement, by default a batch's worth."""
        if isinstance(rows, Rows) and rows.weight is not None:
            return torch.multinomial(rows.weight, count or self.config.batch_size, replacement=True)
        return torch.randint(len(rows), (count or self.config.batch_size,), device=self.data.train.y.device)

    def target_batch(self) -> Tensor:
        """Draw a batch of unlabelled target inputs."""
        return self.target_inputs[self.draw(self.target_inputs)]


def balanced(ids: Tensor) -> Tensor:
    """Return sampling weights under which every value in `ids` is drawn equally often."""
    return 1 / torch.bincount(ids)[ids].double()


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Put `model` in evaluation mode for the length of the block."""
    was_training = model.training
    model.eval()
    try:
        yield
    finally:
        model.train(was_training)


@torch.no_grad()
def outputs(model: nn.Module, inputs: Inputs, apply: Callable[[Tensor], Tensor] | None = None, dim: int = 1) -> Tensor:
    """Run `model`, or `apply`, on `inputs` in batches and in evaluation mode, and join the results along `dim`."""
    with evaluating(model):
        return torch.cat([(apply or model)(x) for x in batches(inputs)], dim)
