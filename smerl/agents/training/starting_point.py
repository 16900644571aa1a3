"""What an online run starts with: the shifted world that it trains in, and the policy that it fine-tunes."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from smerl.agents.config import AgentConfig, LatentConfig
from smerl.agents.evaluation.policies import Policies
from smerl.agents.networks.actor import Actor, ActorSet
from smerl.agents.training.collector import Collector
from smerl.agents.training.member import MemberPlan
from smerl.envs.making import make_env
from smerl.envs.shift_control import spare_robots
from smerl.envs.shifts.base import Combined, Shift, parts
from smerl.envs.shifts.scheduled import ScheduledShift
from smerl.envs.sweeps import choose_sweeps
from smerl.errors import InputError, check_number
from smerl.learning.normaliser import SLIGHT_REACH
from smerl.runs.folder import RunFolder

OLD_WORLD_SHARE = 0.25
"""The default `old_world_share`. Where it was chosen, a half kept little more and slowed learning the new world."""


def levels_of(task: str, config: AgentConfig) -> dict[str, tuple[float, Shift]]:
    """Return each named shift's one level and the shift at that level, sorted by name so that they make one world."""
    if config.shifts is None and config.shift_options is None:
        return {}
    with make_env(task) as env:
        sweeps = choose_sweeps(env, {} if config.shifts is None else config.shifts, config.shift_options)
    for name, options in (config.shift_options or {}).items():
        if timed := options.keys() & {"start_episode", "drift_episodes"}:
            raise InputError(f"Training takes place in one world, so {name}.{min(timed)} is for evaluation only.")
    for name, sweep in sweeps.items():
        if len(sweep.levels) != 1:
            raise InputError(
                f"Training takes place in one world: give {name} exactly one level. "
                "To draw levels from a range, give its other end as the shift option drawn_from."
            )
    return {name: (sweep.levels[0], sweep.at(sweep.levels[0])) for name, sweep in sorted(sweeps.items())}


def world_name(config: AgentConfig) -> str:
    """Return a name such as obstacle@0.2+push@100, which is empty without shifts."""
    terms = ((*name.partition("+"), level) for name, level in (config.shifts or {}).items())
    return "+".join(f"{swept}@{level:.12g}{plus}{fixed}" for swept, plus, fixed, level in terms)


def old_world_robots(config: AgentConfig, shifts: Sequence[Shift]) -> int:
    """Return how many of a learner's robots stay in the unshifted world, while the others train under `shifts`."""
    share = config.old_world_share
    can_lift = bool(shifts) and all(isinstance(shift, ScheduledShift) for shift in parts(Combined(shifts)))
    if share and not (config.start_from and can_lift):
        raise InputError("old_world_share is for fine-tuning under shifts that are built in, or are ScheduledShifts.")
    if share is None:  # a method with latents judges each episode's return by one world's yardstick
        share = OLD_WORLD_SHARE if config.start_from and can_lift and not isinstance(config, LatentConfig) else 0
    return min(round(share * config.envs), config.envs - 1)


def start_collector(task: str, plans: Sequence[MemberPlan], config: AgentConfig, shifts: Sequence[Shift]) -> Collector:
    """Return the robots of learners whose `plans` have one world, under the run's `shifts`, its method's and theirs.

    In fine-tuning, some of each learner's robots go on practising without the shifts, so that the old skill lasts.
    """
    seeds, added = [plan.seeds(config.envs)[1] for plan in plans], [*config.method_shifts(), *plans[0].shifts]
    if not (spared := old_world_robots(config, shifts)):
        return Collector(task, seeds, config.actor_latents, [*shifts, *added], plans[0].hinted)
    liftable = [replace(shift, start_episode=1) for shift in parts(Combined(shifts))]  # type: ignore[call-arg]
    collector = Collector(task, seeds, config.actor_latents, [*liftable, *added], plans[0].hinted)
    spare_robots(collector.envs, np.tile(np.arange(config.envs) < spared, len(seeds)))
    collector.reset([seed for of_learner in seeds for seed in of_learner])
    return collector


def read_start(run: str, index: int | None) -> Policies:
    """Load the only policy of `run`, or the one with this `index`."""
    policies = Policies.read(RunFolder(run).weights)
    if index is None and len(policies) > 1:
        raise InputError(
            f"{run} holds {len(policies)} policies. Start from the folder that smerl select writes, "
            "or name one with start_latent."
        )
    check_number("start_latent", index := index or 0, 0, len(policies) - 1, whole=True)
    return policies[index : index + 1]


def adopt(actor: Actor, start: Policies) -> None:
    """Make a new `actor`, whose own latents are still inactive, act as `start` does.

    Its normaliser is frozen, except for the columns that were constant. It can learn to use those if they now vary.
    """
    source = start.actor
    [latent] = start.latents
    if isinstance(source, ActorSet):
        source, latent = source.members[latent], 0
    actor.adopt(source, latent)
    actor.normaliser.held = actor.normaliser.reach > SLIGHT_REACH
    actor.tensors()["weight0"][actor.latents :].mul_(actor.normaliser.held[:, None])
