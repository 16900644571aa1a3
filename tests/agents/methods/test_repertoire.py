import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from interrupting import interrupted
from toys import POINT, QUICK

import smerl
from smerl.agents.config import AgentConfig
from smerl.agents.evaluation.batches import Episode
from smerl.agents.evaluation.summary import OnlineSummary
from smerl.agents.methods.rehearsal import cover, extrapolated, ladder, rehearsed_sweeps
from smerl.agents.methods.repertoire import Repertoire, RepertoireConfig, RepertoireTrainer
from smerl.agents.methods.sac import Sac
from smerl.agents.methods.sac_set import SetTrainer
from smerl.agents.training.member import MemberPlan
from smerl.envs import WeakMotorsShift
from smerl.envs.batched import BatchedEnv
from smerl.envs.shift_control import set_episode
from smerl.errors import InputError

SIZES = {"learners": 2, "specialists": 2, "plain_share": 0.1, "updates_per_step": 0.01, "envs": 32}
SMALL = {**QUICK, **SIZES, "task": POINT, "steps": 18_000, "rehearse": ["push=50,100"]}


def trainer_of(**settings):
    config = RepertoireConfig(**SIZES | {"steps": 18_000, "hidden": (8,), "rehearse": ["push=50,100"]} | settings)
    return Repertoire.trainer(config, POINT, 0, torch.device("cpu"))


def results(**returns):
    return {label: [(total, False) for total in totals] for label, totals in returns.items()}


def until_specialists(trainer):
    while not trainer.screener.candidates:
        trainer.advance()
    return trainer


def test_every_simulated_step_is_counted_and_the_budget_holds(monkeypatch):
    simulated, step = [], BatchedEnv.step

    def counting(envs, actions):
        simulated.append((~envs._ended).sum())
        return step(envs, actions)

    monkeypatch.setattr(BatchedEnv, "step", counting)
    trainer = trainer_of()
    while trainer.spent < trainer.budget:
        trainer.advance()
    assert trainer.progress.forks
    assert 16_000 < trainer.policies().steps == sum(simulated) <= 18_000


def test_a_specialist_starts_as_its_parent_with_its_critics_and_optimisers():
    trainer = until_specialists(trainer_of(random_steps=100))
    for member, fork in zip(trainer.wave.members, trainer.progress.forks, strict=True):
        parent = trainer.screener.candidates[fork.parent].learner
        np.testing.assert_equal({name: x.numpy() for name, x in member.method.tensors().items()}, parent)
        assert parent["critics.steps"] > 0


def test_a_candidate_that_breaks_without_a_shift_is_never_kept_and_the_all_rounder_is_first():
    trainer = until_specialists(trainer_of(learners=4, steps=30_000))
    trainer.screener.state.random_return = 0.0
    unshifted = [[100] * 5, [100, 100, 100, 100, 20], [60] * 5, [90] * 5]
    for candidate, plain, pushed in zip(trainer.screener.candidates, unshifted, [10, 100, 100, 50], strict=True):
        candidate.results = results(none=plain, push=[pushed] * 5)
    assert [row[-1] for row in trainer.policies().screening.returns] == [50, 10]
    assert trainer.warnings() == []


def test_if_even_the_best_breaks_without_a_shift_those_near_it_are_kept_with_a_warning():
    trainer = until_specialists(trainer_of(learners=4, steps=30_000))
    trainer.screener.state.random_return = 0.0
    # The best has a mean of 100 and a variance of 2,500, so the bar is 75 - √(2 × 2,500 / 5) = 43.4.
    unshifted = [[150, 150, 100, 50, 49.9], [44] * 5, [43] * 5, [150, 150, 100, 0, 0]]
    for candidate, plain, pushed in zip(trainer.screener.candidates, unshifted, [0, 90, 100, 0], strict=True):
        candidate.results = results(none=plain, push=[pushed] * 5)
    assert trainer.screener.safe().tolist() == [0, 1, 3]
    assert max(row[-1] for row in trainer.policies().screening.returns) == 90
    [warning] = trainer.warnings()
    assert "none is safe to try" in warning
    trainer.screener.candidates[0].results["none"] = results(none=[500, 0, 0, 0, 0])["none"]
    trainer.screener.candidates[1].results["none"] = results(none=[-1] * 5)["none"]
    assert trainer.screener.safe().tolist() == [0, 2, 3]  # however erratic the best, none is worse than random


