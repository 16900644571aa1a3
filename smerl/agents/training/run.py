"""Training policies: checking the request, then starting, continuing or extending the run."""

import re
from collections.abc import Mapping
from contextlib import closing
from dataclasses import asdict, replace
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any

import torch
from gymnasium.spaces import flatdim

from smerl.agents.config import AgentConfig, ConstrainedConfig, LatentConfig
from smerl.agents.defaults import default_config
from smerl.agents.evaluation.summary import OnlineSummary, summarise
from smerl.agents.kernels.building import kernels_for
from smerl.agents.method import Method, Reference
from smerl.agents.training.starting_point import levels_of, old_world_robots, read_start, world_name
from smerl.agents.training.task_notes import ignored_columns, task_notes
from smerl.agents.training.trainer import OnlineTrainer
from smerl.cores import allowed_cores
from smerl.envs.fingerprints import task_fingerprint
from smerl.envs.making import check_trainable, make_env
from smerl.errors import InputError, check_number
from smerl.harness.kind import TrainingPlan
from smerl.learning.devices import cpu_threads, worthwhile
from smerl.runs.checksums import digest, fingerprint
from smerl.runs.files import plain, read_json, reading, write_json
from smerl.runs.fit import fit
from smerl.runs.folder import RunFolder
from smerl.runs.monitor import Reporter
from smerl.runs.record import POLICY_KINDS, Kind, RunRecord
from smerl.runs.revisions import revision_fingerprints
from smerl.runs.variants import class_defaults, differences, variant_text
from smerl.settings import updated

LEAST_THREADED_WORK = 10_000_000
"""The multiply-adds in a pass of the critics from which torch's own threads gain. A set has threads of its own."""
KERNELS_GAIN = 3
"""About how much faster a core updates with the compiled kernels than with torch."""


class OnlineTraining(TrainingPlan):
    """A checked request to train `method`, which the user calls `name`, on `task`."""

    def __init__(self, name: str, method: type[Method], task: str, seed: int, settings: Mapping[str, Any]) -> None:
        fingerprints = {"task": task_fingerprint(task)} | revision_fingerprints(name, task)
        features = _check_task(task, fingerprints["task"])
        defaults = default_config(method, task)
        settings = dict(settings)
        for key in ("reference", "start_from"):
            if isinstance(settings.get(key), str | Path):
                settings[key] = str(Path(settings[key]).resolve())
        if method.actor_network and settings.get("start_from"):
            raise InputError(f"{name} builds its own actor_network, so it cannot take the weights in start_from.")
        self.method, self._defaults, self._given = method, defaults, set(settings)
        self.config = _fitted(name, updated(defaults, settings), defaults, task, features)
        self.features = features
        fingerprints |= self.config.check_task(task)
        self.record = RunRecord(
            kind=Kind.ONLINE,
            method=name,
            problem=task,
            task=task,
            seed=seed,
            config=plain(asdict(self.config)),
            variant=_variant(self.config, asdict(defaults)),
        )
        reference = getattr(self.config, "reference", None)
        self.reference = None
        if isinstance(reference, str):
            self.reference = _reference_from_run(reference, self.record, fingerprints["task"])
            fingerprints["reference"] = digest([self.reference.training, self.reference.evaluation])
        elif reference is not None:
            self.reference = Reference(training=float(reference), evaluation=float(reference))
        if self.config.start_from:
            fingerprints["start_from"] = fingerprint(RunFolder(self.config.start_from).weights)
        self.record = replace(self.record, fingerprints=fingerprints)

    def continue_in(self, folder: RunFolder) -> None:
        """A run keeps the defaults of the release that began it. Its variant names all that was no default then."""
        if not (folder.record.exists() and folder.is_started()):
            return
        stored, record = folder.read_record(), self.record
        if (stored.method, stored.problem) != (record.method, record.problem):
            return
        named, defaults = set(re.findall(r"(?<!\S)(\w+)=", stored.variant)), asdict(self._defaults)
        former = differences(class_defaults(stored.method) | stored.config, defaults)
        defaults |= dict.fromkeys(named - former.keys())  # these have become defaults since, and stay in the variant
        chosen = named | {"shift_options"}
        former = {name: former[name] for name in self.config.variant_terms(former).keys() & former.keys() - chosen}
        self.config = updated(self.config, {name: former[name] for name in former.keys() - self._given})
        variant = _variant(self.config, defaults | former)
        # With its defaults, it keeps its revision. A user's method has none, but a fingerprint of its code.
        kept = {name: stored.fingerprints[name] for name in revision_fingerprints(record.method, record.problem)}
        fingerprints = record.fingerprints | kept
        self.record = replace(record, config=plain(asdict(self.config)), variant=variant, fingerprints=fingerprints)

    def run(self, folder: RunFolder, device: torch.device, report: Reporter) -> None:
        record, config = self.record, self.config
        critic_weights = sum(inputs * outputs for inputs, outputs in pairwise([self.features, *config.hidden, 1]))
        multiply_adds = 2 * config.batch_size * critic_weights
        work = config.learner_count * multiply_adds
        if device.type != "cpu" and kernels_for(torch.device("cpu")) is not None:
            work //= KERNELS_GAIN * min(config.learner_count, allowed_cores())
        device = worthwhile(device, work)
        splits_products = config.learner_count == 1 and multiply_adds >= LEAST_THREADED_WORK
        with (
            cpu_threads(torch.get_num_threads() if splits_products else 1),
            closing(self.method.trainer(config, record.problem, record.seed, device, self.reference)) as trainer,
        ):
            fit(trainer, folder, record, report)
            write_json(folder.summary, asdict(_summary(trainer)))


