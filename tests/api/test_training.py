import json
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
import torch
from interrupting import interrupted
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from toys import CHEETAH, POINT, QUICK, TASKS, Counter

import smerl
from smerl import InputError, TrainingDiverged
from smerl.agents.training.kept_actors import LastFeasible
from smerl.agents.training.trainer import OnlineTrainer
from smerl.api.training import plan


def files(run):
    return [(run / name).read_bytes() for name in ("weights.safetensors", "checkpoint.safetensors", "summary.json")]


@pytest.mark.parametrize(
    ("method", "task", "more"),
    [
        ("sac", TASKS[2], {}),
        ("smerl", CHEETAH, {}),
        ("smerl", POINT, {"reference": -5000, "validate_every": 400, "latents": 2, "steps": 4400}),
        ("sac-latent", TASKS[3], {}),
        ("sac-diayn", POINT, {}),
        ("diayn", POINT, {}),
        ("domain-randomization", TASKS[2], {"updates_per_step": 0.05}),
        ("rarl", TASKS[2], {"updates_per_step": 0.05, "robot_turn": 300, "adversary_turn": 200}),
        ("sac-set", POINT, {"members": 2, "updates_per_step": 0.05}),
        ("domino", POINT, {"diversity_features": [1]}),
    ],
)
def test_an_interrupted_run_continues_bit_for_bit(method, task, more, tmp_path):
    """Stopped in the warm-up, after it, and after the replay memory has wrapped around."""
    settings = {"task": task, "steps": 3400, "checkpoint_every": 500, "replay_size": 1500, **QUICK, **more}
    smerl.train(method, out=tmp_path / "whole", **settings)
    for stop in (700, 2700, 3200):
        with interrupted(OnlineTrainer, "step", stop):
            smerl.train(method, out=tmp_path / "broken", **settings)
        assert smerl.load(tmp_path / "broken").steps > stop - 500
    smerl.train(method, out=tmp_path / "broken", **settings)
    assert files(tmp_path / "broken") == files(tmp_path / "whole")


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.usefixtures("shared_kernels")
def test_the_same_command_continues_after_ctrl_c_and_kill(tmp_path):
    command = [sys.executable, "-m", "smerl", "train", "smerl", "--task", POINT, "--out", "broken", "--device", "cpu"]
    command += ["--steps", "12000", "--checkpoint-every", "800", "--hidden", "16"]
    checkpoint = tmp_path / "broken" / "checkpoint.safetensors"

    def size():
        return checkpoint.stat().st_size if checkpoint.exists() else 0

    for number, status in [(signal.SIGINT, 130), (signal.SIGKILL, -9)]:
        before = size()
        hear_ctrl_c = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731 (background jobs ignore it)
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, preexec_fn=hear_ctrl_c) as process:
            while size() == before and process.poll() is None:
                time.sleep(0.005)
            process.send_signal(number)
            assert "Traceback" not in process.communicate()[1]
        assert process.returncode == status
    subprocess.run(command, check=True, capture_output=True)
    smerl.train("smerl", task=POINT, out="whole", steps=12000, checkpoint_every=800, hidden=[16], device="cpu")
    assert files(tmp_path / "broken") == files(tmp_path / "whole")


@pytest.mark.parametrize("task", [POINT, "Pendulum-v1", "InvertedPendulum-v5"])
def test_the_seed_and_nothing_else_decides_the_run(task, tmp_path):
    for name, seed in [("a", 1), ("b", 1), ("c", 2)]:
        torch.manual_seed(ord(name))
        smerl.train("sac", task=task, out=name, seed=seed, steps=400, **QUICK)
    assert files(tmp_path / "a") == files(tmp_path / "b")
    assert files(tmp_path / "a")[0] != files(tmp_path / "c")[0]


def test_more_steps_extend_a_run(runs, tmp_path):
    smerl.train("sac", task=POINT, out="run", steps=600, **QUICK)
    assert smerl.train("sac", task=POINT, out="run", steps=1200, **QUICK).steps == 1200
    assert files(tmp_path / "run") == files(runs["sac"])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"seed": 5}, "seed = 0, not 5"),
        ({"gamma": 0.5}, "gamma"),
        ({"steps": 600}, "not cut"),
        ({"task": CHEETAH}, "task"),
    ],
)
def test_other_settings_into_a_used_folder_are_refused(own_run, change, message):
    before = files(own_run)
    with pytest.raises(InputError, match=message):
        smerl.train("smerl", out=own_run, **{"task": POINT, "steps": 1200, **QUICK, **change})
    assert files(own_run) == before


def test_a_damaged_checkpoint_is_named_and_costs_nothing_else(own_run):
    (own_run / "checkpoint.safetensors").write_bytes(b"junk")
    with pytest.raises(InputError, match=r"checkpoint\.safetensors is damaged"):
        smerl.train("smerl", task=POINT, out=own_run, steps=2000, **QUICK)
    assert smerl.load(own_run).summary is not None


def test_an_environment_that_turns_nan_stops_training_and_the_last_checkpoint_is_kept():
    with pytest.raises(TrainingDiverged, match=r"environment's .* step 500 is kept"):
        smerl.train("sac", task="toys:BreakingCounter-v0", out="run", steps=2000, checkpoint_every=500, **QUICK)
    assert np.isfinite(smerl.load("run", allow=["toys"])[0].predict(np.ones(1))[0]).all()


def test_weights_that_turn_nan_never_reach_a_checkpoint(monkeypatch):
    advance = OnlineTrainer.advance

    def poisoned(trainer):
        advance(trainer)
        if trainer.step == 800:
            trainer.method.learner.critics.parameters[0] = torch.nan

    monkeypatch.setattr(OnlineTrainer, "advance", poisoned)
    with pytest.raises(TrainingDiverged, match="step 400 is kept"):
        smerl.train("sac", task=POINT, out="run", steps=2000, checkpoint_every=400, **QUICK)
    assert smerl.load("run").steps == 400


