"""The summary of a run that has finished training, with what its user should be warned of."""

from dataclasses import replace

from smerl.agents.config import ConstrainedConfig
from smerl.agents.evaluation.summary import OnlineSummary, summarise
from smerl.agents.training.task_notes import ignored_columns, task_notes
from smerl.agents.training.trainer import OnlineTrainer
from smerl.agents.training.world import world_name


def summary_of(trainer: OnlineTrainer) -> OnlineSummary:
    policies, config = trainer.policies(), trainer.config
    summary = summarise(trainer.task, policies.act, len(policies), policies.action_space, trainer.seed, trainer.shifts)
    summary = replace(summary, world=world_name(config))
    reference = trainer.method.reference or trainer.given_reference
    if reference and isinstance(config, ConstrainedConfig):
        summary = replace(summary, reference=reference.evaluation, threshold=config.threshold(reference.evaluation))
    if trainer.history.returns:
        summary = replace(summary, training_return=trainer.history.typical)
    return replace(summary, warnings=_warnings(trainer, summary) + _task_warnings(trainer))


def _task_warnings(trainer: OnlineTrainer) -> list[str]:
    warnings = task_notes(trainer.task) + ignored_columns(trainer.method.actor.normaliser)
    if blow_ups := trainer.history.blow_ups:
        warnings.append(
            f"{blow_ups:,} of {blow_ups + trainer.history.episodes:,} training episodes blew up, "
            "or gave NaN or infinite values."
        )
    if trainer.collector.reward_range.is_mostly_offset:
        warnings.append("The rewards differ by less than 0.1% of their size, which is hard to learn from. Centre them.")
    return warnings


def _warnings(trainer: OnlineTrainer, summary: OnlineSummary) -> list[str]:
    if trainer.config.policies > 1 and not trainer.method.latents_active:
        return ["No training episode finished, so the latents never parted and are one policy."]
    config = trainer.config
    if config.start_from and config.steps <= config.random_steps + config.settle_steps:
        return ["The policy is unchanged: it starts to learn only after random_steps + settle_steps. Give more steps."]
    if config.steps <= config.random_steps:
        return [f"Nothing was learned: a learner's {config.steps:,} steps were all random_steps. Give more steps."]
    if summary.threshold is not None and summary.threshold <= summary.random_return:
        return ["The threshold is no better than a random policy's return, so meeting it means nothing."]
    if summary.threshold is not None and trainer.course.warmup_cut and not trainer.given_reference:
        return ["The warm-up ended before the return had levelled off. More steps may find a better reference."]
    return []
