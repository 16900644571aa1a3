"""The space in which inputs are corrupted and attacked: pixels, an array's numbers, or a table's numeric columns."""

import copy

import torch
from torch import Tensor, nn

from smerl.classifiers.data.columns.encoders import FAR, Category, Number
from smerl.classifiers.data.examples import Raw
from smerl.classifiers.data.inputs import Inputs
from smerl.classifiers.training.preprocessing import Preparation


class InputSpace:
    """The coordinates of a run's inputs: pixels, an array's numbers, or a table's numbers in standard deviations."""

    def __init__(self, preparation: Preparation) -> None:
        self.preparation = preparation
        self.images = len(preparation.shape) == 3
        self.bounds = (0.0, 1.0) if preparation.divisor == 255 else None
        table, start = preparation.table, preparation.encoded
        self.columns = [(column, start + table.slices[column.name].start) for column in table.encoders] if table else []
        """Each of a table's columns, with the index of its first feature."""
        self.numbers = [(column, first) for column, first in self.columns if type(column) is Number]
        ramps = [
            (first + place, number, first + column.width - 1, column.gaps, *ramp[1:4])
            for number, (column, first) in enumerate(self.numbers)
            for place, ramp in enumerate(column.ramps())
        ]
        self._ramps = torch.tensor(ramps, dtype=torch.float64).reshape(-1, 7).T
        """For each feature of a number: its index, its number's, the flag for a missing value, and its ramp."""

    @property
    def movable(self) -> bool:
        """Whether the inputs have any number that can be changed by degrees."""
        return self.preparation.table is None or bool(self.numbers)

    def read(self, raw: Raw) -> Inputs:
        return self.preparation.transform(raw, reused=True) if self.preparation.table else self.preparation.pixels(raw)

    def through(self, network: nn.Module) -> nn.Module:
        """The model from what `read` gives to the outputs of `network`, with any frozen encoder between."""
        if not (self.images and self.preparation.frozen):
            return network
        return nn.Sequential(copy.deepcopy(self.preparation.encoder).to(next(network.parameters()).device), network)

    def coordinates(self, x: Tensor) -> Tensor:
        return 3 * (x[:, [first for _, first in self.numbers]] / 3).sinh() if self.preparation.table else x

    def moved(self, x: Tensor, coordinates: Tensor) -> Tensor:
        """`x` with these coordinates. A missing number stays missing."""
        if not self.preparation.table:
            return coordinates
        (place, number, flag), (gaps, gain, bias, limit) = self._ramps[:3].long().to(x.device), self._ramps[3:].to(x)
        squashed = (3 * (torch.stack([coordinates, self.coordinates(x)]) / 3).asinh()).clamp(-FAR, FAR)
        new, old = (squashed[..., number] * gain + bias).clamp(-limit, limit)
        return x.index_add(1, place, (new - old) * (1 - gaps * x[:, flag]))

    def blank_row(self, width: int) -> Tensor:
        """The features of a table's row in which every cell is empty."""
        row = torch.zeros(width)
        for column, first in self.columns:
            if isinstance(column, Number):
                row[first : first + column.width] = torch.tensor([ramp[-1] for ramp in column.ramps()])
            elif isinstance(column, Category) and "" in column.levels:
                row[first + column.levels.index("")] = 1
        return row


def sample_of(inputs: Inputs, most: int = 256) -> Tensor:
    return inputs[torch.arange(0, len(inputs), -(-len(inputs) // most))]


def range_of(space: InputSpace, inputs: Inputs) -> tuple[float, float]:
    """The values of black and white. For images of floats, they are the extremes of a sample of `inputs`."""
    if space.bounds:
        return space.bounds
    low, high = map(float, sample_of(inputs).aminmax())
    return low, high if high > low else low + 1
