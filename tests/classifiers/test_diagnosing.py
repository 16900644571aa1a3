import numpy as np
import pytest
from samples import patients, photos, picture, train, without, write_table
from scipy.stats import norm

import smerl
from smerl import InputError
from smerl.cli import main


def test_two_draws_of_one_distribution_are_not_told_apart():
    found = [smerl.diagnose(patients(300, seed=n), label="state", target=patients(200, seed=50 + n)) for n in range(6)]
    contrasts = [own.others["data"] for own in found]
    assert min(min(own.separation.p, own.labels.p) for own in contrasts) > 0.01 / 12  # of twelve tests
    assert np.mean([own.separation.auc for own in contrasts]) == pytest.approx(0.5, abs=0.04)
    assert np.mean([own.splits[0].random - own.splits[0].honest for own in found]) == pytest.approx(0, abs=0.02)


def test_texts_with_rare_words_are_not_told_apart_for_having_made_the_vocabulary():
    rng = np.random.default_rng(0)
    texts = [" ".join(f"w{n}" for n in rng.integers(4000, size=8)) for _ in range(1200)]
    old = {"text": texts[:600], "y": rng.integers(2, size=600)}
    apart = smerl.diagnose(old, target={"text": texts[600:]}).others["data"].separation
    assert apart.auc == pytest.approx(0.5, abs=0.06)


def test_the_column_that_moved_is_named_with_the_auc_of_two_normals():
    new = patients(2000, seed=1)
    new["noise"] = [x + 1 for x in new["noise"]]
    apart = smerl.diagnose(patients(2000), label="state", target=new).others["data"].separation
    assert next(iter(apart.by_column)) == "noise" and apart.p < 1e-6
    assert apart.by_column == pytest.approx({"noise": norm.cdf(0.5**0.5), "marker": 0.5, "scanner": 0.5}, abs=0.04)


@pytest.mark.parametrize("labelled", [True, False])
def test_moved_label_shares_are_found_with_labels_or_without(labelled):
    new = patients(600, seed=1)
    kept = [n for n, state in enumerate(new["state"]) if state == "ill" or n % 4 == 0]
    new = {name: [values[n] for n in kept] for name, values in new.items()}
    mix = (
        smerl.diagnose(patients(600), label="state", target=new if labelled else without(new, "state"))
        .others["data"]
        .labels
    )
    assert (mix.classes, mix.predicted) == (["ill", "well"], not labelled) and mix.p < 1e-6
    assert mix.new[0] == pytest.approx(new["state"].count("ill") / len(kept))


@pytest.mark.parametrize("way", ["domain", "subject", "time"])
def test_a_random_split_flatters_a_label_that_only_neighbours_give_away(way):
    rng, unit = np.random.default_rng(0), np.arange(1200) // 20
    data = {
        "unit": unit.tolist(),
        "trait": rng.normal(size=60)[unit].tolist(),
        "y": rng.integers(2, size=60)[unit].tolist(),
    }
    [split] = smerl.diagnose(data, **{way: "unit"}).splits
    assert split.split == way and split.honest < 0.7 and split.random > 0.95


def test_the_command_reads_images_and_built_in_problems(capsys):
    for n in range(30):
        picture(f"new/{n}.png", 0.4, n)
    assert main(["diagnose", "--data", photos(), "--target", "new"]) == 0
    assert "can be told apart" in (said := capsys.readouterr().out) and "brightness" in said and "no new labels" in said
    assert main(["diagnose", "--data", "colored-digits"]) == 0
    assert "data set (correlation=0.5)" in capsys.readouterr().out


def test_with_nothing_to_compare_or_too_few_rows_it_says_so():
    old = write_table("old.csv", patients())
    with pytest.raises(InputError, match="nothing to compare"):
        smerl.diagnose(old, label="state", drop=["marker", "scanner"])
    with pytest.raises(InputError, match="10 rows or more"):
        smerl.diagnose(old, label="state", target=patients(5))


def test_many_rows_of_few_subjects_do_not_make_a_shift():
    def visits(seed):
        rng = np.random.default_rng(seed)
        traits = {name: rng.normal(size=24).repeat(20) + rng.normal(size=480) / 50 for name in "ab"}
        return traits | {"patient_id": 100 * seed + np.arange(480) // 20, "y": rng.integers(2, size=24).repeat(20)}

    contrast = smerl.diagnose(visits(0), target=visits(1)).others["data"]
    assert min(contrast.separation.p, contrast.labels.p) > 0.01


def test_a_column_that_gives_the_label_away_is_named_with_nothing_to_compare():
    columns = patients(correlation=0.5)
    assert [own.columns for own in smerl.diagnose(columns, label="state").giveaways] == [("marker",)]
    assert any("--drop marker" in note for note in train(data=columns, label="state", steps=2).summary.notes)
