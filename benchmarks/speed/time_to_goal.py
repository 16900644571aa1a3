"""Wall time until HalfCheetahGoal's evaluation return stays above -100, beside Stable-Baselines3.

Every contestant trains on one thread and is evaluated, off the clock, on the same 10 episodes every 5,000
steps. "Stays" means five evaluations in a row, and the time is that of the first of them. Learning curves
are saved in results/, and a race that is there is not run again.

The ratios do not depend on what else ran during the races: at the end every contestant is timed in turn, at
each thread count, and is credited with the steps it needed at its best speed.
"""

import csv
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median_high
from typing import NamedTuple

import numpy as np
from contestants import TASK, Contestant, Ours, sb3_default, sb3_with_our_settings, seconds_for

from smerl.agents.evaluation.rollouts import play, returns_of

GOAL, EVERY, IN_A_ROW = -100.0, 5_000, 5
CURVES = Path(__file__).parents[1] / "results" / "time_to_goal.csv"


class Entry(NamedTuple):
    build: Callable[[int], Contestant]
    seeds: range
    limit: float  # seconds
    timed_steps: int


class Point(NamedTuple):
    steps: int
    seconds: float
    value: float


ENTRIES = {
    "sb3-default": Entry(sb3_default, range(100, 101), 45 * 60, 200),
    "sb3-our-settings": Entry(sb3_with_our_settings, range(100, 103), 120, 3200),
    "smerl-critics-without-reward": Entry(partial(Ours, critic_sees_reward=False), range(100, 103), 45, 8000),
    "smerl": Entry(Ours, range(100, 105), 5 * 60, 8000),
}


def arrival(curve: list[Point]) -> Point | None:
    stays = (i for i in range(len(curve) - IN_A_ROW + 1) if min(p.value for p in curve[i : i + IN_A_ROW]) > GOAL)
    return next((curve[i] for i in stays), None)


def race(contestant: Contestant, limit: float) -> list[Point]:
    curve: list[Point] = []
    seconds = 0.0
    while not arrival(curve) and (seconds < limit or curve[-1].value > GOAL):
        seconds += seconds_for(contestant, EVERY)
        episodes = play(TASK, (), lambda seen, _: contestant.act(seen), 1, range(10**6, 10**6 + 10))
        curve.append(Point(EVERY * (len(curve) + 1), round(seconds, 1), round(returns_of(episodes).mean(), 1)))
    return curve


def curves() -> dict[tuple[str, int], list[Point]]:
    found: dict[tuple[str, int], list[Point]] = {}
    with CURVES.open("a+", newline="") as file:
        file.seek(0)
        for name, seed, steps, seconds, value in list(csv.reader(file))[1:]:
            found.setdefault((name, int(seed)), []).append(Point(int(steps), float(seconds), float(value)))
        writer = csv.writer(file, lineterminator="\n")
        if file.tell() == 0:
            writer.writerow(["contestant", "seed", "steps", "seconds", "return"])
        for name, entry in ENTRIES.items():
            for seed in (seed for seed in entry.seeds if (name, seed) not in found):
                found[name, seed] = race(entry.build(seed), entry.limit)
                writer.writerows([name, seed, *point] for point in found[name, seed])
                file.flush()
    return found


def best_speed(entry: Entry) -> float:
    contestant = entry.build(0)
    contestant.train(entry.timed_steps)
    counts = [n for n in (1, 2, 4, 8) if n <= (os.cpu_count() or 1)]
    seconds = [[seconds_for(contestant, entry.timed_steps, n) for n in counts] for _ in range(3)]
    return entry.timed_steps / np.median(seconds, axis=0).min()


def main() -> None:
    found, medians = curves(), {}
    for name, entry in ENTRIES.items():
        speed = best_speed(entry)
        ends = [(arrival(found[name, seed]), found[name, seed][-1]) for seed in entry.seeds]
        print(f"{name}: {speed:.0f} steps/s at its best")
        for seed, (arrived, last) in zip(entry.seeds, ends, strict=True):
            end, sign = arrived or last, "" if arrived else "more than "
            print(f"  seed {seed}: {sign}{end.steps} steps, {end.seconds} s as run, {end.steps / speed:.0f} s at best")
        steps = median_high((arrived or last).steps for arrived, last in ends)
        medians[name] = steps / speed, all(arrived for arrived, _ in ends)
    peer_seconds, peer_arrived = medians["sb3-default"]
    for name, (seconds, arrived) in medians.items():
        if arrived:
            ratio = f"{'' if peer_arrived else 'more than '}{peer_seconds / seconds:.0f}×"
            print(f"{name}: median {seconds:.0f} s, {ratio} sooner than sb3-default")
        else:
            print(f"{name}: not every seed arrived; the median is at least {seconds:.0f} s")


if __name__ == "__main__":
    main()
