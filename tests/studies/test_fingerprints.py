import importlib
import sys

import gymnasium as gym
import pytest

from smerl.studies.control.fingerprints import task_fingerprint

FILES = {
    "slider.xml": '<mujoco><compiler meshdir="meshes"/><include file="body.xml"/>'
    '<actuator><motor joint="x" ctrlrange="-1 1"/></actuator></mujoco>',
    "body.xml": '<mujoco><asset><mesh name="m" file="m.obj"/></asset><worldbody><body>'
    '<joint name="x" type="slide" axis="1 0 0" damping="1"/><geom type="mesh" mesh="m"/></body></worldbody></mujoco>',
    "meshes/m.obj": "v 0 0 0\nv 0.1 0 0\nv 0 0.1 0\nv 0 0 0.1\nf 1 3 2\nf 1 2 4\nf 1 4 3\nf 2 3 4\n",
    "slider_pay.py": "WEIGHTS = {'speed': 1.0}\n\ndef pay(speed):\n    return WEIGHTS['speed'] * speed\n",
    "slider_late.py": "BONUS = 0.25\n",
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
        from slider_late import BONUS
        STEPS += 1
        SEEN.append(STEPS)
        return slider_pay.pay(motion.qvel[:, 0]) + BONUS - self.cost, motion.qpos[:, 0] > 9

class Plain(gym.Env):
    observation_space = action_space = gym.spaces.Box(-1, 1, (1,))
    def __init__(self):
        self.model = mujoco.MjModel.from_xml_path(str(Path(__file__).parent / "slider.xml"))

register_task("Slider-v0", Slider(0.5), max_episode_steps=5)
gym.register("PlainSlider-v0", "slider:Plain", max_episode_steps=5)
""",
}
TASK = "slider:Slider-v0"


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
    [(TASK, edit) for edit in ROBOT_EDITS + CODE_EDITS] + [("slider:PlainSlider-v0", edit) for edit in ROBOT_EDITS],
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
