"""Short names for contents."""

import hashlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from smerl.errors import InputError
from smerl.runs.files import plain


def digest(content: Any) -> str:
    """The same for 2 and 2.0, and for any order of keys."""
    text = json.dumps(plain(content))
    whole = json.loads(text, parse_float=lambda x: int(float(x)) if float(x).is_integer() else float(x))
    return hashlib.sha256(json.dumps(whole, sort_keys=True).encode()).hexdigest()[:12]


def files_in(path: Path) -> Iterator[tuple[str, Path]]:
    """A file, or those in a folder but for hidden ones, each with its name from `path.name` down."""
    for file in sorted(path.rglob("*")) if path.is_dir() else [path]:
        inner = file.relative_to(path).parts
        if not (file.is_dir() or any(part.startswith(".") or part == "__pycache__" for part in inner)):
            yield "/".join([path.name, *inner]), file


def fingerprint(path: str | Path) -> str:
    """Of a file or a folder: its names and contents, but not its place."""
    sums = {}
    for name, file in files_in(Path(path)):
        try:
            with file.open("rb") as stream:
                sums[name] = hashlib.file_digest(stream, "sha256").hexdigest()
        except OSError as error:
            raise InputError(f"Cannot read {file}: {error.strerror}.") from error
    return digest(sums)


PLANNED_FINGERPRINTS: dict[str, str] = {}
"""On a cluster's worker: the fingerprints that the study was planned with, by the task's or the code's name."""
