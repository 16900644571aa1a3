"""Exporting a run of either domain."""

from collections.abc import Collection
from pathlib import Path

from smerl.errors import InputError, check_number
from smerl.runs.folder import RunFolder
from smerl.studies.loading import load, open_record


def check_new_file(path: Path, suffixes: Collection[str], overwrite: bool) -> None:
    if path.suffix.lower() not in suffixes:
        raise InputError(f"{path} must end in {' or '.join(suffixes)}.")
    if path.is_dir() or ((path.exists() or path.is_symlink()) and not overwrite):
        raise InputError(f"{path} exists. Choose another file, or pass --overwrite.")
    path.parent.mkdir(parents=True, exist_ok=True)


def export(
    run: str | Path,
    *,
    out: str | Path,
    candidate: int | None = None,
    allow: Collection[str] = (),
    overwrite: bool = False,
) -> list[str]:
    """Write the run, or one `candidate` of it, as an ONNX file that needs no smerl. Returns its inputs' names."""
    supervised, candidates = open_record(run, allow).supervised, load(run, allow=allow)
    if candidate is not None:
        check_number("candidate", candidate, 0, len(candidates) - 1, whole=True)
        candidates = candidates[candidate : candidate + 1]
    check_new_file(Path(out), [".onnx"], overwrite)
    if supervised:
        from smerl.studies.supervised.disclosure import export_shareable

        return export_shareable(candidates, RunFolder(run), Path(out))
    from smerl.agents.export import export_policies

    return export_policies(candidates, Path(out))
