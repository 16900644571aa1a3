"""Training under shifts, and fine-tuning."""

import numpy as np
import pytest
from toys import CHEETAH, POINT, QUICK

import smerl
from smerl import InputError
from smerl.agents.config import AgentConfig
from smerl.agents.training.member import MemberPlan
from smerl.agents.training.starting_point import start_collector
from smerl.api.training import plan
from smerl.cli.commands import train as train_command
from smerl.envs import WeakMotorsShift
from smerl.runs.folder import RunFolder

SEEN = np.random.default_rng(0).uniform(0, 3, (8, 2))


def test_a_chosen_latent_is_held_while_the_critics_settle_and_then_learns(runs, tmp_path):
    before = smerl.load(runs["smerl"])[3].predict(SEEN)[0]
    settings = QUICK | {"task": POINT, "start_from": runs["smerl"], "start_latent": 3, "settle_steps": 100}
    [held] = smerl.train("sac", out="run", steps=300, shifts={"obstacle": 1}, **settings)
    np.testing.assert_allclose(held.predict(SEEN)[0], before, atol=1e-5)
    [tuned] = smerl.train("sac", out="run", steps=500, shifts={"obstacle": [1.0]}, **settings)
    assert np.abs(tuned.predict(SEEN)[0] - before).max() > 0.01
    smerl.train("sac", out="whole", steps=500, shifts={"obstacle": 1}, **settings)
    assert len({(tmp_path / run / "checkpoint.safetensors").read_bytes() for run in ("run", "whole")}) == 1


def test_a_member_of_a_set_can_be_the_start():
    members = smerl.train("sac-set", task=POINT, out="set", members=2, steps=240, **QUICK)
    members[1:].save(RunFolder("set").weights)  # as a selection does
    [held] = smerl.train("sac", task=POINT, out="run", steps=8, start_from="set", **QUICK)
    np.testing.assert_allclose(held.predict(SEEN)[0], members[1].predict(SEEN)[0], atol=1e-6)


def test_the_command_trains_in_the_shifted_world_and_says_so(runs, capsys):
    flags = f"sac --task {POINT} --out run --steps 320 --shift weak-motors=0 --shift obstacle=1"
    train_command.run([*flags.split(), "--shift-option", "obstacle.x=2", "--start-from", str(runs["sac"])])
    assert "trained in: obstacle@1+weak-motors@0" in capsys.readouterr().out
    variant = RunFolder("run").read_record().variant
    assert variant == "steps=320 hidden=[16,16] shifts=obstacle@1+weak-motors@0 start_from=sac obstacle.x=2"
    policies = smerl.load("run")
    assert policies.summary.returns == pytest.approx([-100 * 3.5 * 2**0.5], rel=0.01)  # it cannot move
    assert policies.minimum_on(POINT) is None


def test_the_robots_that_gather_experience_meet_the_shifts():
    summary = smerl.train("sac", task=POINT, out="run", steps=400, shifts={"weak-motors": 0}, **QUICK).summary
    assert summary.training_return == pytest.approx(-100 * 3.5 * 2**0.5, rel=0.01)


@pytest.mark.parametrize(("task", "share", "spared"), [(POINT, None, 1), (POINT, 0, 0), ("Pendulum-v1", 0.9, 3)])
def test_in_fine_tuning_some_robots_of_each_learner_stay_in_the_old_world(task, share, spared):
    def reached(shifts, **settings):
        config = AgentConfig(envs=4, start_from="run", **settings)
        collector = start_collector(task, [MemberPlan(seed=0), MemberPlan(seed=1)], config, shifts)
        for step in range(210):  # into a later episode
            collector.step(np.ones((8, 2)), step, step)
        return collector.observations

    is_unshifted = (reached([WeakMotorsShift(scale=0.1)], old_world_share=share) == reached([])).all(axis=1)
    assert is_unshifted.tolist() == 2 * [robot < spared for robot in range(4)]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"shifts": {"obstacle": [0.1, 0.2]}}, "exactly one level"),
        ({"shifts": ["obstacle"]}, "map names to levels"),
        ({"shifts": {"obstacel": 1}}, "obstacle"),
        ({"shift_options": {"obstacle": {"x": 1}}}, "not asked for"),
        ({"shifts": {"obstacle": 1}, "shift_options": {"obstacle": 1}}, "is written"),
        ({"start_latent": 1}, "not given"),
        ({"old_world_share": 0.5, "shifts": {"obstacle": 1}}, "is for fine-tuning"),
        ({"old_world_share": 0.5, "start_from": "sac"}, "under shifts"),
        ({"start_from": "nowhere"}, "no such folder"),
        ({"start_from": "smerl"}, "holds 5 policies"),
        ({"start_from": "smerl", "start_latent": 5}, "start_latent"),
        ({"start_from": "sac", "hidden": [8]}, "hidden"),
        ({"start_from": "sac", "task": CHEETAH}, "does not fit"),
    ],
)
def test_a_world_or_a_start_that_cannot_be_is_refused(runs, settings, message):
    start = settings.get("start_from")
    with pytest.raises(InputError, match=message):
        plan("sac", **{"task": POINT} | settings | {"start_from": runs.get(start, start)})
