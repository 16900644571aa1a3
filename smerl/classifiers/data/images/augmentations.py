"""A torch `Dataset` without its random augmentations, for the rows that are scored or predicted.

The user's own object is never changed. A shallow copy of it skips the transforms that are seen to draw at random.
"""

import copy
import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial, reduce
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import nn
from torch.utils.data import Dataset

from smerl.classifiers.data.examples import inputs_of

ROWS = 8
DRAWS = 8
"""`ROWS` rows are read `DRAWS` times each, to see what is random."""
_TRAINING_FLAGS = ("train", "training", "is_train", "is_training")


def without_augmentations(dataset: Any) -> tuple[Any, str | None]:
    """Return a version of `dataset` whose items never change, and a note if it is not `dataset` itself."""
    rows = range(0, len(dataset), len(dataset) // ROWS + 1)
    with _seeded(0):
        draws, is_random = _draws(dataset, rows)
        if not is_random:
            return dataset, None
        for attempt in (_without_random_transforms, _with_flags_off):
            with suppress(Exception):  # the user's code may depend on what was taken out, in any way
                plain = attempt(dataset, rows)
                plain_draws, still_random = _draws(plain, rows)
                if not still_random and _is_typical(plain_draws[0], draws):
                    return plain, "The Dataset's random augmentations apply to its training rows only."
    return _OneDraw(dataset, rows), (
        "The Dataset changes its items at random, in a step that cannot be left out without changing their shape or "
        "units. Rows that are scored or predicted keep one fixed draw. For plain rows, make each random step a "
        "transform of its own, in a list or Compose that is an attribute of the Dataset."
    )


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    python_state, numpy_state = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng([]):
            random.seed(seed)
            np.random.seed(seed)
            torch.default_generator.manual_seed(seed)
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


def _random_state() -> tuple[Any, ...]:
    _, keys, *position = np.random.get_state()
    return random.getstate(), np.asarray(keys).tobytes(), position, torch.get_rng_state().numpy().tobytes()


def _draws(dataset: Any, rows: range) -> tuple[list[list[np.ndarray]], bool]:
    """Return inputs by draw and row, and whether they are random. A rare augmentation shows only in the RNG state."""
    before = _random_state()
    draws = [[inputs_of(dataset[row]) for row in rows] for _ in range(DRAWS)]
    differ = any(x.tobytes() != y.tobytes() for draw in draws for x, y in zip(draw, draws[0], strict=True))
    return draws, differ or _random_state() != before


def _is_typical(plain: list[np.ndarray], draws: list[list[np.ndarray]]) -> bool:
    """Return whether plain items lie among their augmented forms. They do not if a skipped step also rescaled."""
    if (plain[0].shape, plain[0].dtype.kind == "f") != (draws[0][0].shape, draws[0][0].dtype.kind == "f"):
        return False
    items = np.array(plain, np.float32).reshape(len(plain), -1)
    augmented = np.array(draws, np.float32).reshape(len(draws), *items.shape)
    between_draws = 2 * augmented.var(0, ddof=1).mean()
    near = np.square(augmented - items).mean() <= 2 * between_draws + 0.05 * augmented.var()
    return bool(near and abs(augmented.mean() - items.mean()) <= 0.5 * augmented.std())


class _OneDraw(Dataset):
    """Draws each item under its own seed, and caches it if the data set has a generator that seeding cannot reach."""

    def __init__(self, dataset: Any, rows: range) -> None:
        self.dataset = dataset
        self._cache: dict[int, Any] = {}
        self._needs_cache = False
        repeats = {b"".join(inputs_of(self[row]).tobytes() for row in rows) for _ in range(DRAWS)}
        self._needs_cache = len(repeats) > 1

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, row: int) -> Any:
        if row in self._cache:
            return self._cache[row]
        with _seeded(row):
            item = self.dataset[row]
        return self._cache.setdefault(row, copy.deepcopy(item)) if self._needs_cache else item


def _with_flags_off(dataset: Any, rows: range) -> Any:
    def switched(name: str, value: Any) -> Any:
        return False if value is True and ("aug" in name.lower() or name.strip("_") in _TRAINING_FLAGS) else value

    return _copied(dataset, switched)


def _without_random_transforms(dataset: Any, rows: range) -> Any:
    stand_ins: dict[int, Callable[..., Any]] = {}

    def watched(name: str, step: Any) -> Any:
        def call(*arguments: Any, **keywords: Any) -> Any:
            before = _random_state()
            copies = [copy.deepcopy((arguments, keywords)) for _ in range(2)]  # a step may work in place
            first, second = (step(*positional, **named) for positional, named in copies)
            if _random_state() != before or _content(first) != _content(second):
                stand_ins[id(step)] = _stand_in(step, first)
            return first

        return call if callable(step) and not isinstance(step, type) else step

    _draws(_copied(dataset, watched), rows)
    return _copied(dataset, lambda name, step: stand_ins.get(id(step), step))


def _content(value: Any) -> Any:
    if isinstance(value, dict | tuple | list):
        return list(map(_content, value.values() if isinstance(value, dict) else value))
    return inputs_of(value).tobytes()


def _copied(holder: Any, change: Callable[[str, Any], Any]) -> Any:
    """Copy `holder` with `change` applied to each attribute, through wrapped data sets and sequences of transforms."""

    def changed(name: str, value: Any) -> Any:
        if isinstance(value, nn.Sequential):
            return partial(reduce, _apply, [changed(name, step) for step in value])
        if _holds_steps(value):
            return [changed(name, step) for step in value]
        composes = callable(value) and any(map(_holds_steps, getattr(value, "__dict__", {}).values()))
        if isinstance(value, Dataset) or (composes and not type(value).__name__.startswith(("Random", "OneOf"))):
            return _copied(value, change)
        return change(name, value)

    duplicate = copy.copy(holder)
    vars(duplicate).update({name: changed(name, value) for name, value in vars(holder).items()})
    return duplicate


def _apply(value: Any, step: Callable[[Any], Any]) -> Any:
    return step(value)


def _holds_steps(value: Any) -> bool:
    return isinstance(value, list | tuple) and bool(value) and all(callable(x) or isinstance(x, Dataset) for x in value)


def _stand_in(step: Any, output: Any) -> Callable[..., Any]:
    """Return what replaces a random step: the identity, or for a random crop the usual centre crop."""
    name = getattr(step, "__name__", type(step).__name__).lower()
    if "crop" in name and isinstance(output, Image.Image | torch.Tensor):
        height, width = (output.height, output.width) if isinstance(output, Image.Image) else output.shape[-2:]
        return lambda image: _centre(image, height, width, resize="resize" in name)
    return lambda *arguments, **keywords: keywords or (arguments[0] if len(arguments) == 1 else arguments)


def _centre(image: Any, height: int, width: int, resize: bool) -> Any:
    is_picture = isinstance(image, Image.Image)
    rows, columns = (image.height, image.width) if is_picture else image.shape[-2:]
    zoom = min(rows / height, columns / width) if resize else 1
    top, left = (rows - round(zoom * height)) // 2, (columns - round(zoom * width)) // 2
    bottom, right = top + round(zoom * height), left + round(zoom * width)
    if is_picture:
        return image.crop((left, top, right, bottom)).resize((width, height), Image.Resampling.BILINEAR)
    part = nn.functional.pad(image, (-left, right - columns, -top, bottom - rows))
    if not resize:
        return part
    planes = part.reshape(1, -1, *part.shape[-2:]).float()
    resized = nn.functional.interpolate(planes, (height, width), mode="bilinear", antialias=True)
    return resized.reshape(*part.shape[:-2], height, width).to(part.dtype)
