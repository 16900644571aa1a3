"""Generators as runs: training one, and opening it."""

from collections.abc import Collection, Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import pad

from smerl.classifiers.data.examples import Raw
from smerl.classifiers.data.inputs import Inputs
from smerl.classifiers.data.request import DataRequest, resumable_record, split_settings
from smerl.classifiers.data.spec import Source
from smerl.classifiers.data.splitting.layout import Repeats
from smerl.classifiers.data.splitting.sketch import Sketch
from smerl.classifiers.evaluation.leakage.seen_rows import TRAINING, write_seen
from smerl.classifiers.generators.base import Generator
from smerl.classifiers.shifts.long_tail import image_preparation
from smerl.classifiers.training.preprocessing import Preparation
from smerl.classifiers.training.updater import moments_of, restore_moments
from smerl.errors import InputError, TrainingDiverged
from smerl.harness.kind import TrainingPlan
from smerl.learning.devices import arrays_of, seeded
from smerl.registry import GENERATORS
from smerl.runs.files import plain, read_arrays, reading, replacing, write_arrays, write_json
from smerl.runs.fit import Checkpoint, Trainer, TrainerState, cannot_be_cut, fit
from smerl.runs.folder import RunFolder
from smerl.runs.monitor import Reporter
from smerl.runs.opening import allowed_record
from smerl.runs.record import DataOrigin, Kind, RunRecord
from smerl.runs.variants import differences, variant_text
from smerl.settings import updated

SHEET_IMAGES = 12
BLOCK = 10
"""How many updates lie between two checks of the losses."""


