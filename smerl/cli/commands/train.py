"""`smerl train`"""

from collections.abc import Sequence
from dataclasses import dataclass, field, make_dataclass
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Annotated, Any

import tyro

from smerl import registry
from smerl.cli.arguments import Repeatable, parse, parse_options, parse_shifts, peek, unchecked, with_lists_split
from smerl.cli.printing import print_summary, print_table
from smerl.errors import InputError
from smerl.runs.record import Kind

if TYPE_CHECKING:
    from smerl.classifiers.candidates import Classifiers, SupervisedSummary

USAGE = f"""usage: smerl train METHOD --task ID --out RUN [--seed N] [--steps N] [--device auto] [method flags]
       smerl train METHOD --data LOGS [--task ID] --out RUN [...]
       smerl train METHOD --data NAME_OR_PATH [--label COLUMN] [--group COLUMN] [--target PATH] --out RUN [...]

On a task: {", ".join(registry.ONLINE_METHODS)}.
On logs: {", ".join(registry.OFFLINE_METHODS)}.
On data: {", ".join(registry.SUPERVISED_METHODS)}.
Generators of images: {", ".join(registry.GENERATORS)}.
For a method's flags: smerl train METHOD --help"""


@dataclass(frozen=True, kw_only=True)
class Run:
    out: Path
    """The run's folder. The same command again continues it, and more --steps extend it."""
    seed: int = 0
    """The same seed gives the same run on a CPU."""
    device: str = "auto"
    """auto takes a GPU if there is one; or cpu, cuda, cuda:N."""
    threads: int = 1
    """CPU threads. Running seeds side by side uses cores better."""


@dataclass(frozen=True, kw_only=True)
class OnTask(Run):
    task: str
    """A Gymnasium id, or module:Id. With --help, the defaults shown are this task's."""
    shift: Annotated[Repeatable, tyro.conf.arg(metavar="NAME=LEVEL")] = field(default_factory=list)
    """A shift to train under, as in obstacle=0.2. Several apply at once."""
    shift_option: Annotated[Repeatable, tyro.conf.arg(metavar="NAME.KEY=VALUE")] = field(default_factory=list)
    """Another parameter of a shift, as in obstacle.x=2 or obstacle.drawn_from=0."""


@dataclass(frozen=True, kw_only=True)
class OnData(Run):
    data: Annotated[list[str], tyro.conf.arg(metavar="NAME | PATH [PATH ...]")]
    """A built-in problem; or tables, folders of images or arrays. Several paths make one data set, each a domain."""


@dataclass(frozen=True, kw_only=True)
class OnLogs(Run):
    data: Annotated[str, tyro.conf.arg(metavar="ID | PATH")]
    """A Minari data set, or a D4RL file."""
    task: str | None = None
    """The task that it was logged on, if it does not say. Training never plays it."""
    over: Annotated[Repeatable, tyro.conf.arg(metavar="SETTING=VALUES")] = field(default_factory=list)
    """Values to try, as in beta=1,3. Each combination trains for --steps, and gives candidates."""


def run(argv: Sequence[str]) -> None:
    # Which flags exist depends on the method, and their defaults depend on the problem.
    if not argv or argv[0].startswith("-"):
        if "-h" not in argv and "--help" not in argv:
            raise InputError(f"Name the method first: {', '.join(registry.METHODS)}.")
        print(USAGE)
        return

    from smerl.api.training import plan, train
    from smerl.registry import METHODS

    name, *flags = argv
    method, early = METHODS[name], peek(flags)
    on_data = method.kind is Kind.SUPERVISED or method.kind is Kind.GENERATOR
    if method.kind is Kind.OFFLINE:
        on_logs = OnLogs(data=tyro.MISSING, out=tyro.MISSING)
        parts = {"run": on_logs, "method": unchecked(method.Config(), without_flags=("over",))}
    else:
        if early.task if on_data else early.data:
            plan(name, task=early.task, data=early.data)  # says which of the two the method takes
        parts = _supervised_parts(method, early.data) if on_data else _control_parts(method, early.task)
    kind = make_dataclass("Arguments", [(title, type(part)) for title, part in parts.items()])
    given: Any = parse(f"train {name}", kind, flags, default=kind(**parts), description=method.__doc__)
    settings = {key: value for part in vars(given).values() for key, value in vars(part).items()}
    if method.kind is Kind.GENERATOR:
        train(name, **with_lists_split(settings))
        if (samples := settings["out"] / "samples.png").exists():
            print(f"Look at {samples} before you rely on it.")
    elif method.kind is Kind.SUPERVISED:
        print_heads(train(name, **with_lists_split(settings)))
    elif method.kind is Kind.OFFLINE:
        settings["over"] = {key.replace("-", "_"): own for key, own in parse_shifts(given.run.over).items()}
        print_summary(train(name, **settings))
    else:
        settings["shifts"] = parse_shifts(settings.pop("shift")) or None
        settings["shift_options"] = parse_options(settings.pop("shift_option"))
        print_summary(train(name, **settings))
    print(f"Saved in {settings['out']}.")


def _control_parts(method: Any, task: str) -> dict[str, Any]:
    from smerl.agents.defaults import default_config

    settings = unchecked(default_config(method, task), without_flags=("shifts", "shift_options"))
    return {"run": OnTask(task=tyro.MISSING, out=tyro.MISSING), "method": settings}


def _supervised_parts(method: Any, data: str | None) -> dict[str, Any]:
    from smerl.classifiers.data.request import builtin_named, default_spec
    from smerl.classifiers.defaults import default_config

    builtin = builtin_named(data)
    return {
        "run": OnData(data=tyro.MISSING, out=tyro.MISSING),
        "method": unchecked(method.Config() if method.kind is Kind.GENERATOR else default_config(method, builtin)),
        "rows": unchecked(default_spec(builtin)),
    }


def print_heads(heads: "Classifiers") -> None:
    summary = heads.summary
    assert summary is not None, "only a finished run has one"
    print("Rows: " + ", ".join(f"{count:,} {part}" for part, count in summary.rows.items()) + ".")
    if heads.units:
        errors = {name: heads.units[1] * fmean(own) ** 0.5 for name, own in summary.validation.items()}
        worst = f", and {errors['worst_group_loss']:.4g} in the worst group" if "worst_group_loss" in errors else ""
        print(f"RMSE on validation rows: {errors['loss']:.4g}{worst}. The label's deviation is {heads.units[1]:.4g}.")
    else:
        _print_classes(heads, summary)
    print(f"These weights are from step {summary.step:,}, by the rule {heads.preparation.config.checkpoint}.")
    if summary.disagreement is not None:
        print(f"The heads disagree on {summary.disagreement:.0%} of the target rows. Choose one with smerl select.")
    for note in summary.notes:
        print(f"Note: {note}")


def _print_classes(heads: "Classifiers", summary: "SupervisedSummary") -> None:
    counts = [f"{name} ({count:,})" for name, count in zip(heads.names, summary.class_rows, strict=True)]
    print(f"Classes: {', '.join(counts[:12])}{', …' if len(counts) > 12 else ''}.")
    columns = {name.replace("_", " "): own for name, own in summary.validation.items() if name != "loss"}
    lines = [
        [f"{head} {heads.titles[head]}".strip(), *(f"{own[head]:.1%}" for own in columns.values())]
        for head in range(len(heads))
    ]
    print_table([["on validation rows, head", *columns], *lines])