def test_the_reference_is_found_or_given_or_taken_from_a_run(runs):
    def summary(name, **more):
        return smerl.train("smerl", task=POINT, out=name, steps=600, epsilon=0.1, **QUICK, **more).summary

    assert smerl.load(runs["smerl"]).summary.reference < 0
    assert summary("number", reference=-80).threshold == pytest.approx(-88)
    assert summary("run", reference=runs["sac"]).reference == smerl.load(runs["sac"]).summary.returns[0]
    with pytest.raises(InputError, match="was trained on smerl/PointGoal-v0"):
        smerl.train("smerl", task=CHEETAH, out="other", reference=runs["sac"])


def test_a_run_records_its_settings_and_logs_under_sb3s_tags(runs):
    record = json.loads((runs["smerl"] / "run.json").read_text())
    assert (record["format"], record["config"]["latents"]) == (1, 5)
    assert "mujoco" in record["versions"]
    tags = EventAccumulator(str(runs["smerl"] / "tensorboard")).Reload().Tags()["scalars"]
    assert {"rollout/ep_rew_mean", "train/critic_loss", "time/fps", "train/gate_open"} <= set(tags)


def test_extending_a_run_whose_warmup_was_cut_short_finds_the_reference_anew():
    short = smerl.train("smerl", task=POINT, out="run", steps=1200, **QUICK).summary
    assert "meeting it means nothing" in short.warnings[0]
    longer = smerl.train("smerl", task=POINT, out="run", steps=24_000, **QUICK).summary
    assert longer.reference != short.reference
    assert smerl.evaluate("run", out="out", shifts={}, episodes=1, progress=False)[0].variant.endswith("extended")


def test_a_mistyped_number_of_steps_can_be_taken_back(own_run, monkeypatch):
    before = [*files(own_run), (own_run / "run.json").read_bytes()]
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(OnlineTrainer, "advance", lambda _: 1 / 0)
        smerl.train("smerl", task=POINT, out=own_run, steps=12_000_000, **QUICK)
    (own_run / "weights.safetensors").unlink()
    smerl.train("smerl", task=POINT, out=own_run, steps=1200, **QUICK)
    assert [*files(own_run), (own_run / "run.json").read_bytes()] == before


def test_seeds_with_a_reference_run_each_are_one_variant(runs):
    for seed, name in enumerate(["sac", "sac1"]):
        smerl.train("smerl", task=POINT, out=name, seed=seed, steps=300, reference=runs[name], **QUICK)
    assert len({row.variant for row in smerl.evaluate(["sac", "sac1"], out="out", shifts={}, progress=False)}) == 1


def test_the_weights_kept_are_the_last_that_met_the_constraint(monkeypatch):
    verdicts, seen = iter([True, True]), []
    monkeypatch.setattr("smerl.agents.training.trainer.is_feasible", lambda *_: next(verdicts, False))
    keep = LastFeasible.keep

    def watched(self, step):
        keep(self, step)
        seen.append((step, self.actor.network.parameters.clone()))

    monkeypatch.setattr(LastFeasible, "keep", watched)
    policies = smerl.train("smerl", task="toys:TimedCounter-v0", out="run", steps=3000, validate_every=200, **QUICK)
    (_, first), (step, second) = seen
    assert (policies.feasible_at, policies.checkpoint_rule) == (step, "last-feasible")
    assert torch.equal(policies.actor.network.parameters, second)
    assert not torch.equal(first, second)


def test_validation_episodes_come_out_of_the_budget(monkeypatch):
    steps, step = [], Counter.step
    monkeypatch.setattr(Counter, "step", lambda *arguments: steps.append(1) or step(*arguments))
    policies = smerl.train("smerl", task="toys:TimedCounter-v0", out="run", steps=3000, validate_every=200, **QUICK)
    closing_summary = (5 + 1) * 20 * 5  # five latents and a random policy, 20 episodes of 5 steps
    assert policies.feasible_at
    assert len(steps) - closing_summary == policies.steps < 3000 + QUICK["envs"]


def test_a_task_whose_episodes_never_end_is_given_a_time_limit(monkeypatch):
    monkeypatch.setattr("smerl.envs.making.MAX_EPISODE_STEPS", 500)
    monkeypatch.setattr("smerl.envs.making.USUAL_LIMIT", 30)
    summary = smerl.train("sac", task="toys:EndlessCounter-v0", out="run", steps=300, **QUICK).summary
    assert summary.returns == [summary.training_return] == [30]
    assert "episodes end after 30 steps" in summary.warnings[0]


def test_another_tools_run_json_is_left_alone(tmp_path):
    (tmp_path / "run.json").write_text('{"mine": 1}')
    with pytest.raises(InputError, match="not smerl's"):
        smerl.train("sac", task=POINT, out=tmp_path, steps=10)
    assert (tmp_path / "run.json").read_text() == '{"mine": 1}'


def test_a_training_world_is_one_world_whatever_the_order_of_its_shifts(runs):
    one, other = (plan("sac", task=POINT, shifts=dict(order([("goal", 1), ("mass", 2)]))) for order in (list, reversed))
    assert (one.variant, list(one.config["shifts"])) == (other.variant, list(other.config["shifts"]))
    with pytest.raises(InputError, match="under other shifts"):
        plan("smerl", task=POINT, shifts={"goal": 1}, reference=runs["sac"])
    with pytest.raises(InputError, match="for evaluation only"):
        plan("sac", task=POINT, shifts={"goal": 1}, shift_options={"goal": {"start_episode": 5}})
