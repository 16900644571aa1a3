import math
from dataclasses import asdict, replace

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from toys import POINT, TASKS

from smerl.agents.defaults import default_config
from smerl.agents.evaluation.rollouts import play
from smerl.agents.method import Reference
from smerl.agents.methods.rehearsal import rehearsed_sweeps
from smerl.agents.training.history import History
from smerl.agents.training.kept_actors import is_feasible
from smerl.agents.training.replay import Ended, NStepBatch, Replay
from smerl.registry import METHODS, ONLINE_METHODS


def build(name, **settings):
    method = METHODS[name]
    return method(method.Config(hidden=(8,), batch_size=8, **settings), 1, 1, torch.Generator().manual_seed(0))


def filled_replay(latents=2, disturbances=0):
    """Latent 0 lives at -1, and the last latent at +1."""
    replay, actions = Replay(100, 2, 1, 1 + disturbances, "cpu"), [0] * (1 + disturbances)
    for _ in range(20):
        replay.add(torch.tensor([[-1.0, *actions, -1, 0, 0, 0, 0, 0], [1.0, *actions, 1, 0, 0, 0, 0, latents - 1]]))
    return replay


SMERL_DEFAULTS = {"gated_discriminator": True, "centred_bonus": True, "recent_share": 0.2}
GOOD, BAD = math.log(0.8 / 0.5), math.log(0.2 / 0.5)


@pytest.mark.parametrize(
    ("name", "settings", "expected"),
    [
        ("sac-latent", {}, [-1, -1, -1, -1]),
        ("diayn", {}, [GOOD, BAD, GOOD, GOOD]),
        ("sac-diayn", {}, [-1 + GOOD / 2, -1 + BAD / 2, -1 + GOOD / 2, -1 + GOOD / 2]),
        ("smerl", {"alpha": 10.0, "epsilon": 0.1}, [-1 + 10 * GOOD, -1 + 10 * BAD, -1, -1]),
    ],
)
def test_rewards_are_the_papers(name, settings, expected):
    """q(z | s) is (0.8, 0.2) and R* is -80. Two episodes reach -88, one falls short and one is unfinished."""
    method = build(name, latents=2, **settings)
    method.activate_latents(Reference(training=-80, evaluation=-70))
    if name != "sac-latent":
        method.discriminator.network.parameters.zero_()
        method.discriminator.network.layers[-1][1].copy_(torch.tensor([0.8, 0.2]).log())
    windows = NStepBatch(*[None] * len(NStepBatch._fields))._replace(
        latent=torch.tensor([0, 1, 0, 0]),
        episode_return=torch.tensor([-88, -60, -88.1, math.nan]),
        reward=-torch.ones(2, 4),
        next_observation=torch.zeros(2, 4, 1),
    )
    torch.testing.assert_close(method.reward(windows), torch.tensor([expected] * 2, dtype=torch.float32))


def test_where_ending_is_wanted_the_bonus_sums_to_zero_over_near_optimal_steps():
    """q(z | s) is (0.8, 0.2), so the two latents' bonuses lie log 4 apart. The third episode's gate is shut."""
    method = build("smerl", latents=2, alpha=3.0, centred_bonus=True)
    method.activate_latents(Reference(training=-80, evaluation=-70))
    method.discriminator.network.parameters.zero_()
    method.discriminator.network.layers[-1][1].copy_(torch.tensor([0.8, 0.2]).log())
    windows = NStepBatch(*[None] * len(NStepBatch._fields))._replace(
        latent=torch.tensor([0, 1, 1]),
        episode_return=torch.tensor([-80, -80, -200]),
        reward=torch.zeros(1, 3),
        next_observation=torch.zeros(1, 3, 1),
    )
    torch.testing.assert_close(method.reward(windows), 3 * math.log(2) * torch.tensor([[1.0, -1, 0]]))
    assert not method.reward(windows._replace(episode_return=torch.full((3,), math.nan))).any()
    method.reference = Reference(training=80, evaluation=80)  # an end may now be a fall, so staying up keeps its pay
    paid = method.reward(windows._replace(episode_return=torch.tensor([80, 80, 0])))
    torch.testing.assert_close(paid, 3 * torch.tensor([[GOOD, BAD, 0]]))


@pytest.mark.parametrize("task", [POINT, "smerl/HalfCheetahGoal-v0", "smerl/Quadruped-v0", "Pendulum-v1"])
def test_by_default_the_warmup_leaves_the_memory_of_smerl_and_of_its_control(task):
    ours, control = (default_config(METHODS[name], task) for name in ("smerl", "sac-latent"))
    assert (ours.recent_steps, ours.replay_size) == (control.recent_steps, control.replay_size)
    assert (ours.recent_steps or ours.replay_size) <= (1 - ours.warmup) * ours.steps / 2


