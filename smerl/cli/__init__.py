"""The `smerl` command. A command's module is imported only when it runs, so `--help` needs no torch."""

import codecs
import io
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.metadata import version
from pathlib import Path

from smerl.errors import InputError, TrainingDiverged, unknown
from smerl.imports import search_in

COMMANDS = {
    "demo": ("demo:run", "Train, shift, select and report, on a quadruped and on digits."),
    "list": ("list:run", "List the methods, tasks, data sets, shifts, selectors and detectors."),
    "train": ("train:run", "Train a method on a task, on logged episodes or on labelled data."),
    "evaluate": ("results:evaluate", "Select and score runs across shift levels, and write a report."),
    "stress": ("results:stress", "Find the level of each shift, and the mildest combination, that breaks policies."),
    "select": ("select:run", "Choose one of a run's candidates on a few episodes or labels."),
    "predict": ("trained_runs:predict", "Write a classifier's predictions to a CSV file."),
    "diagnose": ("diagnose:run", "Check data for distribution shift and leakage before training."),
    "run": ("results:run", "Run a study of many methods and seeds, here or on a Ray cluster."),
    "report": ("results:report", "Rebuild or merge reports, and export their tables and figures."),
    "collect": ("trained_runs:collect", "Log a run's episodes as a Minari data set, for offline methods."),
    "render": ("trained_runs:render", "Write a video of a run's policies side by side."),
    "export": ("trained_runs:export", "Write a policy or a classifier as ONNX."),
    "invert": ("trained_runs:invert", "Reconstruct, restore or edit images with a trained generator."),
}
"""Each command's function in `smerl.cli.commands`, and its purpose."""

USAGE = "\n".join(
    [
        "usage: smerl COMMAND [options]\n",
        "Train diverse solutions, shift the world, and select the one that works on a small budget.\n",
        *(f"  {name:<10}{purpose}" for name, (_, purpose) in COMMANDS.items()),
        "\nFor a command's options: smerl COMMAND --help",
    ]
)

_PLAIN_SIGNS = {"−": "-", "–": "-", "±": "+/-", "×": "x", "…": "...", "≤": "<=", "≥": ">=", "∞": "inf", "²": "^2"}


def _spell_plainly(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    signs = error.object[error.start : error.end]
    return "".join(_PLAIN_SIGNS.get(sign) or sign.encode("unicode_escape").decode() for sign in signs), error.end


def _survive_narrow_encodings() -> None:
    """On a Windows-1252 or ASCII console, a sign that it lacks is spelt out, or else escaped."""
    codecs.register_error("smerl-plain", _spell_plainly)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="smerl-plain")


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command in `argv`, by default the program's arguments, and return the exit status.

    The status is 2 on bad input, 1 if training diverges or a file cannot be written, and 130 on Ctrl-C.
    """
    _survive_narrow_encodings()
    command, *rest = (sys.argv[1:] if argv is None else argv) or ["--help"]
    try:
        if command in ("-h", "--help", "--help-all"):
            print(USAGE)
        elif command == "--version":
            print(f"smerl {version('smerl')}")
        elif command in COMMANDS:
            search_in(Path.cwd())
            module, function = COMMANDS[command][0].split(":")
            getattr(import_module(f"smerl.cli.commands.{module}"), function)(rest)
        else:
            raise unknown("command", command, COMMANDS)
    except (InputError, TrainingDiverged, OSError) as error:
        print(f"smerl: {error}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        print("\nsmerl: Interrupted. Run the same command to continue.", file=sys.stderr)
        return 130
    return 0
