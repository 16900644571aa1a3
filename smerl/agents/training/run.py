"""Training policies: checking the request, then starting, continuing or extending the run."""

import re
from collections.abc import Mapping
from contextlib import closing
from dataclasses import asdict, replace
from functools import cache
from pathlib import Path
from typing import Any

import torch
from gymnasium.spaces import flatdim

from smerl.agents.config import AgentConfig
from smerl.agents.defaults import default_config
from smerl.agents.evaluation.loading import open_policies
from smerl.agents.evaluation.summary import OnlineSummary
from smerl.agents.method import Method, Reference
from smerl.agents.methods.sac_set import SacSetConfig
from smerl.agents.training.loop import fit, resume
from smerl.agents.training.outcome import summary_of
from smerl.agents.training.trainer import OnlineTrainer
from smerl.agents.training.trainers import make_trainer
from smerl.agents.training.warm_start import read_start
from smerl.agents.training.world import levels_of, world_name
from smerl.envs.fingerprints import task_fingerprint
from smerl.envs.making import make_env
from smerl.errors import InputError, check_number
from smerl.harness.kind import TrainingPlan
from smerl.runs.checksums import digest, fingerprint
from smerl.runs.files import plain, write_json
from smerl.runs.folder import RunFolder
from smerl.runs.monitor import Reporter
from smerl.runs.record import POLICY_KINDS, Kind, RunRecord
from smerl.runs.variants import differences, variant_text
from smerl.settings import updated


class ControlTraining(TrainingPlan):
    """Building it checks everything, and `run` does the work."""

    def __init__(self, name: str, method: type[Method], task: str, seed: int, settings: Mapping[str, Any]) -> None:
        fingerprints = {"task": task_fingerprint(task)}
        features = _check_task(task, fingerprints["task"])
        defaults, settings = default_config(method, task), dict(settings)
        for key in ("reference", "start_from"):
            if isinstance(settings.get(key), str | Path):
                settings[key] = str(Path(settings[key]).resolve())
        self.method, self.config = method, _fitted(name, updated(defaults, settings), defaults, task, features)
        self.record = RunRecord(
            kind=Kind.ONLINE,
            method=name,
            problem=task,
            task=task,
            seed=seed,
            config=plain(asdict(self.config)),
            variant=_variant(self.config, defaults),
        )
        self.reference = _reference(getattr(self.config, "reference", None), self.record)
        if isinstance(self.record.config.get("reference"), str):
            assert self.reference is not None
            _check_same_task(self.record.config["reference"], fingerprints["task"])
            fingerprints["reference"] = digest([self.reference.training, self.reference.evaluation])
        if self.config.start_from:
            fingerprints["start_from"] = fingerprint(RunFolder(self.config.start_from).weights)
        self.record = replace(self.record, fingerprints=fingerprints)

    def trainer(self, device: torch.device) -> OnlineTrainer:
        return make_trainer(self.method, self.config, self.record.problem, self.record.seed, device, self.reference)

    def run(self, folder: RunFolder, device: torch.device, report: Reporter) -> None:
        record = self.record
        with closing(self.trainer(device)) as trainer:
            resume(trainer, folder)
            if trainer.course.extended:
                record = replace(record, variant=f"{record.variant} extended".strip())
            folder.summary.unlink(missing_ok=True)
            folder.write_record(record)
            fit(trainer, folder, report, f"training {record.method}")
            write_json(folder.summary, asdict(summary_of(trainer)))


def _fitted(name: str, config: AgentConfig, defaults: AgentConfig, task: str, features: int) -> AgentConfig:
    """Checked against the task, with its shifts in one spelling and the widths of the policy that it starts from."""
    levels = levels_of(task, config)
    for column in getattr(config, "diversity_features", ()):
        check_number(f"On {task}, each of diversity_features", column, 0, features - 1, whole=True)
    if shifts := [shift for _, shift in levels.values()] + config.own_shifts():
        try:
            make_env(task, shifts).close()  # a motor or a body that this robot lacks
        except InputError as error:
            raise InputError(f"{name} cannot shift {task} as it would train. {error}") from error
    named = {shift: level for shift, (level, _) in levels.items()}
    config = replace(config, shifts=named or None, shift_options=config.shift_options or None)
    if config.start_from is None:
        return config
    held = RunFolder(config.start_from).read_record()
    held.require(
        *POLICY_KINDS, otherwise=f"{config.start_from} is a run of {held.method}, and start_from needs a policy."
    )
    start = read_start(config.start_from, config.start_latent)
    with make_env(task) as env:
        start.check_fits(env)
    if config.hidden not in (defaults.hidden, start.actor.hidden):
        raise InputError(f"The policy in {config.start_from} has hidden = {start.actor.hidden}, not {config.hidden}.")
    return replace(config, hidden=start.actor.hidden)


def _variant(config: AgentConfig, defaults: AgentConfig) -> str:
    """It names no folder, so seeds that each have a reference or a start of their own are still one variant."""
    changed = differences(asdict(config), asdict(defaults))
    if isinstance(changed.get("reference"), str):
        changed["reference"] = "run"
    if config.start_from:
        start = RunFolder(config.start_from).read_record()
        changed["start_from"] = " ".join([start.method, *re.findall(r"cost=\S+", start.variant)]).replace(" ", ",")
    if config.shifts:
        changed["shifts"] = world_name(config)
    for name, options in changed.pop("shift_options", {}).items():
        changed |= {f"{name}.{key}": value for key, value in sorted(options.items())}
    if isinstance(config, SacSetConfig):  # so that no table shows the set without its cost
        changed["cost"] = f"{changed.pop('members', config.members)}x-steps"
    return variant_text(changed)


@cache
def _check_task(task: str, version: str) -> int:
    """Its spaces must suit our agents. Returns the size of an observation.

    `version` is its fingerprint, so that a task which is registered anew is checked anew.
    """
    with make_env(task) as env:
        space = env.observation_space
    return flatdim(space)


def _check_same_task(reference: str, version: str) -> None:
    if RunFolder(reference).read_record().fingerprints.get("task", version) != version:
        raise InputError(
            f"The task has changed since the reference run {reference} was trained, so its return is no yardstick."
        )


def _reference(given: float | str | None, record: RunRecord) -> Reference | None:
    if not isinstance(given, str):
        return None if given is None else Reference(training=float(given), evaluation=float(given))
    held, task = RunFolder(given).read_record(), record.problem
    held.require(
        Kind.ONLINE, otherwise=f"The reference run {given} was trained on logs or data, so it has no return of its own."
    )
    if held.problem != task:
        raise InputError(f"The reference run {given} was trained on {held.problem}, not on {task}.")
    if any(held.config.get(name) != record.config[name] for name in ("shifts", "shift_options")):
        raise InputError(f"The reference run {given} was trained under other shifts, so its return is no yardstick.")
    summary = open_policies(RunFolder(given), task).summary
    if not isinstance(summary, OnlineSummary) or summary.training_return is None:
        raise InputError(f"The reference run {given} has not finished training, or finished no episode.")
    return Reference(training=summary.training_return, evaluation=max(summary.returns))