@pytest.mark.parametrize(("recent_share", "expected"), [(0.2, 1.0), (None, 0.6)])
def test_the_warmups_transitions_do_not_blur_the_discriminator(recent_share, expected):
    """Latents are in their own places in the newest fifth. Before, each was in both: 3/5 of a place's visits in all."""
    settings = {"gated_discriminator": True, "learning_rate": 0.003, "steps": 100, "n_step": 1}
    method, replay = build("smerl", latents=2, recent_share=recent_share, **settings), Replay(100, 2, 1, 1, "cpu")
    method.activate_latents(Reference(training=10, evaluation=10))
    for place in [1.0, -1.0] * 20 + [1.0] * 10:
        replay.add(torch.tensor([[place, 0, place, 0, 0, 0, 1, 0], [-place, 0, -place, 0, 0, 0, 1, 1]]))
    for env in range(2):
        replay.close_episode(env, 50, 10.0)
    for done in range(40):
        method.update(replay, 16, 16 * done)
    bonus = method.discriminator.bonus(replay.sample(64, 1, 0.9, method.generator, window=20))
    assert bonus.exp().mean() / 2 == pytest.approx(expected, abs=0.05)


def test_only_active_latents_forget_and_they_keep_two_episodes_of_each_robot(monkeypatch):
    """A fifth of the steps is half an episode for each robot, in which hardly any transition has a return yet."""
    settings = {"steps": 2000, "envs": 4, "random_steps": 400, "hidden": (8,), "batch_size": 64, "n_step": 1}
    config = replace(default_config(METHODS["smerl"], "Pendulum-v1"), **settings, warmup=0.9, reference=-1e5)
    trainer = METHODS["smerl"].trainer(
        config, "Pendulum-v1", 0, torch.device("cpu"), Reference(training=-1e5, evaluation=-1e5)
    )
    span, rows = trainer.replay.span, {False: [], True: []}
    monkeypatch.setattr(
        trainer.replay, "span", lambda r, n: rows[trainer.method.latents_active].append(r) or span(r, n)
    )
    while trainer.spent < trainer.budget:
        trainer.advance()
    assert (rows[False][-1], set(rows[True])) == (450, {400})
    assert trainer.method.learner.logged["gate_open"].float().mean() > 0.5


def test_a_gated_discriminator_learns_from_near_optimal_episodes_alone():
    """Where both latents are near-optimal, they swap the places that they have in the newer, poor episodes."""
    method, replay = (
        build("smerl", latents=2, gated_discriminator=True, learning_rate=0.01),
        Replay(100, 2, 1, 1, "cpu"),
    )
    method.activate_latents(Reference(training=10, evaluation=10))
    for place, steps, total in ((1.0, 5, 10.0), (-1.0, 20, 0.0)):
        for _ in range(steps):
            replay.add(torch.tensor([[place, 0, place, 0, 0, 0, 1, 0], [-place, 0, -place, 0, 0, 0, 1, 1]]))
        for env in range(2):
            replay.close_episode(env, steps, total)
    for _ in range(100):
        method.update_discriminator(batch := replay.sample(64, 1, 0.9, method.generator), replay)
    assert method.discriminator.bonus(batch)[0, method.gate(batch)].min() > 0.9 * math.log(2)


def test_trained_latents_all_arrive_and_some_pass_a_wall_that_stops_the_policy_they_came_from():
    config = replace(default_config(METHODS["smerl"], POINT), envs=32)
    trainer = METHODS["smerl"].trainer(config, POINT, 0, torch.device("cpu"))

    def arrivals(*shifts):
        return sum(episode.success for [episode] in play(POINT, shifts, trainer.policies().act, 5, [0]))

    wall = rehearsed_sweeps(POINT, ["obstacle"])["obstacle"].at(0.5)
    while trainer.step < 0.9 * config.warmup * config.steps:
        trainer.advance()
    assert (arrivals(), arrivals(wall)) == (5, 0)
    while trainer.spent < trainer.budget:
        trainer.advance()
    assert arrivals() == 5
    assert arrivals(wall) >= 1


@pytest.mark.parametrize(("best", "threshold"), [(-80, -88), (600, 540), (0, 0)])
def test_the_threshold_lies_below_the_reference_whatever_its_sign(best, threshold):
    assert build("smerl", epsilon=0.1).config.threshold(best) == pytest.approx(threshold)


