"""Wall time until SAC's return on HalfCheetahGoal stays above -100, beside its peers. Use an idle machine.

Each race has a fresh process, and is evaluated off the clock every 5,000 steps. "Stays" means five evaluations in a
row, and the time is that of the first of them.
"""

from pathlib import Path
from statistics import median_high
from typing import Any, Literal

import tyro
from contestants import SB3_DEFAULTS, Settings, complete, learning_curve
from measuring import CORES, RESULTS, Table, call

GOAL, EVERY, IN_A_ROW = -100.0, 5_000, 5
Entry = Literal["smerl", "sbx", "sbx-without-reward", "sb3-defaults"]
ENTRIES: dict[Entry, tuple[str, Settings]] = {
    "smerl": ("smerl", {}),
    "sbx": ("sbx", {}),
    "sbx-without-reward": ("sbx", {"critic_sees_reward": False}),
    "sb3-defaults": ("sb3", SB3_DEFAULTS),
}
Curve = list[dict[str, Any]]


def arrival(curve: Curve) -> dict[str, Any] | None:
    above = [float(point["return"]) > GOAL for point in curve]
    return next((point for at, point in enumerate(curve) if sum(above[at : at + IN_A_ROW]) == IN_A_ROW), None)


def race(contestant: str, settings: Settings, seed: int, limit: int) -> Curve:
    def is_over(curve: Curve) -> bool:
        return bool(arrival(curve)) or (curve[-1]["steps"] >= limit and curve[-1]["return"] <= GOAL)

    return learning_curve(contestant, settings, seed, EVERY, is_over)


def summarise(table: Table) -> None:
    """A race that did not arrive counts as the slowest, with the time at which it was given up."""
    medians = {}
    for name in dict.fromkeys(row["contestant"] for row in table.rows()):
        ends = []
        for seed in dict.fromkeys(row["seed"] for row in table.rows(contestant=name)):
            curve = table.rows(contestant=name, seed=seed)
            end, bound = arrival(curve) or curve[-1], "" if arrival(curve) else "over "
            ends.append((bound, float(end["seconds"])))
            print(f"{name} seed {seed}: {bound}{int(end['steps']):,} steps, {end['seconds']} s")
        medians[name] = median_high(ends)
    for name, (bound, seconds) in medians.items():
        ratio = f", {bound}{seconds / medians['smerl'][1]:.2f}× ours" if "smerl" in medians else ""
        print(f"{name}: median {bound}{seconds} s{ratio}")


def main(
    entries: tuple[Entry, ...] = ("smerl", "sbx"),
    seeds: tuple[int, ...] = (100, 101, 102, 103, 104),
    limit: int = 200_000,
    peer_cores: int = 1,
    out: Path = RESULTS,
) -> None:
    """Run the races that the table lacks, and print the ratios.

    Args:
        entries: Who races. SBX has our settings. A race of `sb3-defaults` takes most of an hour.
        seeds: Each entry races once with each.
        limit: The steps after which a race is given up.
        peer_cores: The cores that a peer gets. `updates.py` shows on how many it is fastest: for SBX here, one.
        out: The folder of the table.
    """
    table = Table(out / "time_to_goal.csv")
    for seed in seeds:
        for name in entries:
            if not table.rows(contestant=name, seed=seed):
                contestant, changes = ENTRIES[name]
                cores = CORES if contestant == "smerl" else CORES[:peer_cores]
                curve = call("time_to_goal.race", contestant, complete(changes), seed, limit, cores=cores)
                table.add(*({"contestant": name, "cores": len(cores), "seed": seed} | point for point in curve))
    summarise(table)


if __name__ == "__main__":
    tyro.cli(main)
