"""The statistics at which a task's running normaliser is held for a candidate: those that it was trained behind."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym

from smerl.agents.evaluation.policies import Policy
from smerl.agents.external.policies import Unflattened
from smerl.agents.external.vec_wrappers import layers_of
from smerl.agents.offline.summary import OfflineSummary
from smerl.envs.guards.running_normalisers import Statistics, is_seasoned, measure, running_normalisers, statistics_of


def statistics_for(candidate: Any, env: gym.Env, new_policy: Callable[[], Callable[[Any], Any]]) -> Statistics:
    """Empty if `env` has no running normaliser of observations.

    Args:
        candidate: Anything with `predict`.
        env: The task, without shifts if they can be left out.
        new_policy: Gives the candidate's function from observation to action, for one episode.
    """
    if not (count := len(running_normalisers(env))):
        return []
    if isinstance(candidate, Policy):
        if len(candidate.policies.task_statistics) == count:
            return candidate.policies.task_statistics
        if isinstance(candidate.policies.summary, OfflineSummary):
            return measure(env)  # as in the logs that smerl collects
    model = layers_of(candidate.candidate if isinstance(candidate, Unflattened) else candidate)[-1]
    for training_env in getattr(getattr(model, "env", None), "envs", [])[:1]:  # an SB3 model in memory
        if len(running_normalisers(training_env)) == count and is_seasoned(training_env):
            return statistics_of(training_env)
    # It was trained while the statistics followed its own actions.
    return statistics_of(env) if is_seasoned(env) else measure(env, new_policy)
