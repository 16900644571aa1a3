import numpy as np
import pytest
import torch
from toys import QUICK

from smerl.agents.config import AgentConfig
from smerl.agents.methods.sac import Sac
from smerl.agents.training.trainer import OnlineTrainer


def trained(task, rounds, **settings):
    shared = {name: value for name, value in QUICK.items() if name not in ("progress", "device")}
    trainer = OnlineTrainer(Sac, AgentConfig(**shared | settings), task, 0, torch.device("cpu"))
    for _ in range(rounds):
        trainer.advance()
    return trainer


@pytest.mark.parametrize("task", ["toys:TimedCounter-v0", "toys:DyingCounter-v0"])
def test_no_stored_transition_crosses_two_episodes(task):
    replay = trained(task, 23).replay
    stored = replay.table[: replay.filled]
    assert torch.equal(stored[..., 2], stored[..., 0] + 1)
    assert set(stored[..., 2].flatten().tolist()) == {1, 2, 3, 4, 5}


@pytest.mark.parametrize("n_step", [1, 3])
@pytest.mark.parametrize(("task", "value"), [("toys:TimedCounter-v0", 2.0), ("toys:DyingCounter-v0", 1.0)])
def test_a_time_limit_bootstraps_and_a_death_does_not(task, value, n_step):
    """The target of an episode's last step: its reward of 1, plus γ · 2 if life goes on."""
    trainer = trained(task, 20, n_step=n_step)
    windows = trainer.replay.sample(200, n_step, 0.5, trainer.generator)
    targets = (windows.reward * windows.weight).sum(0) + windows.discount * 2.0
    assert set(targets[windows.observation[:, 0] == 4].tolist()) == {value}


def test_the_critics_learn_the_discounted_return():
    trainer = trained("toys:DyingCounter-v0", 700, gamma=0.5, temperature=1e-6, updates_per_step=0.5, tau=0.1)
    learner = trainer.method.learner
    state = learner.state(torch.arange(5.0)[:, None], torch.zeros(5, dtype=torch.long), torch.ones(5))
    q = learner.critics(torch.cat([state, torch.zeros(5, 1)], -1))[..., 0]
    torch.testing.assert_close(q, torch.tensor([[1.9375, 1.875, 1.75, 1.5, 1.0]] * 2), atol=0.06, rtol=0)


def test_asymmetric_bounds_are_reached_and_never_exceeded():
    """The environment itself refuses any action outside its bounds."""
    policy = trained("toys:Lopsided-v0", 500, target_entropy=-4.0, temperature=0.01, learning_rate=0.01).policies()[0]
    np.testing.assert_allclose(policy.predict(np.zeros((2, 2)))[0], [0.7, -7], rtol=0.02)


def test_a_resumed_foreign_task_does_not_join_two_episodes():
    resumed = trained("toys:TimedCounter-v0", 0)
    resumed.restore(*trained("toys:TimedCounter-v0", 8).checkpoint())
    for _ in range(10):
        resumed.advance()
    windows = resumed.replay.sample(500, 3, 1.0, resumed.generator)
    assert torch.equal(windows.last_observation[:, 0], windows.observation[:, 0] + windows.weight.sum(0))
