"""Defaults that a problem carries for one method, and runs from before a method was revised."""

import json
from pathlib import Path

import pytest
from samples import patients, train, write_table

import smerl
from smerl import InputError
from smerl.api.training import plan
from smerl.harness.merging import merge_folders
from smerl.runs.revisions import REVISIONS

WARDS = {"data": "wards.csv", "label": "state", "domain": "scanner"}


def test_tuned_defaults_show_in_the_variant_and_a_penalty_of_ones_own_voids_them():
    tuned = plan("irm", data="colored-mnist", slowdown=2)
    assert (tuned.config["penalty"], tuned.config["slowdown"], tuned.config["checkpoint"]) == (1e4, 2, "last")
    assert "penalty=10000" in tuned.variant
    assert plan("irm", data="colored-mnist", penalty=5).variant == "penalty=5"
    on_dominoes = "steps=1000 checkpoint=last mi_weight=30 prior_weight=10 jitter=True slowdown=10"
    assert plan("divdis", data="dominoes").variant == on_dominoes
    assert plan("divdis", data="dominoes", mi_weight=3).variant == "mi_weight=3"
    assert plan("irm", data="rotated-mnist").variant == plan("erm", data="colored-mnist").variant == ""


def test_a_run_from_before_a_revision_opens_and_is_never_a_seed_of_todays_method(monkeypatch):
    write_table("wards.csv", patients(correlation=0.7))
    with monkeypatch.context() as earlier:
        earlier.delitem(REVISIONS, "fishr")
        train("fishr", "old", **WARDS)
        smerl.evaluate("old", out="old-results", progress=False)
    assert "method" not in json.loads(Path("old/run.json").read_bytes())["fingerprints"]
    assert len(smerl.load("old").predict("wards.csv")) == 240
    train("fishr", "new", seed=1, **WARDS)
    smerl.evaluate("new", out="new-results", progress=False)
    with pytest.raises(InputError, match="earlier version of its method"):
        train("fishr", "old", **WARDS)
    with pytest.raises(InputError, match="different versions of fishr"):
        smerl.evaluate(["old", "new"], out="both", progress=False)
    write_table("later.csv", patients(seed=1))
    with pytest.raises(InputError, match="different versions of fishr"):
        smerl.evaluate(["old", "new"], data="later.csv", out="a-pool-a-seed", pool=True, progress=False)
    with pytest.raises(InputError, match="different code of fishr"):
        merge_folders(["old-results", "new-results"], "merged")
