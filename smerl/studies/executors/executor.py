"""What every executor does: run pieces of work elsewhere, and say how each ended."""

import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol

from smerl.errors import InputError, TrainingDiverged
from smerl.runs.monitor import Reporter

Work = Callable[[Reporter], Any]
"""Work is pickled, so it must be a module's function, a `partial` of one, or a callable dataclass."""


@dataclass(frozen=True)
class Failure:
    """How a piece of work failed: a one-line cause, a traceback, and the kind of error to raise for it."""

    cause: str
    trace: str = ""
    kind: type[Exception] = ChildProcessError


class Executor(Protocol):
    """Runs pieces of work in other processes."""

    def submit(self, work: Any) -> None: ...

    def finished(self) -> Iterator[tuple[Any, Any]]:
        """Yield each piece of work as it ends, with its result or `Failure`. More may be submitted meanwhile."""

    def close(self) -> None:
        """End the workers, whatever they are doing."""


def attempt(work: Work, report: Reporter) -> Any:
    """Run `work`, and return its result or its `Failure`."""
    try:
        return work(report)
    except (Exception, SystemExit) as error:
        for kind in (InputError, TrainingDiverged, OSError):
            if isinstance(error, kind):
                return Failure(str(error), traceback.format_exc(), kind)
        return Failure(f"{type(error).__name__}: {error}", traceback.format_exc())
