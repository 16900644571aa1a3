"""Atomic writes, and reads that name the damaged file. Only JSON and safetensors: nothing here runs code."""

import json
import os
import re
import secrets
import time
import zlib
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from smerl.errors import InputError

LOCK = ".lock"
SCRATCH_SUFFIX = ".smerl-partial"
_MARKER_KEYS = {
    "run.json": {"format", "method", "problem"},
    "study.json": {"format", "study", "versions"},
    "evaluation.json": {"request"},
    "merged.json": {"folders"},
    "export.json": {"files"},
}
"""The keys that tell each of smerl's files from a user's file of the same name."""


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path to write to. It becomes `path` only once it is whole and on disk.

    If `path` is a link, the link is replaced, and what it points to is left alone.
    """
    scratch = path.with_name(f".{secrets.token_hex(8)}{SCRATCH_SUFFIX}")
    try:
        scratch.touch(exist_ok=False)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    try:
        mode = (path if path.is_file() else scratch).stat().st_mode  # a private file stays private
        yield scratch
        with scratch.open("rb+") as file:
            os.fsync(file.fileno())
        scratch.chmod(mode)  # safetensors makes files that only their owner can read
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


@contextmanager
def writing_to(folder: Path, marker: str) -> Iterator[None]:
    """Lock `folder` against other writers. It must be new, be empty, or hold smerl's file `marker`."""
    if folder.is_dir() and not (folder / marker).exists() and any(folder.glob("[!.]*")):
        raise InputError(f"{folder} holds other files and no {marker}. Choose a new or empty folder.")
    if (folder / marker).exists() and not _is_our_marker(folder / marker):
        raise InputError(f"{folder / marker} is damaged, or is not smerl's. Choose a new or empty folder.")
    lock = FileLock(folder / LOCK)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire(blocking=False)
    except Timeout:
        raise InputError(f"Another process is writing to {folder}.") from None
    except OSError as error:
        raise InputError(f"Cannot write to the folder {folder}: {error.strerror}.") from error
    try:
        for scratch in folder.glob(f".*{SCRATCH_SUFFIX}"):  # left by a kill, or in use by a command with no lock
            with suppress(OSError):
                if time.time() - scratch.stat().st_mtime > 3600:
                    scratch.unlink()
        yield
    finally:
        lock.release()


def _is_our_marker(path: Path) -> bool:
    if path.name not in _MARKER_KEYS:
        return True
    content = read_json(path)
    if not (isinstance(content, dict) and content.keys() >= _MARKER_KEYS[path.name]):
        return False
    return "request" not in content or (isinstance(content["request"], dict) and "runs" in content["request"])


def check_replaceable(path: Path, signature: bytes) -> None:
    """Refuse to replace the file at `path` unless its start matches `signature`, as that of smerl's file does."""
    if not path.exists():
        return
    with path.open("rb") as file:
        start = file.read(2000)
    if start and not re.search(signature, start):
        raise InputError(f"{path} was not written by smerl, and would be replaced. Move or rename it.")


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn any error in reading or parsing `path` into an `InputError` that names the file."""
    try:
        yield
    except InputError:
        raise
    except FileNotFoundError:
        raise InputError(f"{path} is missing.") from None
    except KeyError as error:
        raise InputError(f"{path} is damaged, or is not smerl's: it lacks {error}.") from error
    except (OSError, ValueError, TypeError, AttributeError, RecursionError, SafetensorError) as error:
        raise InputError(f"{path} is damaged: {error}.") from error


def short_path(path: str | Path) -> str:
    """The last two parts of an absolute `path`, so that a shared file does not show the user's name and folders."""
    return "/".join(Path(path).parts[1:][-2:]) if Path(path).is_absolute() else str(path)


def without_folders(text: str) -> str:
    """Cut each absolute path in `text` down to its last part, so that the text can be shared."""

    def last_part(match: re.Match[str]) -> str:
        ends = [separator.end() for separator in re.finditer(r"[/\\]", match[0])][1:]
        cut = max((end for end in ends if os.path.isdir(match[0][:end])), default=0)  # noqa: PTH112 (it never raises)
        return match[0][cut:]

    start = r"(?<!\S)(?:/|[A-Za-z]:\\)"
    return re.sub(rf"{start}(?:(?!{start}).)*", last_part, text)  # a folder's name may have spaces


def write_text(path: Path, text: str) -> None:
    """Write `text` atomically, as UTF-8."""
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8", errors="backslashreplace", newline="")


def _as_list_or_number(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else list(value)


def plain(content: Any) -> Any:
    """`content` as it would read back from JSON. Arrays, ranges and sets become lists."""
    return json.loads(json.dumps(content, default=_as_list_or_number))


def write_json(path: Path, content: Any, indent: int | None = 2) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    write_text(path, json.dumps(content, indent=indent, default=_as_list_or_number) + "\n")


def read_json(path: Path) -> Any:
    with reading(path):
        return json.loads(path.read_bytes())


def write_arrays(path: Path, arrays: Mapping[str, np.ndarray], notes: Any = None) -> None:
    """Write `arrays`, JSON `notes` about them, and a checksum of both to a safetensors file."""
    arrays = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    text = json.dumps(notes)
    with replacing(path) as scratch:
        try:
            save_file(arrays, scratch, {"smerl": f"{_checksum(arrays, text)} {text}"})
        except SafetensorError as error:  # its word for a full disk
            raise OSError(f"Cannot write {path}: {error}") from error


def read_arrays(path: Path) -> tuple[dict[str, np.ndarray], Any]:
    """Read the arrays and notes that `write_arrays` wrote, and verify their checksum."""
    with reading(path), safe_open(path, "numpy") as file:
        arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        checksum, _, text = file.metadata()["smerl"].partition(" ")
        if checksum != _checksum(arrays, text):
            raise ValueError("its checksum does not match its contents")
        return arrays, json.loads(text)


def _checksum(arrays: Mapping[str, np.ndarray], text: str) -> str:
    value = zlib.crc32(text.encode())
    for name in sorted(arrays):
        value = zlib.crc32(arrays[name].data, value)
    return f"{value:08x}"


def check_new_file(path: Path, suffixes: Collection[str], overwrite: bool) -> None:
    """Refuse an output `path` that has the wrong suffix or exists already, and make its folder."""
    if path.suffix.lower() not in suffixes:
        raise InputError(f"{path} must end in {' or '.join(suffixes)}.")
    if path.is_dir() or ((path.exists() or path.is_symlink()) and not overwrite):
        raise InputError(f"{path} exists. Choose another file, or pass --overwrite.")
    path.parent.mkdir(parents=True, exist_ok=True)
