"""Runs made before a setting existed."""

import shutil
from pathlib import Path

import pytest
from toys import POINT

import smerl
from smerl import InputError
from smerl.api.training import plan
from smerl.runs.folder import RunFolder

STORED = Path(__file__).parents[1] / "stored" / "format1" / "run"


def test_an_absent_setting_counts_as_its_default():
    record = RunFolder(shutil.copytree(STORED, "run")).read_record()
    request = {"task": POINT, "out": "run", "progress": False, **record.config}
    assert smerl.train(record.method, **request).steps == smerl.load(STORED).steps
    with pytest.raises(InputError, match=r"diversity_features = \[\], not \[1\]"):
        smerl.train(record.method, **request, diversity_features=[1])


def test_a_run_keeps_the_variant_that_it_had():
    stored = RunFolder(STORED).read_record()
    assert plan(stored.method, task=POINT, **stored.config).variant == stored.variant
