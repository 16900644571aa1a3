"""Trained heads as candidates, with scikit-learn's `predict` and `predict_proba`."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, overload

import numpy as np
import torch
from torch import Tensor, nn

from smerl.classifiers.config import TrainConfig
from smerl.classifiers.data.examples import Raw
from smerl.classifiers.data.inputs import Inputs
from smerl.classifiers.data.label_types import LabelType, typed
from smerl.classifiers.data.sources import Reader
from smerl.classifiers.data.spec import DataSpec, Source
from smerl.classifiers.method import outputs
from smerl.classifiers.methods.adaptation.at_test_time import FEWEST_ROWS, adapted
from smerl.classifiers.training.models.networks import Cosine, Member, Network, make_network
from smerl.classifiers.training.preprocessing import Preparation
from smerl.errors import InputError
from smerl.learning.devices import arrays_of
from smerl.runs.files import read_arrays, reading, write_arrays
from smerl.settings import updated


@dataclass(frozen=True, kw_only=True)
class SupervisedSummary:
    """What training found, on rows that are never scored."""

    rows: dict[str, int]
    class_rows: list[int]
    """Training rows of each class."""
    step: int
    """The step that the weights are from."""
    validation_score: float
    validation: dict[str, list[float]]
    """By metric, for each candidate."""
    disagreement: float | None = None
    """The share of target rows on which the candidates differ."""
    notes: list[str] = field(default_factory=list)
    earlier_labels: int = 0
    """Target labels that went into the run that it started from."""
    drawn: list[float] | None = None
    """Each class's share of the batches, if the method draws rows by weights."""
    cross_fitted: bool = False
    """Whether the stored validation predictions come from heads that were fitted without those rows."""
    input_profile: dict[str, Any] | None = None
    """The validation classes' mean inputs, against which an estimate of the class mix is checked."""

    @property
    def mix(self) -> np.ndarray:
        """The class mix that the model has learnt to expect."""
        return (own := np.array(self.drawn or self.class_rows, float).clip(1e-12)) / own.sum()

    def __getitem__(self, part: slice) -> "SupervisedSummary":
        return replace(self, validation={name: own[part] for name, own in self.validation.items()}, disagreement=None)


class NetworkWithMean(Network):
    """An ensemble whose last candidate is the mean of its members' probabilities."""

    def forward(self, x: Tensor) -> Tensor:
        logits = super().forward(x)
        log_mean = logits.log_softmax(-1).logsumexp(0, keepdim=True) - math.log(len(self.members) * self.size[1])
        # The offset changes no probability. It gives the mean its members' mean energy, which detectors read.
        return torch.cat([logits, log_mean + logits.logsumexp(-1, keepdim=True).mean(0, keepdim=True)])