def _fitted(name: str, config: AgentConfig, defaults: AgentConfig, task: str, features: int) -> AgentConfig:
    """Check `config` against the task. Return it with its shifts in one spelling, and its warm start's widths."""
    levels = levels_of(task, config)
    old_world_robots(config, [shift for _, shift in levels.values()])  # refuses a share that cannot be had
    for column in getattr(config, "diversity_features", ()):
        check_number(f"On {task}, each of diversity_features", column, 0, features - 1, whole=True)
    if shifts := [shift for _, shift in levels.values()] + config.method_shifts():
        try:
            make_env(task, shifts).close()  # a motor or a body that this robot lacks
        except InputError as error:
            raise InputError(f"{name} cannot shift {task} as it would train. {error}") from error
    level_by_shift = {shift: level for shift, (level, _) in levels.items()}
    config = replace(config, shifts=level_by_shift or None, shift_options=config.shift_options or None)
    if config.start_from is None:
        return config
    origin = RunFolder(config.start_from).read_record()
    misuse = f"{config.start_from} is a run of {origin.method}, and start_from needs a policy."
    origin.require(*POLICY_KINDS, otherwise=misuse)
    start = read_start(config.start_from, config.start_latent)
    with make_env(task) as env:
        start.check_fits(env)
    if config.hidden not in (defaults.hidden, start.actor.hidden):
        raise InputError(f"The policy in {config.start_from} has hidden = {start.actor.hidden}, not {config.hidden}.")
    return replace(config, hidden=start.actor.hidden)


def _variant(config: AgentConfig, defaults: Mapping[str, Any]) -> str:
    """The text names no folder, so seeds that each have their own reference or warm start are one variant."""
    changed = differences(asdict(config), defaults)
    if isinstance(changed.get("reference"), str):
        changed["reference"] = "run"
    if config.start_from:
        start = RunFolder(config.start_from).read_record()
        changed["start_from"] = " ".join([start.method, *re.findall(r"cost=\S+", start.variant)]).replace(" ", ",")
    if config.shifts:
        changed["shifts"] = world_name(config)
    for name, options in changed.pop("shift_options", {}).items():
        changed |= {f"{name}.{key}": value for key, value in sorted(options.items())}
    return variant_text(config.variant_terms(changed))