def test_a_candidate_that_earns_more_but_never_succeeds_is_safe_and_scores_less():
    trainer = until_specialists(trainer_of())
    trainer.screener.state.random_return = 0.0
    trainer.screener.candidates[0].results, trainer.screener.candidates[1].results = (
        {"none": [(100, False)]},
        {"none": [(95, True)]},
    )
    assert trainer.screener.safe().tolist() == [0, 1]
    assert trainer.screener.scores(["none"])[:, 0] == pytest.approx([0.5, 0.975])


def test_a_return_near_one_that_was_a_success_in_screening_counts_as_working():
    trainer = until_specialists(trainer_of())
    trainer.screener.state.random_return = 0.0
    for candidate in trainer.screener.candidates:
        candidate.results = {"none": [(100.0, True)] * 5, "push": [(60.0, True), *[(5.0, False)] * 4]}
    summary = OnlineSummary(returns=[100.0, 100.0], random_return=0.0, recognised=None)
    assert replace(trainer.policies(), task=POINT, summary=summary).minimum_on(POINT) == 54


def test_specialists_go_where_the_set_is_weakest_from_the_candidate_that_does_best_there():
    trainer = until_specialists(trainer_of(rehearse=["push=1,2,3,4,5", "motor=10"], steps=30_000))
    trainer.screener.state.random_return, trainer.progress.forks = 0.0, []
    trainer.screener.candidates[0].results = results(none=[100] * 5, push=[0] * 5, motor=[100] * 5)
    trainer.screener.candidates[1].results = results(none=[100] * 5, push=[90, 90, 20, 0, 0], motor=[100] * 5)
    [fork] = trainer._weakest(1)
    assert (fork.shift, fork.parent, fork.levels) == ("push", 1, [2, 3, 4, 5])


def test_an_interrupted_run_continues_bit_for_bit_then_extends_and_selects_on_one_episode(tmp_path):
    settings = SMALL | {"checkpoint_every": 500}
    smerl.train("repertoire", out="whole", **settings)
    for stop in (1500, 12_000):  # among the plain learners, and among the specialists
        with interrupted(RepertoireTrainer, "steps_taken", stop):
            smerl.train("repertoire", out="broken", **settings)
    smerl.train("repertoire", out="broken", **settings)
    whole, broken = ((tmp_path / name / "weights.safetensors").read_bytes() for name in ("whole", "broken"))
    assert whole == broken
    with pytest.raises(InputError, match="extended, not cut"):
        smerl.train("repertoire", out="whole", **settings | {"steps": 9000})
    assert smerl.train("repertoire", out="whole", **settings | {"steps": 30_000}).steps > 25_000
    choice = smerl.select("whole", budget=1, by_hand=lambda *_: -100.0, out="chosen")
    assert choice.evidence.episodes == 1
    assert "resembles" in str(choice.evidence)


@pytest.mark.parametrize("rehearse", ["none", "toys:Drift=0.5,1"])
def test_specialists_practise_stumbles_or_a_users_plain_shift(rehearse):
    trainer = until_specialists(trainer_of(rehearse=[rehearse]))
    trainer.advance()
    [shift] = trainer.wave.members[0].plan.shifts
    assert type(shift).__name__ == ("Stumbles" if rehearse == "none" else "Drift")


def test_too_few_steps_leave_plain_learners_and_say_so():
    policies = smerl.train("repertoire", out="run", **SMALL | {"steps": 3000})
    assert any("No steps were left for specialists" in warning for warning in policies.summary.warnings)


def test_each_leg_is_rehearsed_unless_one_is_named():
    assert sum(label.startswith("dead-leg ") for label in rehearsed_sweeps("smerl/Quadruped-v0", [])) == 4
    [sweep] = rehearsed_sweeps("smerl/Quadruped-v0", ["dead-leg=0.5,1", "dead-leg.leg=rear-left"]).values()
    assert (sweep.at(1).leg, ladder(sweep)) == ("rear-left", [0.5, 0.5, 1, 1, 1])


