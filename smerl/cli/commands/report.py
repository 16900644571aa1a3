"""`smerl report`"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import tyro

from smerl.cli.arguments import Flag
from smerl.cli.parsing import parse
from smerl.cli.printing import print_comparisons
from smerl.errors import InputError


@dataclass(frozen=True)
class Arguments:
    """Rebuild DIR/report.html from the results saved in DIR, or merge several folders. Nothing is run again."""

    folders: Annotated[tyro.conf.Positional[list[Path]], tyro.conf.arg(metavar="DIR [DIR ...]")]
    """Report on these folders, each of which holds a results.csv."""
    out: Annotated[Path | None, tyro.conf.arg(metavar="DIR")] = None
    """Write the merged results and their report to this new folder. It is required with several folders."""
    export: Flag = False
    """Also write every table as Markdown and LaTeX, and every figure as SVG, into export/ beside the report."""


def run(argv: Sequence[str]) -> None:
    arguments = parse("report", Arguments, argv)
    if not arguments.folders:
        raise InputError("Name a folder that holds results.csv.")
    if len(arguments.folders) > 1 and not arguments.out:
        raise InputError("Merging several folders needs --out DIR, a new folder for the result.")

    from smerl.harness.merging import merge_folders
    from smerl.harness.report import write_report
    from smerl.harness.report.export import EXPORT

    folder = arguments.out or arguments.folders[0]
    if {path.resolve() for path in arguments.folders} != {folder.resolve()}:
        merge_folders(arguments.folders, folder)
    print_comparisons(write_report(folder, arguments.export), folder)
    if arguments.export:
        print(f"Tables and figures: {(folder / EXPORT).resolve()}")
