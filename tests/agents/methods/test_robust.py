"""The two methods that disturb their own training: RARL and domain randomisation."""

import numpy as np
import pytest
import torch
from toys import CHEETAH, POINT

from smerl import InputError
from smerl.agents.training.replay import Replay
from smerl.agents.training.trainer import OnlineTrainer
from smerl.api.training import plan
from smerl.envs import FrictionShift, MassShift, PushShift
from smerl.envs.making import make_env
from smerl.registry import METHODS
from smerl.seeds import Use, episode_seeds


def trainer_of(name, task, **settings):
    method = METHODS[name]
    return OnlineTrainer(method, method.Config(envs=2, hidden=(16,), **settings), task, 0, torch.device("cpu"))


def replayed(trainer, robot, shifts):
    """What the robot's stored motor commands lead to in a single environment with `shifts`, and what was stored."""
    env, features = make_env(trainer.task, shifts), trainer.method.actor.features
    env.reset(seed=episode_seeds(Use.TRAIN, 0, 3)[1 + robot])
    commands = trainer.replay.table[: trainer.replay.filled, robot, features : features + trainer.method.actor.motors]
    return [env.step(command)[0] for command in commands.numpy()], trainer.replay.reached(robot, len(commands))


def test_the_players_take_turns_to_find_the_saddle_point():
    """The reward is (f + 0.5)² - (a - 0.5)²: the robot does best with a = 0.5, and the adversary with f = -0.5."""
    rarl, generator = METHODS["rarl"], torch.Generator().manual_seed(0)
    settings = {"robot_turn": 600, "adversary_turn": 600, "updates_per_step": 1.0, "actor_every": 1, "n_step": 1}
    config = rarl.Config(axes="x", hidden=(32,), learning_rate=0.01, temperature=0.001, **settings)
    method, replay = rarl(config, 1, 1, generator), Replay(1000, 1000, 1, 2, "cpu")
    (a, f), zero = torch.rand(2, 1000, generator=generator) * 2 - 1, torch.zeros(1000)
    replay.add(torch.stack([zero, a, f, zero, zero, (f + 0.5) ** 2 - (a - 0.5) ** 2, zero + 1, zero + 1, zero], 1))

    def after(updates):
        for done in updates:
            method.update(replay, 10, done)
        return method.explore(torch.zeros(1, 1), torch.tensor([0]), torch.zeros(1, 2))[0].tolist()

    start, first, second = after([]), after(range(0, 600, 10)), after(range(600, 1200, 10))
    assert (first[1], second[0]) == (start[1], first[0])
    assert second == pytest.approx([0.5, -0.5], abs=0.2)


def test_the_adversarys_action_is_a_force_in_newtons_on_its_bodies():
    trainer = trainer_of("rarl", CHEETAH, force=40.0, bodies=["torso", "ffoot"], axes="xz", random_steps=0)
    trainer.method.explore = lambda *_: torch.tensor([[0.1] * 6 + [-1, 0, 0, 0.5]] * 2)
    for _ in range(2):
        trainer.advance()
    pushes = [
        PushShift(force=40, start_step=0, body="torso", direction=(-1, 0, 0)),
        PushShift(force=20, start_step=0, body="ffoot", direction=(0, 0, 1)),
    ]
    np.testing.assert_allclose(*replayed(trainer, 0, pushes), atol=1e-4)
    assert not np.allclose(*replayed(trainer, 0, []), atol=1e-2)


def test_the_adversary_waits_for_its_share_of_the_steps_and_then_grows_for_as_long():
    settings = {"steps": 100, "calm_share": 0.2, "random_steps": 0, "updates_per_step": 1.0, "n_step": 1}
    trainer = trainer_of("rarl", CHEETAH, force=40.0, axes="x", batch_size=4, **settings)
    trainer.method.explore = lambda *_: torch.tensor([[0.0] * 6 + [1]] * 2)
    forces = []
    for _ in range(25):
        trainer.advance()
        forces.append(trainer.collector.envs.active.states[0][0, 0, 0])
    # A round is two steps, and its force follows from the updates before the last round's.
    assert forces == pytest.approx([0] * 12 + list(range(4, 41, 4)) + [40] * 3)


def test_a_subclass_with_updates_of_its_own_has_an_adversary():
    class Mine(METHODS["rarl"]):
        def update(self, replay, count, updates_done):
            pass

    assert Mine(Mine.Config(calm_share=0.3), 1, 1, torch.Generator()).strength == 1


def test_a_run_with_a_late_adversary_resumes_exactly_and_is_marked_when_extended():
    settings = {"calm_share": 0.2, "random_steps": 0, "updates_per_step": 1.0, "n_step": 1, "batch_size": 4}
    whole, resumed, longer = (trainer_of("rarl", POINT, steps=steps, **settings) for steps in (100, 100, 200))
    for _ in range(15):
        whole.advance()
    for trainer in resumed, longer:
        trainer.restore(*whole.checkpoint())
    assert (resumed.state.extended, longer.state.extended) == (False, True)
    for trainer in whole, resumed:
        trainer.advance()
    assert resumed.replay.reached(0, 16).equal(whole.replay.reached(0, 16))
    assert plan("rarl", task="InvertedPendulum-v5").config["calm_share"] == 0.3


def test_each_robot_lives_with_a_friction_and_a_mass_of_its_own():
    trainer = trainer_of("domain-randomization", CHEETAH, friction=(0.1, 0.3), mass=(2, 3))
    for _ in range(8):
        trainer.advance()
    frictions, masses = (state[:, 0] for state in trainer.collector.envs.active.states)
    assert 0.1 < min(frictions) < max(frictions) < 0.3
    assert 2 < min(masses) < max(masses) < 3
    world = [FrictionShift(scale=frictions[1]), MassShift(scale=masses[1])]
    np.testing.assert_allclose(*replayed(trainer, 1, world), atol=1e-4)


@pytest.mark.parametrize(
    ("method", "settings", "message"),
    [
        ("rarl", {"bodies": ["tail"]}, "tail"),
        ("rarl", {"axes": "xx"}, "axes"),
        ("rarl", {"task": "Pendulum-v1"}, "MuJoCo"),
        ("domain-randomization", {"mass": [2, 1]}, "lower end"),
        ("domain-randomization", {"friction": [0.5]}, "lower end"),
        ("domain-randomization", {"task": "Pendulum-v1"}, "MuJoCo"),
    ],
)
def test_a_disturbance_that_cannot_be_is_refused(method, settings, message):
    with pytest.raises(InputError, match=message):
        plan(method, **{"task": POINT} | settings)
