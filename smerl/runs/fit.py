"""The training loop: logging, checkpoints, resuming and extending, for every kind of run."""

from collections.abc import Mapping
from pathlib import Path


class ScalarLog:
    """TensorBoard scalars. What an interrupted run logged after `resumed_at` is hidden."""

    def __init__(self, folder: Path, resumed_at: int) -> None:
        from torch.utils.tensorboard import SummaryWriter

        self._writer = SummaryWriter(str(folder), purge_step=resumed_at + 1, flush_secs=10)

    def write(self, step: int, scalars: Mapping[str, float]) -> None:
        for tag, value in scalars.items():
            self._writer.add_scalar(tag, value, step)

    def close(self) -> None:
        self._writer.close()
