"""DOMiNO's reward and multipliers against values worked out by hand, and the choice of features."""

import math

import pytest
import torch
from toys import POINT

from smerl import InputError
from smerl.agents.method import Reference
from smerl.agents.training.replay import Ended, NStepBatch, Replay
from smerl.api.training import plan
from smerl.registry import METHODS


def build(name="domino", **settings):
    method = METHODS[name]
    return method(method.Config(hidden=(8,), latents=3, **settings), 2, 1, torch.Generator().manual_seed(0))


def reaching(*observation):
    """Each of three latents reaches `observation` with a reward of -1."""
    return NStepBatch(*[None] * len(NStepBatch._fields))._replace(
        latent=torch.arange(3), reward=-torch.ones(1, 3), next_observation=torch.tensor([[observation] * 3])
    )


@pytest.mark.parametrize(
    ("settings", "diversity"),
    [
        ({}, [((2 - 3) * 3 + (5 - 4) * 4) / 5, ((2 - 3) * 0 + (5 - 10) * 6) / 6]),
        ({"target_distance": 10.0}, [0.2 * (1 - 0.5**3), -5 * (1 - 0.6**3)]),
        ({"target_distance": 5.0}, [0, -5 * (1 - 1.2**3)]),
        ({"diversity_features": [1]}, [5 - 4, 5 - 10]),
    ],
)
def test_the_reward_is_the_lagrangians_over_the_share_of_the_task(settings, diversity):
    """ψ is (0, 0), (3, 4) and (3, 10): latent 1 is 5 from latent 0, and latent 2 is 6 from latent 1."""
    method = build(alpha=3.0, **settings)
    method.mean_observations.copy_(torch.tensor([[0, 0], [3, 4], [3, 10]]))
    method.multipliers.copy_(torch.tensor([0.5, 0.2, 0.75]).logit())
    expected = [-1, (0.2 * -1 + 0.8 * 3 * diversity[0]) / 0.2, (0.75 * -1 + 0.25 * 3 * diversity[1]) / 0.75]
    torch.testing.assert_close(method.reward(reaching(2.0, 5.0)), torch.tensor([expected]))


@pytest.mark.parametrize(("first", "reference"), [(-80, -100), (-500, -80)])
def test_a_latent_below_the_threshold_turns_to_the_task_and_one_above_to_diversity(first, reference):
    """The better of latent 0 and the reference sets the threshold: -88."""
    method = build(epsilon=0.1)
    method.activate_latents(Reference(training=reference, evaluation=0))
    method.returns.copy_(torch.tensor([first, -90, -85]))
    method.multipliers.copy_(start := torch.tensor([0.0, 1.0, -2.0]))
    mu = start.clone().requires_grad_()
    (mu[1:].sigmoid() * torch.tensor([-2, 3])).sum().backward()
    method.update_multipliers()
    torch.testing.assert_close(method.optimisers["multipliers"].gradient, mu.grad)
    assert (method.multipliers - start).sign().tolist() == [0, 1, -1]


def test_a_latents_means_follow_its_own_episodes():
    method, replay = build(return_decay=0.6, feature_decay=0.0), Replay(8, 2, 2, 1, "cpu")
    for now in range(6):
        replay.add(torch.tensor([[0.0] * 10, [0, 0, 0, now, -now, 0, 0, 0, 0, 2]]))
    for total in (10, 20, 40):
        method.end_episode(Ended(env=1, latent=2, length=3, total=total), replay)
    assert method.returns.tolist() == pytest.approx([0, 0, 0.6 * 15 + 0.4 * 40])
    assert method.mean_observations.tolist() == [[0, 0], [0, 0], [4, -4]]


def test_a_discriminator_sees_the_chosen_features_alone():
    bonus = build("smerl", diversity_features=[1]).discriminator.bonus
    assert torch.equal(bonus(reaching(0.0, 1.0)), bonus(reaching(math.pi, 1.0)))
    assert not torch.equal(bonus(reaching(0.0, 1.0)), bonus(reaching(0.0, 2.0)))


def test_a_feature_that_the_task_lacks_is_refused():
    assert plan("domino", task=POINT, diversity_features=[1]).variant == "diversity_features=[1]"
    with pytest.raises(InputError, match="diversity_features"):
        plan("domino", task=POINT, diversity_features=[2])
