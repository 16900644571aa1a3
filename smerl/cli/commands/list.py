"""`smerl list`"""

from collections.abc import Sequence
from dataclasses import dataclass

from smerl.cli.arguments import parse
from smerl.cli.printing import print_table


@dataclass(frozen=True)
class Arguments:
    """List the methods, the tasks and data sets with their shifts, and the selectors."""


def _purpose(thing: object) -> str:
    return (thing.__doc__ or "").partition("\n")[0]


def run(argv: Sequence[str]) -> None:
    parse("list", Arguments, argv)

    from smerl import registry
    from smerl.classifiers.data.builtin.problems import BUILTIN
    from smerl.classifiers.detection.outliers import OUTLIERS
    from smerl.classifiers.detection.registry import DETECTORS
    from smerl.classifiers.shifts.attacks import ATTACKS
    from smerl.classifiers.shifts.corruptions import OF_IMAGES, OF_TABLES
    from smerl.classifiers.shifts.stresses import LABEL_SHIFT
    from smerl.envs.making import make_env, task_spec
    from smerl.envs.sweeps.choosing import SWEEPS, offered_sweeps
    from smerl.envs.tasks import TASKS
    from smerl.harness import LABEL_SELECTORS, SELECTORS
    from smerl.registry import METHODS

    levels = [
        [
            task if place == 0 else "",
            name,
            "yes" if name in defaults else "",
            sweep.unit,
            ", ".join(f"{level:g}" for level in sweep.levels),
        ]
        for task, defaults in SWEEPS.items()
        for place, (name, sweep) in enumerate(offered_sweeps(make_env(task)).items())
    ]
    tasks = [[task, _purpose(TASKS[task_spec(task).kwargs["task"]])] for task in SWEEPS]
    data = [
        [name, ", ".join(own.shifts or own.flags.get("hold_out", ())), _purpose(own.make)]
        for name, own in BUILTIN.items()
    ]
    for table in (
        [["control method", ""], *([name, _purpose(METHODS[name])] for name in registry.ONLINE_METHODS)],
        [["offline method", ""], *([name, _purpose(METHODS[name])] for name in registry.OFFLINE_METHODS)],
        [["task", ""], *tasks, ["Id or module:Id", "Any Gymnasium environment with continuous actions."]],
        [["task", "shift", "by default", "level", "default levels"], *levels],
        [["selector of policies", ""], *([name, _purpose(kind)] for name, kind in SELECTORS.items())],
        [["supervised method", ""], *([name, _purpose(METHODS[name])] for name in registry.SUPERVISED_METHODS)],
        [["generator", ""], *([name, _purpose(METHODS[name])] for name in registry.GENERATORS)],
        [["data", "shifts", ""], *data, ["PATH", "", "A table, a folder of images, or arrays."]],
        [
            ["inputs", "corruptions, at severities 1 to 5"],
            ["images", ", ".join(OF_IMAGES)],
            ["tables", ", ".join(OF_TABLES)],
        ],
        [["shift of the classes", ""], [LABEL_SHIFT, "The class mix tilts by this ratio. It scores prior correction."]],
        [["attack", ""], *([name, _purpose(kind)] for name, kind in ATTACKS.items())],
        [["detector", ""], *([name, _purpose(kind)] for name, kind in DETECTORS.items())],
        [["outliers", ""], *([name, _purpose(make)] for name, make in OUTLIERS.items())],
        [["selector of heads", ""], *([name, _purpose(kind)] for name, kind in LABEL_SELECTORS.items())],
    ):
        print_table(table, numbers=False)
        print()
