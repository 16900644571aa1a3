"""`smerl train`"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

import tyro

from smerl.cli.arguments import Modules, Repeatable, ShiftArguments, api_keywords
from smerl.cli.parsing import parse_configs, peek
from smerl.cli.printing import print_classifiers, print_names, print_offline_summary, print_summary
from smerl.errors import InputError
from smerl.harness.shift_requests import parse_shifts
from smerl.registry import METHODS
from smerl.runs.record import Kind
from smerl.settings import SettingGroup, names_of

USAGE = """usage: smerl train METHOD --task ID --out RUN                     (control)
       smerl train METHOD --data LOGS --out RUN                   (offline RL)
       smerl train METHOD --data PATH [--label COLUMN] --out RUN  (the others)

METHOD is one of those below, or a class of your own as module:Name.
For what each does: smerl list methods
For a method's options: smerl train METHOD --help
"""


@dataclass(frozen=True, kw_only=True)
class RunArguments(SettingGroup, title="run", everyday=["out", "seed", "device"]):
    out: Path
    """Save the run in this folder. The same command again resumes it, and more --steps extend it."""
    seed: int = 0
    """Seed the training. On a CPU, the same seed gives the same run."""
    device: str = "auto"
    """Train on cpu, cuda or cuda:N. With auto, a GPU is used only for work that is large enough to gain."""
    threads: int | None = None
    """Use this many CPU cores. By default, all work that gives the same result on any number uses them all."""


@dataclass(frozen=True, kw_only=True)
class OnTask(ShiftArguments, RunArguments, title="run", everyday=["task"]):
    task: str
    """Train on this Gymnasium task, given as Id or module:Id. Put it beside --help to see the task's defaults."""


@dataclass(frozen=True, kw_only=True)
class OnData(RunArguments, title="run", everyday=["data"]):
    data: Annotated[list[str], tyro.conf.arg(metavar="NAME | PATH [...]")]
    """Train on a built-in problem, or on tables, image folders or arrays. With several paths, each is a domain."""
    allow: Modules = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class OnLogs(RunArguments, title="run", everyday=["data", "task", "over"]):
    data: Annotated[str, tyro.conf.arg(metavar="ID | PATH")]
    """Train on this Minari data set or D4RL file."""
    task: str | None = None
    """Name the task on which the data was logged, if the data does not. Training never interacts with it."""
    over: Annotated[Repeatable, tyro.conf.arg(metavar="SETTING=VALUES")] = field(default_factory=list)
    """Try several values of a setting, as in beta=1,3. Each combination trains in full, and adds candidates."""


_FRONTENDS: dict[Kind, tuple[type, Callable[[Any], None]]] = {
    Kind.ONLINE: (OnTask, print_summary),
    Kind.OFFLINE: (OnLogs, print_offline_summary),
    Kind.SUPERVISED: (OnData, print_classifiers),
    Kind.GENERATOR: (OnData, lambda generator: None),
}
"""For each kind of run, the flags that name its problem, and the function that prints its result."""


def run(argv: Sequence[str]) -> None:
    if not argv or argv[0].startswith("-"):
        if not {"-h", "--help", "--help-all"} & set(argv):
            raise InputError(f"Name the method first: {', '.join(METHODS)}.")
        print(USAGE)
        return print_names(METHODS.families)

    from smerl.api.kinds import kind_of_method
    from smerl.api.training import plan, train
    from smerl.runs.folder import RunFolder

    # Which flags exist depends on the method, and their defaults depend on the problem.
    name, *flags = argv
    method = METHODS[name]
    problem = vars(peek(flags))
    arguments_class, print_result = _FRONTENDS[method.kind]
    if any(value and flag not in names_of(arguments_class) for flag, value in problem.items()):
        plan(name, **problem)  # its error says whether the method takes a task or data
    configs = [(name, config) for config in (arguments_class, *kind_of_method(name).default_configs(method, **problem))]
    needed = [flag for need in getattr(method, "needs", ()) for flag in re.findall(r"--(\w+)", need.value)]
    settings = api_keywords(
        parse_configs(
            f"train {name}", method.__doc__, configs, flags, without=["shifts", "shift_options"], everyday=needed
        )
    )
    typed = {word.partition("=")[0].lstrip("-").replace("-", "_").removeprefix("no_") for word in flags}
    for setting in names_of(method.Config):  # one that was left out stays open, for a run that is continued
        if setting not in typed and settings.get(setting) == getattr(configs[1][1], setting, None):
            settings.pop(setting, None)
    if "over" in names_of(arguments_class):
        settings["over"] = {key.replace("-", "_"): values for key, values in parse_shifts(settings["over"]).items()}
    print_result(train(name, **settings))
    if (samples := RunFolder(settings["out"]).samples).exists():
        print(f"Look at {samples} before you rely on it.")
    print(f"Saved in {settings['out']}.")