@pytest.mark.parametrize(
    ("rehearse", "message"),
    [(["none", "push"], "not both"), (["psuh"], "push"), (["dead-leg"], "nothing to act on"), (["push=x"], "level")],
)
def test_bad_rehearsals_are_refused_before_training(rehearse, message, tmp_path):
    with pytest.raises(InputError, match=message):
        smerl.train("repertoire", out="run", **SMALL | {"rehearse": rehearse})
    assert not (tmp_path / "run").exists()


def test_a_specialists_robots_each_keep_one_level_and_some_stay_unshifted():
    trainer = until_specialists(trainer_of())
    levels = trainer.wave.collector.envs.active.states[0][:, 0]
    first = levels.tolist()
    assert set(first) == {0, *trainer.progress.forks[0].levels}
    for _ in range(101):
        trainer.advance()
    assert trainer.wave.history.episodes >= 32
    assert levels.tolist() == first


def test_a_specialist_inherits_its_ancestors_newest_transitions_and_they_count_as_no_steps():
    trainer = until_specialists(trainer_of())
    wave = trainer.wave
    rows = wave.replay.written
    assert rows == min(math.ceil(0.6 * trainer.progress.wave_steps / 32), trainer.replay.filled) > 0
    for member, fork in zip(wave.members, trainer.progress.forks, strict=True):
        ancestor = trainer.members[fork.parent].replay
        expected = ancestor.table[ancestor.filled - rows : ancestor.filled].clone()
        expected[-1, :, -3] = 1  # no sequence runs on into the specialist's own steps
        torch.testing.assert_close(member.replay.table[:rows], expected, equal_nan=True, rtol=0, atol=0)
    assert trainer.steps_taken == trainer.progress.steps + trainer.screener.state.steps


@pytest.mark.parametrize("task", [POINT, "Pendulum-v1"])
def test_the_critics_are_told_each_robots_level_and_step(task):
    shift = WeakMotorsShift(scale=0.9, in_turn=(1, 0.9, 0.5, 0.5))
    plan = MemberPlan(seed=0, shifts=[shift], hinted=1)
    trainer = SetTrainer(Sac, AgentConfig(envs=4, hidden=(8,)), task, 0, torch.device("cpu"), plans=[plan])
    set_episode(trainer.collector.envs, np.arange(4))
    trainer.collector.reset([0, 1, 2, 3])
    for _ in range(3):
        trainer.advance()
    before, after = trainer.replay.table[2].split(trainer.replay.widths, -1)[3:5]
    levels = [[1, 0, 0, 0], [0, 1, 0, 0], [0, 1, 0, 0]]
    for step, hints in ((2, before), (3, after)):
        expected = [[0] * 6, *([*level, step / 25, step / 200] for level in levels)]
        np.testing.assert_allclose(trainer.method.learner.privileged_normaliser(hints), 2.5 * np.array(expected), 1e-6)


def test_a_cut_episode_goes_on_as_it_ended_and_a_finished_one_stays():
    stuck = Episode(total=-10.0, steps=4, rewards=[-4.0, -2.0, -2.0, -2.0])
    assert extrapolated(stuck, 4, 10) == -22
    assert extrapolated(Episode(total=-6.0, steps=2, rewards=[-4.0, -2.0], terminated=True), 4, 10) == -6


def test_covering_prefers_a_specialist_to_a_second_all_rounder():
    assert cover(np.array([[0.6, 0.6, 0.5], [0.7, 0.6, 0.6], [0, 0, 1.0]]), 2) == [1, 2]


@given(arrays(float, (5, 4), elements=st.floats(-1, 1)), st.integers(1, 7))
def test_covering_starts_with_the_best_mean_and_repeats_no_one(returns, count):
    chosen = cover(returns, count)
    assert len(set(chosen)) == len(chosen) == min(count, 5)
    assert returns[chosen[0]].mean() == pytest.approx(returns.mean(axis=1).max())
