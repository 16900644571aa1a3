"""DivDis with 16 labels beside ERM, at default settings, on shifts that nobody planted. Needs SMERL_DATA.

python benchmarks/tables/natural_shifts.py [PROBLEM ...] [--seeds 0 1 2]

Both methods see the same source rows. DivDis also sees the target's inputs. A third of the target's rows, at most
1,000, are the pool from which labels are asked for, and the rest are scored.
"""

import argparse
import csv
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import smerl
from smerl.classifiers.data.splitting.splits import split_world
from smerl.classifiers.evaluation.trial import SupervisedTrial, read_trials
from smerl.harness.selection.probes import SelectorSpec
from smerl.runs.folder import RunFolder

DATA = Path(os.environ["SMERL_DATA"])
RULE = SelectorSpec("disagreement", 16)


def divided(path: Path, folder: Path, is_target: Callable[[int, dict[str, str]], bool]) -> dict[str, Any]:
    """Write the table's source and target rows as two files."""
    with path.open(newline="") as file:
        rows = list(csv.DictReader(file))
    paths = {"data": folder / "source.csv", "target": folder / "target.csv"}
    for side, part in paths.items():
        with part.open("w", newline="") as file:
            writer = csv.DictWriter(file, list(rows[0]))
            writer.writeheader()
            writer.writerows(row for number, row in enumerate(rows) if is_target(number, row) == (side == "target"))
    return paths


def problem(name: str, folder: Path) -> dict[str, Any]:
    """The keywords of `smerl.train`. Any other name is a built-in problem."""
    natural = DATA / "natural"
    if name == "churn":
        files = divided(natural / "churn.csv", folder, lambda _, row: row["Geography"] == "Germany")
        return files | {"label": "Exited"}
    if name == "no-shift":
        return divided(natural / "churn.csv", folder, lambda number, _: number % 4 == 0) | {"label": "Exited"}
    if name == "rain":
        tropics = ("Darwin", "Cairns", "Townsville")
        files = divided(natural / "rain.csv", folder, lambda _, row: row["Location"] in tropics)
        return files | {"label": "RainTomorrow", "drop": ["RISK_MM"], "rename": {"NA": ""}}
    if name == "office":
        office = natural / "office"
        return {"data": office / "amazon", "target": office / "webcam", "encoder": "microsoft/resnet-18"}
    if name == "adult":
        files = {"data": DATA / "adult/adult.data", "target": DATA / "adult/adult.test"}
        return files | {"header": False, "label": "c15", "rename": {"<=50K.": "<=50K", ">50K.": ">50K"}}
    return {"data": name}


def trial_of(method: str, keywords: dict[str, Any], seed: int, out: Path) -> SupervisedTrial:
    heads = smerl.train(method, out=out, seed=seed, progress=False, **keywords)
    if "target" not in keywords:
        return read_trials(RunFolder(out).held_out)[1]
    world = split_world(heads.reader().labelled(keywords["target"]), 0)[1]
    return SupervisedTrial.of(heads, world, "target", 1)


def scores(trial: SupervisedTrial) -> np.ndarray:
    """Each candidate's worst-group accuracy where there are groups, and otherwise its accuracy, in percent."""
    scored = trial.score()
    return 100 * scored.overall.get("worst_group_accuracy", scored.each["accuracy"].mean(1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", nargs="*", default=["churn", "rain", "office", "adult", "no-shift"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    arguments = parser.parse_args()
    for name in arguments.problems:
        with tempfile.TemporaryDirectory() as scratch:
            keywords = problem(name, folder := Path(scratch))
            for seed in arguments.seeds:
                [erm] = scores(trial_of("erm", keywords, seed, folder / f"erm-{seed}"))
                trial = trial_of("divdis", keywords, seed, folder / f"divdis-{seed}")
                each, chosen = scores(trial), trial.probe(RULE.budget).select(RULE).chosen
                line = f"{name} seed {seed}: erm {erm:.1f}, divdis {each[chosen]:.1f} (candidate {chosen}"
                print(f"{line} of {each.round(1).tolist()})", flush=True)


if __name__ == "__main__":
    main()
