"""Corruptions and attacks, against what can be worked out by hand."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from samples import bars, patients, without

from smerl.classifiers.config import TrainConfig
from smerl.classifiers.data.examples import Arrays
from smerl.classifiers.data.inputs import InMemory
from smerl.classifiers.data.spec import DataSpec
from smerl.classifiers.data.table import Table
from smerl.classifiers.shifts.attacks import Goal
from smerl.classifiers.shifts.base import Changed
from smerl.classifiers.shifts.corruptions import warp
from smerl.classifiers.shifts.patch import fit_patch, pasted
from smerl.classifiers.shifts.space import InputSpace
from smerl.classifiers.shifts.square import search
from smerl.classifiers.training.preprocessing import Preparation
from smerl.learning.attacks import Ball
from smerl.registry import CLASSIFIER_SHIFTS


def space_of(raw):
    return InputSpace(Preparation.fit(raw, DataSpec(), TrainConfig()))


def corrupted(raw, name, severity, space=None):
    space = space or space_of(raw)
    return Changed(inputs := space.read(raw), CLASSIFIER_SHIFTS[name](severity=severity).change(space, inputs), [0])


@pytest.mark.parametrize("name", [name for name in CLASSIFIER_SHIFTS.families["Corruptions"] if name != "missing"])
@pytest.mark.parametrize("channels", [1, 3])
def test_a_corruption_grows_with_its_severity_and_ignores_the_batch(name, channels):
    coarse = torch.rand(6, channels, 4, 5, generator=torch.Generator().manual_seed(0))
    raw = Arrays.of((255 * torch.nn.functional.interpolate(coarse, (48, 64), mode="bilinear")).byte().numpy())
    found = [corrupted(raw, name, severity)[:] for severity in range(6)]
    assert found[0].equal(torch.tensor(raw.array) / 255)
    assert (np.diff([(own - found[0]).square().mean() for own in found]) > 0).all()
    assert 0 <= found[5].min() <= found[5].max() <= 1
    torch.testing.assert_close(corrupted(raw, name, 5)[torch.tensor([4, 1])], found[5][[4, 1]])


def test_floats_are_corrupted_as_the_same_image_in_bytes_is():
    x = bars(20)[0]
    x[0, 0, 0, :2] = 0, 255
    scaled = corrupted(Arrays.of(x / 25.5 - 3), "contrast", 2)[:]
    torch.testing.assert_close((scaled + 3) / 10, corrupted(Arrays.of(x), "contrast", 2)[:])


def test_a_turn_keeps_distances_on_an_oblong_image():
    x = torch.zeros(1, 1, 7, 15)
    x[..., 3, 9] = 1
    turned = warp(x, torch.tensor([torch.pi / 2]), torch.tensor([[4 / 15, 0]]))[0, 0]
    assert (turned > 0.99).nonzero().tolist() == [[1, 11]]


TABLE = without(patients(1200), "state") | {"dose": [None, 2.5, 7.1, 3.3] * 300}
SPACE = space_of(Table.of(TABLE))


@given(st.floats(-3, 3))
def test_moving_a_number_gives_the_features_of_the_moved_table(move):
    scales = {column.name: column.scale for column, _ in SPACE.numbers}
    few = {name: own[:8] for name, own in TABLE.items()}
    other = few | {name: [None if x is None else x + move * scales[name] for x in few[name]] for name in scales}
    x = SPACE.read(Table.of(few))[:]
    found = SPACE.moved(x, SPACE.coordinates(x) + move)
    torch.testing.assert_close(found, SPACE.read(Table.of(other))[:], atol=1e-4, rtol=1e-4)


def test_missing_empties_that_share_of_the_cells():
    found, empty = (
        corrupted(Table.of(TABLE), "missing", 3)[:],
        SPACE.read(Table.of({name: [None] for name in TABLE}))[:],
    )
    for name in ("marker", "scanner"):
        span = SPACE.preparation.table.slices[name]
        assert torch.isclose(found, empty, atol=1e-6)[:, span].all(1).float().mean() == pytest.approx(0.2, abs=0.04)


def test_the_goals_gradient_is_the_cross_entropys_and_survives_confidence():
    weight, x = torch.randn(4, 3, generator=torch.Generator().manual_seed(0)), torch.ones(1, 4, requires_grad=True)
    y = (x @ weight).argmax(1)
    [ours] = torch.autograd.grad(Goal(lambda own: own @ weight)(x, y)[0], x)
    [usual] = torch.autograd.grad(torch.nn.functional.cross_entropy(x @ weight, y), x)
    assert torch.cosine_similarity(ours, usual) == pytest.approx(1)
    assert torch.autograd.grad(Goal(lambda own: 1e4 * own @ weight)(x, y)[0], x)[0].abs().min() > 0


@pytest.mark.parametrize("shape", [(12,), (2, 3, 4)])
def test_the_square_search_finds_the_best_corner_of_a_linear_margin(shape):
    generator = torch.Generator().manual_seed(0)
    weight, x = torch.randn(shape, generator=generator), torch.zeros(3, *shape)
    found = search(lambda own, _: (own * weight).flatten(1).sum(1) - 99, x, Ball(0.1), 1000, generator)
    assert found.equal(0.1 * weight.sign().expand_as(x))


def test_a_patch_covers_its_share_and_learns_to_bring_about_its_target():
    generator, images = torch.Generator().manual_seed(0), torch.zeros(50, 2, 16, 16)
    goal = Goal(lambda x: 20 * x.mean((2, 3)), target=1)
    patch = fit_patch(goal, InMemory(images), torch.zeros(50, dtype=torch.long), 0.25, (0, 1), 40, generator)
    found = pasted(images, patch, torch.rand(50, 4, generator=generator)).mean((0, 2, 3))
    assert found.tolist() == pytest.approx([0, 0.25], abs=0.015)
