"""The generator that a classifier works with: a run that it names, or one that it first trains in its own folder."""

from collections.abc import Collection, Mapping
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
    """Derive from a classifier's `settings` those of a generator that learns from the same training images."""
    flags = {*names_of(DataSpec)} - {*SIDE_SOURCES, *FEATURE_FLAGS} | {"image_size", "drop"}
    steps = {"steps": settings["generator_steps"]} if settings.get("generator_steps") else {}
    return {name: value for name, value in settings.items() if name in flags} | steps


class NamedGenerator:
    """The trained generator in the run `path`, which must extend the class `kind` and name only modules in `allow`.

    It must not have seen the scored rows of the classifier's `source`, whose origin is `data`. `planned` is its record
    if a study has yet to train it.
    """

    def __init__(
        self, kind: str, path: str, source: Source, data: DataOrigin, planned: RunRecord | None, allow: Collection[str]
    ) -> None:
        allowed = {allow} if isinstance(allow, str) else set(allow)
        if ":" in kind:
            allowed.add(kind.partition(":")[0])
        self.path = path
        self.record = planned or generator_record(path, kind, allowed)
        check_generator_unseen(data, self.record, source)

    @cached_property
    def _opened(self) -> Generator:
        return open_generator(self.path, allow=self.record.modules)

    def check(self, images: Raw, preparation: Preparation, method: str) -> None:
        """Refuse a generator whose images the classifier could not take."""
        check_shape(self._opened, preparation)

    def ready(self, folder: RunFolder, device: torch.device, report: Reporter) -> Generator:
        """Return the frozen generator on `device`."""
        return self._opened.to(device)


class InnerGenerator:
    """A generator of the class `kind`, trained inside the classifier's folder on the same split of `source`."""

    def __init__(self, kind: str, source: Source, seed: int, settings: Mapping[str, Any], repeats: Repeats) -> None:
        self.generator_class = GENERATORS[kind]
        settings = generator_settings(settings)
        self.training = GeneratorTraining(kind, self.generator_class, source, seed, settings, repeats)

    def check(self, images: Raw, preparation: Preparation, method: str) -> None:
        """Refuse a generator whose images the classifier could not take, before it is trained."""
        shape = image_preparation(images, self.training.request.spec, method).shape
        check_shape(self.generator_class(self.training.config, shape), preparation)

    def ready(self, folder: RunFolder, device: torch.device, report: Reporter) -> Generator:
        """Train the generator unless that is done, and return it, frozen, on `device`."""
        generator_folder = RunFolder(folder.generator)
        self.training.continue_in(generator_folder)
        if work_remains(generator_folder, self.training.record):
            self.training.run(generator_folder, device, report)
        return open_generator(generator_folder.path, allow=self.training.record.modules).to(device)
