import multiprocessing
import os
import signal
import sys
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from toys import CHEETAH

import smerl
from smerl.agents.evaluation import evaluating
from smerl.agents.evaluation.forks import in_forks
from smerl.agents.evaluation.policies import Policies
from smerl.agents.evaluation.rollouts import lasts_longer, roll_out, roll_out_together
from smerl.agents.networks.actor import Actor, ActorSet
from smerl.cores import using_cores
from smerl.envs import ActionNoiseShift, MotorShift, StuckMotorsShift
from smerl.envs.making import is_self_contained, make_training_envs
from smerl.envs.threaded import ThreadedVectorEnv
from smerl.errors import InputError

needs_fork = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")


@pytest.fixture
def members():
    actors = [Actor(17, 6, 1, (16, 16)) for _ in range(3)]
    for seed, actor in enumerate(actors):
        actor.network.initialise(torch.Generator().manual_seed(seed))
        actor.normaliser.update(torch.randn(9, 17, generator=torch.Generator().manual_seed(seed)))
    return Policies(ActorSet(actors), (17,), gym.spaces.Box(-1, 1, (6,)), steps=0)


@pytest.mark.parametrize("robots", [1, 5, 17, 70])
def test_each_robot_gets_the_action_of_its_own_member(members, robots):
    rng = np.random.default_rng(0)
    seen, candidates = rng.normal(size=(robots, 17)).astype(np.float32), rng.integers(2, size=robots)
    expected = members.actor.act(torch.tensor(seen), torch.tensor(candidates + 1)).numpy()
    assert members[1:].for_batch()(seen, candidates) == pytest.approx(expected, abs=1e-6)


def test_worlds_that_share_their_first_steps_give_the_episodes_of_separate_ones(members):
    gym.register("ShortCheetah-v0", **{
        name: getattr(gym.spec(CHEETAH), name) for name in ("entry_point", "vector_entry_point", "kwargs")
    }, max_episode_steps=40)  # fmt: skip
    worlds = [[MotorShift(motors=(0, 1), duration=duration)] for duration in (0, 5, 20, 90)]
    seed_lists = [[4, 5], [6]]
    separate = [[roll_out("ShortCheetah-v0", world, members.act, 3, seeds) for seeds in seed_lists] for world in worlds]
    assert roll_out_together("ShortCheetah-v0", worlds, members.act, 3, seed_lists, [0, 0]) == separate
    assert len({world[0][0][0].total for world in separate}) == 4
    del gym.registry["ShortCheetah-v0"]


def test_only_a_longer_failure_of_the_same_motors_shares_steps():
    short, long = (partial(MotorShift, motors=(0,), duration=duration) for duration in (5, 9))
    assert lasts_longer([long()], [short()])
    assert not lasts_longer([short()], [long()])
    assert not lasts_longer([long(motors=(1,))], [short()])
    assert not lasts_longer([long(drawn_from=0)], [short(drawn_from=0)])
    assert not lasts_longer([long(drift_episodes=3)], [short(drift_episodes=3)])
    assert not lasts_longer([StuckMotorsShift(duration=9)], [StuckMotorsShift(duration=5)])


@needs_fork
@pytest.mark.parametrize("stock", [False, True])
def test_results_do_not_depend_on_the_cores(stock, tmp_path, monkeypatch):
    spec = gym.spec("Hopper-v5" if stock else CHEETAH)
    parts = {name: getattr(spec, name) for name in ("entry_point", "vector_entry_point", "kwargs")}
    gym.register("OnlyInThisProcess-v0", max_episode_steps=20, **parts)
    run = tmp_path / "run"
    settings = {"learners": 2, "snapshots": 1, "steps": 64, "hidden": (8,), "progress": False}
    smerl.train("restarts", task="OnlyInThisProcess-v0", out=run, **settings)
    forked = []
    monkeypatch.setattr(evaluating, "can_fork", lambda: True)
    monkeypatch.setattr(evaluating, "in_forks", lambda works: forked.append(len(works)) or in_forks(works))
    monkeypatch.setattr("smerl.api.evaluation.write_report", lambda out: None)
    evaluate = partial(smerl.evaluate, run, shifts={"motor": [2, 6]}, episodes=2, budget=2, progress=False)
    assert evaluate(out=tmp_path / "one", threads=1) == evaluate(out=tmp_path / "three", threads=3)
    assert forked == [6 if stock else 3]
    del gym.registry["OnlyInThisProcess-v0"]


@needs_fork
def test_a_fork_passes_on_an_error_and_survives_a_dead_worker():
    parent = os.getpid()

    def refuse():
        raise InputError("No.")

    with using_cores(2), in_forks([os.getpid, refuse]) as [pid, refusal]:
        assert pid() != parent
        with pytest.raises(InputError, match="No"):
            refusal()
    with using_cores(2), in_forks([lambda: os.getpid() == parent or os._exit(1), lambda: True]) as results:
        assert all(result() for result in results)


@needs_fork
def test_an_interruption_ends_busy_workers():
    with pytest.raises(KeyboardInterrupt), using_cores(2), in_forks([signal.pause] * 3):
        raise KeyboardInterrupt
    assert not multiprocessing.active_children()


def test_a_task_that_may_hold_a_connection_is_not_forked(monkeypatch):
    class Connected(gym.Env):
        observation_space = action_space = gym.spaces.Box(-1, 1, (1,))

    monkeypatch.setitem(gym.registry, "Connected-v0", gym.envs.registration.EnvSpec("Connected-v0", Connected))
    assert not is_self_contained("Connected-v0")
    assert is_self_contained("Pendulum-v1")


def test_a_stock_task_steps_alike_on_threads():
    def trajectory(threads):
        with using_cores(threads):
            envs = make_training_envs("Hopper-v5", 3, [ActionNoiseShift(std=0.5)])
        assert isinstance(envs, ThreadedVectorEnv) == (threads > 1)
        envs.reset(seed=0)
        steps = [np.column_stack(envs.step(np.full((3, 3), -1, np.float32))[:4]) for _ in range(40)]
        envs.close()
        return np.array(steps)

    alone = trajectory(1)
    assert alone[:16, :, -2].any(), "an episode must end while both ways take turns"
    assert np.array_equal(alone, trajectory(2))


def test_a_users_shift_is_kept_off_threads():
    class Own(MotorShift):
        pass

    with using_cores(2):
        assert not isinstance(make_training_envs("Hopper-v5", 2, [Own(motors=(0,))]), ThreadedVectorEnv)
