"""Short checksums of JSON values, files and folders."""

import hashlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from smerl.errors import InputError
from smerl.runs.files import plain


def digest(content: Any) -> str:
    """A checksum of the JSON value `content`. It is the same for 2 and 2.0, and for any order of keys."""
    text = json.dumps(plain(content))
    normalised = json.loads(text, parse_float=lambda x: int(float(x)) if float(x).is_integer() else float(x))
    return hashlib.sha256(json.dumps(normalised, sort_keys=True).encode()).hexdigest()[:12]


def files_in(path: Path) -> Iterator[tuple[str, Path]]:
    """Yield the file at `path`, or the visible files in that folder, each with its name from `path.name` down."""
    for file in sorted(path.rglob("*")) if path.is_dir() else [path]:
        inner = file.relative_to(path).parts
        if not (file.is_dir() or any(part.startswith(".") or part == "__pycache__" for part in inner)):
            yield "/".join([path.name, *inner]), file


def fingerprint(path: str | Path) -> str:
    """A checksum of the names and contents of a file or a folder, wherever it lies."""
    sums = {}
    for name, file in files_in(Path(path)):
        try:
            with file.open("rb") as stream:
                sums[name] = hashlib.file_digest(stream, "sha256").hexdigest()
        except OSError as error:
            raise InputError(f"Cannot read {file}: {error.strerror}.") from error
    return digest(sums)


PLANNED_FINGERPRINTS: dict[str, str] = {}
"""The fingerprints that a cluster's worker takes from the study's plan, by the task's or the code's name."""
