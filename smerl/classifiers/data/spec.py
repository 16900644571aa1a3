"""The flags that say what is in the user's data. Flags and study keys derive from these fields."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from smerl.classifiers.data.parsing.read_options import ReadOptions
from smerl.errors import InputError
from smerl.settings import check_fields, names_of, within


@dataclass(frozen=True, kw_only=True)
class DataSpec(ReadOptions):
    label: str | None = None
    """The column to predict. By default one named label, y, class or target."""
    regression: bool = False
    """The label is a number to estimate, not a class."""
    group: str | None = None
    """An attribute's column, such as a shortcut. Groups are attribute × label. It stays a feature unless dropped."""
    domain: str | None = None
    """A column that says where a row is from. With several files and no such column, each file is a domain."""
    subject: str | None = None
    """A column whose equal values, such as a patient's rows, stay on one side of a split. By default it is detected."""
    time: str | None = None
    """A column of dates or numbers, or row for the order in the file. Training is then on the past."""
    target: str | None = None
    """Unlabelled data from where the model will be used. Training never reads labels in it."""
    labelled: str | None = None
    """A few labelled rows from there, for erm-labels."""
    exposure: str | None = None
    """Rows of no class, for outlier-exposure: a path, or a built-in set of outliers."""
    hold_out: tuple[str, ...] = ()
    """Domains to keep out of training. Each becomes a shift, and part of it the unlabelled target."""
    hold_out_range: tuple[float, ...] = within((), -1e300, 1e300)
    """With --regression, LOW HIGH: labels to keep out of training. The shift full-range has them again."""
    periods: int | None = within(None, 1, 100)
    """With --time: keep the later half of the rows out of training, as this many successive periods to be scored on."""
    leave_out: str | None = None
    """A training domain to stand in for the shifts, which are then not scored. It is for choosing settings."""
    split: str | None = None
    """random, subject, time, domain, or a column of train/val/test or 0/1/2. Unless random, copies stay together."""
    validation_share: float = within(0.15, 0.001, 0.45)
    """The share of rows on which the checkpoint is chosen."""
    test_share: float = within(0.15, 0.001, 0.45)
    """The share of rows that give the in-distribution score."""
    split_seed: int = within(0, 0, 2**32 - 1)
    """Fixes the split. It is apart from the training seed, so that no run trains on another's test rows."""
    drop: tuple[str, ...] = ()
    """Columns that are not features."""
    categorical: tuple[str, ...] = ()
    """Numeric columns that are codes."""
    numeric: tuple[str, ...] = ()
    """Columns of numbers to keep, though they look like row numbers or ids."""
    text: tuple[str, ...] = ()
    """Columns of free text; two are a pair. By default they are detected."""
    image: str | None = None
    """The column of image paths, or a pattern of columns such as train/{id}.jpg. By default it is detected."""
    image_size: int | None = within(None, 4, 1024)
    """The side to which images are resized. By default their own, up to 64, or the encoder's."""
    rename: dict[str, str] = field(default_factory=dict)
    """Labels to rename, in pairs: OLD NEW OLD NEW. An empty NEW leaves those rows out."""
    long_tail: float | None = within(None, 1, 10**6)
    """Thin the training and validation rows by Zipf's law, until the largest class is so many times the smallest."""
    nuisance: str | None = None
    """Give each image a random background, dilation or rotation."""
    redraw_nuisance: bool = False
    """Draw it anew whenever a training image is used: the augmentation of one who knows the nuisance."""
    target_corruption: str | None = None
    """NAME=SEVERITY: take the validation inputs under that corruption for the unlabelled target."""
    name: str | None = None
    """The problem's name in results. Runs with one name are compared."""
    correlation: float | None = within(None, 0, 1)
    """For a built-in problem with a shortcut: the share of training rows whose shortcut agrees with the label."""
    target_correlation: float | None = within(None, 0, 1)
    """The same share in its unlabelled target data."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_fields(self)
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
"""They change what a method sees. The other flags change what is scored, and so make another problem."""

Source = Any
"""A path, or in Python: arrays, a data frame, a mapping of columns or a torch `Dataset`."""
