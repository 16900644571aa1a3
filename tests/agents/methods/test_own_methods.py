"""A user's control method: its reward, its losses and its networks are what is trained, saved and loaded."""

import sys
from dataclasses import dataclass, replace
from pathlib import Path
from types import ModuleType
from typing import ClassVar

import gymnasium as gym
import numpy as np
import pytest
import torch
from torch import nn
from toys import CHEETAH, POINT, QUICK

import smerl
from smerl.agents.config import AgentConfig, LatentConfig
from smerl.agents.defaults import default_config
from smerl.agents.method import Method
from smerl.agents.methods.rarl import Rarl
from smerl.agents.methods.restarts import Restarts, RestartsConfig
from smerl.agents.methods.sac import Sac
from smerl.agents.methods.sac_latent import SacLatent
from smerl.agents.methods.sac_set import SacSet
from smerl.agents.training.learner import AutogradLearner
from smerl.agents.training.trainer import OnlineTrainer
from smerl.cli import main
from smerl.errors import InputError
from smerl.registry import ONLINE_METHODS

SEEN = np.random.default_rng(0).normal(size=(4, 2)).astype(np.float32)
SMALL = QUICK | {"task": POINT, "random_steps": 40, "updates_per_step": 0.1}


@dataclass(frozen=True, kw_only=True)
class CalmConfig(RestartsConfig):
    effort: float = 1.0

    task_defaults: ClassVar = {CHEETAH: {"effort": 3.0}}


class Calm(Restarts):
    Config = CalmConfig

    def reward(self, batch):
        return batch.reward - self.config.effort * batch.action.square().sum(-1)


class Fourier(nn.Module):
    """It has a random buffer, dropout and running statistics, which must all be saved or seeded."""

    def __init__(self, inputs, outputs, width):
        super().__init__()
        self.register_buffer("codes", torch.randn(inputs, width))
        self.rest = nn.Sequential(nn.BatchNorm1d(width), nn.Dropout(0.1), nn.Linear(width, outputs))

    def forward(self, x):
        return self.rest((x @ self.codes).sin())


class OwnNetworks:
    @staticmethod
    def actor_network(config, inputs, outputs):
        return Fourier(inputs, outputs, config.hidden[0])

    critic_network = actor_network

    def actor_loss(self, state, noise):
        nearby, _ = self.learner.sample(state + 0.1 * torch.randn_like(state), noise)
        return super().actor_loss(state, noise) + (nearby - self.learner.sample(state, noise)[0]).square().mean()


class OwnRestarts(OwnNetworks, Restarts):
    pass


class OwnLatents(OwnNetworks, SacLatent):
    pass


class ByAutograd(Sac):
    def critic_loss(self, state, action, target):
        return super().critic_loss(state, action, target)


@pytest.fixture(autouse=True)
def mine(monkeypatch):
    module = ModuleType("mine")
    vars(module).update(Calm=Calm, OwnRestarts=OwnRestarts, OwnLatents=OwnLatents, ByAutograd=ByAutograd)
    monkeypatch.setitem(sys.modules, "mine", module)
    monkeypatch.setitem(gym.registry, POINT, replace(gym.spec(POINT), max_episode_steps=10))


def actions(policies):
    return np.array([policy.predict(SEEN)[0] for policy in policies])


def trained(method, rounds=16, **settings):
    config = method.Config(envs=4, hidden=(8, 8), batch_size=16, random_steps=16, **settings)
    trainer = method.trainer(config, POINT, 0, torch.device("cpu"))
    for _ in range(rounds):
        trainer.advance()
    return trainer


def test_every_learner_of_a_subclass_of_restarts_learns_from_its_reward_and_settings():
    plain, idle, calm = (
        actions(trained(method, learners=3, **settings).policies())
        for method, settings in [(Restarts, {}), (Calm, {"effort": 0.0}), (Calm, {"effort": 5.0})]
    )
    assert np.array_equal(plain, idle)
    assert (plain != calm).any(axis=(1, 2)).all()


@pytest.mark.parametrize("base", [Sac, SacSet, Rarl])
def test_a_method_without_latents_learns_from_its_reward(base):
    class Contrary(base):
        def reward(self, batch):
            return -batch.reward

    assert (actions(trained(base).policies()) != actions(trained(Contrary).policies())).any(axis=(1, 2)).all()


def test_a_configs_task_defaults_are_laid_over_those_of_its_bases():
    config = default_config(Calm, CHEETAH)
    assert (config.effort, config.learners, config.steps) == (3, 5, 250_000)
    assert default_config(Calm, POINT).effort == 1


def test_a_set_of_learners_with_latents_is_refused():
    @dataclass(frozen=True, kw_only=True)
    class Both(RestartsConfig, LatentConfig):
        pass

    with pytest.raises(InputError, match="LatentConfig"):
        Both()


