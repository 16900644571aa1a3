"""The training loop: batches, validation, logging, checkpoints and resuming, for every supervised method."""

import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from smerl.classifiers.config import MOST_SNAPSHOTS, TrainConfig
from smerl.classifiers.method import Method, TrainingData
from smerl.classifiers.methods.baselines.erm import Erm
from smerl.classifiers.training.checkpoints import DIVERSITY_RULE, validate
from smerl.classifiers.training.models.networks import Network
from smerl.classifiers.training.updater import Updater, moments_of, restore_moments
from smerl.errors import InputError, TrainingDiverged
from smerl.learning.devices import arrays_of
from smerl.runs.files import read_arrays, reading, write_arrays
from smerl.runs.fit import ScalarLog
from smerl.runs.folder import RunFolder
from smerl.runs.monitor import Reporter
from smerl.settings import names_of

CHECKPOINT_SECONDS = 20
MOST_DRAWN = 2**22
"""Row numbers drawn at once."""
SKILL_OF_HEADS = 0.75
"""The share of the plain model's lead over a guess, in balanced validation accuracy, that usable heads reach."""


@dataclass
class SupervisedTrainerState:
    step: int = 0
    best_step: int = 0
    best_score: float | None = None
    extended: bool = False


class SupervisedTrainer:
    """Training goes in blocks, each seeded by its first step, so a resumed run equals an unbroken one."""

    def __init__(
        self,
        method: type[Method],
        config: TrainConfig,
        data: TrainingData,
        new_network: Callable[[int, int], Network],
        seed: int,
        defend: Callable[[Method], None] = lambda _: None,
    ) -> None:
        self.config, self.data, self.seed, self.device = config, data, seed, data.train.y.device
        self.total = config.total_steps(len(data.train))
        size = len(data.train) if config.full_batch else config.batch_size
        usual = 4 * len(data.validation) // size
        dearer = usual * (config.anchors or 1) * (3 if config.adversarial else 1)
        self.every = config.validate_every or max(10, usual, min(dearer, self.total // 10))
        self.course, self.refitted = SupervisedTrainerState(), False
        self.plain = (
            SupervisedTrainer(Erm, _plain(config), data, new_network, seed, defend) if method.offers_plain else None
        )
        """It trains the very network that ERM would with this seed."""
        self.concluded = self.collapsed = False
        self._reseed(0)
        self.method = method(config, data, new_network).to(self.device)
        defend(self.method)
        self.best = {name: tensor.clone() for name, tensor in self.method.model.state_dict().items()}
        self.landmarks = [self.method.warmup(), *self.method.stages()]
        if max(self.landmarks) >= self.total:
            raise InputError(f"The method's first stages take {max(self.landmarks):,} steps, so give more than that.")
        if self.total // (config.snapshot_every or self.total) > MOST_SNAPSHOTS:
            raise InputError(f"That makes more than {MOST_SNAPSHOTS} snapshots. Raise snapshot_every.")
        self._start_stage()

    def _reseed(self, use: int) -> np.random.Generator:
        rng = np.random.default_rng([self.seed, use, self.course.step])
        torch.manual_seed(int(rng.integers(2**63)))
        return rng

    def _start_stage(self) -> None:
        self.update = Updater(self.method)
        weights = self.method.sampling()
        if weights is not None and self.config.full_batch:
            raise InputError("This method works by how it draws rows, so it cannot take full_batch.")
        self._odds = None if weights is None else weights.cpu().double().cumsum(0).numpy()

    def _draw(self, rng: np.random.Generator, steps: int) -> Tensor:
        if self.config.full_batch:
            return torch.arange(len(self.data.train), device=self.device).expand(steps, -1)
        shape = steps, self.config.batch_size
        if self._odds is None:
            rows = rng.integers(len(self.data.train), size=shape)
        else:
            rows = self._odds.searchsorted(rng.random(shape) * self._odds[-1], side="right")
        return torch.from_numpy(rows).to(self.device)

    def advance(self) -> dict[str, float]:
        """Train one block, and return what is worth logging."""
        course, stages = self.course, self.method.stages()
        if course.step in stages:
            self._reseed(2)
            self.method.next_stage()
            self._start_stage()
            course.best_score = None
        most = course.step + max(1, min(200, MOST_DRAWN // self.config.batch_size))
        if every := self.config.snapshot_every:
            most = min(most, (course.step // every + 1) * every)
        due = min(self.total, (course.step // self.every + 1) * self.every, *(s for s in stages if s > course.step))
        end = min(due, most)
        updates = [self.update(rows) for rows in self._draw(self._reseed(1), end - course.step)]
        course.step = end
        logged = {f"train/{name}": float(x) for name, x in updates[-1].items()}
        logged["train/loss"] = float(torch.stack([own["loss"] for own in updates]).mean())
        if end == due > self.method.warmup() and (self.config.checkpoint != "last" or end == self.total):
            found = validate(self.config.checkpoint, self.method.model, self.method.data)
            logged |= {f"validation/{name}": x for name, x in found.items()}
        if not np.isfinite(list(logged.values())).all():
            raise TrainingDiverged(f"Training stopped at step {end:,}: the loss turned NaN or infinite.")
        if (score := logged.get("validation/score")) is not None and (
            self.config.checkpoint == "last" or course.best_score is None or score > course.best_score
        ):
            course.best_step, course.best_score = end, score
            for name, tensor in self.method.model.state_dict().items():
                self.best[name].copy_(tensor)
        return logged

    def conclude(self) -> float:
        """Put the chosen weights into the model, and return their validation score."""
        self.method.model.load_state_dict(self.best)
        self._reseed(3)
        score = self.method.finish()
        self.refitted = score is not None
        if self.plain:
            self.plain.conclude()
            if self.config.checkpoint == DIVERSITY_RULE:
                score = self._replace_collapsed_heads(self.plain)
        self.concluded = True
        assert self.course.best_score is not None
        return self.course.best_score if score is None else score

    def _replace_collapsed_heads(self, plain: "SupervisedTrainer") -> float:
        """If even the best checkpoint has collapsed, copy the plain model into each head. Return the score."""
        model, data = self.method.model, self.method.data
        heads = validate(DIVERSITY_RULE, model, data)
        baseline = validate("val-balanced", plain.method.model, plain.method.data)
        guess = 1 / len(data.validation.y.unique())
        skilled = heads["balanced_accuracy"] - guess >= SKILL_OF_HEADS * (baseline["balanced_accuracy"] - guess)
        self.collapsed = bool(heads["collapsed"]) or not skilled
        if not self.collapsed:
            return heads["score"]
        weights = plain.method.model.state_dict()
        for name in ("members.0.heads.weight", "members.0.heads.bias"):
            weights[name] = torch.cat([weights[name]] * model.size[1])
        model.load_state_dict(weights)
        self.course.best_step = plain.course.best_step
        return validate(DIVERSITY_RULE, model, data)["score"]

    def state(self) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        tensors = {f"method/{name}": x for name, x in self.method.state_dict().items()}
        tensors |= {f"best/{name}": x for name, x in self.best.items()}
        tensors |= moments_of(self.update.optimiser)
        notes: dict[str, Any] = {"steps": self.total, "landmarks": self.landmarks, **asdict(self.course)}
        arrays = arrays_of(tensors)
        if self.plain:
            plain_arrays, notes["plain"] = self.plain.state()
            arrays |= {f"plain/{name}": array for name, array in plain_arrays.items()}
        return arrays, notes

    def restore(self, arrays: dict[str, np.ndarray], notes: dict[str, Any]) -> None:
        plain_notes = notes.pop("plain", None)
        if self.plain and plain_notes:
            plain_arrays = {key.removeprefix("plain/"): x for key, x in arrays.items() if key.startswith("plain/")}
            self.plain.restore(plain_arrays, plain_notes)
        steps = notes.pop("steps")
        if notes.pop("landmarks", self.landmarks) != self.landmarks:
            raise InputError(f"The run's stages are shares of its {steps:,} steps. For other steps, train afresh.")
        self.course = SupervisedTrainerState(**notes)
        self.method.step = self.course.step
        if self.course.step > self.total or (self.course.step == self.total != steps):
            raise InputError(f"The run has trained for {self.course.step:,} steps. It can be extended, not cut.")
        self.course.extended |= steps != self.total
        parts: dict[str, dict[str, Tensor]] = {"method": {}, "best": {}}
        for key, array in arrays.items():
            part, _, name = key.partition("/")
            if part not in ("optimiser", "plain"):
                parts[part][name] = torch.tensor(array)
        self.method.load_state_dict(parts["method"])
        # A checkpoint may be older than a buffer, which the model has just filled in.
        loaded = self.method.model.state_dict()
        self.best = {name: parts["best"].get(name, loaded[name].clone()).to(self.device) for name in self.best}
        self._start_stage()
        restore_moments(self.update.optimiser, arrays)


def _plain(config: TrainConfig) -> TrainConfig:
    """ERM's settings among a method's."""
    settings = {name: getattr(config, name) for name in names_of(TrainConfig)}
    if config.checkpoint == DIVERSITY_RULE:
        del settings["checkpoint"]
    return TrainConfig(**settings)


def resume(trainer: SupervisedTrainer, folder: RunFolder) -> None:
    if folder.checkpoint.exists():
        with reading(folder.checkpoint):
            trainer.restore(*read_arrays(folder.checkpoint))


def fit(
    trainer: SupervisedTrainer,
    folder: RunFolder,
    report: Reporter,
    label: str,
    snapshot: Callable[[], None] = lambda: None,
) -> None:
    saved_at, note = time.monotonic(), ""
    while (plain := trainer.plain) and plain.course.step < plain.total:
        plain.advance()
        if time.monotonic() > saved_at + CHECKPOINT_SECONDS:
            write_arrays(folder.checkpoint, *trainer.state())
            saved_at = time.monotonic()
        report(f"{label} (plain model)", plain.course.step, plain.total, "")
    with closing(ScalarLog(folder.tensorboard, trainer.course.step)) as log:
        while trainer.course.step < trainer.total:
            logged = trainer.advance()
            step = trainer.course.step
            log.write(step, logged)
            if (every := trainer.config.snapshot_every) and step % every == 0 and step > max(trainer.landmarks):
                snapshot()  # before the checkpoint, which would let a resumed run pass it
            if step == trainer.total or time.monotonic() > saved_at + CHECKPOINT_SECONDS:
                write_arrays(folder.checkpoint, *trainer.state())
                saved_at = time.monotonic()
            if "validation/accuracy" in logged:
                note = f"validation accuracy {logged['validation/accuracy']:.1%}"
            report(label, step, trainer.total, note)
