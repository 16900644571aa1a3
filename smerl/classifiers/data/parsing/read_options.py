"""The settings for reading a table from a file."""

import io
from dataclasses import dataclass
from datetime import UTC, datetime

from smerl.errors import InputError, check_number
from smerl.settings import SettingGroup

SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}


@dataclass(frozen=True, kw_only=True)
class ReadOptions(SettingGroup, title="table reading"):
    header: bool = True
    """Read the column names from a header line. Without one, the columns are named c1, c2, and so on."""
    columns: tuple[str, ...] = ()
    """Name the columns of a file that has no header."""
    separator: str | None = None
    """Split cells at this character, or at `tab` or `space`. By default it is detected."""
    decimal: str | None = None
    """Set the decimal mark to `.` or `,`. By default it is detected."""
    encoding: str = "utf-8"
    """Set the text encoding, such as cp1251. The default also recognises UTF-16 and Windows-1252."""
    missing: tuple[str, ...] = ()
    """Treat these values as missing too: `-9` applies to every column, and `chol=0` to one."""
    date_format: str | None = None
    """Parse dates in this format, such as %d/%m/%Y. By default it is detected."""
    skip: int | None = None
    """Skip this many lines before the table begins. By default, title lines are detected."""
    quote: str | None = None
    """Set the character that encloses cells, or `none`. By default it is detected."""
    sheet: str | None = None
    """Read the workbook's sheet of this name or number. The default is the first visible one with cells."""

    def __post_init__(self) -> None:
        for name in ("columns", "missing"):  # JSON and TOML give lists, and numbers for `missing = [-9]`
            value = getattr(self, name)
            object.__setattr__(self, name, tuple(map(str, value if isinstance(value, list | tuple) else [value])))
        for name, words in (("separator", SEPARATOR_NAMES), ("quote", ["none"])):
            value = getattr(self, name)
            if value not in (None, *words) and not (isinstance(value, str) and len(value) == 1 and value not in "\r\n"):
                raise InputError(f"{name} must be one character or {' or '.join(words)}, not {value!r}.")
        if self.separator == (self.quote or '"'):
            raise InputError("separator and quote must differ.")
        if self.decimal not in (None, ".", ","):
            raise InputError(f"decimal must be '.' or ',', not {self.decimal!r}.")
        if self.skip is not None:
            check_number("skip", self.skip, 0, 10**9, whole=True)
        try:
            io.TextIOWrapper(io.BytesIO(), self.encoding)
        except (LookupError, TypeError):
            raise InputError(f"Unknown encoding {self.encoding!r}. Usual ones: utf-8, cp1252, utf-16.") from None
        if self.date_format is not None:
            try:
                self.date_format.index("%")
                datetime.strptime(datetime(2001, 2, 3, tzinfo=UTC).strftime(self.date_format), self.date_format)
            except Exception:  # strptime lets the errors of `re` through
                raise InputError(f"date_format must be like %d/%m/%Y, not {self.date_format!r}.") from None
        super().__post_init__()
