"""Progress bars for work that takes a while."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn


class Reporter(Protocol):
    """Receives progress: the work called `label` has finished `done` of `total` steps."""

    def __call__(self, label: str, done: int, total: int, note: str = "") -> None: ...


@contextmanager
def progress_bars(show: bool | Reporter = True) -> Iterator[Reporter]:
    """Show a bar for each label on stderr, or a line for each tenth in a log file. A `Reporter` is used as it is."""
    if callable(show):
        yield show
        return
    console = Console(stderr=True, quiet=not show, markup=False, highlight=False, emoji=False)
    label_column, note_column = (TextColumn(f"{{task.{x}}}", markup=False) for x in ("description", "fields[note]"))
    columns = label_column, BarColumn(), MofNCompleteColumn(), TimeRemainingColumn(), note_column
    live = bool(show) and (console.is_terminal or console.is_jupyter)
    with Progress(*columns, console=console, disable=not live, refresh_per_second=2) as bars:

        def report(label: str, done: int, total: int, note: str = "") -> None:
            task = next((task for task in bars.tasks if task.description == label), None)
            if not live and (task is None or 10 * done // total > 10 * task.completed // total):
                console.print(f"{label}: {done:,}/{total:,} {note}".rstrip(), soft_wrap=True)
            if task is None:
                bars.add_task(label, total=total, completed=done, note=note)
            else:
                bars.update(task.id, completed=done, note=note)

        yield report
