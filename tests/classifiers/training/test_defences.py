import numpy as np
import pytest
import torch
from samples import bars, metric, patients, train, weights
from scipy.special import softmax
from scipy.stats import beta, entropy

import smerl
from smerl import InputError
from smerl.classifiers.training.augmentation import augmix, pixmix
from smerl.classifiers.training.augmentation.batches import mixup


def test_mixup_with_one_label_has_the_expected_loss_of_mixup_with_two():
    def loss(x, label):
        return np.logaddexp(0, (3 * x - 1) ** 3 * (1 - 2 * label))

    share = beta(0.4, 0.4).ppf((np.arange(20_000) + 0.5) / 20_000)
    pairs = [(a, b, share * a + (1 - share) * b) for a in (0, 1) for b in (0, 1)]
    expected = np.mean([share * loss(x, a) + (1 - share) * loss(x, b) for a, b, x in pairs])
    torch.manual_seed(0)
    y = torch.arange(400_000) % 2
    assert loss(mixup(0.4, y[:, None].float(), y)[:, 0].numpy(), y.numpy()).mean() == pytest.approx(expected, rel=0.02)


def test_jensen_shannon_is_the_mean_divergence_from_the_mixture():
    own = np.random.default_rng(0).normal(size=(2, 3, 5, 4))
    beliefs = softmax(own, -1)
    expected = entropy(beliefs, beliefs.mean(1, keepdims=True), axis=-1).mean()
    assert augmix.jensen_shannon(torch.tensor(own)).item() == pytest.approx(expected)


def test_pixmix_adds_and_multiplies_about_mid_grey():
    found = pixmix.mixed(*map(torch.tensor, (0.25, 0.125, 1.0, 0.5, [True, False])))
    assert found.tolist() == pytest.approx([0.0625, 0.125])
    assert pixmix.fractals().flatten(1).std(1).min() > 0.02


@pytest.mark.parametrize("change", [augmix.mixture, pixmix.pixmix])
@pytest.mark.parametrize("channels", [1, 3])
def test_an_augmentation_gives_other_images_that_are_still_like_their_own(change, channels):
    torch.manual_seed(0)
    x = torch.tensor(bars(60)[0]).expand(-1, channels, -1, -1) / 255
    x[0] = 0
    found = change(x)
    assert 0 <= found.min() <= found.max() <= 1 + 1e-6
    assert 0.005 < (found - x).abs().mean() < 0.8 * (found.roll(1, 0) - x).abs().mean()


@pytest.mark.parametrize(
    ("method", "defence"),
    [
        ("erm", {"augment": "autoaugment"}),
        ("ensemble", {"augment": "augmix", "members": 2}),
        ("cvar-dro", {"augment": "pixmix"}),
        ("jtt", {"mixup": 1.0}),
        ("sd", {"adversarial": 0.5, "adversarial_l2": True, "attack_steps": 1}),
    ],
)
def test_a_defence_changes_any_methods_training_and_resumes(method, defence, monkeypatch):
    def stop(label, done, total, note=""):
        raise KeyboardInterrupt

    plain = {
        "data": bars(120),
        "steps": 20,
        "model": "mlp",
        "batch_size": 16,
        "validate_every": 5,
        "checkpoint": "last",
    }
    defended = weights(train(method, "whole", **plain, **defence))
    others = {name: x for name, x in defence.items() if name == "members"}
    assert not defended.allclose(weights(train(method, "plain", **plain, **others)))
    monkeypatch.setattr("smerl.runs.fit.CHECKPOINT_SECONDS", -1)
    with pytest.raises(KeyboardInterrupt):
        train(method, **plain, **defence, progress=stop)
    assert weights(train(method, **plain, **defence)).equal(defended)


def test_augmix_adds_its_divergence_to_the_loss(monkeypatch):
    settings = {"data": bars(120), "steps": 5, "model": "mlp", "augment": "augmix", "checkpoint": "last"}
    full = weights(train(**settings))
    monkeypatch.setattr(augmix, "WEIGHT", 0)
    without = weights(train(out="without", **settings))
    assert without.equal(weights(train(out="plain", **settings | {"augment": ()})))
    assert not without.allclose(full, atol=1e-4)


def test_adversarial_training_gives_up_the_features_that_an_attacker_can_turn():
    """One feature is large and right nine times in ten. Thirty are small, and nearly always right together."""
    rng = np.random.default_rng(0)
    sign = rng.choice([-1, 1], (1500, 1))
    data = (
        np.c_[sign * np.where(rng.random((1500, 1)) < 0.9, 3, -3), rng.normal(0.15 * sign, 0.3, (1500, 30))],
        sign[:, 0],
    )
    found = []
    for out, defence in [("plain", {}), ("robust", {"adversarial": 0.3, "attack_steps": 2})]:
        train(out=out, data=data, steps=200, **defence)
        rows = smerl.evaluate(out, out=f"{out}-results", shifts={"pgd": 0.3}, trained_on=data, progress=False)
        found += metric(rows, "accuracy", "pgd").values()
    assert found[0] < 0.2 < 0.8 < found[1]


def test_a_defence_that_cannot_work_is_refused():
    with pytest.raises(InputError, match="grey or RGB"):
        train(data=patients(), label="state", augment="augmix")
    with pytest.raises(InputError, match="Did you mean 'pixmix'"):
        train(data=bars(), augment="pixelmix")
    with pytest.raises(InputError, match="no numeric column"):
        train(data=patients(), label="state", drop=("marker", "noise"), adversarial=0.1)
