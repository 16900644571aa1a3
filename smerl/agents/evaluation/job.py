"""Evaluating a run's policies in every shifted world."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from smerl.agents.evaluation.attacks import ATTACKS, Attacked, read_attacks
from smerl.agents.evaluation.loading import open_policies, task_for
from smerl.agents.evaluation.policies import Policies
from smerl.agents.evaluation.probing import trained_statistics
from smerl.agents.evaluation.trial import ControlTrial
from smerl.agents.external.policies import ExternalPolicies, open_external
from smerl.agents.offline.summary import OfflineSummary
from smerl.agents.training.task_notes import task_notes, unrepeatable
from smerl.envs.making import make_env
from smerl.envs.shift import Shift
from smerl.envs.sweeps.choosing import Sweep, choose_sweeps
from smerl.errors import InputError
from smerl.harness.config import EvaluationConfig
from smerl.harness.folder import Assessment, RunDetails
from smerl.harness.results import BLIND, FIXED, Row
from smerl.harness.selection.episodes import EPISODE_BUDGET, make_selector
from smerl.harness.selection.probes import SelectorSpec
from smerl.harness.trial import Outcome, assess
from smerl.learning.devices import cpu_threads
from smerl.registry import EPISODE_SELECTORS
from smerl.runs.folder import RunFolder
from smerl.runs.monitor import Reporter
from smerl.runs.record import RunRecord, library_versions


def check_protocol(
    task: str, candidates: int, protocol: EvaluationConfig
) -> tuple[dict[str, Sweep], list[SelectorSpec]]:
    if protocol.data or protocol.data_options:
        raise InputError("Policies are evaluated under --shift, not on --data.")
    if protocol.detectors is not None or protocol.trained_on is not None or protocol.translator:
        raise InputError("--detect, --outliers, --attributes, --translator and --trained-on are for classifiers.")
    shifts, options = (_without_attacks(own) for own in (protocol.shifts, protocol.shift_options))
    read_attacks(protocol.shifts, protocol.shift_options)
    with make_env(task) as env:
        sweeps = choose_sweeps(env, shifts, options)
    for sweep in sweeps.values():
        levels = [sweep.at(level) for level in sweep.levels]
        make_env(task, levels[-1:]).close()  # a motor or a body that this robot lacks
    rules = protocol.selector_specs(EPISODE_SELECTORS, EPISODE_BUDGET)
    for rule in rules:
        make_selector(rule.selector, candidates, rule.budget)
    return sweeps, rules


def _without_attacks(table: Any) -> Any:
    return {name: own for name, own in table.items() if name not in ATTACKS} if isinstance(table, Mapping) else table


def check_alike(trained_on: str, task: str) -> None:
    if task != trained_on:
        with make_env(trained_on) as old, make_env(task) as new:
            if (old.observation_space.shape, old.action_space) != (new.observation_space.shape, new.action_space):
                raise InputError(f"{task} has other observations or actions than {trained_on}.")


def run_job(run: str | Path, record: RunRecord, protocol: EvaluationConfig) -> "ControlJob":
    policies, task = open_policies(RunFolder(run), record.problem), task_for(record, protocol.task)
    origin = "" if record.task in (task, None) else f"trained on {record.problem}"
    variant = " ".join(filter(None, [record.variant, origin, "" if policies.summary else "unfinished"]))
    key = Row(record.method, variant, task, record.seed, checkpoint_rule=policies.checkpoint_rule)
    if (summary := policies.summary) is None:
        notes = [f"Training stopped at step {policies.steps:,} of {record.config.get('steps')}."]
    elif isinstance(summary, OfflineSummary):
        named = [f"{i}: {own.settings}" for i, own in enumerate(summary.candidates) if own.settings]
        notes = [f"Its candidates are {'; '.join(named)}."] if record.config["over"] or policies.snapshots > 1 else []
        notes += summary.warnings
    else:
        notes = list(summary.warnings)
        if summary.missed:
            notes.append(f"Latents {summary.missed} missed the return threshold of {summary.threshold:.1f}.")
    if (trained := record.versions.get("mujoco")) != (now := library_versions()["mujoco"]):
        notes.append(f"Trained on MuJoCo {trained} and evaluated on {now}; physics may differ.")
    references = {}
    if isinstance(summary, OfflineSummary):
        if task == record.task and summary.random_return is not None and summary.expert_return is not None:
            references = {"random_return": summary.random_return, "expert_return": summary.expert_return}
    elif summary and policies.minimum_on(task) is not None:
        references = {"random_return": summary.random_return}
    return ControlJob(policies, key, protocol, notes, references)


def external_job(source: Any, protocol: EvaluationConfig) -> "ControlJob":
    if not protocol.task:
        raise InputError("Policies that are not a run of smerl's need a --task.")
    policies = open_external(source, protocol.unpickle)
    task = policies.task_as_trained(protocol.task)
    return ControlJob(policies, Row(policies.name, "", task, 0, checkpoint_rule="given"), protocol, policies.notes)


class ControlJob:
    def __init__(
        self,
        policies: Policies | ExternalPolicies,
        key: Row,
        protocol: EvaluationConfig,
        notes: list[str],
        references: Mapping[str, float] | None = None,
    ) -> None:
        self.policies, self.key, self.protocol, self.task = policies, key, protocol, key.problem
        self.notes, self.references = notes, references or {}
        with make_env(self.task) as env:
            self.policies.check_fits(env)
        self.sweeps, self.rules = check_protocol(self.task, len(self.policies), protocol)
        self.attacks = read_attacks(protocol.shifts, protocol.shift_options)
        if self.attacks and not isinstance(policies, Policies):
            raise InputError("An attack needs a policy's gradients, so it is for smerl's own runs.")

    def run(self, report: Reporter) -> Assessment:
        details = RunDetails({name: sweep.unit for name, sweep in self.sweeps.items()}, self.notes)
        pictured = self.sweeps["obstacle"].levels if "obstacle" in self.sweeps else ()
        outcomes: list[Outcome] = []
        worlds: list[tuple[Row, list[Shift]]] = [(self.key, [])]
        for name, sweep in self.sweeps.items():
            worlds += [(self.key._replace(shift=name, level=float(x)), [sweep.at(x)]) for x in sweep.levels]
        for name, attack in self.attacks.items():
            details.units[name] = attack.unit
            worlds += [(self.key._replace(shift=name, level=float(x)), []) for x in attack.levels]
        with cpu_threads(1):
            details.notes.extend(note for note in task_notes(self.task) if note not in details.notes)
            details.notes.extend(unrepeatable(self.task))
            with make_env(self.task) as env:
                statistics = [trained_statistics(self.policies[index], env) for index in range(len(self.policies))]
            unshifted = ControlTrial(self.policies, self.task, [], self.protocol.seed, self.protocol.episodes)
            for key, shifts in worlds:
                trial = replace(unshifted, shifts=shifts, statistics=statistics)
                if isinstance(self.policies, Policies) and key.shift in self.attacks:
                    trial = replace(trial, act=Attacked(self.policies, self.attacks[key.shift], key.level))
                outcomes.append(assess(trial, self.rules, key, outcomes[0].scores if outcomes else None))
                if key == self.key:
                    details.panels.extend(trial.panels("unshifted"))
                    outcomes[0].rows.extend(self._values(trial))
                elif key.shift == "obstacle" and key.level == pictured[len(pictured) // 2]:
                    details.panels.extend(trial.panels(f"obstacle {key.level:g}"))
                label = " ".join(filter(None, ["evaluating", key.method, key.variant, f"(seed {key.seed})"]))
                report(label, len(outcomes), len(worlds))
        outcomes[0].rows.extend(
            self.key._replace(selector=BLIND, metric=m, value=x) for m, x in self.references.items()
        )
        return Assessment(outcomes, details)

    def _values(self, trial: ControlTrial) -> Iterator[Row]:
        """What an offline method expected of each candidate, beside the discounted return that it gets."""
        summary = getattr(self.policies, "summary", None)
        if not isinstance(summary, OfflineSummary) or getattr(self.policies, "task", None) != self.task:
            return  # another task may pay other rewards
        known = {i: (c.value, c.gamma) for i, c in enumerate(summary.candidates) if c.value is not None and c.gamma}
        rewards = trial.rewards() if known else []
        for candidate, (value, gamma) in known.items():
            real = fmean(own @ gamma ** np.arange(len(own)) for own in rewards[candidate])
            for metric, number in (("predicted_value", value), ("discounted_return", real)):
                yield self.key._replace(selector=FIXED, candidate=candidate, metric=metric, value=float(number))
