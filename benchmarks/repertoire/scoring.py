"""How the control studies score a run: the worlds, the choice in each, and that choice's fresh episodes."""

from collections import defaultdict
from dataclasses import replace
from statistics import fmean

from smerl.agents.evaluation.policies import Policies
from smerl.agents.evaluation.rollouts import play, play_starts
from smerl.envs.sweeps import Sweep
from smerl.harness import Contenders
from smerl.harness.results import UNSHIFTED
from smerl.seeds import Use, episode_seeds

PAPERS_SHIFTS = ("obstacle", "push", "motor")
KEPT_OUT = ("terrain", "mass", "action-delay")
EPISODES, BUDGET, SMALL_BUDGET = 10, 10, 3


def worlds(sweeps: dict[str, Sweep]) -> dict[tuple[str, float], list]:
    """Return the scored worlds: each leg fully dead, and every other shift at its second and fourth default level."""
    return {(UNSHIFTED, 0): []} | {
        (label, level): [sweep.at(level)]
        for label, sweep in sweeps.items()
        for level in ([1] if sweep.name == "dead-leg" else sweep.levels[1::2])
    }


def choices(policies: Policies, task: str, shifts: list, seed: int) -> dict[int, int]:
    """Return the default selector's choice at each budget. No probe is played twice, and none is scored."""
    if len(policies) == 1:
        return {0: 0}
    seeds, returns = episode_seeds(Use.PROBE, seed, BUDGET), defaultdict(list)

    def probe(candidate: int, tried: int) -> float:
        if tried == len(returns[candidate]):  # a batch of episodes costs little more than one
            batch = [candidate] if tried or policies.screening else range(len(policies))
            starts = [(index, seeds[n], n) for index in batch for n in range(tried, min(BUDGET, 3 * tried or 2))]
            for (index, _, _), episode in zip(starts, play_starts(task, shifts, policies.act, starts), strict=True):
                returns[index].append(episode.total)
        return returns[candidate][tried]

    budgets = (SMALL_BUDGET, BUDGET) if policies.screening else (BUDGET,)
    chosen = {n: Contenders(len(policies), n, screening=policies.screening).run(probe).chosen for n in budgets}
    return ({0: 0} if policies.screening else {}) | chosen


def score(policies: Policies, task: str, shifts: list, seed: int) -> list[dict[str, object]]:
    chosen = choices(policies, task, shifts, seed)
    distinct = sorted(set(chosen.values()))
    act = replace(policies, latents=tuple(policies.latents[index] for index in distinct)).act
    played = play(task, shifts, act, len(distinct), episode_seeds(Use.SCORE, seed, EPISODES))
    return [
        {"budget": budget, "candidate": candidate} | outcome(played[distinct.index(candidate)])
        for budget, candidate in chosen.items()
    ]


def outcome(episodes: list) -> dict[str, object]:
    success = "" if episodes[0].success is None else fmean(episode.success for episode in episodes)
    return {"return": round(fmean(episode.total for episode in episodes), 1), "success": success}
