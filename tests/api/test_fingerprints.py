import importlib
import json
import shutil
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from tiny_studies import experiment, in_process, study
from toys import QUICK

import smerl
from smerl.envs.fingerprints import task_fingerprint
from smerl.harness.merging import merge_folders
from smerl.studies import planning

FILES = {
    "slider.xml": '<mujoco><compiler meshdir="meshes"/><include file="body.xml"/>'
    '<actuator><motor joint="x" ctrlrange="-1 1"/></actuator></mujoco>',
    "body.xml": '<mujoco><asset><mesh name="m" file="m.obj"/></asset><worldbody><body>'
    '<joint name="x" type="slide" axis="1 0 0" damping="1"/><geom type="mesh" mesh="m"/></body></worldbody></mujoco>',
    "meshes/m.obj": "v 0 0 0\nv 0.1 0 0\nv 0 0.1 0\nv 0 0 0.1\nf 1 3 2\nf 1 2 4\nf 1 4 3\nf 2 3 4\n",
    "slider_pay.py": "WEIGHTS = {'speed': 1.0}\n\ndef pay(speed):\n    return WEIGHTS['speed'] * speed\n",
    "pay.json": '{"fine": 4}',
    "slider_late.py": "import time\nBEGAN = time.time()\nBONUS = 0.25\n",
    "slider.py": """
from pathlib import Path
import gymnasium as gym, mujoco, numpy as np
import slider_pay
from smerl.envs import Task, register_task

UNUSED, STEPS, SEEN = 3, 0, []

class Slider(Task):
    xml = "slider.xml"
    frame_skip = 2
    def __init__(self, cost):
        self.cost = cost
    def observe(self, qpos, qvel):
        return qvel.copy()
    def judge(self, motion):
        "The docstring."
        global STEPS
        from slider_late import BEGAN, BONUS
        STEPS += 1
        SEEN.append(BEGAN > 0)
        return slider_pay.pay(motion.qvel[:, 0]) + BONUS - self.cost, motion.qpos[:, 0] > 9

class Plain(gym.Env):
    observation_space = action_space = gym.spaces.Box(-1, 1, (1,))
    def __init__(self):
        self.pay = (Path(__file__).parent / "pay.json").read_text()
        self.model = mujoco.MjModel.from_xml_path(str(Path(__file__).parent / "slider.xml"))

register_task("Slider-v0", Slider(0.5), max_episode_steps=5)
gym.register("PlainSlider-v0", "slider:Plain", max_episode_steps=5)
""",
}
TASK = "slider:Slider-v0"
OWN_CLASSIFIER = """
from torch import nn
from smerl.classifiers.methods.baselines import Erm

class Scaled(Erm):
    def loss(self, batch):
        return super().loss(batch) * 1

def trunk(shape):
    return nn.Sequential(nn.Linear(shape[0], 3), nn.Tanh())
"""


