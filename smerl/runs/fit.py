"""The training loop of every kind of run. It owns logging, checkpoints, resuming, extending and the run's record."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from smerl.errors import InputError, TrainingDiverged
from smerl.runs.files import read_arrays, reading, write_arrays
from smerl.runs.folder import RunFolder
from smerl.runs.monitor import Reporter
from smerl.runs.record import RunRecord

CHECKPOINT_SECONDS = 20

Checkpoint = tuple[dict[str, np.ndarray], dict[str, Any]]
"""Arrays by name, and notes that JSON can hold."""


@dataclass
class TrainerState:
    """How a run has gone so far. Trainers add their own counters."""

    extended: bool = False
    """Whether the number of steps has changed on the way, so that the result is not that of an unbroken run."""


class Trainer(ABC):
    """Trains a little at a time, and can save and restore all that it needs to go on. `fit` drives it."""

    state: TrainerState
    budget: int
    """The number of steps to train for."""
    log_every: int = 1
    """Steps between entries in the log and reports of progress."""
    checkpoint_every: int | None = None
    """Steps between checkpoints. With None, one is written every `CHECKPOINT_SECONDS`."""

    @property
    @abstractmethod
    def spent(self) -> int:
        """The number of steps of the `budget` that are done."""

    @abstractmethod
    def advance(self) -> None:
        """Train for a few steps. Raise `TrainingDiverged` on meeting a value that is not finite."""

    @abstractmethod
    def scalars(self) -> dict[str, float]:
        """Return the latest values to log, by their TensorBoard tags."""

    @abstractmethod
    def checkpoint(self) -> Checkpoint:
        """Return all that `restore` needs."""

    @abstractmethod
    def restore(self, arrays: dict[str, np.ndarray], notes: dict[str, Any]) -> None:
        """Continue from the `arrays` and `notes` of a checkpoint, which may be of a run with another budget."""

    def upgraded(self, arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Return a stored checkpoint's `arrays`, with those added that an earlier release did not save."""
        return arrays

    def note(self) -> str:
        """Return a few words to show beside the progress bar."""
        return ""

    def stages(self) -> dict[str, "Trainer"]:
        """Return the trainers to run in turn, by their labels' suffixes. This one is last, and saves them all."""
        return {"": self}

    def save_weights(self, folder: RunFolder) -> None:  # noqa: B027
        """Write usable weights into `folder` beside each checkpoint, if an unfinished run has any."""


def cannot_be_cut(spent: int) -> InputError:
    """The error for a budget below the steps that a run has already `spent`."""
    return InputError(f"The run has trained for {spent:,} steps. It can be extended, not cut.")


def resume(trainer: Trainer, folder: RunFolder) -> None:
    """Restore `trainer` from the checkpoint in `folder`, if there is one."""
    if folder.checkpoint.exists():
        with reading(folder.checkpoint):
            arrays, notes = read_arrays(folder.checkpoint)
            trainer.restore(trainer.upgraded(arrays), notes)


def fit(
    trainer: Trainer,
    folder: RunFolder,
    record: RunRecord,
    report: Reporter,
    *,
    on_start: Callable[[], None] = lambda: None,
    on_advance: Callable[[], None] = lambda: None,
) -> None:
    """Start, continue or extend a run, up to the trainer's budget. The caller then writes the run's summary.

    Args:
        trainer: A new trainer.
        folder: The run's folder. It is left as it is if the trainer refuses its checkpoint.
        record: What to write into `run.json`.
        report: Hears of the progress.
        on_start: Called once the trainer has resumed and the record is written.
        on_advance: Called after each advance, before the checkpoint that would let a resumed run pass that step.
    """
    from torch.utils.tensorboard import SummaryWriter

    resume(trainer, folder)
    if trainer.state.extended:
        record = replace(record, variant=f"{record.variant} extended".strip())
    folder.summary.unlink(missing_ok=True)  # it marks a run as finished
    folder.write_record(record)
    on_start()
    saved_step, saved_time = trainer.spent, time.monotonic()
    # `purge_step` hides what an interrupted run logged after its last checkpoint.
    with closing(SummaryWriter(str(folder.tensorboard), purge_step=trainer.spent + 1, flush_secs=10)) as log:
        for suffix, stage in trainer.stages().items():
            first_step, started = stage.spent, time.perf_counter()
            try:
                while (previous := stage.spent) < stage.budget:
                    stage.advance()
                    if stage is trainer:
                        on_advance()
                    if _checkpoint_is_due(trainer, saved_step, saved_time):
                        write_arrays(folder.checkpoint, *trainer.checkpoint())
                        trainer.save_weights(folder)
                        saved_step, saved_time = trainer.spent, time.monotonic()
                    step = stage.spent
                    if step < stage.budget and step // stage.log_every == previous // stage.log_every:
                        continue
                    if stage is trainer:
                        speed = (step - first_step) / (time.perf_counter() - started)
                        for tag, value in (trainer.scalars() | {"time/fps": speed}).items():
                            log.add_scalar(tag, value, step)
                    report(f"training {record.method}{suffix}", min(step, stage.budget), stage.budget, stage.note())
            except TrainingDiverged as error:
                kept = f"The checkpoint from step {saved_step:,} is kept." if saved_step else "There is no checkpoint."
                raise TrainingDiverged(f"Training stopped at step {stage.spent:,}: {error} {kept}") from None
    trainer.save_weights(folder)  # a kill may have come between the last checkpoint and its weights


def _checkpoint_is_due(trainer: Trainer, saved_step: int, saved_time: float) -> bool:
    if trainer.spent >= trainer.budget:
        return True
    if every := trainer.checkpoint_every:
        return trainer.spent // every > saved_step // every
    return time.monotonic() > saved_time + CHECKPOINT_SECONDS