def test_autograd_makes_the_updates_of_the_hand_written_gradients():
    fast, slow = trained(Sac).method, trained(ByAutograd).method
    assert isinstance(slow.learner, AutogradLearner)
    assert fast.optimisers["actor"].steps > 4
    torch.testing.assert_close(slow.tensors(), fast.tensors(), atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("name", ONLINE_METHODS)
def test_no_built_in_method_uses_autograd(name):
    method = ONLINE_METHODS[name]
    assert not isinstance(method(method.Config(hidden=(4,)), 2, 2, torch.Generator()).learner, AutogradLearner)


def test_a_users_loss_trains_a_users_network():
    class Constant(OwnNetworks, Method):
        Config = AgentConfig

        def critic_loss(self, state, action, target):
            return (self.learner.q_values(state, action) - 2).square()

        def actor_loss(self, state, noise):
            return (self.learner.sample(state, 0 * noise)[0] - 0.5).square()

    trainer = trained(Constant, 40, learning_rate=0.05, updates_per_step=0.5, actor_every=1, tau=0.5)
    learner, batch = trainer.method.learner, trainer.replay.sample(64, 1, 0.9, trainer.generator)
    inputs = torch.cat([learner.state(batch.observation, batch.latent, batch.previous_reward), batch.action], -1)
    assert learner.targets(inputs).mean() == pytest.approx(2, abs=0.2)
    assert trainer.policies()[0].predict(batch.observation)[0].mean() == pytest.approx(0.5, abs=0.1)


@pytest.mark.parametrize(("name", "settings"), [("OwnRestarts", {"learners": 2}), ("OwnLatents", {"latents": 2})])
def test_a_run_with_its_own_networks_resumes_bit_for_bit(name, settings, monkeypatch):
    settings = SMALL | settings | {"steps": 320, "checkpoint_every": 40}
    whole = smerl.train(f"mine:{name}", out="whole", **settings)
    advance = OnlineTrainer.advance

    def interrupted(trainer):
        if trainer.spent >= 290:
            raise KeyboardInterrupt
        advance(trainer)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(OnlineTrainer, "advance", interrupted)
        smerl.train(f"mine:{name}", out="broken", **settings)
    smerl.train(f"mine:{name}", out="broken", **settings)
    assert Path("broken/checkpoint.safetensors").read_bytes() == Path("whole/checkpoint.safetensors").read_bytes()
    assert len(np.unique(actions(whole), axis=0)) == len(whole)


def test_a_run_with_its_own_networks_is_evaluated_selected_and_exported_only_when_allowed(monkeypatch):
    onnxruntime = pytest.importorskip("onnxruntime")
    policies = smerl.train("mine:OwnLatents", out="run", steps=120, latents=2, **SMALL)
    with pytest.raises(InputError, match="--allow mine"):
        smerl.load("run")
    with pytest.raises(InputError, match="its own actor_network"):
        smerl.train("sac", out="tuned", start_from="run", start_latent=0, **SMALL)
    with pytest.raises(InputError, match="its own actor_network"):
        smerl.train("mine:OwnLatents", out="tuned", start_from="run", start_latent=0, **SMALL)
    assert smerl.evaluate("run", out="out", shifts={"fgsm": [0.1]}, episodes=1, allow=["mine"], progress=False)
    assert main(["select", "run", "--budget", "2", "--allow", "mine", "--out", "chosen"]) == 0
    [chosen] = actions(smerl.load("chosen", allow=["mine"]))
    assert any(np.array_equal(chosen, candidate) for candidate in actions(policies))
    smerl.export("chosen", out="policy.onnx", allow=["mine"])
    [exported] = onnxruntime.InferenceSession("policy.onnx").run(None, {"observation": SEEN})
    np.testing.assert_allclose(exported, chosen, atol=1e-5)

    monkeypatch.setattr(OwnLatents, "actor_network", lambda config, inputs, outputs: nn.Linear(inputs, outputs))
    with pytest.raises(InputError, match="has changed"):
        smerl.load("run", allow=["mine"])


def test_a_run_with_only_its_own_loss_can_be_fine_tuned_by_sac():
    start = smerl.train("mine:ByAutograd", out="run", steps=80, **SMALL)
    np.testing.assert_allclose(
        actions(smerl.train("sac", out="tuned", start_from="run", steps=8, **SMALL)), actions(start)
    )


def test_a_network_with_the_wrong_outputs_is_refused():
    class Narrow(Sac):
        @staticmethod
        def actor_network(config, inputs, outputs):
            return nn.Linear(inputs, 1)

    with pytest.raises(InputError, match=r"to \(3, 4\), not to \(3, 1\)"):
        trained(Narrow)
