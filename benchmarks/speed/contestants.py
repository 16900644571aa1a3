"""Our SAC and its peers, behind one interface, so that every benchmark drives them alike."""

import time
from dataclasses import replace
from typing import Any, Protocol

import stable_baselines3
import torch
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from smerl.agents.config import AgentConfig
from smerl.agents.defaults import default_config
from smerl.agents.methods.sac import Sac
from smerl.agents.training.trainer import OnlineTrainer

TASK = "smerl/HalfCheetahGoal-v0"
OUR_SETTINGS = default_config(Sac, TASK)
SB3_SETTINGS = AgentConfig(
    envs=1, hidden=(256, 256), batch_size=256, updates_per_step=1, actor_every=1, learning_rate=3e-4,
    tau=0.005, n_step=1, temperature=1.0, random_steps=100,
)  # fmt: skip


class Contestant(Protocol):
    def train(self, steps: int) -> None: ...

    def act(self, observations: Any) -> Any: ...


class Ours:
    def __init__(
        self, seed: int, config: AgentConfig = OUR_SETTINGS, device: str = "cpu", task: str = TASK, **changes: Any
    ) -> None:
        self.trainer, self.due = OnlineTrainer(Sac, replace(config, **changes), task, seed, torch.device(device)), 0

    def train(self, steps: int) -> None:
        self.due += steps
        while self.trainer.step < self.due:
            self.trainer.advance()

    def act(self, observations: Any) -> Any:
        return self.trainer.policies()[0].predict(observations)[0]


class Peer:
    def __init__(self, model: Any) -> None:
        self.model, self.due = model, 0

    def train(self, steps: int) -> None:
        self.due += steps
        self.model.learn(self.due - self.model.num_timesteps, reset_num_timesteps=False)

    def act(self, observations: Any) -> Any:
        if normaliser := self.model.get_vec_normalize_env():
            observations = normaliser.normalize_obs(observations)
        return self.model.predict(observations, deterministic=True)[0]


def sb3_default(seed: int, device: str = "cpu", task: str = TASK) -> Peer:
    return Peer(stable_baselines3.SAC("MlpPolicy", task, seed=seed, device=device))


def sb3_with_our_settings(seed: int) -> Peer:
    """All of them that SB3 has. It cannot delay the actor's update, or show the critics the reward."""
    ours = OUR_SETTINGS
    model = stable_baselines3.SAC(
        "MlpPolicy",
        VecNormalize(make_vec_env(TASK, ours.envs, seed=seed), norm_reward=False),
        learning_rate=ours.learning_rate,
        learning_starts=ours.random_steps,
        batch_size=ours.batch_size,
        tau=ours.tau,
        gamma=ours.gamma,
        gradient_steps=round(ours.envs * ours.updates_per_step),
        n_steps=ours.n_step,
        ent_coef=f"auto_{ours.temperature}",
        policy_kwargs={"net_arch": list(ours.hidden)},
        seed=seed,
        device="cpu",
    )
    return Peer(model)


def sbx_default(seed: int) -> Peer:
    import sbx  # only the benchmark of updates needs JAX

    return Peer(sbx.SAC("MlpPolicy", TASK, seed=seed))


def seconds_for(contestant: Contestant, steps: int, threads: int = 1) -> float:
    torch.set_num_threads(threads)
    start = time.perf_counter()
    contestant.train(steps)
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()  # work that is still queued counts
    return time.perf_counter() - start
