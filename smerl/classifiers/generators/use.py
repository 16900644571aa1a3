"""The generator that a classifier works with: a run that it names, or one that it first trains in its own folder."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import torch

from smerl.classifiers.data.examples import Raw
from smerl.classifiers.data.request import SIDE_SOURCES
from smerl.classifiers.data.spec import FEATURE_FLAGS, DataSpec, Source
from smerl.classifiers.data.splitting.layout import Repeats
from smerl.classifiers.evaluation.leakage.related_runs import check_generator_unseen
from smerl.classifiers.generators.base import Generator
from smerl.classifiers.generators.run import GeneratorTraining, check_shape, generator_record, open_generator
from smerl.classifiers.shifts.long_tail import image_preparation
from smerl.classifiers.training.preprocessing import Preparation
from smerl.registry import GENERATORS
from smerl.runs.folder import RunFolder
from smerl.runs.monitor import Reporter
from smerl.runs.record import DataOrigin, RunRecord
from smerl.runs.variants import work_remains
from smerl.settings import names_of


def generator_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """From a classifier's, those of a generator that learns from the same training images."""
    flags = {*names_of(DataSpec)} - {*SIDE_SOURCES, *FEATURE_FLAGS} | {"image_size", "drop"}
    steps = {"steps": own} if (own := settings.get("generator_steps")) else {}
    return {name: x for name, x in settings.items() if name in flags} | steps


class NamedGenerator:
    def __init__(self, kind: str, path: str, source: Source, data: DataOrigin, planned: RunRecord | None) -> None:
        """`data` is the classifier's, whose scored rows the generator must not have seen."""
        self.path, self.record = path, planned or generator_record(path, kind)
        check_generator_unseen(data, self.record, source)

    @cached_property
    def _opened(self) -> Generator:
        return open_generator(self.path)

    def check(self, images: Raw, preparation: Preparation, method: str) -> None:
        check_shape(self._opened, preparation)

    def ready(self, folder: RunFolder, device: torch.device, report: Reporter) -> Generator:
        return self._opened.to(device)


class OwnGenerator:
    def __init__(self, kind: str, source: Source, seed: int, settings: Mapping[str, Any], repeats: Repeats) -> None:
        maker = GENERATORS[kind]
        self.training = GeneratorTraining(kind, maker, source, seed, generator_settings(settings), repeats)

    def check(self, images: Raw, preparation: Preparation, method: str) -> None:
        own = self.training
        check_shape(own.kind(own.config, image_preparation(images, own.request.spec, method).shape), preparation)

    def ready(self, folder: RunFolder, device: torch.device, report: Reporter) -> Generator:
        self.training.continue_in(inner := RunFolder(folder.generator))
        if work_remains(inner, self.training.record):
            self.training.run(inner, device, report)
        return open_generator(inner.path).to(device)
