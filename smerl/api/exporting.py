"""Exporting a run of either domain."""

from collections.abc import Collection
from pathlib import Path

from smerl.api.loading import load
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
    """Write the run, or one `candidate` of it, as an ONNX file that needs no smerl. Returns its inputs' names."""
    supervised, candidates = open_record(run, allow).supervised, load(run, allow=allow)
    if candidate is not None:
        check_number("candidate", candidate, 0, len(candidates) - 1, whole=True)
        candidates = candidates[candidate : candidate + 1]
    check_new_file(Path(out), [".onnx"], overwrite)
    if supervised:
        from smerl.classifiers.evaluation.leakage.disclosure import export_shareable

        return export_shareable(candidates, RunFolder(run), Path(out))
    from smerl.agents.export import export_policies

    return export_policies(candidates, Path(out))
