"""Selectors' regret, and re-selection after a shift, from the folder of agents/robustness.toml.

Regret is the oracle's score minus the choice's, over redraws of the saved probes. A deployment has 100 episodes. It
starts with a selection in the unshifted world, whose episodes are simulated afresh, and the shift comes after 40.
Whoever asks for more shifted episodes than were saved meets the same ones again. Scores come from other episodes.
"""

from collections import defaultdict
from itertools import count
from pathlib import Path
from statistics import fmean

import numpy as np
import tyro

import smerl
from smerl.agents.evaluation.rollouts import play, returns_of
from smerl.harness import Deployment
from smerl.harness.folder import ResultsFolder
from smerl.harness.report.comparison import compare
from smerl.harness.report.domains import Scale
from smerl.harness.report.scales import scale_of
from smerl.harness.results import UNSHIFTED, read_results
from smerl.harness.selection.probes import EpisodeProbes, SelectorSpec
from smerl.runs.folder import RunFolder

METHODS = ("smerl", "restarts")
DRAWS, EPISODES, SHIFT_AT = 200, 100, 40
DEPLOYED_ON, DEPLOYMENTS, FRESH_EPISODES = "smerl/HalfCheetahGoal-v0", 20, 200

Saved = dict[tuple, tuple[np.ndarray, np.ndarray]]


def oracle(probes: np.ndarray, scores: np.ndarray) -> float:
    return scores[probes.mean(axis=1).argmax()].mean()


def regrets(saved: Saved, spans: dict[str, float], method: str) -> None:
    """In normalised return. Each robot weighs the same."""
    rng, found = np.random.default_rng(0), defaultdict(lambda: defaultdict(list))
    for (name, _, problem, _, shift, _), (probes, scores) in saved.items():
        if name == method and shift != UNSHIFTED:
            rules = {f"{s} {budget}": SelectorSpec(s, budget) for budget in (10, 25) for s in ("contenders", "equal")}
            for label, rule in ({"one each": SelectorSpec("equal", len(probes))} | rules).items():
                picks = [EpisodeProbes(probes).select(rule, rng).chosen for _ in range(DRAWS)]
                found[label][problem].append((oracle(probes, scores) - scores[picks].mean()) / spans[problem])
    for label, by_problem in found.items():
        means = [fmean(own) for own in by_problem.values()]
        print(f"{method:9} {label:14} regret {fmean(means):.4f}; by robot", *(f"{x:.4f}" for x in means))


def deploy(
    before: np.ndarray, after: np.ndarray | None, budget: int, rng: np.random.Generator
) -> tuple[int, Deployment]:
    """The candidate that was in use before the shift, and the deployment at its end."""
    worlds = [rng.permuted(world, axis=1) for world in (before, before if after is None else after)]
    deployment, played, first = Deployment(len(before), budget), defaultdict(count), 0
    for episode in range(EPISODES):
        shifted, candidate = after is not None and episode >= SHIFT_AT, deployment.ask()
        own = worlds[shifted][candidate]
        deployment.tell(candidate, float(own[next(played[shifted, candidate]) % len(own)]))
        first = first if shifted else deployment.chosen or 0
    return first, deployment


def reselection(saved: Saved, folder: Path, method: str) -> None:
    rng, alarms, totals = np.random.default_rng(0), [], defaultdict(list)
    for run in sorted((folder / "runs").iterdir()):
        record = RunFolder(run).read_record()
        if (record.method, record.problem) != (method, DEPLOYED_ON):
            continue
        policies = smerl.load(run)
        fresh = returns_of(play(DEPLOYED_ON, (), policies.act, len(policies), range(10**6, 10**6 + FRESH_EPISODES)))
        alarms += [bool(deploy(fresh, None, 10, rng)[1].alarms) for _ in range(DRAWS)]
        for key, (probes, scores) in saved.items():
            if key[:4] == (method, record.variant, DEPLOYED_ON, record.seed) and key[4] != UNSHIFTED:
                for budget in (10, 25) * DEPLOYMENTS:
                    first, deployment = deploy(fresh, probes, budget, rng)
                    totals[budget].append(
                        [scores[first].mean(), scores[deployment.chosen].mean(), oracle(probes, scores)]
                    )
    print(f"{method:9} {fmean(alarms):.1%} of {len(alarms)} unshifted deployments raise an alarm")
    for budget, own in totals.items():
        kept, chosen, best = np.mean(own, axis=0)
        share = (chosen - kept) / (best - kept)
        print(f"{method:9} budget {budget}: kept {kept:.0f}, chosen again {chosen:.0f}, oracle {best:.0f}: {share:.0%}")


def main(results: tyro.conf.Positional[Path]) -> None:
    folder = ResultsFolder(results)
    scales = {robot.problem: scale_of(robot) for robot in compare(read_results(folder.table))}
    spans = {problem: scale.one - scale.zero for problem, scale in scales.items() if isinstance(scale, Scale)}
    saved = folder.read_episodes()
    for method in METHODS:
        regrets(saved, spans, method)
        reselection(saved, results, method)


if __name__ == "__main__":
    tyro.cli(main)
