"""`smerl select`"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import tyro

from smerl.cli.arguments import Flag, WorldArguments, parse
from smerl.cli.printing import print_table
from smerl.errors import InputError
from smerl.runs.files import read_json
from smerl.runs.folder import RunFolder
from smerl.runs.record import Kind

MOST_LISTED = 12


@dataclass(frozen=True, kw_only=True)
class Arguments(WorldArguments):
    """Choose one of a run's candidates for one world: where --data is from, or where every --shift holds at once."""

    runs: Annotated[tyro.conf.Positional[list[Path]], tyro.conf.arg(metavar="RUN [RUN ...]")]
    """The run to choose from, or several of classifiers; or, with --task, a folder of SB3 zips, or module:Name."""
    out: Path
    """The folder for the chosen candidate, itself a run."""
    data: str | None = None
    """Rows from where the classifier will be used. If they have no labels, you are asked for a few."""
    head: int | None = None
    """Take this head, having looked at the report, and spend no labels."""
    minimum: float | None = None
    """The return below which a policy does not work: by default, 3/4 of the way from random to unshifted. For a
    classifier it is an accuracy from 0 to 1: by default, halfway from a guess to the validation accuracy."""
    cut_short: Flag = False
    """End probe episodes that are clearly lost."""
    by_hand: Flag = False
    """Run the episodes yourself, on a real robot, and type in their returns."""

    @property
    def run(self) -> Path:
        if not self.runs:
            raise InputError("Name the run to choose from.")
        return self.runs[0]


def ask_for_return(candidate: int, tried: int) -> float:
    while True:
        try:
            typed = input(f"Run candidate {candidate} (its episode {tried + 1}) and type the return: ")
            if math.isfinite(value := float(typed.replace("−", "-"))):
                return value
        except EOFError:
            raise InputError("The input ended. Your answers are saved, and the same command continues.") from None
        except ValueError:
            pass
        print("That is not a number. Write it like -72.5, with no comma.")


def run(argv: Sequence[str]) -> None:
    given = parse("select", Arguments, argv)

    from smerl.agents.external.policies import is_external
    from smerl.runs.opening import open_record

    supervised = not is_external(given.run) and open_record(given.run, given.allow).kind is Kind.SUPERVISED
    for_policies = given.by_hand or given.cut_short or given.task or given.shift_option
    for_heads = given.data is not None or given.head is not None or given.reading.given()
    if supervised and for_policies:
        raise InputError(
            f"{given.run} holds classifiers. --by-hand, --cut-short, --task and --shift-option are for policies."
        )
    if not supervised and for_heads:
        raise InputError(f"{given.run} holds policies. --data, its options and --head are not for them.")
    if not supervised and given.runs[1:]:
        raise InputError(f"{given.run} holds policies, and those are chosen from one run at a time.")
    (_select_head if supervised else _select_policy)(given)


def _select_policy(given: Arguments) -> None:
    from smerl.agents.evaluation.selection import select_run

    keywords = {name: value for name, value in given.keywords().items() if name != "data_options"}
    by_hand = ask_for_return if given.by_hand else None
    evidence = select_run(
        given.run, out=given.out, minimum=given.minimum, by_hand=by_hand, cut_short=given.cut_short, **keywords
    ).evidence
    lines = [[str(i), str(len(own)), f"{evidence.means[i]:.1f}"] for i, own in enumerate(evidence.outcomes)]
    print_table([["candidate", "episodes", "mean return"], *lines])
    print(evidence)
    if (folder := RunFolder(given.out)).weights.exists():
        print(f"Saved candidate {evidence.chosen} in {given.out}.")
    for note in read_json(folder.selection).get("candidates", [])[evidence.chosen :][:1]:
        print(note)


def _select_head(given: Arguments) -> None:
    from smerl.classifiers.evaluation.pool import CandidatePool
    from smerl.classifiers.evaluation.selection import Waiting, select_run
    from smerl.classifiers.loading import WITHOUT_DEFAULT

    unused = "task", "shift_options", "unpickle", "allow"
    keywords = {name: value for name, value in given.keywords().items() if name not in unused}
    pool, notes = CandidatePool(given.runs, given.allow), list[str]()
    if pool.default is None and pool.members[0].record.method == "divdis":
        notes.append(WITHOUT_DEFAULT["divdis"])
    choice = select_run(
        pool, out=given.out, data=given.data, head=given.head, minimum=given.minimum, notes=notes, **keywords
    )
    for note in notes:
        print(f"Note: {note}")
    if isinstance(choice, Waiting):
        classes = ", ".join(choice.classes[:20]) + (", …" if len(choice.classes) > 20 else "")
        print(
            f"{choice.blank} rows in {choice.path} need a label. Fill in the column {choice.column!r} with: {classes}"
        )
        print("Delete any row that you cannot label. Then run this command again.")
        return
    titles = pool.names if pool.members[1:] else pool.first.titles
    names = [f"{index} ({title})" if title else str(index) for index, title in enumerate(titles)]
    if given.head is None:
        outcomes = choice.evidence.outcomes
        best = sorted(range(len(outcomes)), key=lambda i: (i != choice.index, -sum(outcomes[i])))[:MOST_LISTED]
        lines = [[names[i], f"{sum(outcomes[i]):.0f} of {len(outcomes[i])}"] for i in sorted(best)]
        print_table([["candidate" if len(best) == len(names) else f"the best of {len(names):,}", "right"], *lines])
        print(choice.evidence)
    print(f"Saved candidate {names[choice.index]} in {given.out}.")
