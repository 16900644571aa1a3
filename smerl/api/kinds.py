"""The one place that tells kinds of run apart. Everything else asks the kind to do the work."""

from functools import cache

from smerl.harness.kind import RunKind
from smerl.registry import METHODS, resolve
from smerl.runs.record import Kind, RunRecord

_WORKFLOWS = {
    Kind.ONLINE: "smerl.agents.kind:OnlineKind",
    Kind.OFFLINE: "smerl.agents.kind:OfflineKind",
    Kind.SUPERVISED: "smerl.classifiers.kind:SupervisedKind",
    Kind.GENERATOR: "smerl.classifiers.kind:GeneratorKind",
}


@cache
def _workflow(kind: Kind) -> RunKind:
    return resolve("kind of run", _WORKFLOWS[kind])()


def kind_of_run(record: RunRecord) -> RunKind:
    """The workflow of the run that `record` describes."""
    return _workflow(record.kind)


def kind_of_method(method: str) -> RunKind:
    """The workflow of the runs that `method`, a built-in name or `module:Name`, trains."""
    return _workflow(METHODS[method].kind)
