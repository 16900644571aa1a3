"""SBX and Stable-Baselines3 at our settings, each as strong as we can make it.

With several robots a peer gets our batched simulator and normalised observations. With one, it runs as it comes.
JAX keeps what it compiles in out/jax, so only SBX's first run at some settings pays the whole cost.
"""

from functools import cache
from typing import Any

import gymnasium as gym
import numpy as np
import stable_baselines3
import torch
from contestants import TASK, Act, Settings, mean_return
from gymnasium.vector import AutoresetMode
from measuring import CORES, ROOT
from stable_baselines3.common.vec_env import VecEnv, VecNormalize


class Simulator(VecEnv):
    """Our batched simulator as SB3's `VecEnv`. With `shows_reward`, an observation ends with the previous reward."""

    def __init__(self, task: str, robots: int, shows_reward: bool) -> None:
        self.envs = gym.make_vec(task, robots, autoreset_mode=AutoresetMode.SAME_STEP)
        self.shows_reward = shows_reward
        features = self.envs.single_observation_space.shape[0] + shows_reward
        super().__init__(robots, gym.spaces.Box(-np.inf, np.inf, (features,)), self.envs.single_action_space)

    def _shown(self, observations: np.ndarray, rewards: np.ndarray) -> np.ndarray:
        return (np.column_stack([observations, rewards]) if self.shows_reward else observations).astype(np.float32)

    def reset(self) -> np.ndarray:
        return self._shown(self.envs.reset(seed=self._seeds)[0], np.zeros(self.num_envs))

    def step_async(self, actions: np.ndarray) -> None:
        self.actions = actions

    def step_wait(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, list[dict[str, Any]]]:
        observations, rewards, terminated, truncated, info = self.envs.step(self.actions)
        ended = terminated | truncated
        infos: list[dict[str, Any]] = [{} for _ in ended]
        for robot in ended.nonzero()[0]:
            last = self._shown(info["final_obs"], rewards)[robot]
            infos[robot] = {"terminal_observation": last, "TimeLimit.truncated": not terminated[robot]}
        return self._shown(observations, rewards * ~ended), rewards, ended, infos

    def get_attr(self, *_: Any, **__: Any) -> list[Any]:
        """SB3 asks for the render mode, and for nothing else."""
        return [None] * self.num_envs

    set_attr = env_method = env_is_wrapped = get_attr

    def close(self) -> None:
        self.envs.close()


@cache
def _actor_without_reward() -> type:
    from sbx.common.policies import SquashedGaussianActor

    class ActorWithoutReward(SquashedGaussianActor):
        def __call__(self, observations: Any) -> Any:
            return super().__call__(observations[..., :-1])

    return ActorWithoutReward


def build(peer: str, ours: Settings, seed: int, task: str = TASK) -> Any:
    """Return the SAC of `sbx` or `sb3`. Only SBX can delay the actor's update, and show its critics the reward."""
    shows_reward = peer == "sbx" and ours["critic_sees_reward"]
    if ours["envs"] > 1:
        env = VecNormalize(Simulator(task, ours["envs"], shows_reward), norm_reward=False)
    else:
        env = gym.make(task)
    updates = ours["envs"] * ours["updates_per_step"]
    if updates % 1:
        raise ValueError("A peer makes a whole number of updates in each round.")
    options = {
        "learning_rate": ours["learning_rate"],
        "buffer_size": ours["replay_size"],
        "learning_starts": ours["random_steps"],
        "batch_size": ours["batch_size"],
        "tau": ours["tau"],
        "gamma": ours["gamma"],
        "gradient_steps": int(updates),
        "n_steps": ours["n_step"],
        "ent_coef": f"auto_{ours['temperature']}",
        "target_entropy": ours["target_entropy"] * env.action_space.shape[0],
        "policy_kwargs": {"net_arch": list(ours["hidden"])},
        "seed": seed,
        "device": "cpu",
    }
    if peer == "sb3":
        torch.set_num_threads(len(CORES))
        return stable_baselines3.SAC("MlpPolicy", env, **options)
    import jax
    import sbx

    jax.config.update("jax_compilation_cache_dir", str(ROOT / "out" / "jax"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    if shows_reward:
        options["policy_kwargs"]["actor_class"] = _actor_without_reward()
    return sbx.SAC("MlpPolicy", env, policy_delay=ours["actor_every"], **options)


def policy_of(model: Any) -> Act:
    def act(observations: np.ndarray) -> np.ndarray:
        hidden_columns = model.observation_space.shape[0] - observations.shape[1]  # the reward, which no actor sees
        observations = np.pad(observations, [(0, 0), (0, hidden_columns)])
        if normaliser := model.get_vec_normalize_env():
            observations = normaliser.normalize_obs(observations)
        return model.predict(observations, deterministic=True)[0]

    return act


def _share_compiled_code(model: Any, first: Any) -> None:
    """JAX compiles again for each model's own functions, so `model` takes the equal ones of the `first`."""
    for name, holder, source in [
        ("actor_state", model.policy, first.policy),
        ("qf_state", model.policy, first.policy),
        ("ent_coef_state", model, first),
    ]:
        state = getattr(source, name)
        setattr(holder, name, getattr(holder, name).replace(apply_fn=state.apply_fn, tx=state.tx))


def train_sbx_learners(settings: Settings, seeds: list[int], episodes: int) -> list[float]:
    """Train a learner for each of `seeds` in turn. Like `smerl train`, end by playing a few `episodes` with each."""
    models = [build("sbx", settings, seed) for seed in seeds]
    for model in models:
        _share_compiled_code(model, models[0])
        model.learn(settings["steps"], log_interval=None)
    return [mean_return(policy_of(model), episodes) for model in models]
