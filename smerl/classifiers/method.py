"""What a supervised method is: a config, what it needs of the data, and a loss."""

from collections.abc import Callable, Iterator, Sized
from contextlib import contextmanager
from dataclasses import dataclass
from enum import Enum
from typing import ClassVar, Generic, TypeVar

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.optim import Optimizer

from smerl.classifiers.config import TrainConfig
from smerl.classifiers.data.inputs import Inputs, batches
from smerl.classifiers.generators.base import Generator
from smerl.classifiers.training.models.networks import Member, Network
from smerl.harness.panels import Panel
from smerl.runs.record import Kind

C = TypeVar("C", bound=TrainConfig)


class Need(Enum):
    GROUPS = "groups: name an attribute's column with --group"
    DOMAINS = "two training domains or more: name their column with --domain, or give several files"
    GROUPS_OR_DOMAINS = "groups or domains: name a column with --group or --domain, or give several files"
    TARGET = "unlabelled data from where it will be used: give it with --target, or --hold-out a domain"
    TARGET_LABELS = "a few labelled rows from where it will be used: give them with --labelled, or --hold-out a domain"
    OUTLIERS = "rows of no class: give them with --exposure"


@dataclass(frozen=True)
class Rows:
    """Labelled rows on the device. Ids count from 0 without gaps, and are all 0 where the data has none."""

    x: Inputs
    y: Tensor
    """Classes; in a regression, standardised floats."""
    attribute: Tensor
    """The `--group` column or, without one, the domain."""
    group: Tensor
    """Attribute × label."""
    domain: Tensor

    def __len__(self) -> int:
        return len(self.y)


@dataclass(frozen=True)
class Batch:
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
    """All that a method may see."""

    train: Rows
    validation: Rows
    classes: int
    groups: int
    target: Inputs | None = None
    labelled: Rows | None = None
    outliers: Inputs | None = None
    generator: Generator | None = None


def row_losses(outputs: Tensor, y: Tensor) -> Tensor:
    """Each row's cross-entropy or, for a number, its squared error."""
    return (outputs[:, 0] - y).square() if y.is_floating_point() else cross_entropy(outputs, y, reduction="none")


class Method(nn.Module, Generic[C]):
    """Most methods define `loss`. Modules and buffers that they add are trained, saved and resumed with the model."""

    kind: ClassVar[Kind] = Kind.SUPERVISED
    Config: ClassVar[type[TrainConfig]] = TrainConfig
    needs: ClassVar[tuple[Need, ...]] = ()
    averaged: ClassVar[bool] = False
    """Whether the mean of the candidates is a fair prediction, when none has been selected."""
    is_plain: ClassVar[bool] = False
    """Whether the method is the plain baseline, which a selection among runs leaves only on evidence."""
    offers_plain: ClassVar[bool] = False
    """Whether an ERM network is trained beside it, as the last candidate and the selectors' default."""
    graph_safe: ClassVar[bool] = True
    """Whether every update launches the same kernels, whatever `step` is."""
    works_through_trunk: ClassVar[bool] = False
    """Whether it is pointless on a frozen one."""
    keeps_head: ClassVar[bool] = False
    """Whether it goes on with the head of the run that it starts from, as it has no labels to learn one."""
    regresses: ClassVar[bool] = False
    """Whether it also takes a label that is a number."""
    generator: ClassVar[str | None] = None
    """The kind that it works with, if any. It finds it in its data."""

    def __init__(self, config: C, data: TrainingData, new_network: Callable[[int, int], Network]) -> None:
        super().__init__()
        self.config, self.data, self.new_network = config, data, new_network
        self.model = new_network(*self.size())
        self.logged: dict[str, Tensor] = {}
        self.further_loss: Callable[[], Tensor] | None = None
        """A defence's, added to the method's own."""
        self.step, self.total = 0, config.total_steps(len(data.train))
        """Updates done, and asked for."""
        self.setup()

    @property
    def member(self) -> Member:
        return self.model.members[0]

    def size(self) -> tuple[int, int]:
        """How many separate networks, and how many heads on each."""
        return 1, 1

    def setup(self) -> None:
        """Add modules and buffers."""

    def sampling(self) -> Tensor | None:
        """A weight for each training row, or None to draw them evenly."""
        return None

    def lr_scale(self) -> float:
        """A factor on the step size of this stage."""
        return 1.0

    def losses(self, batch: Batch) -> Tensor:
        """The first head's loss on each row."""
        return row_losses(self.model(batch.x)[0], batch.y)

    def loss(self, batch: Batch) -> Tensor:
        if batch.rows.y.is_floating_point():
            return self.losses(batch).mean()
        return cross_entropy(self.model(batch.x)[0], batch.y)

    def regularised(self, loss: Tensor) -> Tensor:
        if not self.config.l2:
            return loss
        return loss + self.config.l2 * sum(weight.square().sum() for weight in self.model.parameters())

    def descend(self, loss: Tensor, optimiser: Optimizer) -> Tensor:
        optimiser.zero_grad()
        self.regularised(loss + self.further_loss() if self.further_loss else loss).backward()
        optimiser.step()
        return loss.detach()

    def update(self, batch: Batch, optimiser: Optimizer) -> Tensor:
        """For a method that is more than a loss. It returns the loss to log."""
        return self.descend(self.loss(batch), optimiser)

    def warmup(self) -> int:
        """The weights up to this step are not yet the method's, so no rule may choose them."""
        return 0

    def stages(self) -> tuple[int, ...]:
        """The steps at which `next_stage` is called. The optimiser and the choice of checkpoint then start afresh."""
        return ()

    def next_stage(self) -> None: ...

    def restart(self) -> None:
        """Give the model the weights of a new one."""
        self.model.load_state_dict(self.new_network(*self.size()).state_dict())

    def finish(self) -> float | None:
        """Last changes to the chosen weights. A method that fits them to validation rows returns an unspoilt score."""
        return None

    def cross_fitted_logits(self, features: Tensor) -> Tensor | None:
        """If `finish` fitted the head to validation rows: their logits from heads that were fitted without them."""
        return None

    def notes(self) -> list[str]:
        """What a user must know about how it went."""
        return []

    def panels(self, classes: list[str]) -> list[Panel]:
        """Pictures of its own for the report."""
        return []

    def draw(self, rows: Sized, count: int | None = None) -> Tensor:
        """Indices for a further batch."""
        return torch.randint(len(rows), (count or self.config.batch_size,), device=self.data.train.y.device)

    def target_batch(self) -> Tensor:
        assert self.data.target is not None
        return self.data.target[self.draw(self.data.target)]


def balanced(ids: Tensor) -> Tensor:
    """Sampling weights under which every id is as likely as any other."""
    return 1 / torch.bincount(ids)[ids].double()


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    was_training = model.training
    model.eval()
    try:
        yield
    finally:
        model.train(was_training)


@torch.no_grad()
def outputs(model: nn.Module, inputs: Inputs, apply: Callable[[Tensor], Tensor] | None = None, dim: int = 1) -> Tensor:
    """`apply`, by default the model, to all of `inputs` in evaluation mode. Rows lie along `dim`."""
    with evaluating(model):
        return torch.cat([(apply or model)(x) for x in batches(inputs)], dim)
