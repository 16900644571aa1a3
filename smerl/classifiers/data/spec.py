"""The settings that say what is in the user's data, and how to split it. They are flags and study keys too."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from smerl.classifiers.data.parsing.read_options import ReadOptions
from smerl.errors import InputError
from smerl.settings import SettingGroup, names_of, within


@dataclass(frozen=True, kw_only=True)
class ColumnRoles(SettingGroup, title="column role", everyday=["label", "regression", "group", "domain"]):
    label: str | None = None
    """Predict this column. The default is a column named label, y, class or target."""
    regression: bool = False
    """Treat the label as a number to estimate, not as a class."""
    group: str | None = None
    """Form groups from this column, such as a spurious attribute, and the label. It stays a feature unless dropped."""
    domain: str | None = None
    """Read each row's domain from this column. With several files and no such column, each file is a domain."""
    subject: str | None = None
    """Keep rows that share this column's value, such as a patient's, on one side of a split. Ids are detected."""
    time: str | None = None
    """Split by this column of dates or numbers, training on the past. The value row means the order in the file."""


@dataclass(frozen=True, kw_only=True)
class ExtraData(SettingGroup, title="extra data", everyday=["target"]):
    target: str | None = None
    """Give unlabelled data from where the model will be used. Training never reads any labels in it."""
    labelled: str | None = None
    """Give a few labelled examples from where the model will be used, for erm-labels."""
    exposure: str | None = None
    """Give out-of-distribution examples for outlier exposure, as a path or the name of a built-in set."""


@dataclass(frozen=True, kw_only=True)
class SplitSettings(SettingGroup, title="split", everyday=["hold_out"]):
    hold_out: tuple[str, ...] = ()
    """Keep these domains out of training. Each becomes a shift, and part of it becomes the unlabelled target data."""
    hold_out_range: tuple[float, ...] = within((), -1e300, 1e300)
    """In a regression, keep labels between these two values out of training. The shift full-range includes them."""
    periods: int | None = within(None, 1, 100)
    """With --time, keep the later half of the rows out of training, and score on it in this many periods."""
    leave_out: str | None = None
    """For tuning, let this training domain stand in for the shifts, which are then not scored."""
    split: str | None = None
    """Split by random, subject, time, domain, or a column of train/val/test or 0/1/2. Only random parts duplicates."""
    validation_share: float = within(0.15, 0.001, 0.45)
    """Set aside this share of the rows for validation, which chooses the checkpoint."""
    test_share: float = within(0.15, 0.001, 0.45)
    """Set aside this share of the rows for the in-distribution test score."""
    split_seed: int = within(0, 0, 2**32 - 1)
    """Seed the split. It is separate from the training seed, so that no run trains on another's test rows."""


@dataclass(frozen=True, kw_only=True)
class FeatureSettings(SettingGroup, title="feature", everyday=["drop"]):
    drop: tuple[str, ...] = ()
    """Leave these columns out of the features."""
    categorical: tuple[str, ...] = ()
    """Treat these numeric columns as categories."""
    numeric: tuple[str, ...] = ()
    """Keep these columns as numeric features, even though they look like row numbers or ids."""
    text: tuple[str, ...] = ()
    """Read these columns as free text; two form a text pair. By default they are detected."""
    image: str | None = None
    """Find images by this column of paths, or by a pattern such as train/{id}.jpg. By default it is detected."""
    image_size: int | None = within(None, 4, 1024)
    """Resize images to this many pixels a side. The default is their size, up to 64, or the encoder's."""


@dataclass(frozen=True, kw_only=True)
class ProblemSettings(SettingGroup, title="problem"):
    rename: dict[str, str] = field(default_factory=dict)
    """Rename labels, given in pairs: OLD NEW OLD NEW. An empty NEW leaves those rows out."""
    long_tail: float | None = within(None, 1, 10**6)
    """Subsample the training and validation rows by Zipf's law, to this ratio of largest to smallest class."""
    nuisance: str | None = None
    """Apply a random nuisance transformation to each image: background, dilation or rotation."""
    redraw_nuisance: bool = False
    """Draw the nuisance anew whenever a training image is used, which makes it an oracle augmentation."""
    target_corruption: str | None = None
    """Use the validation inputs under this corruption, written NAME=SEVERITY, as the unlabelled target data."""
    name: str | None = None
    """Give the problem this name in results. Runs that share a name are compared."""
    correlation: float | None = within(None, 0, 1)
    """In a built-in problem with a shortcut, make it agree with the label in this share of the training rows."""
    target_correlation: float | None = within(None, 0, 1)
    """In a built-in problem with a shortcut, make it agree with the label in this share of the target data."""


@dataclass(frozen=True, kw_only=True)
class DataSpec(ProblemSettings, FeatureSettings, SplitSettings, ExtraData, ColumnRoles, ReadOptions):
    """All the settings that turn a source of data into a problem to train on."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if (ends := self.hold_out_range) and not (self.regression and len(ends) == 2 and ends[0] < ends[1]):
            raise InputError("--hold-out-range needs --regression, and two numbers with the lower first.")
        if self.regression and (self.long_tail or self.nuisance):
            raise InputError("--long-tail and --nuisance are for labels that are classes.")
        if self.redraw_nuisance and not self.nuisance:
            raise InputError("--redraw-nuisance needs a --nuisance.")
        if self.regression and self.rename:
            raise InputError("--rename is for classes. For a number that stands for a missing label, use --missing.")
        if not isinstance(self.rename, Mapping):
            raise InputError(f"rename must map old labels to new ones, not be {self.rename!r}.")
        object.__setattr__(self, "rename", {str(old): str(new) for old, new in self.rename.items()})

    @property
    def read_options(self) -> ReadOptions:
        return ReadOptions(**{name: getattr(self, name) for name in names_of(ReadOptions)})


FEATURE_FLAGS = (
    "drop", "categorical", "numeric", "text", "image_size",
    "target_correlation", "target_corruption", "redraw_nuisance",
)  # fmt: skip
"""The settings that change only what a method sees. The others change what is scored, and so make another problem."""

Source = Any
"""A source of data is a path or, in Python, arrays, a data frame, a mapping of columns or a torch `Dataset`."""
