"""`smerl demo`"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from smerl.cli.arguments import parse
from smerl.cli.printing import print_comparisons, print_summary


@dataclass(frozen=True)
class Arguments:
    """Train SAC and SMERL on a cheetah, and ERM and DivDis on coloured digits; shift, select, and write a report."""

    out: Path = Path("smerl-demo")
    """The folder for the runs and the report."""
    seed: int = 0
    """The training seed."""
    steps: int | None = None
    """Environment steps for each control method. By default, the task's."""


def run(argv: Sequence[str]) -> None:
    given = parse("demo", Arguments, argv)

    from smerl.api.loading import load
    from smerl.cli.demo_runs import demo
    from smerl.harness.report import write_report

    runs = demo(given.out, given.seed, given.steps)
    for method in ("sac", "smerl"):
        print(f"\n{method}, without a shift")
        print_summary(load(runs[method]))
    print_comparisons(write_report(given.out), given.out)
