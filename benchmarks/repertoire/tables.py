"""The tables of docs/results/repertoire.md on `repertoire`, from the rows that `study.py` has saved so far."""

from collections import defaultdict
from pathlib import Path
from statistics import fmean

import numpy as np
import tyro
from rows import RESULTS, print_table, saved
from scoring import KEPT_OUT, PAPERS_SHIFTS

from smerl.harness.report.statistics import estimate, mean

OURS, SAC = ("repertoire", "10"), ("sac", "0")
SMERL, LATENT = ("smerl", "10"), ("sac-latent", "10")
TITLES = {
    SAC: "`sac`",
    LATENT: "`sac-latent`",
    SMERL: "`smerl`",
    ("restarts", "10"): "`restarts`",
    ("generalist", "0"): "generalist with a history",
    ("repertoire", "0"): "best single learner, no episodes",
    ("unrehearsed", "10"): "`repertoire --rehearse none`",
    ("repertoire", "3"): "`repertoire`, 3 episodes",
    OURS: "`repertoire`, 10 episodes",
}
GROUPS = {
    "unshifted": lambda shift: shift == "none",
    "dead legs": lambda shift: shift.startswith("dead-leg"),
    "rehearsed": lambda shift: shift not in ("none", *KEPT_OUT),
    "kept out": lambda shift: shift in KEPT_OUT,
}


def by_seed(
    rows: list[dict[str, str]], series: tuple[str, str], group: str, metric: str = "return"
) -> dict[str, float]:
    """Return each seed's mean over the worlds of a `group`. A seed that lacks some of them is left out."""
    belongs = GROUPS.get(group, lambda shift: shift == group)
    in_group, values = [row for row in rows if belongs(row["shift"]) and row[metric]], defaultdict(list)
    for row in in_group:
        if (row["method"], row["budget"]) == series:
            values[row["seed"]].append(float(row[metric]))
    worlds = len({(row["shift"], row["level"]) for row in in_group})
    return {seed: fmean(scores) for seed, scores in values.items() if len(scores) == worlds}


def won_back(rows: list[dict[str, str]], series: tuple[str, str], group: str) -> float | None:
    """Return the share of what SAC loses to the shifts of a `group` that `series` gets back, on the seeds of both."""
    ours, sac, unshifted = by_seed(rows, series, group), by_seed(rows, SAC, group), by_seed(rows, SAC, "unshifted")
    seeds = ours.keys() & sac.keys()
    return sum(ours[s] - sac[s] for s in seeds) / sum(unshifted[s] - sac[s] for s in seeds) if seeds else None


def leads(rows: list[dict[str, str]], rival: tuple[str, str], group: str) -> list[float]:
    """Return our lead on each seed, where random actions score 0 and SAC 1, both unshifted."""
    ours, theirs = by_seed(rows, OURS, group), by_seed(rows, rival, group)
    top, bottom = (by_seed(rows, series, "unshifted").values() for series in (SAC, ("random", "0")))
    return [(ours[s] - theirs[s]) / (fmean(top) - fmean(bottom)) for s in ours.keys() & theirs.keys()] if top else []


def percent(share: float | None) -> str:
    return "" if share is None else f"{share:.0%}"


def robot_table(robot: str, rows: list[dict[str, str]], costs: list[dict[str, str]]) -> list[list[str]]:
    groups = [group for group in GROUPS if by_seed(rows, OURS, group)]
    if by_seed(rows, OURS, "rehearsed") == by_seed(rows, OURS, "dead legs") != {}:
        groups.remove("rehearsed")  # no other has been scored yet
    shifted = groups[1:]
    succeeding = [group for group in groups if by_seed(rows, OURS, group, "success")]
    lines = [[robot, "seeds", "steps", "updates", "CPU s", *groups]]
    lines[0] += [*(f"won back, {group}" for group in shifted), *(f"success, {group}" for group in succeeding)]
    for series, title in TITLES.items():
        if not (spent := [row for row in costs if row["method"] == series[0]]):
            continue
        line = [title, str(len(spent))]
        line += [f"{fmean(float(row[name]) for row in spent):,.0f}" for name in ("steps", "updates", "cpu_seconds")]
        line += [estimate(x.values()).text(0) if (x := by_seed(rows, series, group)) else "" for group in groups]
        line += [percent(None if series == SAC else won_back(rows, series, group)) for group in shifted]
        line += [percent(fmean(x.values()) if (x := by_seed(rows, series, g, "success")) else None) for g in succeeding]
        lines.append(line)
    return lines


def bonus_table(robots: dict[str, list[dict[str, str]]]) -> list[list[str]]:
    """Return SMERL's lead in return over latents without a bonus, for each pair of a robot and a shift of its paper."""
    lines = [["`smerl` − `sac-latent`", "seeds", *PAPERS_SHIFTS]]
    for robot, rows in robots.items():
        pairs = [(by_seed(rows, SMERL, shift), by_seed(rows, LATENT, shift)) for shift in PAPERS_SHIFTS]
        gaps = [[ours[seed] - theirs[seed] for seed in ours.keys() & theirs.keys()] for ours, theirs in pairs]
        if all(gaps):
            lines.append([robot, str(len(gaps[0])), *(estimate(gap).text(0) for gap in gaps)])
    return lines


def main(folder: Path = RESULTS, /) -> None:
    scores, costs = saved(folder / "scores.csv"), saved(folder / "costs.csv")
    robots = {
        robot: [row for row in scores if row["robot"] == robot] for robot in dict.fromkeys(x["robot"] for x in scores)
    }
    for robot, rows in robots.items():
        print_table(robot_table(robot, rows, [row for row in costs if row["robot"] == robot]))
    lines = [["lead of `repertoire` over", "rehearsed", "seeds by robot", "kept out", "seeds by robot"]]
    for rival, title in TITLES.items():
        if rival != OURS:
            lines.append([title])
            for group in ("rehearsed", "kept out"):
                samples = {robot: x for robot, rows in robots.items() if (x := leads(rows, rival, group))}
                counts = ", ".join(f"{robot} {len(x)}" for robot, x in samples.items())
                lines[-1] += [mean(list(map(np.array, samples.values()))).text(2) if samples else "", counts]
    print_table(lines)
    print_table(bonus_table(robots))
    for group in ("rehearsed", "kept out"):
        if shares := [share for rows in robots.values() if (share := won_back(rows, OURS, group)) is not None]:
            print(f"Won back, {group}, as the mean of {len(shares)} robots: {percent(fmean(shares))}")


if __name__ == "__main__":
    tyro.cli(main)
