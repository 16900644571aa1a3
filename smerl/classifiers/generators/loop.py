"""Training a generator, and its files."""

import time
from contextlib import closing
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import pad

from smerl.classifiers.data.inputs import Inputs
from smerl.classifiers.generators.base import Generator
from smerl.classifiers.training.trainer import CHECKPOINT_SECONDS
from smerl.classifiers.training.updater import moments_of, restore_moments
from smerl.errors import InputError, TrainingDiverged
from smerl.learning.devices import arrays_of
from smerl.runs.files import read_arrays, reading, replacing, write_arrays
from smerl.runs.fit import ScalarLog
from smerl.runs.folder import RunFolder
from smerl.runs.monitor import Reporter

BLOCK = 10


def load_weights(generator: Generator, arrays: dict[str, np.ndarray]) -> None:
    try:
        generator.load_state_dict({name: torch.tensor(arrays[name]) for name in generator.state_dict()})
    except RuntimeError as error:
        raise ValueError(error) from error


def fit(generator: Generator, images: Inputs, seed: int, folder: RunFolder, report: Reporter, label: str) -> None:
    """Each update is seeded by its number, so a resumed or extended run equals an unbroken one."""
    config, optimiser, done = generator.config, generator.optimiser(), 0
    if folder.checkpoint.exists():
        with reading(folder.checkpoint):
            arrays, notes = read_arrays(folder.checkpoint)
            load_weights(generator, arrays)
            restore_moments(optimiser, arrays)
            if (done := notes["step"]) > config.steps:
                raise InputError(f"{folder.path} has trained for {done:,} steps. It can be extended, not cut.")
    saved_at = time.monotonic()
    with closing(ScalarLog(folder.tensorboard, done)) as log:
        for step in range(done + 1, config.steps + 1):
            rng = np.random.default_rng([seed, step])
            torch.manual_seed(int(rng.integers(2**63)))
            rows = torch.from_numpy(rng.integers(len(images), size=config.batch_size)).to(generator.device)
            losses = generator.update(images[rows], step - 1, optimiser)
            if step % BLOCK and step < config.steps:
                continue
            if not losses.isfinite().all():
                raise TrainingDiverged(f"Training stopped at step {step:,}: the loss turned NaN or infinite.")
            log.write(step, dict(zip(("train/generator_loss", "train/critic_loss"), losses.tolist(), strict=True)))
            if step == config.steps or time.monotonic() > saved_at + CHECKPOINT_SECONDS:
                write_arrays(
                    folder.checkpoint, arrays_of(generator.state_dict() | moments_of(optimiser)), {"step": step}
                )
                saved_at = time.monotonic()
            report(label, step, config.steps)


def write_sheet(path: Path, images: Tensor, gap: int = 1) -> None:
    """A PNG of (rows, columns, channels, height, width). Unless there are three channels, it shows their mean."""
    images = images if images.shape[2] == 3 else images.mean(2, keepdim=True)
    tiles = pad(images.detach().cpu().clamp(0, 1), [gap] * 4, value=0.5).permute(0, 3, 1, 4, 2)
    with replacing(path) as scratch:
        pixels = (255 * tiles.flatten(2, 3).flatten(0, 1).squeeze(-1)).round().byte()
        Image.fromarray(pixels.numpy()).save(scratch, "PNG")
