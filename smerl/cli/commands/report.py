"""`smerl report`"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import tyro

from smerl.cli.arguments import Flag, parse
from smerl.cli.printing import print_comparisons
from smerl.errors import InputError


@dataclass(frozen=True)
class Arguments:
    """Rebuild DIR/report.html from the results saved in DIR, or merge several folders. Nothing is run again."""

    folders: Annotated[tyro.conf.Positional[list[Path]], tyro.conf.arg(metavar="DIR [DIR ...]")]
    """Folders that hold results.csv."""
    out: Annotated[Path | None, tyro.conf.arg(metavar="DIR")] = None
    """A new folder for the merged results and their report. Several folders need one."""
    export: Flag = False
    """Also write every table as Markdown and LaTeX, and every figure as SVG, into export/ beside the report."""


def run(argv: Sequence[str]) -> None:
    given = parse("report", Arguments, argv)
    if not given.folders:
        raise InputError("Name a folder that holds results.csv.")
    if len(given.folders) > 1 and not given.out:
        raise InputError("Merging several folders needs --out DIR, a new folder for the result.")

    from smerl.harness.merging import merge_folders
    from smerl.harness.report import write_report
    from smerl.harness.report.export import EXPORT

    folder = given.out or given.folders[0]
    if {path.resolve() for path in given.folders} != {folder.resolve()}:
        merge_folders(given.folders, folder)
    print_comparisons(write_report(folder, given.export), folder)
    if given.export:
        print(f"Tables and figures: {(folder / EXPORT).resolve()}")
