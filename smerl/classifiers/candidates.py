"""A run's trained classifiers as candidates, with scikit-learn's `predict` and `predict_proba`."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from smerl.classifiers.config import TrainConfig
from smerl.classifiers.data.examples import Raw
from smerl.classifiers.data.inputs import Inputs
from smerl.classifiers.data.labels import LabelType, typed_classes
from smerl.classifiers.data.sources import Reader
from smerl.classifiers.data.spec import DataSpec, Source
from smerl.classifiers.evaluation.refitted import add_refit, is_refitted
from smerl.classifiers.method import outputs
from smerl.classifiers.methods.adaptation.at_test_time import MIN_ROWS, adapted
from smerl.classifiers.training.models.networks import Cosine, Member, Network, make_network
from smerl.classifiers.training.models.portfolio import Portfolio
from smerl.classifiers.training.preprocessing import Preparation
from smerl.errors import InputError
from smerl.learning.devices import arrays_of
from smerl.runs.files import read_arrays, reading, write_arrays
from smerl.runs.upgrades import upgrade_classifier_notes
from smerl.settings import updated

_STORED_FIELDS = ("names", "heads", "averaged", "label_type", "units", "plain")


@dataclass(frozen=True, kw_only=True)
class SupervisedSummary:
    """What training measured, on rows that are never scored. It is stored as `summary.json`."""

    rows: dict[str, int]
    class_rows: list[int]
    """The number of training rows of each class."""
    step: int
    """The step that the weights are from, or 0 if the models were not trained by steps."""
    validation_score: float
    validation: dict[str, list[float]]
    """For each metric, every candidate's value on the validation rows."""
    disagreement: float | None = None
    """The share of target rows on which the candidates differ."""
    notes: list[str] = field(default_factory=list)
    earlier_labels: int = 0
    """The number of target labels that went into the run that this one started from."""
    drawn: list[float] | None = None
    """Each class's share of the batches, if the method draws rows by weights."""
    cross_fitted: bool = False
    """Whether the stored validation predictions come from heads that were fitted without those rows."""
    input_profile: dict[str, Any] | None = None
    """The validation classes' mean inputs, against which an estimate of the class mix is checked."""

    @property
    def mix(self) -> np.ndarray:
        """The class mix that the model has learnt to expect."""
        weights = np.array(self.drawn or self.class_rows, float).clip(1e-12)
        return weights / weights.sum()

    def __getitem__(self, part: slice) -> "SupervisedSummary":
        validation = {metric: values[part] for metric, values in self.validation.items()}
        return replace(self, validation=validation, disagreement=None)


class NetworkWithMean(Network):
    """An ensemble whose last candidate is the mean of its members' probabilities."""

    def forward(self, x: Tensor) -> Tensor:
        logits = super().forward(x)
        log_mean = logits.log_softmax(-1).logsumexp(0, keepdim=True) - math.log(len(self.members) * self.size[1])
        # The offset changes no probability. It gives the mean its members' mean energy, which detectors read.
        return torch.cat([logits, log_mean + logits.logsumexp(-1, keepdim=True).mean(0, keepdim=True)])


