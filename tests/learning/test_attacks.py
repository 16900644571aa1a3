import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from smerl.learning.attacks import Ball, ascend

WEIGHT = torch.tensor([3.0, -4.0, 0.0])


def linear(x):
    return x @ WEIGHT, x @ WEIGHT


@pytest.mark.parametrize(("norm", "gain"), [(math.inf, 7), (2, 5)])
def test_on_a_linear_loss_it_gains_the_radius_times_the_dual_norm(norm, gain):
    x, ball = torch.randn(6, 3, generator=torch.Generator().manual_seed(0)), Ball(0.2, norm)
    one_step = ascend(linear, x, ball, [0 * x], 1, 0.2)
    many = ascend(linear, x, ball, [ball.random_move(x, torch.Generator().manual_seed(0))], 100, 0.05)
    for found in (one_step, many):
        assert ((found - x) @ WEIGHT).tolist() == pytest.approx([0.2 * gain] * 6, abs=1e-4)


@given(st.sampled_from([2, math.inf]), st.floats(0, 2), st.integers(0, 99), st.sampled_from([1e-30, 1, 1e20]))
def test_no_point_leaves_the_ball_or_the_bounds_or_does_worse_than_the_start(norm, radius, seed, scale):
    def wavy(x):
        return 2 * [scale * (7 * x).sin().flatten(1).sum(1)]

    generator, ball = torch.Generator().manual_seed(seed), Ball(radius, norm, (0, 1))
    x = torch.rand(5, 2, 3, generator=generator)
    found = ascend(wavy, x, ball, [ball.random_move(x, generator) for _ in range(2)], 3)
    assert (found - x).flatten(1).norm(norm, 1).max() <= radius + 1e-6
    assert 0 <= found.min() <= found.max() <= 1
    assert (wavy(found)[1] >= wavy(x)[1]).all()
    assert radius or found.equal(x)


def test_each_row_keeps_its_best_restart():
    x, starts = torch.tensor([[-0.1], [0.1]]), [torch.tensor(-0.5), torch.tensor(0.5)]
    assert ascend(lambda own: 2 * [own.abs()[:, 0]], x, Ball(1), starts, 5)[:, 0].tolist() == pytest.approx([-1.1, 1.1])


def test_random_moves_fill_an_l2_ball_evenly():
    lengths = Ball(2, 2).random_move(torch.zeros(4000, 3), torch.Generator().manual_seed(0)).norm(dim=1)
    assert (lengths < 1).float().mean() == pytest.approx(1 / 8, abs=0.02)


def test_falling_steps_follow_a_cosine():
    """Four steps of 1, 0.854, 0.5 and 0.146 times the first."""
    x = torch.zeros(1, 1)
    assert ascend(lambda own: (own[:, 0], own[:, 0]), x, Ball(10), [x], 4, 2, falling=True).item() == pytest.approx(5)
