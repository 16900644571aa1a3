"""The generators' parts and objectives, against independent calculations."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import softmax
from torch.nn.functional import conv2d, leaky_relu, normalize, softplus

from smerl.classifiers.generators import one_shot
from smerl.classifiers.generators.inversion import EDITS, WAYS, Search, compressed, masked, psnr, styles_like
from smerl.classifiers.generators.style_gan import StyleGan
from smerl.classifiers.generators.style_networks import STYLE, Styled
from smerl.classifiers.generators.translator import Translator
from smerl.classifiers.methods.adaptation.sista import nrc

SHAPE = [1, 8, 8]


def new(kind, shape=SHAPE, **config):
    torch.manual_seed(0)
    return kind(kind.Config(width=4, **config), shape)


@settings(max_examples=10)
@given(st.sampled_from([StyleGan, Translator]), st.integers(1, 3), st.integers(8, 40), st.integers(8, 40))
def test_a_generator_makes_images_of_any_shape(kind, channels, height, width):
    generator, x = new(kind, [channels, height, width]), torch.rand(2, channels, height, width)
    assert generator.update(x, 0, generator.optimiser()).isfinite().all()
    sheet = generator.sheet(x)
    assert sheet.shape[2:] == x.shape[1:] and 0 <= sheet.min() <= sheet.max() <= 1


@pytest.mark.parametrize("kind", [StyleGan, Translator])
def test_an_update_strays_to_no_other_device(kind):
    generator = new(kind).to("meta")
    assert generator.update(torch.rand(2, *SHAPE, device="meta"), 0, torch.optim.SGD(generator.parameters())).is_meta


def test_a_styled_layer_is_a_convolution_with_modulated_and_demodulated_weights():
    layer, x, style = Styled(3, 5, (4, 4), False), torch.randn(2, 3, 4, 4), torch.randn(2, STYLE)
    for row in range(2):
        weight = layer.weight * (1 + layer.affine(style))[row, :, None, None]
        weight = 2**0.5 * weight / weight.flatten(1).norm(dim=1)[:, None, None, None]
        assert layer(x, style)[row].allclose(leaky_relu(conv2d(x[row], weight, padding=1), 0.2), atol=1e-4)


def test_the_game_and_its_penalty_for_a_linear_critic():
    gan, x, seen = new(StyleGan, penalty=3), torch.rand(6, *SHAPE), []
    gan.critic = torch.nn.Sequential(torch.nn.Flatten(), linear := torch.nn.Linear(64, 1))
    gan.critic.register_forward_hook(lambda _, given, out: seen.append(out))
    making, judging = gan.losses(x, 0)
    penalty = 4 * 3 / 2 * (linear.weight / 2).square().sum()  # every fourth step, on pixels from -1 to 1
    assert making.allclose(-seen[0].sigmoid().log().mean())
    assert judging.allclose(softplus(seen[0]).mean() - seen[1].sigmoid().log().mean() + penalty)


@pytest.mark.parametrize("kind", [StyleGan, Translator])
def test_each_player_follows_its_own_loss_alone(kind):
    generator, x = new(kind), torch.rand(4, *SHAPE)
    torch.manual_seed(1)
    pairs = zip(generator.losses(x, 0), generator.players(), strict=True)
    wanted = [g for loss, own in pairs for g in torch.autograd.grad(loss, list(own.parameters()), retain_graph=True)]
    torch.manual_seed(1)
    generator.update(x, 0, optimiser := generator.optimiser())
    assert all(map(torch.equal, wanted, (weight.grad for weight in optimiser.param_groups[0]["params"])))


def test_the_translators_loss_is_munits(monkeypatch):
    translator, x, other = new(Translator, content_noise=0), torch.rand(3, *SHAPE), torch.randn(3, 2)
    monkeypatch.setattr(translator, "random_styles", lambda count: other)
    maker = translator.maker
    made = maker(content := maker.content(x), other)
    fake, real = translator.critic(2 * made - 1), translator.critic(2 * x - 1)
    gaps = [10 * (maker(content, maker.style(x)) - x), maker.content(made) - content, maker.style(made) - other]
    making, judging = translator.losses(x, 0)
    assert making.allclose(sum(gap.abs().mean() for gap in gaps) + ((fake - 1) ** 2).mean(), atol=1e-4)
    assert judging.allclose((fake**2).mean() + ((real - 1) ** 2).mean(), atol=1e-4)


@pytest.fixture
def source():
    return new(StyleGan).requires_grad_(False)


def test_sphinx_remakes_what_styles_alone_cannot_and_the_generator_stays(source):
    x, before = torch.rand(2, *SHAPE), [own.clone() for own in source.parameters()]
    codes = {name: Search(source.synthesis, way, 80).invert(x) for name, way in WAYS.items()}
    found = {name: psnr(source.synthesis(*code), x).mean() for name, code in codes.items()}
    assert found["sphinx"] > found["styles"] + 5
    assert all(map(torch.equal, before, source.parameters()))
    assert psnr(x + 0.1, x).tolist() == pytest.approx([20, 20], abs=1e-3)


def test_sphinx_draws_its_heads_inputs_afresh(source):
    guess = WAYS["sphinx"](source.synthesis, 1)
    for weight in guess.parameters():
        torch.nn.init.normal_(weight)
    assert not guess().styles.equal(guess().styles) and not guess().content.equal(guess().content)


@pytest.mark.parametrize("measure", [lambda: masked(torch.rand(SHAPE) < 0.5), lambda: compressed(SHAPE, 0.5)])
def test_measurements_recover_an_image_of_the_generators(source, measure):
    x, measure = source.synthesis(source.synthesis.random_styles(2)), measure()
    blind, found = (Search(source.synthesis, WAYS["sphinx"], 100).invert(own * measure(x), measure) for own in (0, 1))
    assert psnr(source.synthesis(*found), x).mean() > psnr(source.synthesis(*blind), x).mean() + 6


def test_an_edit_walks_through_versions_that_it_never_saw(source):
    x = 0.5 * source.sample(2)
    versions = torch.stack([EDITS["brightness"](x, amount) for amount in (0, 0.25, 0.5, 0.75, 1)])
    made = Search(source.synthesis, steps=100).edit(versions[::2])
    assert psnr(made[1::2], versions[1::2]).mean() > psnr(versions[0], versions[1]).mean() + 3


def test_the_sampler_keeps_two_clusters_apart():
    styles = torch.randn(200, 2, 3, generator=torch.Generator().manual_seed(0)) / 10
    styles[:50] += 5
    drawn = styles_like(styles, 2000, 0).mean((1, 2))
    assert (drawn > 2.5).float().mean() == pytest.approx(0.25, abs=0.04) and not ((drawn - 2.5).abs() < 2).any()


def test_pruning_replaces_each_channels_lowest_in_about_half_of_the_images():
    torch.manual_seed(0)
    found = one_shot.pruned(x := torch.rand(200, 2, 2, 5), 0.2, -x)
    changed = (found != x).flatten(1).any(1)
    assert 70 < changed.sum() < 130
    weak = x.numpy() < np.percentile(x, 20, axis=(2, 3), keepdims=True)
    assert (found.numpy() == np.where(weak, -x, x))[changed].all()


def test_rewinding_to_an_unchanged_source_changes_nothing_and_zeroing_does(source):
    def drawn(share, rewind):
        torch.manual_seed(0)
        return one_shot.samples(source.synthesis, source.synthesis, 8, share, rewind)

    assert drawn(0.5, True).equal(drawn(0, False)) and not drawn(0.5, False).equal(drawn(0, False))


def test_fine_tuning_draws_all_samples_toward_the_target(source):
    target = torch.full((1, *SHAPE), 0.9)
    tuned = one_shot.fine_tuned(source, target, 60, 0.02)
    before, after = (
        (one_shot.samples(source.synthesis, own, 32, 0, False) - target).abs() for own in (source.synthesis, tuned)
    )
    assert after.mean() < before.mean() / 2


def test_nrc_by_loops():
    rng = np.random.default_rng(0)
    features, scores = normalize(torch.tensor(rng.normal(size=(30, 3)))), softmax(rng.normal(size=(30, 4)), 1)
    near = [[j for j in np.argsort(-(features @ own).numpy()) if j != i][:5] for i, own in enumerate(features)]
    rows, predicted, total = [3, 7, 20], softmax(rng.normal(size=(3, 4)), 1), 0
    for i, p in zip(rows, predicted, strict=True):
        for j in near[i]:
            total -= (1 if i in near[j] else 0.1) * scores[j] @ p + sum(0.1 * scores[k] @ p for k in near[j])
    mean = predicted.mean(0)
    found = nrc(torch.tensor(predicted), torch.tensor(rows), features, torch.tensor(scores))
    assert found.item() == pytest.approx(total / 3 + mean @ np.log(mean), abs=1e-3)