@dataclass(eq=False)
class Classifiers(Sequence["Classifiers"]):
    """The candidates of one run, as `smerl.train` and `smerl.load` return them.

    Indexing and slicing give a `Classifiers` again, with fewer heads on the same network. One with a single head, or an
    ensemble, predicts as a scikit-learn classifier does.
    """

    network: Network = field(repr=False)
    preparation: Preparation = field(repr=False)
    spec: DataSpec = field(repr=False)
    names: list[str]
    """The names of the classes, as the user spelt them."""
    heads: tuple[int, ...]
    """The numbers of the network's heads that are the candidates."""
    averaged: bool = False
    """Whether several heads predict by their mean, as an ensemble's do."""
    label_type: LabelType | None = None
    units: tuple[float, float] | None = None
    """In a regression, the mean and deviation by which the label was standardised."""
    summary: SupervisedSummary | None = field(default=None, repr=False)
    plain: int | None = None
    """The head of the network that was trained by ERM alone, if any."""
    folder: Path | None = field(default=None, repr=False)
    """The folder of the run that these were loaded from."""
    errors: dict[str, list[float]] = field(default_factory=dict, repr=False)
    """In a regression, by each head's number, the absolute errors from which its prediction intervals follow."""
    never_negative: bool = field(default=False, repr=False)
    """In a regression, whether no label so far was below zero, so that the intervals end there."""

    def __len__(self) -> int:
        return len(self.heads)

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
        """The index of the plain model, an ensemble's mean or `auto`'s pick. A selection leaves it only on evidence."""
        defaults = [self.network.default] if isinstance(self.network, Portfolio) else [self.plain, self._mean]
        return next((index for index, head in enumerate(self.heads) if head in defaults), None)

    @property
    def predicts_by_default(self) -> bool:
        """Whether the default candidate predicts until another is chosen, as in a run of `auto`."""
        return isinstance(self.network, Portfolio) and self.default is not None

    @property
    def before_refit(self) -> Self:
        """The same candidates as they were before they learnt from the validation rows, for use on those rows."""
        if not isinstance(self.network, Portfolio):
            return self
        network = self.network.before_refit()
        if is_refitted(self.network):  # by a selection, whose labels are other rows'
            add_refit(network, arrays_of(self.network.state_dict()))
        return replace(self, network=network)

    @property
    def learnt_test(self) -> bool:
        """Whether some of the models have learnt from the run's test rows too, as those of `auto` may."""
        return isinstance(self.network, Portfolio) and self.network.learnt_test

    @property
    def for_test_rows(self) -> Self:
        """The same candidates as they were before they learnt from the run's test rows, for use on those rows."""
        return self.before_refit if self.learnt_test else self

    @property
    def titles(self) -> list[str]:
        """Each candidate's title, such as `plain`, `mean` or `boosting`. An ordinary head's is empty."""
        titles = {self.plain: "plain", self._mean: "mean"}
        if isinstance(self.network, Portfolio):
            titles = dict(enumerate(self.network.mixes))
        return [titles.get(head, "") if self.network.size != (1, 1) else "" for head in self.heads]

    @property
    def validation_accuracy(self) -> float | None:
        """The validation accuracy of the best candidate."""
        return max(self.summary.validation.get("accuracy", ()), default=None) if self.summary else None

    def places(self, head: int) -> list[tuple[Member, int]]:
        """Find the member that `head` sits on, and its index there. An ensemble's mean has every member's."""
        if isinstance(self.network, Portfolio):
            return self.network.places(head)
        heads = range(head) if head == self._mean else [head]
        per_member = self.network.size[1]
        return [(self.network.members[number // per_member], number % per_member) for number in heads]

    @property
    def classes_(self) -> np.ndarray:
        """The classes in the order of `predict_proba`'s columns, with the dtype that the labels came in."""
        return typed_classes(self.names, self.label_type)

    @property
    def device(self) -> torch.device:
        return next(self.network.parameters()).device

    def to(self, device: torch.device | str) -> "Classifiers":
        """Move the network to `device`, in place."""
        self.network.to(device)
        return self

    def reader(self, options: dict[str, Any] | None = None) -> Reader:
        """Make a reader like that of training, with `options` changed. Renames add to those of training."""
        spec = updated(self.spec, options or {}, "data option")
        return Reader(replace(spec, rename=self.spec.rename | spec.rename), self.preparation.columns)

    def _network_for(self, inputs: Inputs, notes: list[str] | None) -> Network:
        adaptation = self.preparation.config.adapt
        if adaptation and len(inputs) >= MIN_ROWS:
            return adapted(self.network, inputs, adaptation)
        if adaptation and notes is not None:
            notes.append(f"Under {MIN_ROWS} rows are too few to adapt to, so the model is used as it was saved.")
        return self.network

    def adapted_to(self, raw: Raw, notes: list[str] | None = None, reused: bool = False) -> "Classifiers":
        """Return a copy that has adapted to `raw` and adapts no further. The arguments are as in `probabilities`."""
        if not (config := self.preparation.config).adapt:
            return self
        network = self._network_for(self.preparation.transform(raw, self.device, reused=reused), notes)
        return replace(self, network=network, preparation=replace(self.preparation, config=replace(config, adapt=None)))

    def probabilities(self, raw: Raw, notes: list[str] | None = None, reused: bool = False) -> np.ndarray:
        """Return every head's probabilities, of shape (heads, rows, classes).

        Args:
            raw: Inputs that `reader` has read.
            notes: A list to which remarks on the inputs are appended.
            reused: Whether these rows will come again, so that streamed files are worth checking first.
        """
        return torch.from_numpy(self.outputs(raw, notes, reused)).softmax(-1).numpy()

    def outputs(self, raw: Raw, notes: list[str] | None = None, reused: bool = False) -> np.ndarray:
        """Return every candidate's logits or standardised number. The arguments are as in `probabilities`."""
        inputs = self.preparation.transform(raw, self.device, notes, reused)
        network = self._network_for(inputs, notes)
        return outputs(network, inputs, lambda x: self.of_candidates(network(x)).cpu()).numpy()

    def of_candidates(self, outputs: Tensor) -> Tensor:
        """Pick the candidates' among the network's `outputs`. In a regression, an ensemble is one candidate."""
        if self.units and not isinstance(self.network, Portfolio):
            return outputs.mean(0, keepdim=True)
        return outputs[list(self.heads)]

    def settled(self) -> "Classifiers":
        """Return what predicts when nothing is chosen: the default of `auto`, or else the mean of these heads."""
        self.check_settled()
        return self[self.default or 0] if self.predicts_by_default else self

    def check_settled(self) -> None:
        """Refuse to go on if there are several heads, and neither their mean nor a default is a fair prediction."""
        if len(self) > 1 and not (self.averaged or self.predicts_by_default):
            raise InputError(
                f"The run has {len(self)} heads that are meant to disagree, and none is chosen. "
                "Choose one with smerl select, or name one with --head (in Python, by index)."
            )

    def predict_proba(self, data: Source) -> np.ndarray:
        """Return (rows, classes) probabilities for `data`: a path, a data frame, arrays, texts or image paths."""
        return self.settled().probabilities(self.reader().read(data).inputs).mean(axis=0)

    def predict(self, data: Source) -> np.ndarray:
        """Return the most probable class of each row of `data`, which is as in `predict_proba`."""
        return self.classes_[self.predict_proba(data).argmax(axis=1)]

    def save(self, path: Path) -> None:
        """Write the weights and the preprocessing to the safetensors file `path`."""
        notes = {
            "preparation": self.preparation.to_json(),
            "spec": asdict(self.spec),
            "size": self.network.size,
            "cosines": isinstance(self.network.members[0].heads, Cosine),
            **{name: getattr(self, name) for name in _STORED_FIELDS},
            "mean": self._mean is not None,
            **({"errors": self.errors, "never_negative": self.never_negative} if self.errors else {}),
        }
        if isinstance(self.network, Portfolio):
            notes["portfolio"] = self.network.layout()
        write_arrays(path, arrays_of(self.network.state_dict()), notes)

    @classmethod
    def read(cls, path: Path, config: TrainConfig) -> "Classifiers":
        """Read the file `path` onto the CPU. `config` is the run's, and gives the architecture."""
        arrays, notes = read_arrays(path)
        with reading(path), torch.random.fork_rng([]):
            notes = upgrade_classifier_notes(notes)
            preparation = Preparation.from_json(notes["preparation"], config)
            new_network = partial(make_network, config, preparation.stem, len(notes["names"]))
            if layout := notes.get("portfolio"):
                network: Network = Portfolio.blank(layout, len(notes["names"]), preparation.stem()[0], new_network)
            else:
                network = new_network(*notes["size"])
            network.eval()
            if notes["plain"] is not None:
                last = network.members[-1]
                last.heads = nn.Linear(last.heads.in_features, last.classes)
            if notes["mean"]:
                network = NetworkWithMean(network.members).eval()
            for member in network.members if notes["cosines"] else ():
                member.use_cosines()
            add_refit(network, arrays)
            try:
                network.load_state_dict({name: torch.tensor(array) for name, array in arrays.items()})
            except RuntimeError as error:
                raise InputError(f"The weights in {path} do not fit the model {config.model or ''}: {error}") from None
            notes["heads"] = tuple(notes["heads"])
            stored = {key: notes[key] for key in _STORED_FIELDS}
            stored |= {key: notes[key] for key in ("errors", "never_negative") if key in notes}
            return cls(network, preparation, DataSpec(**notes["spec"]), **stored)