@dataclass(eq=False)
class Classifiers(Sequence["Classifiers"]):
    """The heads of one run. An item is such a sequence too, of one head."""

    network: Network = field(repr=False)
    preparation: Preparation = field(repr=False)
    spec: DataSpec = field(repr=False)
    names: list[str]
    """The classes, as the user spelt them."""
    heads: tuple[int, ...]
    averaged: bool = False
    label_type: LabelType | None = None
    units: tuple[float, float] | None = None
    """In a regression, the mean and deviation by which the label was standardised."""
    summary: SupervisedSummary | None = field(default=None, repr=False)
    plain: int | None = None
    """The head of the network that was trained by ERM alone, if any."""
    folder: Path | None = field(default=None, repr=False)
    """The run that it was loaded from."""

    def __len__(self) -> int:
        return len(self.heads)

    @overload
    def __getitem__(self, index: int) -> "Classifiers": ...
    @overload
    def __getitem__(self, index: slice) -> "Classifiers": ...
    def __getitem__(self, index: int | slice) -> "Classifiers":
        if not isinstance(index, slice):
            index = slice(start := range(len(self))[index], start + 1)
        if not self.heads[index]:
            raise IndexError("That slice holds no head.")
        return replace(self, heads=self.heads[index], summary=self.summary and self.summary[index])

    @property
    def _mean(self) -> int | None:
        return math.prod(self.network.size) if isinstance(self.network, NetworkWithMean) else None

    @property
    def default(self) -> int | None:
        """The index of the plain model, or of an ensemble's mean. A selection leaves it only on evidence."""
        return next((index for index, head in enumerate(self.heads) if head in (self.plain, self._mean)), None)

    @property
    def titles(self) -> list[str]:
        """For each candidate: `plain`, `mean`, or nothing where its number says all."""
        special = {self.plain: "plain", self._mean: "mean"} if self.network.size != (1, 1) else {}
        return [special.get(head, "") for head in self.heads]

    @property
    def validation_accuracy(self) -> float | None:
        """The best candidate's."""
        return max(self.summary.validation.get("accuracy", ()), default=None) if self.summary else None

    def places(self, head: int) -> list[tuple[Member, int]]:
        """The member that a head of the network sits on, and its place there. An ensemble's mean has them all."""
        heads = range(head) if head == self._mean else [head]
        per_member = self.network.size[1]
        return [(self.network.members[number // per_member], number % per_member) for number in heads]

    @property
    def classes_(self) -> np.ndarray:
        """In the order of `predict_proba`'s columns."""
        return typed(self.names, self.label_type)

    @property
    def device(self) -> torch.device:
        return next(self.network.parameters()).device

    def to(self, device: torch.device | str) -> "Classifiers":
        self.network.to(device)
        return self

    def reader(self, options: dict[str, Any] | None = None) -> Reader:
        """For data like the training data, but for `options`. Further renames add to those of training."""
        spec = updated(self.spec, options or {}, "data option")
        return Reader(replace(spec, rename=self.spec.rename | spec.rename), self.preparation.columns)

    def _network_for(self, inputs: Inputs, notes: list[str] | None) -> Network:
        way = self.preparation.config.adapt
        if way and len(inputs) >= FEWEST_ROWS:
            return adapted(self.network, inputs, way)
        if way and notes is not None:
            notes.append(f"Under {FEWEST_ROWS} rows are too few to adapt to, so the model is used as it was saved.")
        return self.network

    def adapted_to(self, raw: Raw, notes: list[str] | None = None, reused: bool = False) -> "Classifiers":
        """Heads that adapt no further."""
        if not (config := self.preparation.config).adapt:
            return self
        network = self._network_for(self.preparation.transform(raw, self.device, reused=reused), notes)
        return replace(self, network=network, preparation=replace(self.preparation, config=replace(config, adapt=None)))

    def probabilities(self, raw: Raw, notes: list[str] | None = None, reused: bool = False) -> np.ndarray:
        """(heads, rows, classes)."""
        inputs = self.preparation.transform(raw, self.device, notes, reused)
        heads, network = list(self.heads), self._network_for(inputs, notes)
        return outputs(network, inputs, lambda x: network(x)[heads].softmax(-1).cpu()).numpy()

    def check_settled(self) -> None:
        if len(self) > 1 and not self.averaged:
            raise InputError(
                f"The run has {len(self)} heads that are meant to disagree, and none is chosen. "
                "Choose one with smerl select, or name one with --head (in Python, by index)."
            )

    def predict_proba(self, data: Source) -> np.ndarray:
        """(rows, classes), for data of the kind trained on: a path, a data frame, arrays, texts or image paths."""
        self.check_settled()
        return self.probabilities(self.reader().read(data).inputs).mean(axis=0)

    def predict(self, data: Source) -> np.ndarray:
        return self.classes_[self.predict_proba(data).argmax(axis=1)]

    def save(self, path: Path) -> None:
        notes = {
            "preparation": self.preparation.to_json(),
            "spec": asdict(self.spec),
            "size": self.network.size,
            "cosines": isinstance(self.network.members[0].heads, Cosine),
            **{name: getattr(self, name) for name in ("names", "heads", "averaged", "label_type", "units", "plain")},
            "mean": self._mean is not None,
        }
        write_arrays(path, arrays_of(self.network.state_dict()), notes)

    @classmethod
    def read(cls, path: Path, config: TrainConfig) -> "Classifiers":
        """Onto the CPU, wherever it was trained."""
        arrays, notes = read_arrays(path)
        with reading(path), torch.random.fork_rng([]):
            preparation = Preparation.from_json(notes["preparation"], config)
            network = make_network(config, preparation.stem, len(notes["names"]), *notes["size"]).eval()
            if notes.get("plain") is not None:
                last = network.members[-1]
                last.heads = nn.Linear(last.heads.in_features, last.classes)
            if notes.get("mean"):
                network = NetworkWithMean(network.members).eval()
            for member in network.members if notes.get("cosines") else ():
                member.use_cosines()
            try:
                network.load_state_dict({name: torch.tensor(array) for name, array in arrays.items()})
            except RuntimeError as error:
                raise InputError(f"The weights in {path} do not fit the model {config.model or ''}: {error}") from None
            spec, heads = DataSpec(**notes["spec"]), tuple(notes["heads"])
            # Some runs say only whether their labels were text.
            label_type: LabelType | None = notes.get("label_type")
            if notes.get("text_labels"):
                label_type = {"dtype": "str", "padded": {}}
            flags: tuple[bool, LabelType | None] = notes["averaged"], label_type
            return cls(
                network, preparation, spec, notes["names"], heads, *flags, notes.get("units"), plain=notes.get("plain")
            )
