"""Checksums of sources, and keys for rows that survive saving the data in another form."""

import hashlib
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from torch.utils.data import Dataset

from smerl.classifiers.data.examples import (
    Arrays,
    DatasetItems,
    Examples,
    Prepared,
    Raw,
    first_of,
)
from smerl.classifiers.data.images.decoding import decode
from smerl.classifiers.data.images.files import ImageFiles, files_in
from smerl.classifiers.data.labels import as_array, key_of
from smerl.classifiers.data.parsing.cells import fold, is_date
from smerl.classifiers.data.sources import METADATA, Reader, is_path
from smerl.classifiers.data.spec import DataSpec, Source
from smerl.classifiers.data.table import Table
from smerl.errors import InputError
from smerl.runs.checksums import fingerprint

DECODED_SIDE = 512
"""A larger JPEG is decoded at a fraction of its size, which is several times faster."""


def row_keys(raw: Raw, columns: Sequence[str] | None = None, dates: Sequence[str] = ()) -> np.ndarray | None:
    """Return a 64-bit key for each row, or None if the rows differ each time that they are read.

    A table's keys depend on the values in `columns`, by default all, and not on their order or spelling. An image's key
    depends on its pixels, whether it is a file or an array. Numbers in the columns `dates` are Excel's serial dates.
    """
    if isinstance(raw, Prepared):
        return row_keys(raw.origin, columns, dates)
    if isinstance(raw, Table):
        keys = np.zeros(len(raw), np.uint64)
        for name in raw.names if columns is None else columns:
            keys += column_keys(raw, name, name in dates)
        return keys
    if isinstance(raw, ImageFiles):
        return np.array([_file_key(path) for path in raw.paths], np.uint64)
    if isinstance(raw, DatasetItems):
        sample = raw.take(np.arange(0, len(raw), max(1, len(raw) // 50)))
        if (_array_keys(sample) != _array_keys(sample)).any():
            return None
    return _array_keys(raw)


def holds_dates(table: Table, name: str) -> bool:
    return bool(np.isinf(table.numbers_or_inf(name)).any()) and any(map(is_date, table.spellings(name)[1][:3]))


def column_keys(table: Table, name: str, dated: bool = False) -> np.ndarray:
    """Return a key for each cell. Numbers count to the precision that a model reads, and dates by their moment."""
    values = table.numbers_or_inf(name)
    keys = number_keys(values)
    if (is_text := np.isinf(values)).any():
        codes, texts = table.spellings(name)
        keys[is_text] = np.array([*(text_key(fold(text)) for text in texts), 0], np.uint64)[codes[is_text]]
    if dated or holds_dates(table, name):
        with suppress(InputError):
            keys = number_keys(table.dates(name)[0])
    return scrambled(keys, text_key(fold(name)))


def number_keys(values: np.ndarray) -> np.ndarray:
    values = values.astype(np.float64)
    with np.errstate(over="ignore"):
        rounded = np.where(values == values.round(), values, values.astype(np.float32))
    return np.where(np.isnan(values), np.nan, rounded + 0.0).view(np.uint64)  # one NaN, and one zero


def text_key(text: str) -> int:
    return _bytes_key(text.encode(errors="replace"))


def scrambled(keys: np.ndarray, salt: int) -> np.ndarray:
    """Mix keys with a salt so that their bits look random. This is SplitMix64's finaliser."""
    keys = keys + np.uint64(salt)
    keys = (keys ^ (keys >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    keys = (keys ^ (keys >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return keys ^ (keys >> np.uint64(31))


def label_keys(examples: Examples) -> np.ndarray:
    """Return a key for each row's class, or for its number in a regression."""
    if examples.value is not None:
        return number_keys(examples.value)
    if examples.label is None:
        return np.zeros(len(examples), np.uint64)
    return np.array([*(text_key(key_of(name)) for name in examples.label.values), 0], np.uint64)[examples.label.codes]


def contents_digest(examples: Examples, keys: np.ndarray | None) -> str:
    """Hash the inputs, whose `row_keys` are `keys`, and the labels, in their order."""
    shape = examples.inputs.read([0]).shape if type(examples.inputs) is Arrays else ()
    parts = b"" if keys is None else keys.tobytes(), label_keys(examples).tobytes(), str(shape).encode()
    groups = (names.codes.astype(np.int64).tobytes() for names in (examples.attribute, examples.domain) if names)
    return hashlib.sha256(b"".join([*parts, *groups])).hexdigest()[:16]


def content_checksum(source: Source, spec: DataSpec | None = None) -> str:
    """Hash a source's inputs and labels as `spec` reads them, which covers the images that a table names."""
    try:
        examples = Reader(spec or DataSpec(), ()).read(source)
    except InputError:  # whatever needs its rows will say why they cannot be read
        return fingerprint(source) if is_path(source) else ""
    return contents_digest(examples, row_keys(examples.inputs))


def _bytes_key(content: bytes) -> int:
    return int.from_bytes(hashlib.sha256(content).digest()[:8])


def _pixels_key(array: np.ndarray) -> int:
    """Hash pixels alike with channels first or last, and with grey in one channel or three."""
    if array.ndim == 3 and array.shape[2] <= 4 < array.shape[0]:
        array = array.transpose(2, 0, 1)
    if array.ndim == 3 and len(array) == 3 and (array[1:] == array[0]).all():
        array = array[0]
    if array.dtype != np.uint8:
        with np.errstate(over="ignore", invalid="ignore"):
            array = array.astype(np.float32) + np.float32(0)
            as_bytes = array.astype(np.uint8)
        array = as_bytes if (as_bytes == array).all() else array
    return _bytes_key(array.tobytes())


def _array_keys(raw: Arrays) -> np.ndarray:
    batches = (raw.read(range(start, min(start + 256, len(raw)))) for start in range(0, len(raw), 256))
    if len(raw) and (first := raw.read([0])).ndim == 2:  # vectors, which are short and many
        salts = scrambled(np.arange(first.shape[1], dtype=np.uint64), 1)
        with np.errstate(over="ignore"):
            return np.concatenate([scrambled(number_keys(x.astype(np.float32)) + salts, 0).sum(1) for x in batches])
    return np.array([_pixels_key(item) for batch in batches for item in batch], np.uint64)


def _file_key(path: str) -> int:
    try:
        status = os.stat(path)  # noqa: PTH116
        return _decoded_key(path, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    except (OSError, InputError):  # it is refused when a model reads it
        return text_key(path)


@lru_cache(1 << 20)
def _decoded_key(path: str, *status: int) -> int:
    image = decode(path, DECODED_SIDE)
    return _pixels_key(image.colours if image.transparent and (image.opacity == 1).all() else image.samples)


def checksum(source: Source) -> str:
    """Hash a file's bytes, a folder's names and sizes, or data in memory. A problem is named by this checksum.

    `content_checksum` is slower, and also shows a change in an image.
    """
    if not is_path(source):
        return _memory_checksum(source)
    path = Path(source).resolve()
    if not path.exists():
        raise InputError(f"There is no file or folder {source}.")
    if path.is_dir() and not (path / METADATA).is_file():
        listing = [f"{file.relative_to(path).as_posix()} {file.stat().st_size}" for file in files_in(path)]
        return _memory_checksum(listing)
    path = path / METADATA if path.is_dir() else path
    return _file_checksum(path, max(path.stat().st_mtime_ns, path.stat().st_ctime_ns), path.stat().st_size)


@lru_cache
def _file_checksum(path: Path, changed: int, size: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def _memory_checksum(source: Any) -> str:
    if isinstance(source, Dataset):
        count = len(source) if hasattr(source, "__len__") else 0
        items, again = ([source[row] for row in range(0, count, max(1, count // 200))] for _ in range(2))
        pieces = [type(source).__name__, count, *(item[1:] for item in items if isinstance(item, tuple | list))]
        inputs, repeated = (_memory_checksum(tuple(map(first_of, reading))) for reading in (items, again))
        pieces += [inputs] if inputs == repeated else []  # they differ if they are augmented at random
    elif isinstance(source, tuple):
        pieces = list(source)
    elif isinstance(source, Mapping) or hasattr(source, "columns"):
        pieces = [(str(name), source[name]) for name in (source if isinstance(source, Mapping) else source.columns)]
    else:
        try:
            array = np.ascontiguousarray(as_array(source) if hasattr(source, "detach") else source)
        except (ValueError, TypeError, RuntimeError) as error:
            raise InputError(f"The inputs do not make one array: {error}") from None
        data = array.data if array.dtype.kind in "buif" else str(array.tolist()).encode()
        return hashlib.sha256(data).hexdigest()[:16]
    return hashlib.sha256(" ".join(map(_memory_checksum, pieces)).encode()).hexdigest()[:16]