@cache
def _check_task(task: str, version: str) -> int:
    """Refuse a task whose spaces do not suit our agents, and return the size of an observation.

    `version` is its fingerprint, so that a task which is registered anew is checked anew.
    """
    with make_env(task) as env:
        space = env.observation_space
        check_trainable(task, env.action_space)
    return flatdim(space)


def _reference_from_run(run: str, record: RunRecord, task_version: str) -> Reference:
    """Read R* from the run's summary alone, so that none of the modules that it names is imported."""
    folder = RunFolder(run)
    other = folder.read_record()
    misuse = f"The reference run {run} was trained on logs or data, so it has no return of its own."
    other.require(Kind.ONLINE, otherwise=misuse)
    if other.problem != record.problem:
        raise InputError(f"The reference run {run} was trained on {other.problem}, not on {record.problem}.")
    if any(other.config.get(name) != record.config[name] for name in ("shifts", "shift_options")):
        raise InputError(f"The reference run {run} was trained under other shifts, so its return is no yardstick.")
    if other.fingerprints.get("task", task_version) != task_version:
        raise InputError(
            f"The task has changed since the reference run {run} was trained, so its return is no yardstick."
        )
    with reading(folder.summary):
        summary = read_json(folder.summary) if folder.summary.exists() else {}
        if summary.get("training_return") is None:
            raise InputError(f"The reference run {run} has not finished training, or finished no episode.")
        check_number(f"The returns in {folder.summary}", summary["training_return"] + max(summary["returns"]))
        return Reference(training=summary["training_return"], evaluation=max(summary["returns"]))


def _summary(trainer: OnlineTrainer) -> OnlineSummary:
    policies, config = trainer.policies(), trainer.config
    candidates = policies.act, len(policies), policies.action_space
    summary = summarise(trainer.task, *candidates, trainer.seed, trainer.shifts, trainer.check_episodes)
    summary = replace(summary, world=world_name(config))
    reference = trainer.method.reference or trainer.given_reference
    if reference and isinstance(config, ConstrainedConfig):
        summary = replace(summary, reference=reference.evaluation, threshold=config.threshold(reference.evaluation))
    if trainer.history.returns:
        summary = replace(summary, training_return=trainer.history.typical)
    return replace(
        summary, warnings=_training_warnings(trainer, summary) + trainer.warnings() + _task_warnings(trainer)
    )


def _task_warnings(trainer: OnlineTrainer) -> list[str]:
    warnings = task_notes(trainer.task) + ignored_columns(trainer.method.actor.normaliser)
    if blow_ups := trainer.history.blow_ups:
        episodes = blow_ups + trainer.history.episodes
        warnings.append(f"{blow_ups:,} of {episodes:,} training episodes blew up, or gave NaN or infinite values.")
    if trainer.members[0].reward_range.is_mostly_offset:
        warnings.append("The rewards differ by less than 0.1% of their size, which is hard to learn from. Centre them.")
    return warnings


def _training_warnings(trainer: OnlineTrainer, summary: OnlineSummary) -> list[str]:
    config = trainer.config
    if isinstance(config, LatentConfig) and not trainer.method.latents_active:
        return ["No training episode finished, so the latents never parted and are one policy."]
    if config.start_from and config.steps <= config.random_steps + config.settle_steps:
        return ["The policy is unchanged: it starts to learn only after random_steps + settle_steps. Give more steps."]
    if config.steps <= config.random_steps:
        return [f"Nothing was learned: a learner's {config.steps:,} steps were all random_steps. Give more steps."]
    if summary.threshold is not None and summary.threshold <= summary.random_return:
        return ["The threshold is no better than a random policy's return, so meeting it means nothing."]
    if summary.threshold is not None and trainer.state.warmup_cut and not trainer.given_reference:
        return ["The warm-up ended before the return had levelled off. More steps may find a better reference."]
    return []
