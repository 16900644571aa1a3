"""Starting from another run, keeping snapshots, and adapting at test time."""

import shutil

import numpy as np
import pytest
import torch
from samples import patients, train, weights, write_table

import smerl
from smerl import InputError
from smerl.runs.folder import RunFolder

TABLE = {"data": patients(correlation=0.8) | {"ward": ["a", "b", "c"] * 80}, "label": "state", "domain": "ward"}
OTHER = {"data": patients(seed=3), "label": "state"}


def trunk(heads):
    return torch.nn.utils.parameters_to_vector(heads.network.members[0].trunk.parameters())


@pytest.mark.parametrize("method", ["erm", "irm", "irm-games", "ensemble", "jtt"])
def test_a_frozen_trunk_stays_and_a_free_one_moves_and_neither_needs_its_origin_later(method):
    first = train("rfc", "first", **TABLE)
    frozen, free = (train(method, str(x), **TABLE, start_from="first", freeze_trunk=x) for x in (True, False))
    assert trunk(frozen).equal(trunk(first)) and not trunk(free).equal(trunk(first))
    assert not frozen.network.members[0].heads.weight.equal(first.network.members[0].heads.weight)
    shutil.rmtree("first")
    assert np.mean(smerl.load("True").predict(TABLE["data"]) == TABLE["data"]["state"]) > 0.85


def test_it_starts_with_the_origins_architecture_preprocessing_and_head():
    first = train(out="first", **TABLE, hidden=(7, 6), batch_norm=False)
    heads = smerl.train("erm", out="run", **OTHER, start_from="first", steps=1, learning_rate=0, progress=False)
    assert np.array_equal(heads.predict_proba(OTHER["data"]), first.predict_proba(OTHER["data"]))
    assert "start_from=erm(" in (variant := RunFolder("run").read_record().variant) and "first" not in variant
    with pytest.raises(InputError, match=r"hidden = \[7, 6\], not \[16\]"):
        train(out="other", **OTHER, start_from="first")


@pytest.mark.parametrize("flags", [{"split_seed": 1}, {"hold_out": "c"}])
def test_an_origin_that_trained_on_the_rows_to_be_scored_is_refused(flags):
    train(out="first", **TABLE)
    with pytest.raises(InputError, match="rows that this run would be scored on"):
        train(**TABLE, **flags, start_from="first")


def test_no_descendant_is_scored_on_its_ancestors_training_file():
    old = write_table("old.csv", patients())
    train(out="first", data=old, label="state")
    train(out="second", **OTHER, start_from="first")
    train(out="third", **TABLE, start_from="second")
    with pytest.raises(InputError, match="learnt from the labels in old"):
        smerl.evaluate("third", data=old, out="results")


def test_an_origins_module_is_imported_only_if_it_is_named_again():
    train(out="first", **TABLE, model="samples:normalised_trunk")
    with pytest.raises(InputError, match="--model samples:normalised_trunk"):
        train(**TABLE, start_from="first")
    assert len(train(**TABLE, start_from="first", model="samples:normalised_trunk")) == 1


def test_a_run_whose_origin_was_replaced_is_not_passed_off_as_done():
    train(out="first", **TABLE)
    train(**TABLE, start_from="first")
    shutil.rmtree("first")
    train(out="first", **TABLE, seed=1)
    with pytest.raises(InputError, match="started from other weights"):
        train(**TABLE, start_from="first")


def test_snapshots_are_the_weights_of_their_steps_after_the_warm_up_even_when_interrupted(monkeypatch):
    settings = TABLE | {"warmup": 20, "snapshot_every": 10, "checkpoint": "last"}
    shorter = train("vrex", "shorter", **settings, steps=40)

    def stop(label, done, total, note=""):
        if done >= 40:
            raise KeyboardInterrupt

    monkeypatch.setattr("smerl.runs.fit.CHECKPOINT_SECONDS", -1)
    with pytest.raises(KeyboardInterrupt):
        train("vrex", **settings, progress=stop)
    train("vrex", **settings)
    assert list(RunFolder("run").snapshots()) == [30, 40, 50, 60]
    assert weights(smerl.load("run/snapshots/40")).equal(weights(shorter))


def test_no_rule_keeps_weights_from_the_warm_up():
    assert train("irm", **TABLE, warmup=40, penalty=1e6, learning_rate=0.3).summary.step > 40


@pytest.mark.parametrize("way", ["batch-norm", "entropy"])
def test_adapting_at_test_time_undoes_a_sensors_offset(way):
    x = np.random.default_rng(0).normal(size=(1000, 2))
    data, new, y = (x[:600], x[:600, 0] > 0), x[600:] + 3, x[600:, 0] > 0
    plain, adapting = (train(out=str(own), data=data, batch_norm=True, adapt=own) for own in (None, way))
    assert np.mean(plain.predict(new) == y) < 0.6 < 0.9 < np.mean(adapting.predict(new) == y)
    assert "too few to adapt" in smerl.predict(way, new[:5]).notes[0]
    with pytest.raises(InputError, match="adapts to the rows at hand"):
        smerl.export(way, out="model.onnx")
    with pytest.raises(InputError, match="--batch-norm"):
        train(data=data, adapt=way)
