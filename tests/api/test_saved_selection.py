"""A saved selection holds only for the policies and the world that it was made with."""

import shutil

import pytest
from toys import POINT

import smerl
from smerl import InputError
from smerl.envs import register_task
from smerl.envs.tasks import PointGoal
from smerl.runs.files import read_json, write_json
from smerl.runs.folder import RunFolder

REQUEST = {"out": "chosen", "budget": 5, "minimum": -400}


def forget_fingerprints():
    path = RunFolder("chosen").selection
    write_json(path, {key: value for key, value in read_json(path).items() if key != "fingerprints"})


@pytest.mark.parametrize("by_hand", [None, lambda candidate, tried: -100.0 - candidate])
@pytest.mark.parametrize("has_fingerprints", [True, False])
def test_a_selection_continues_until_its_run_is_trained_again(runs, own_run, by_hand, has_fingerprints):
    first = smerl.select(own_run, by_hand=by_hand, **REQUEST)
    if not has_fingerprints:
        forget_fingerprints()
    assert smerl.select(own_run, by_hand=by_hand, **REQUEST).evidence.means == pytest.approx(first.evidence.means)

    chosen = RunFolder("chosen").weights.read_bytes()
    shutil.copytree(runs["smerl1"], own_run, dirs_exist_ok=True)
    with pytest.raises(InputError, match="trained again"):
        smerl.select(own_run, by_hand=by_hand, **REQUEST)
    assert RunFolder("chosen").weights.read_bytes() == chosen


@pytest.mark.filterwarnings("ignore:.*Overriding environment")
def test_a_selection_is_not_carried_to_a_changed_task(runs):
    class Nearer(PointGoal):
        goal = (1.0, 1.0)

    register_task("Edited-v0", PointGoal(), max_episode_steps=5)
    smerl.select(runs["smerl"], task="Edited-v0", **REQUEST)
    register_task("Edited-v0", Nearer(), max_episode_steps=5)
    with pytest.raises(InputError, match="robot or code has changed"):
        smerl.select(runs["smerl"], task="Edited-v0", **REQUEST)
    with pytest.raises(InputError, match="other settings"):
        smerl.select(runs["smerl"], task=POINT, **REQUEST)
