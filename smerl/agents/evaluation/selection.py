"""Choosing one policy in one world, and saving it as a run of its own."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import gymnasium as gym

from smerl.agents.evaluation.loading import open_policies, task_for
from smerl.agents.evaluation.policies import Policies
from smerl.agents.evaluation.probing import player, spend_budget
from smerl.agents.evaluation.saved_selection import check_saved, selection_fingerprints
from smerl.agents.evaluation.summary import OnlineSummary
from smerl.agents.external.policies import ExternalPolicies, is_external, open_external
from smerl.envs.guards.repeatable import seeded_globals
from smerl.envs.making import make_env
from smerl.envs.shift import Shift
from smerl.envs.sweeps.choosing import choose_sweeps
from smerl.errors import InputError
from smerl.harness.config import EvaluationConfig
from smerl.harness.selection.episodes import EPISODE_BUDGET, make_selector
from smerl.harness.selection.evidence import Choice
from smerl.harness.selection.selector import Selector
from smerl.registry import EPISODE_SELECTORS
from smerl.runs.files import write_json, writing_to
from smerl.runs.folder import RunFolder
from smerl.runs.opening import open_record
from smerl.runs.record import RunRecord

Probe = Callable[[int, int], float]
"""The return of one episode, given the candidate and how many episodes it has had."""


def select_policy(
    candidates: Sequence[Any],
    env: gym.Env,
    budget: int | None,
    selector: str | None,
    minimum: float | None,
    seed: int,
    cut_short: bool,
) -> Choice:
    spec = getattr(env, "spec", None)
    if isinstance(candidates, Policies) and minimum is None and spec:
        minimum = candidates.minimum_on(spec.id)
    [(selector, budget)] = EvaluationConfig(budget=budget, selector=selector).selector_specs(
        EPISODE_SELECTORS, EPISODE_BUDGET
    )
    known_returns = _known_returns(candidates, spec.id) if spec else []
    chooser = make_selector(selector, len(candidates), budget, minimum)
    # Only a task that a run was trained on is known to be a simulation, of which more copies may be made.
    task = spec.id if spec and known_returns and spec.id in gym.registry else None
    evidence = spend_budget(chooser, player(candidates, env, budget, seed, cut_short, task), known_returns)
    return Choice(evidence.chosen, candidates[evidence.chosen], evidence)


def _known_returns(candidates: Any, task: str) -> list[float]:
    """Those of a run's policies, and of random actions, on `task` without a shift."""
    if isinstance(candidates, Policies) and candidates.minimum_on(task) is not None:
        assert isinstance(candidates.summary, OnlineSummary)
        return [*candidates.summary.returns, candidates.summary.random_return]
    return []


def select_run(
    run: str | Path,
    *,
    out: str | Path,
    budget: int | None = None,
    shifts: Mapping[str, Any] | None = None,
    shift_options: Mapping[str, Mapping[str, Any]] | None = None,
    selector: str | None = None,
    minimum: float | None = None,
    seed: int = 0,
    task: str | None = None,
    allow: Collection[str] = (),
    by_hand: Probe | None = None,
    cut_short: bool = False,
    unpickle: bool = False,
) -> Choice:
    """Select from `run` in a world with all of `shifts` at once, and save the choice as the run `out`.

    For policies that are not a run, `out` holds only the answers. `by_hand` answers in place of a simulator.
    Each answer is saved, and the same call continues from there, unless the policies or the world have changed.
    """
    record = None if is_external(run) else open_record(run, allow)
    if record:
        task = task or record.problem if by_hand else task_for(record, task)
    if not task:
        raise InputError("Policies that are not a run of smerl's need a --task.")
    policies = open_policies(RunFolder(run), record.problem) if record else open_external(run, unpickle)
    if isinstance(policies, ExternalPolicies) and not by_hand:
        task = policies.task_as_trained(task)
    [(selector, budget)] = EvaluationConfig(budget=budget, selector=selector).selector_specs(
        EPISODE_SELECTORS, EPISODE_BUDGET
    )
    if minimum is None:
        minimum = policies.minimum_on(task)
    chooser = make_selector(selector, len(policies), budget, minimum)
    shifts, folder = shifts or {}, RunFolder(out)
    request = {
        "run": str(Path(run).resolve()), "steps": getattr(policies, "steps", None), "task": task, "shifts": shifts,
        "shift_options": shift_options or {}, "selector": selector, "budget": budget, "minimum": minimum,
        "seed": seed, "by_hand": by_hand is not None, **({"cut_short": True} if cut_short else {}),
    }  # fmt: skip
    if isinstance(policies, ExternalPolicies):
        request |= {"candidates": policies.notes, "checksums": policies.checksums}
    with ExitStack() as stack:
        if by_hand and (shifts or shift_options):
            raise InputError("A selection by hand takes place in your world, so it takes no simulated shift.")
        world = None if by_hand else one_world(task, shifts, shift_options)
        if world is not None:
            with seeded_globals(0):
                env = stack.enter_context(make_env(task, world))
            play = player(policies, env, budget, seed, cut_short, task)
        fingerprints = selection_fingerprints(run, policies, task, world)
        stack.enter_context(writing_to(folder.path, folder.selection.name))
        if check_saved(folder, request, fingerprints, policies) and folder.answers.exists():
            chooser = Selector.load(folder.answers)
        if by_hand:
            evidence = chooser.run(by_hand, save_to=folder.answers)
        else:
            evidence = spend_budget(chooser, play, _known_returns(policies, task), folder.answers)
        if record and isinstance(policies, Policies):
            _save(policies[evidence.chosen : evidence.chosen + 1], record, folder)
    return Choice(evidence.chosen, policies[evidence.chosen], evidence)


def _save(chosen: Policies, record: RunRecord, folder: RunFolder) -> None:
    chosen.save(folder.weights)
    if chosen.summary:
        write_json(folder.summary, asdict(chosen.summary))
    folder.write_record(replace(record, variant=f"{record.variant} latent={chosen.latents[0]}".strip()))


def one_world(task: str, shifts: Mapping[str, Any], options: Mapping[str, Mapping[str, Any]] | None) -> list[Shift]:
    with make_env(task) as env:
        sweeps = choose_sweeps(env, shifts, options)
    for name, sweep in sweeps.items():
        if len(sweep.levels) != 1:
            raise InputError(f"This takes place in one world: give {name} exactly one level.")
    return [sweep.at(sweep.levels[0]) for sweep in sweeps.values()]
