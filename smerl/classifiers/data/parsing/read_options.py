"""What a table's file cannot say for itself."""

import io
from dataclasses import dataclass
from datetime import UTC, datetime

from smerl.errors import InputError, check_number

SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    header: bool = True
    """Whether a line names the columns. Without one they are c1, c2, and so on."""
    columns: tuple[str, ...] = ()
    """Column names for a file without a header."""
    separator: str | None = None
    """The character between cells, or `tab` or `space`. Detected if not given."""
    decimal: str | None = None
    """The decimal mark: `.` or `,`. Detected if not given."""
    encoding: str = "utf-8"
    """The text encoding, such as cp1251. The default also recognises UTF-16 and Windows-1252."""
    missing: tuple[str, ...] = ()
    """More spellings of a missing value: `-9` for every column, or `chol=0` for one."""
    date_format: str | None = None
    """How dates are written, such as %d/%m/%Y. Detected if not given."""
    skip: int | None = None
    """Lines to skip before the table begins. Titles are detected if not given."""
    quote: str | None = None
    """The character that encloses cells, or `none`. Detected if not given."""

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
