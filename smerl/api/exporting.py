"""Exporting a run to ONNX."""

from collections.abc import Collection
from pathlib import Path

from smerl.api.kinds import kind_of_run
from smerl.errors import check_number
from smerl.runs.files import check_new_file
from smerl.runs.folder import RunFolder
from smerl.runs.opening import open_record


def export(
    run: str | Path,
    *,
    out: str | Path,
    candidate: int | None = None,
    allow: Collection[str] = (),
    overwrite: bool = False,
) -> list[str]:
    """Write a run as an ONNX file that needs no smerl, and return the names of its inputs.

    Args:
        run: The run's folder.
        out: The file to write, ending in `.onnx`.
        candidate: The index of one policy or head to export alone.
        allow: The user's modules that the run may name.
        overwrite: Replace `out` if it exists.
    """
    record = open_record(run, allow)
    kind, folder = kind_of_run(record), RunFolder(run)
    candidates = kind.load(folder, record)
    if candidate is not None:
        check_number("candidate", candidate, 0, len(candidates) - 1, whole=True)
        candidates = candidates[candidate : candidate + 1]
    check_new_file(Path(out), [".onnx"], overwrite)
    return kind.export(candidates, folder, Path(out))