class Project:
    """A user's files. After an edit they are imported again, as by a new command."""

    def __init__(self, path):
        self.path = path
        for name, text in FILES.items():
            self.write(name, text)

    def write(self, name, text):
        (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        (self.path / name).write_text(text)
        self.forget()

    def edit(self, name, old, new):
        text = (self.path / name).read_text()
        assert old in text
        self.write(name, text.replace(old, new))

    def forget(self):
        for name in [name for name in sys.modules if name.startswith("slider")]:
            del sys.modules[name]
        for name in ("Slider-v0", "PlainSlider-v0"):
            gym.registry.pop(name, None)
        importlib.invalidate_caches()


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    in_process(monkeypatch)
    made = Project(tmp_path / "project")
    monkeypatch.syspath_prepend(made.path)
    yield made
    made.forget()


ROBOT_EDITS = [("slider.xml", "-1 1", "-2 2"), ("body.xml", '"1"/>', '"2"/>'), ("meshes/m.obj", "v 0.1", "v 0.2")]
CODE_EDITS = [
    ("slider.py", "> 9", "> 8"),
    ("slider.py", "frame_skip = 2", "frame_skip = 3"),
    ("slider.py", "Slider(0.5)", "Slider(0.6)"),
    ("slider.py", "steps=5", "steps=6"),
    ("slider_pay.py", "1.0", "2.0"),
    ("slider_pay.py", "* speed", "/ speed"),
    ("slider_late.py", "0.25", "0.75"),
]


@pytest.mark.parametrize(
    ("task", "edit"),
    [(TASK, edit) for edit in ROBOT_EDITS + CODE_EDITS]
    + [
        ("slider:PlainSlider-v0", edit)
        for edit in [*ROBOT_EDITS, ("pay.json", "4", "5"), ("slider.py", "-1, 1", "-2, 2")]
    ],
)
def test_a_changed_robot_or_reward_is_another_task(project, task, edit):
    before = task_fingerprint(task)
    project.edit(*edit)
    assert task_fingerprint(task) != before


@pytest.mark.parametrize("task", [TASK, "slider:PlainSlider-v0"])
def test_comments_layout_unused_code_and_the_folder_do_not_count(project, task, tmp_path, monkeypatch):
    before = task_fingerprint(task)
    project.edit("slider.py", '"The docstring."', '# a comment\n\n        "Another."')
    project.edit("slider.py", "= 3, 0", "= 4, 0")
    project.edit("slider_pay.py", "* speed", "* (\n        speed\n    )\n\ndef other(): pass")
    project.edit("body.xml", "<body>", "\r\n  <!-- the sled -->\r\n  <body >")
    monkeypatch.syspath_prepend(project.path.rename(tmp_path / "moved"))
    assert task_fingerprint(task) == before


def test_playing_a_task_does_not_change_it(project):
    before, env = task_fingerprint(TASK), gym.make("Slider-v0")
    env.reset(seed=0)
    env.step(env.action_space.sample())
    assert task_fingerprint(TASK) == before


def test_a_value_set_in_a_running_program_counts(project):
    before = task_fingerprint(TASK)
    sys.modules["slider_late"].BONUS = 1
    assert task_fingerprint(TASK) != before


def train(out="run", **settings):
    return smerl.train("sac", task=TASK, out=out, **QUICK | {"steps": 40, "random_steps": 16} | settings)


def evaluate(run="run", out="results", **options):
    return smerl.evaluate(run, out=out, allow=["slider"], shifts={}, episodes=1, budget=1, progress=False, **options)


def run_study(text):
    return [name.split()[0] for name in smerl.run_study(study(text), out="out", device="cpu", progress=False).ran]


def as_released(run):
    record = json.loads((run / "run.json").read_text())
    del record["fingerprints"]
    (run / "run.json").write_text(json.dumps(record))


def test_a_run_on_a_changed_task_is_neither_continued_nor_passed_off(project):
    train()
    assert "changed" not in evaluate()[0].variant
    project.edit(*CODE_EDITS[-1])
    for steps in (40, 80):
        with pytest.raises(smerl.InputError, match="earlier version of its task"):
            train(steps=steps)
    with pytest.raises(smerl.InputError, match="no yardstick"):
        smerl.train("smerl", task=TASK, out="other", reference="run", **QUICK)
    with pytest.raises(smerl.InputError, match="have changed since the results"):
        evaluate()
    assert evaluate(out="later")[0].variant.endswith("task-changed-since-training")
    with pytest.raises(smerl.InputError, match="different versions of the task"):
        merge_folders(["results", "later"], "both")


def test_a_run_without_fingerprints_continues_and_is_watched_from_then_on(project):
    train()
    as_released(Path("run"))
    assert train().steps == 40
    project.edit(*ROBOT_EDITS[1])
    with pytest.raises(smerl.InputError, match="earlier version of its task"):
        train()


def test_a_retrained_start_or_reference_makes_another_run(project):
    def dependants():
        yield lambda: train("tuned", start_from="run")
        yield lambda: smerl.train("smerl", task=TASK, out="set", reference="run", **QUICK | {"steps": 40})

    train()
    for again in dependants():
        again()
    evaluate()
    shutil.rmtree("run")
    train(seed=1)
    for again, cause in zip(dependants(), ["other weights", "reference run has changed"], strict=True):
        with pytest.raises(smerl.InputError, match=cause):
            again()
    with pytest.raises(smerl.InputError, match="have changed since the results"):
        evaluate()


def test_a_study_trains_again_after_a_change_and_keeps_runs_that_were_named_without_fingerprints(project, monkeypatch):
    text = experiment("config = { steps = 40, random_steps = 16 }", task=TASK, shifts="[]")
    with monkeypatch.context() as patch:
        patch.setattr(planning._Planner, "_key", lambda _, *given: planning._training_key(*given))
        assert run_study(text) == ["train", "evaluate"]
    as_released(*Path("out/runs").iterdir())
    assert run_study(text) == []
    project.edit(*ROBOT_EDITS[1])
    assert run_study(text) == ["train", "evaluate"]
    project.edit("body.xml", '"2"/>', '"1"/>')
    assert run_study(text) == []


@pytest.mark.parametrize(("old", "new", "cause"), [("Tanh", "ReLU", "model's code"), ("* 1", "* 2", "method's code")])
def test_changed_code_of_a_classifier_makes_another_run(project, old, new, cause):
    project.write("slider_own.py", OWN_CLASSIFIER)
    rows = np.random.default_rng(0).normal(size=(60, 2)).astype("f4")
    request = {"data": (rows, rows[:, 0] > 0), "model": "slider_own:trunk", "steps": 2, "progress": False}
    smerl.train("slider_own:Scaled", out="run", **request)
    project.edit("slider_own.py", "def trunk", "# a comment\ndef trunk")
    smerl.train("slider_own:Scaled", out="run", **request)
    project.edit("slider_own.py", old, new)
    with pytest.raises(smerl.InputError, match=cause):
        smerl.train("slider_own:Scaled", out="run", **request)
