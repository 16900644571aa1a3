"""A study's choices on target labels. Each needs many runs, so it is made where they all lie, and kept."""

from collections.abc import Container, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from smerl.api.conditions import inputs_of, with_conditions
from smerl.classifiers.evaluation.pooled_evaluation import PooledJob
from smerl.errors import InputError
from smerl.harness.folder import Assessment
from smerl.runs.checksums import digest
from smerl.studies.assessments import read_assessment, write_assessment
from smerl.studies.entries import Entry
from smerl.studies.jobs import EvaluationJob

FOLDER = "pools"


def pooled_assessments(group: Sequence[Entry], lost: Container[str], out: Path) -> Iterator[Assessment]:
    """For each seed that has all its runs."""
    for seed in group[0].experiment.seeds:
        jobs = [point.evaluation(seed) for entry in group for point in entry.points]
        if not any(str(job.training) in lost for job in jobs):
            yield _assessment(jobs, out / FOLDER)


def _assessment(jobs: Sequence[EvaluationJob], folder: Path) -> Assessment:
    path = folder / f"{digest([[job.training.name, job.key] for job in jobs])}.safetensors"
    conditions = jobs[0].conditions
    summaries = [job.training.folder.summary for job in jobs]
    if path.exists() and all(own.stat().st_mtime <= path.stat().st_mtime for own in summaries):
        with suppress(InputError):  # damaged, and cheap to make again
            saved = read_assessment(path)
            if inputs_of(saved.details.conditions or conditions) == inputs_of(conditions):
                return with_conditions(saved, conditions)
    protocol = jobs[0].protocol.allowing(module for job in jobs for module in job.modules)
    folder.mkdir(exist_ok=True)
    assessment = PooledJob([job.training.folder.path for job in jobs], protocol).run(lambda *_, **__: None)
    write_assessment(path, with_conditions(assessment, conditions))
    return read_assessment(path)
