"""The run that a classifier starts from: what is inherited, and whether it has seen rows that will be scored."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from smerl.classifiers.candidates import SupervisedSummary
from smerl.classifiers.config import ARCHITECTURE, TrainConfig
from smerl.classifiers.data.builtin.problems import SHARE_IMAGES
from smerl.classifiers.data.checksums import checksum
from smerl.classifiers.data.request import SIDE_SOURCES
from smerl.classifiers.data.sources import is_path
from smerl.classifiers.data.spec import FEATURE_FLAGS, DataSpec, Source
from smerl.errors import InputError
from smerl.harness.selection.labels import LABEL_BUDGET
from smerl.runs.files import plain
from smerl.runs.record import DataOrigin, Kind, RunRecord
from smerl.runs.variants import differences
from smerl.settings import names_of, updated

_KEEP_ROWS_IN_PLACE = (*FEATURE_FLAGS, *SIDE_SOURCES, "name", "correlation")


def inherited(config: TrainConfig, defaults: TrainConfig, origin: RunRecord) -> tuple[TrainConfig, TrainConfig]:
    """The config and its defaults, both with the origin's architecture."""
    misuse = f"{config.start_from} is a run of {origin.method}, and start_from needs a classifier."
    origin.require(Kind.SUPERVISED, otherwise=misuse)
    start = updated(TrainConfig(), {name: x for name, x in origin.config.items() if name in ARCHITECTURE})
    shape = {name: getattr(start, name) for name in ARCHITECTURE}
    for name, value in shape.items():
        if getattr(config, name) not in (value, getattr(defaults, name)):
            raise InputError(f"The run to start from has {name} = {plain(value)}, not {plain(getattr(config, name))}.")
    if config.anchors and not start.anchors:
        raise InputError("The run to start from has no anchors, and a trunk cannot be given them later.")
    if ":" in (start.model or "") and config.model != start.model:
        raise InputError(
            f"The run to start from names the model {start.model}, and importing a module runs its code. "
            f"If you trust it, pass --model {start.model}."
        )
    return replace(config, **shape), replace(defaults, **shape)


def check_unseen(data: DataOrigin, origin: RunRecord, role: str = "run to start from") -> None:
    """Refuse an `origin` that divided the same rows otherwise than `data`, and so may have trained on scored ones."""
    sums, origin_sums = data.checksums["data"], origin.data.checksums["data"]
    if {data.builtin, origin.data.builtin} == SHARE_IMAGES:
        raise InputError(f"{origin.problem} learns from the images that {data.builtin} is scored on.")
    if data.builtin != origin.data.builtin if data.builtin else set(sums).isdisjoint(labels_seen(origin)):
        return
    if sums == origin_sums and len({data.contents.get("data"), origin.data.contents.get("data")} - {None}) > 1:
        return  # other images under the same names, which are compared by their content
    flags = [name for name in names_of(DataSpec) if name not in _KEEP_ROWS_IN_PLACE]
    differing = list(differences({name: data.flags[name] for name in flags if name in data.flags}, origin.data.flags))
    if sums == origin_sums and not differing and data.repeats != origin.data.repeats:
        raise InputError(f"The {role} split this data's repeated rows in another way. Train it again.")
    if sums != origin_sums or differing:
        cause = "among other files" if sums != origin_sums else f"with another --{differing[0].replace('_', '-')}"
        raise InputError(
            f"The {role} learnt from this data {cause}, so it may have trained on rows that this run would "
            "be scored on. Give both the same data and flags."
        )


def same_rows(first: RunRecord, second: RunRecord) -> bool:
    """Whether two runs are on the same data. `check_unseen` then makes sure that they divide it alike."""
    sources = {(record.data.builtin, *record.data.checksums["data"]) for record in (first, second)}
    contents = {record.data.contents.get("data") for record in (first, second)} - {None}
    return len(sources) == 1 and len(contents) < 2


def shares_images(source: Source, others: Sequence[str]) -> bool:
    """Whether `source` is a folder inside or around one of the `others`."""
    if not (is_path(source) and (folder := Path(source).resolve()).is_dir()):
        return False
    return any(folder.is_relative_to(x) or x.is_relative_to(folder) for x in map(Path, others) if x.is_dir())


def check_generator_unseen(data: DataOrigin, generator: RunRecord, source: Source) -> None:
    """Refuse a `generator` that saw scored images, even unlabelled. `source` is the run's data, if it is at hand."""
    check_unseen(data, generator, "generator")
    if (generator_sums := generator.data.checksums["data"]) != data.checksums["data"] and (
        any(shares_images(path, generator.data.paths["data"]) for path in data.paths.get("data", ()))
        or (isinstance(source, tuple) and checksum(source[0]) in generator_sums)
    ):
        raise InputError(
            "The generator learnt from some of these images, and may have seen those that are scored. "
            "Give it the same data and flags as the classifier."
        )


def labels_seen(origin: RunRecord) -> list[str]:
    """The checksums of all the labelled data that has shaped the weights of the run `origin`."""
    sums, chosen_on = origin.data.checksums, origin.data.selection.data if origin.data.selection else None
    return sorted({*sums["data"], *sums.get("labelled", ()), *sums.get("origin", ()), *filter(None, [chosen_on])})


def labels_spent(record: RunRecord, summary: SupervisedSummary) -> int:
    """The target labels that trained the run, chose it, or went into its start."""
    trained_on = summary.rows.get("labelled", 0)
    if "labelled" not in record.data.checksums:  # so many from each shifted world
        trained_on = min(trained_on, record.config.get("labels") or LABEL_BUDGET)
    chosen_on = record.data.selection.labels if record.data.selection else 0
    return trained_on + chosen_on + summary.earlier_labels


def origin_name(origin: RunRecord, problem: str) -> str:
    """The name of the run `origin` in a variant, which has neither its path nor its seed."""
    words = [*origin.variant.split(), *(word for word in origin.problem.split() if word not in problem.split())]
    return f"{origin.method}({','.join(words)})" if words else origin.method
