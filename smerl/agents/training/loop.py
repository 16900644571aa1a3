"""The training loop: logging, checkpoints and resuming, for every method."""

import time
from contextlib import closing
from typing import Any, Protocol

import numpy as np

from smerl.agents.evaluation.policies import Policies
from smerl.agents.networks.stored_reach import with_reach
from smerl.errors import TrainingDiverged
from smerl.runs.files import read_arrays, reading, write_arrays
from smerl.runs.fit import ScalarLog
from smerl.runs.folder import RunFolder
from smerl.runs.monitor import Reporter

LOG_EVERY = 1000


class Learning(Protocol):
    """A trainer, online or offline."""

    @property
    def config(self) -> Any: ...

    @property
    def spent(self) -> int: ...

    @property
    def budget(self) -> int: ...

    def advance(self) -> None: ...

    def policies(self) -> Policies: ...

    def scalars(self) -> dict[str, float]: ...

    def note(self) -> str: ...

    def state(self) -> tuple[dict[str, np.ndarray], dict[str, Any]]: ...

    def restore(self, arrays: dict[str, np.ndarray], notes: dict[str, Any]) -> None: ...


def resume(trainer: Learning, folder: RunFolder) -> None:
    if folder.checkpoint.exists():
        with reading(folder.checkpoint):
            arrays, notes = read_arrays(folder.checkpoint)
            trainer.restore(with_reach(arrays), notes)


def fit(trainer: Learning, folder: RunFolder, report: Reporter, label: str) -> None:
    """Train up to the budget, then write the weights."""
    total, every = trainer.budget, trainer.config.checkpoint_every
    first_step = saved_at = logged_at = trainer.spent
    started = time.perf_counter()
    with closing(ScalarLog(folder.tensorboard, trainer.spent)) as log:
        try:
            while trainer.spent < total:
                trainer.advance()
                step = trainer.spent
                if step >= total or step // every > saved_at // every:
                    write_arrays(folder.checkpoint, *trainer.state())
                    trainer.policies().save(folder.weights)
                    saved_at = step
                if step >= total or step // LOG_EVERY > logged_at // LOG_EVERY:
                    speed = (step - first_step) / (time.perf_counter() - started)
                    log.write(step, trainer.scalars() | {"time/fps": speed})
                    report(label, min(step, total), total, trainer.note())
                    logged_at = step
        except TrainingDiverged as error:
            kept = f"The checkpoint from step {saved_at:,} is kept." if saved_at else "There is no checkpoint."
            raise TrainingDiverged(f"Training stopped at step {trainer.spent:,}: {error} {kept}") from None
    trainer.policies().save(folder.weights)  # a kill may have come between the last checkpoint and its weights