def test_the_bonus_reaches_log_k_where_latents_can_be_told_apart():
    method, replay = build("diayn", latents=2, discriminator_noise=0.0, learning_rate=0.01), filled_replay()
    for _ in range(200):
        method.discriminator.update(replay)
    bonus = method.discriminator.bonus(replay.sample(20, 2, 0.9, method.generator))
    torch.testing.assert_close(bonus, torch.full((2, 20), math.log(2)), atol=0.01, rtol=0)


def test_latents_are_one_policy_through_the_warmup_and_as_it_ends():
    method, replay = build("smerl", latents=2), filled_replay()
    method.update(replay, 10, 0)
    before = method.actor.act(torch.ones(2, 1), torch.tensor([0, 1]))
    method.activate_latents(Reference(training=0, evaluation=0))
    assert torch.equal(method.actor.act(torch.ones(2, 1), torch.tensor([0, 1])), before)
    assert before[0] == before[1]
    method.update(replay, 10, 10)
    assert len(method.actor.act(torch.ones(2, 1), torch.tensor([0, 1])).unique()) == 2


@pytest.mark.parametrize("name", ONLINE_METHODS)
@pytest.mark.usefixtures("without_kernels")
def test_an_update_never_reads_a_value_back_from_its_device(name):
    called = set()

    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            called.add(function.overloadpacket.__name__)
            return function(*args, **kwargs or {})

    method = build(name, **SMERL_DEFAULTS if name == "smerl" else {})
    replay = filled_replay(1, method.disturbances)
    method.activate_latents(Reference(training=0, evaluation=0))
    with Recorder():
        method.end_episode(Ended(0, 0, 3, 1.0), replay)
        for done in (0, 1000):  # the second is in an adversary's turn
            method.update(replay, 2, done)
    assert "baddbmm" in called
    assert not called & {"_local_scalar_dense", "nonzero", "masked_select"}


@pytest.mark.parametrize("name", ONLINE_METHODS)
@pytest.mark.usefixtures("without_kernels")
def test_an_update_makes_no_tensor_on_the_default_device(name):
    """With the default set to `meta`, a tensor made without naming its device cannot mix with the rest."""
    replay = filled_replay(1, build(name).disturbances)
    with torch.device("meta"):
        method = build(name, **SMERL_DEFAULTS if name == "smerl" else {})
        method.activate_latents(Reference(training=0, evaluation=0))
        method.update(replay, 2, 0)
        replay.close_episode(0, 3, 1.0)
        method.end_episode(Ended(0, 0, 3, 1.0), replay)
    assert all(tensor.isfinite().all() for tensor in method.tensors().values())
    assert replay.table[19, 0, -1] == 1


def history_of(returns):
    history = History()
    for step, value in enumerate(returns):
        history.add(value, 1, step)
    return history


def test_a_return_levels_off_only_after_it_has_risen_and_then_stayed():
    assert not history_of([-1500] * 300).levelled_off(300, patience=100)
    assert not history_of([-1500] * 50 + [-80] * 50).levelled_off(100, patience=100)
    assert history_of([-1500] * 50 + [-80] * 150).levelled_off(200, patience=100)
    assert not history_of([-1500] * 50 + [-80] * 50 + [-900] * 100).levelled_off(200, patience=100)


def test_one_seed_gives_sac_and_the_warmup_of_smerl_the_same_policy():
    sac, smerl = build("sac"), build("smerl")
    for method in (sac, smerl):
        method.generator.manual_seed(1)
        method.update(filled_replay(latents=1), 10, 0)
    torch.testing.assert_close(*(m.actor.act(torch.ones(1, 1), torch.tensor([0])) for m in (sac, smerl)))


def test_a_latent_is_feasible_only_with_a_standard_error_to_spare():
    returns = np.array([[-70.0, -70.0], [-80.0, -90.0]])  # the second: -85 ± 5
    assert (is_feasible(returns, -90), is_feasible(returns, -88)) == (True, False)


@pytest.mark.parametrize("task", [*TASKS, "Pendulum-v1"])
def test_every_method_has_defaults_on_every_task_and_shares_sacs(task):
    sac = asdict(default_config(METHODS["sac"], task))
    for name in ONLINE_METHODS:
        own = asdict(default_config(METHODS[name], task))
        differing = {setting for setting in sac if own[setting] != sac[setting]}
        assert differing <= (
            {"updates_per_step"}
            if name == "restarts"
            else {"steps", "updates_per_step"}
            if name == "repertoire"
            else set()
        )


def test_a_pause_over_a_few_long_episodes_is_not_a_plateau():
    history = History()
    for episode, value in enumerate([-2200] * 16 + [-1000] * 80):
        history.add(value, 500, 500 * episode)
    assert not history.levelled_off(500 * 96, patience=20_000)
