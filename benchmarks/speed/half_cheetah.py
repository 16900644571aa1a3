"""Our SAC beside Stable-Baselines3's on Gymnasium's HalfCheetah-v5, each at its defaults, on one core for 30 minutes.

Evaluation is off the clock. Use an idle machine.
"""

from pathlib import Path

import tyro
from contestants import SB3_DEFAULTS, Settings, complete, learning_curve
from measuring import CORES, RESULTS, Table, call

TASK, SEED = "HalfCheetah-v5", 100
ENTRIES = {"smerl": ({}, 25_000), "sb3": (SB3_DEFAULTS, 5_000)}
"""Each contestant's settings, and the steps between its evaluations."""


def race(contestant: str, settings: Settings, every: int, minutes: float) -> list[dict[str, float]]:
    return learning_curve(contestant, settings, SEED, every, lambda curve: curve[-1]["seconds"] >= 60 * minutes, TASK)


def main(minutes: float = 30, out: Path = RESULTS) -> None:
    """Run the races that the table in `out` lacks, and print the ratio."""
    table = Table(out / "half_cheetah.csv")
    for name, (changes, every) in ENTRIES.items():
        if not table.rows(contestant=name):
            curve = call("half_cheetah.race", name, complete(changes, TASK), every, minutes, cores=CORES[:1])
            table.add(*({"contestant": name} | point for point in curve))
        print(name, "ends with", table.rows(contestant=name)[-1])
    best = max(table.rows(contestant="sb3"), key=lambda row: float(row["return"]))
    for row in table.rows(contestant="smerl"):
        if float(row["return"]) >= float(best["return"]):
            print(f"smerl passes SB3's best return {float(best['seconds']) / float(row['seconds']):.0f}× sooner.")
            break


if __name__ == "__main__":
    tyro.cli(main)
