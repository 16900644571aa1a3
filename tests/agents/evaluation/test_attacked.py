import numpy as np
import pytest
from samples import metric

import smerl
from smerl import InputError
from smerl.agents.evaluation.attacks import ATTACKS, Attacked


@pytest.mark.parametrize("name", ATTACKS)
def test_an_attack_stays_in_its_ball_and_moves_the_action_more_than_noise_does(runs, name):
    policies, rng, norm = smerl.load(runs["smerl"]), np.random.default_rng(0), ATTACKS[name].norm
    seen, latents = rng.normal(0, 0.3, (60, *policies.observation_shape)), np.arange(60) % len(policies)
    moved, noise = Attacked(policies, ATTACKS[name], 0.05).observed(seen, latents), rng.normal(size=seen.shape)
    noise = 0.05 * (noise / np.linalg.norm(noise, axis=1, keepdims=True) if norm == 2 else np.sign(noise))
    assert np.linalg.norm(moved - seen, norm, 1).max() <= 0.05 + 1e-6
    attack, chance = (
        np.square(policies.act(x, latents) - policies.act(seen, latents)).sum() for x in (moved, seen + noise)
    )
    assert attack > 1.2 * chance


def test_it_is_a_shift_whose_level_0_changes_nothing(runs):
    options = {"shifts": {"pgd": [0, 0.5]}, "shift_options": {"pgd": {"steps": 2}}, "budget": 1, "episodes": 2}
    rows = smerl.evaluate(runs["sac"], out="out", progress=False, **options)
    assert metric(rows, "changed", "pgd") == {0: 0, 0.5: 1}
    with pytest.raises(InputError, match="option of fgsm"):
        smerl.evaluate(runs["sac"], out="other", shifts={"fgsm": 0.1}, shift_options={"fgsm": {"steps": 2}})
