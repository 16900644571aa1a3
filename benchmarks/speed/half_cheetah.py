"""Our SAC beside Stable-Baselines3's on Gymnasium's own HalfCheetah-v5, each at its defaults for 30 minutes.

Each trains on one thread, and its clock is its CPU time: the wall time that it would take on an idle machine.
Evaluation is off the clock. Curves are saved in results/, and a contestant whose curve is there does not run again.
"""

import csv
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Literal, NamedTuple

import torch
import tyro
from contestants import Contestant, Ours, sb3_default

from smerl.agents.config import AgentConfig
from smerl.agents.evaluation.rollouts import play, returns_of

TASK, SEED, MINUTES, EPISODES = "HalfCheetah-v5", 100, 30, 5
CURVES = Path(__file__).parents[1] / "results" / "half_cheetah.csv"
CONTESTANTS: dict[str, Callable[[], Contestant]] = {
    "smerl": lambda: Ours(SEED, AgentConfig(), task=TASK),
    "sb3": lambda: sb3_default(SEED, task=TASK),
}
AT_STEPS = (25_000, 50_000, 100_000)
"""Evaluated at these steps too, to compare the two at equal steps."""


class Point(NamedTuple):
    steps: int
    seconds: float
    value: float


def race(contestant: Contestant) -> Iterator[Point]:
    torch.set_num_threads(1)
    steps, seconds = 0, 0.0
    while seconds < 60 * MINUTES:
        start, minute = time.process_time(), seconds // 60
        contestant.train(200)
        steps, seconds = steps + 200, seconds + time.process_time() - start
        if seconds // 60 > minute or steps in AT_STEPS:
            episodes = play(TASK, (), lambda seen, _: contestant.act(seen), 1, range(10**6, 10**6 + EPISODES))
            yield Point(steps, round(seconds, 1), round(returns_of(episodes).mean(), 1))


def saved() -> dict[str, list[Point]]:
    curves: dict[str, list[Point]] = {}
    for name, steps, seconds, value in list(csv.reader(CURVES.read_text().splitlines()))[1:] if CURVES.exists() else ():
        curves.setdefault(name, []).append(Point(int(steps), float(seconds), float(value)))
    return curves


def save(curves: dict[str, list[Point]]) -> None:
    with CURVES.open("w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["contestant", "steps", "seconds", "return"])
        writer.writerows([name, *point] for name, curve in curves.items() for point in curve)


def main(only: Literal["smerl", "sb3"] | None = None) -> None:
    for name in [only] if only else CONTESTANTS:
        if name not in saved():
            curve = list(race(CONTESTANTS[name]()))
            save(saved() | {name: curve})
    curves = saved()
    for name, curve in curves.items():
        by_time = {minutes: next(p for p in curve if p.seconds >= 60 * minutes) for minutes in (1, 5, 10, 20, MINUTES)}
        print(f"{name}: {curve[-1].steps:,} steps")
        print("  " + ", ".join(f"{point.value:.0f} at {minutes} min" for minutes, point in by_time.items()))
        print("  " + ", ".join(f"{p.value:.0f} at {p.steps:,} steps" for p in curve if p.steps in AT_STEPS))
    if curves.keys() == CONTESTANTS.keys():
        best = max(curves["sb3"], key=lambda point: point.value)
        if ours := next((point for point in curves["smerl"] if point.value >= best.value), None):
            print(f"smerl passes SB3's best return {best.seconds / ours.seconds:.0f}× sooner, at {ours.steps:,} steps")


if __name__ == "__main__":
    tyro.cli(main)