class GeneratorTrainer(Trainer):
    """Each update is seeded by its number, so a resumed or extended run equals an unbroken one."""

    def __init__(self, generator: Generator, images: Inputs, seed: int) -> None:
        self.generator, self.images, self.seed = generator, images, seed
        self.optimiser = generator.optimiser()
        self.step = 0
        self.budget = generator.config.steps
        self.state = TrainerState()

    @property
    def spent(self) -> int:
        return self.step

    def advance(self) -> None:
        generator = self.generator
        for number in range(self.step, min(self.budget, (self.step // BLOCK + 1) * BLOCK)):
            self.step = number + 1
            rng = np.random.default_rng([self.seed, self.step])
            torch.manual_seed(int(rng.integers(2**63)))
            rows = torch.from_numpy(rng.integers(len(self.images), size=generator.config.batch_size))
            self._losses = generator.update(self.images[rows.to(generator.device)], number, self.optimiser)
        if not self._losses.isfinite().all():
            raise TrainingDiverged("the loss turned NaN or infinite.")

    def scalars(self) -> dict[str, float]:
        return dict(zip(("train/generator_loss", "train/critic_loss"), self._losses.tolist(), strict=True))

    def checkpoint(self) -> Checkpoint:
        return arrays_of(self.generator.state_dict() | moments_of(self.optimiser)), {"step": self.step}

    def restore(self, arrays: dict[str, np.ndarray], notes: dict[str, Any]) -> None:
        if notes["step"] > self.budget:
            raise cannot_be_cut(notes["step"])
        self.step = notes["step"]
        _load_weights(self.generator, arrays)
        restore_moments(self.optimiser, arrays)


def _load_weights(generator: Generator, arrays: dict[str, np.ndarray]) -> None:
    try:
        generator.load_state_dict({name: torch.tensor(arrays[name]) for name in generator.state_dict()})
    except RuntimeError as error:
        raise ValueError(error) from error


class GeneratorTraining(TrainingPlan):
    """A checked request to train a generator. `repeats` are those of the classifier that it is for, if any."""

    def __init__(
        self,
        name: str,
        method: type[Generator],
        data: Source,
        seed: int,
        settings: Mapping[str, Any],
        repeats: Repeats | None = None,
    ) -> None:
        config_settings, flags = split_settings(settings, method.Config)
        self.request = DataRequest(data, flags, repeats)
        if sides := list(self.request.offered):
            raise InputError(f"A generator learns from --data alone, and has no use for --{sides[0]}.")
        self.method = method
        self.config = updated(method.Config(), config_settings)
        changed = differences(asdict(self.config), asdict(method.Config())) | self.request.variant(set())
        self.record = RunRecord(
            method=name, problem=self.request.problem_name, seed=seed, config=plain(asdict(self.config)),
            variant=variant_text(changed), data=self._origin(), kind=Kind.GENERATOR,
        )  # fmt: skip

    def continue_in(self, folder: RunFolder) -> None:
        """Keep the split of the run that `folder` holds."""
        if saved := resumable_record(folder):
            self.request.split_like(saved)
            self.record = replace(self.record, problem=self.request.problem_name, data=self._origin())

    def _origin(self) -> DataOrigin:
        origin = self.request.origin()
        return replace(origin, flags=origin.flags | {"generative": True})  # study jobs are keyed by this flag

    def _images(self) -> Raw:
        """Return the images to learn from. Of labelled data these are the training rows, since the rest are scored."""
        if unlabelled := self.request.unlabelled:
            if self.request.spec.nuisance or self.request.spec.long_tail:
                raise InputError("--long-tail and --nuisance are for labelled data.")
            return unlabelled.inputs
        return self.request.load()[0].train.inputs

    def run(self, folder: RunFolder, device: torch.device, report: Reporter) -> None:
        raw, record = self._images(), self.record
        preparation = image_preparation(raw, self.request.spec, record.method)
        images = preparation.transform(raw, device, reused=True)
        with seeded(record.seed, device):
            generator = self.method(self.config, preparation.shape).to(device)
            fit(GeneratorTrainer(generator, images, record.seed), folder, record, report)
            write_arrays(folder.weights, arrays_of(generator.state_dict()), {"shape": generator.shape})
            torch.manual_seed(record.seed)
            if self.request.builtin or not generator.sheet_shows_data:
                write_sheet(folder.samples, generator.sheet(images[torch.randperm(len(raw))[:SHEET_IMAGES].to(device)]))
        write_seen(folder, [(TRAINING, Sketch.of([self.request.unlabelled or self.request.clean[0].train], None))])
        write_json(folder.summary, {"images": len(raw)})


def generator_record(run: str | Path, wanted: str | None = None, allow: Collection[str] = ()) -> RunRecord:
    """Return the record of a finished generator, which must be of the class named `wanted` or extend it."""
    record, folder = allowed_record(run, allow), RunFolder(run)
    misuse = f"{folder.path} is a run of {record.method}, and this needs one of {wanted or 'a generator'}."
    record.require(Kind.GENERATOR, otherwise=misuse)
    if wanted and not issubclass(GENERATORS[record.method], GENERATORS[wanted]):
        raise InputError(misuse)
    folder.check_finished()
    return record


def open_generator(run: str | Path, wanted: str | None = None, allow: Collection[str] = ()) -> Any:
    """Load the generator of `run`, frozen and on the CPU. `allow` lists the user's modules that it may name."""
    record, folder = generator_record(run, wanted, allow), RunFolder(run)
    method = GENERATORS[record.method]
    arrays, notes = read_arrays(folder.weights)
    with reading(folder.weights), torch.random.fork_rng([]):
        _load_weights(generator := method(updated(method.Config(), record.config), notes["shape"]), arrays)
    return generator.requires_grad_(False)


def check_shape(generator: Generator, preparation: Preparation) -> None:
    """Refuse a `generator` whose images are not those that a model with this `preparation` takes."""
    shape, divisor = preparation.shape, preparation.divisor
    if divisor != 255 or generator.shape != shape:
        taken = f"images of shape {tuple(shape)}" if divisor == 255 else "no images as bytes"
        raise InputError(f"The generator makes images of shape {tuple(generator.shape)}, and the model takes {taken}.")


def write_sheet(path: Path, images: Tensor, gap: int = 1) -> None:
    """Write `images`, (rows, columns, channels, height, width), as one PNG. It is grey unless there are 3 channels."""
    images = images if images.shape[2] == 3 else images.mean(2, keepdim=True)
    tiles = pad(images.detach().cpu().clamp(0, 1), [gap] * 4, value=0.5).permute(0, 3, 1, 4, 2)
    with replacing(path) as scratch:
        pixels = (255 * tiles.flatten(2, 3).flatten(0, 1).squeeze(-1)).round().byte()
        Image.fromarray(pixels.numpy()).save(scratch, "PNG")
