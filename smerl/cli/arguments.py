"""Arguments that several commands share, and how they become the API's keywords."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

import tyro

from smerl.harness.shift_requests import parse_options, parse_shifts
from smerl.settings import SettingGroup, names_of


def _described(text: str, metavar: str | None = None) -> Any:
    return tyro.conf.arg(help=text, metavar=metavar)


Flag = tyro.conf.FlagCreatePairsOff[bool]
Repeatable = tyro.conf.UseAppendAction[list[str]]
RunPath = Annotated[tyro.conf.Positional[Path], tyro.conf.arg(metavar="RUN")]
Modules = Annotated[Repeatable, _described("Let a run import, and so execute, this module. Repeat for more.", "MODULE")]
OtherTask = Annotated[str | None, _described("Run the policies on this Gymnasium task, not the one they trained on.")]
TrainedOn = Annotated[tuple[str, ...], _described("Find the run's training data here, if it has moved.", "PATH [...]")]
Attributes = Annotated[Path | None, _described("Give the detector prime a table with the columns class and attribute.")]
TextModel = Annotated[str | None, _described("Match attributes to images with this model. The default is SigLIP.")]

_SELECTOR_HELP = (
    "Select policies by contenders (the default) or equal, and classifiers by disagreement (the default), active or "
    "random. Name your own selector as module:Name."
)
_COMMA_LISTS = ("columns", "drop", "categorical", "numeric", "text", "hold_out", "augment")


def api_keywords(values: Mapping[str, Any]) -> dict[str, Any]:
    """Turn the parsed flags' `values` into keywords of the API. Among other things, `--drop a,b` means `--drop a b`."""
    keywords = dict(values)
    for name in _COMMA_LISTS:
        if isinstance(words := keywords.get(name), tuple) and len(words) == 1 and isinstance(words[0], str):
            keywords[name] = tuple(map(str.strip, words[0].split(",")))
    for name in ("quality", "detect"):  # no name of these holds a comma, so every word is split
        if isinstance(keywords.get(name), tuple):
            keywords[name] = [part for word in keywords[name] for part in word.split(",")]
    if "shift_option" in keywords:
        texts = keywords.pop("shift")
        keywords["shifts"] = parse_shifts(texts) if texts else None
        keywords["shift_options"] = parse_options(keywords.pop("shift_option"))
    if "trained_on" in keywords:
        keywords["trained_on"] = list(keywords["trained_on"]) or None
    if "reading" in keywords:
        keywords["data_options"] = keywords.pop("reading").overrides()
    return keywords


@dataclass(frozen=True, kw_only=True)
class DataOptions(SettingGroup, title="data reading", everyday=["label"]):
    label: str | None = None
    """Read the labels from this column. Like the other reading options, it defaults to that of the training data."""
    rename: dict[str, str] | None = None
    """Rename labels, given in pairs: OLD NEW OLD NEW."""
    columns: tuple[str, ...] | None = None
    """Name the columns of a file that has no header."""
    separator: str | None = None
    """Split cells at this character, or at `tab` or `space`."""
    decimal: str | None = None
    """Set the decimal mark to `.` or `,`."""
    encoding: str | None = None
    """Set the text encoding, such as cp1251."""
    missing: tuple[str, ...] | None = None
    """Treat these values as missing too."""
    date_format: str | None = None
    """Parse dates in this format, such as %d/%m/%Y."""
    skip: int | None = None
    """Skip this many lines before the table begins."""
    quote: str | None = None
    """Set the character that encloses cells, or `none`."""
    sheet: str | None = None
    """Read the workbook's sheet of this name or number."""
    image: str | None = None
    """Find images by this column of paths, or by a pattern such as test/{id}.jpg."""

    def overrides(self) -> dict[str, Any] | None:
        """The options that the user set, or None if there are none."""
        return api_keywords({name: value for name, value in vars(self).items() if value is not None}) or None


@dataclass(frozen=True, kw_only=True)
class ShiftArguments(SettingGroup, title="shift", everyday=["shift", "shift_option"]):
    shift: Annotated[Repeatable, tyro.conf.arg(metavar="NAME=LEVEL")] = field(default_factory=list)
    """Apply a shift, as in obstacle=0.2, or your own as module:Name=LEVEL. Repeat the flag to apply several at once."""
    shift_option: Annotated[Repeatable, tyro.conf.arg(metavar="NAME.KEY=VALUE")] = field(default_factory=list)
    """Set another parameter of a shift, as in obstacle.x=2 or motor.motors=bthigh,fthigh. The flag can be repeated."""


@dataclass(frozen=True, kw_only=True)
class WorldArguments(
    ShiftArguments, title="selection", everyday=["budget", "selector", "seed", "task", "allow", "unpickle"]
):
    budget: int | None = None
    """Let the selector spend this much in each shifted world. The default is 10 episodes, or 16 labels."""
    selector: Annotated[str | None, _described(_SELECTOR_HELP)] = None
    seed: int = 0
    """Seed the episodes' initial states, or the choice of rows to label."""
    device: str = "auto"
    """Run classifiers on cpu, cuda or cuda:N. With auto, encoders and your own models take a GPU. Policies never do."""
    task: OtherTask = None
    allow: Modules = field(default_factory=list)
    unpickle: Flag = False
    """Open Stable-Baselines3 files. They are pickles, so this runs any code in them."""
    reading: DataOptions = DataOptions()

    def keywords(self) -> dict[str, Any]:
        """These flags as keywords of `smerl.evaluate` and `smerl.select`."""
        return api_keywords({name: getattr(self, name) for name in names_of(WorldArguments)})
