"""Requests for shifts, and the user's own shifts in both domains."""

import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from samples import bars, metric, patients, train, write_table
from toys import POINT, QUICK

import smerl
from smerl import InputError
from smerl.classifiers.data.examples import Examples, WorldData
from smerl.classifiers.data.table import Table
from smerl.classifiers.shifts.space import InputSpace
from smerl.cli import main
from smerl.envs.making import make_env
from smerl.envs.sweeps import choose_sweeps
from smerl.harness.shift_requests import parse_options, parse_shifts, read_requests
from smerl.imports import import_named, search_in

SHIFTS = """
from dataclasses import dataclass
from smerl.classifiers.shifts.base import InputShift
from smerl.envs import Level, Shift

@dataclass(frozen=True, kw_only=True)
class Gain(Shift):
    needs_mujoco = False
    level: float
    def act(self, step, state):
        step.action *= self.level

@dataclass(frozen=True, kw_only=True)
class Wind(Shift):
    LEVEL = Level("force", "N", (5, 10), low=0)
    force: float
    axis: int

@dataclass(frozen=True, kw_only=True)
class Vague(Shift):
    a: float
    b: float

@dataclass(frozen=True, kw_only=True)
class Fade(InputShift):
    factor: float
    def apply(self, x, rngs):
        return x * self.factor

class FadeMarker(Fade):
    columns = ("marker",)

class Misshapen(Fade):
    def apply(self, x, rngs):
        return x[0]
"""


def write_shifts(text=SHIFTS):
    Path("lab").mkdir(exist_ok=True)
    Path("lab/worlds.py").write_text(text)
    for name in ("lab", "lab.worlds"):
        sys.modules.pop(name, None)


@pytest.fixture(autouse=True)
def users_module(monkeypatch):
    monkeypatch.setattr("smerl.imports._FINDER.folders", [])
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    write_shifts()
    search_in(".")


def evaluate(run, **options):
    return smerl.evaluate(run, out="out", progress=False, **options)


@given(st.from_regex(r"[a-z]{1,3}(\.[a-z]{1,3}){0,2}:[A-Z][a-z]{0,3}", fullmatch=True), st.floats(-9, 9))
def test_a_dotted_name_survives_levels_combinations_and_options(name, level):
    shifts = parse_shifts([f"{name}+mass@{level!r}={level!r},20"])
    options = parse_options([f"{name}.axis=2"])
    [request] = read_requests(shifts, options)
    assert (request.name, request.fixed, request.levels_or(())) == (name, (("mass", level),), (level, 20))
    assert options == {name: {"axis": 2}}


def sweeps(task, shift, *options):
    return choose_sweeps(make_env(task), parse_shifts([shift]), parse_options(options))


def test_a_declared_level_gives_the_unit_and_the_default_levels():
    [sweep] = sweeps(POINT, "lab.worlds:Wind+lab.worlds:Gain@0.5", "lab.worlds:Wind.axis=1").values()
    module = import_named("lab.worlds")
    assert (sweep.unit, sweep.levels) == ("N", (5, 10))
    assert sweep.at(5).shifts == (module.Wind(force=5, axis=1), module.Gain(level=0.5))
    assert sweeps("Pendulum-v1", "lab.worlds:Gain=2")["lab.worlds:Gain"].unit == "level"


@pytest.mark.parametrize(
    ("task", "flags", "message"),
    [
        (POINT, "lab.worlds:Gain", "has no levels"),
        (POINT, "lab.worlds:Vague=1", "LEVEL = Level"),
        (POINT, "lab.worlds:Wind", "needs the option axis"),
        (POINT, "lab.worlds:Wind=-1 lab.worlds:Wind.axis=0", "at least 0"),
        (POINT, "lab.worlds:Wind lab.worlds:Wind=0", "NAME.KEY=VALUE"),
        (POINT, "lab.worlds:Fade=1", "not a subclass"),
        (POINT, "lab.worlds:Gale=1", "Cannot load"),
        (POINT, "./lab/worlds.py:Wind=1", "not its file, as in worlds:Name"),
        (POINT, "worlds.py:Wind=1", "not its file, as in worlds:Name"),
        ("Pendulum-v1", "lab.worlds:Wind", "needs_mujoco = False"),
    ],
)
def test_a_badly_made_or_badly_named_shift_is_refused(task, flags, message):
    with pytest.raises(InputError, match=message):
        sweeps(task, *flags.split())


def test_a_users_shift_reaches_the_report_and_its_code_is_part_of_the_world(runs):
    line = f"evaluate {runs['sac']} --shift lab.worlds:Gain=0,1 --episodes 2 --out out".split()
    assert main(line) == 0
    assert "lab.worlds:Gain" in Path("out/report.html").read_text("utf-8")
    rows = evaluate(runs["sac"], shifts={"lab.worlds:Gain": [0, 1]}, episodes=2)
    returns = metric(rows, "return", "lab.worlds:Gain")
    assert returns[1] == metric(rows, "return")[0] != returns[0]
    write_shifts(SHIFTS.replace("*= self.level", "*= -self.level"))
    with pytest.raises(InputError, match="overwrite"):
        evaluate(runs["sac"], shifts={"lab.worlds:Gain": [0, 1]}, episodes=2)


def test_a_run_trained_under_a_users_shift_needs_allow_and_is_not_continued_under_other_code():
    settings = {"task": POINT, "out": "run", "shifts": {"lab.worlds:Gain": 0.5}, **QUICK}
    smerl.train("sac", steps=200, **settings)
    with pytest.raises(InputError, match=r"--allow lab\.worlds"):
        smerl.load("run")
    write_shifts(SHIFTS.replace("*= self.level", "*= -self.level"))
    with pytest.raises(InputError, match=r"lab\.worlds:Gain"):
        smerl.train("sac", steps=400, **settings)


def test_a_users_shift_of_images_is_swept_alone_and_beside_another():
    x, y = bars(200)
    np.savez("bars.npz", x=x, y=y)
    train(data="bars.npz", model="mlp")
    rows = evaluate("run", shifts={"lab.worlds:Fade": [1, 0], "fgsm+lab.worlds:Fade@0": [0]})
    accuracy = metric(rows, "accuracy", "lab.worlds:Fade")
    assert accuracy[1] == metric(rows, "accuracy")[0] > accuracy[0] + 0.2
    assert metric(rows, "accuracy", "fgsm+lab.worlds:Fade@0") == {0: accuracy[0]}
    with pytest.raises(InputError, match="of shape"):
        evaluate("run", shifts={"lab.worlds:Misshapen": 1}, overwrite=True)


def test_a_shift_of_one_column_leaves_the_others():
    table = patients(200) | {"dose": [1.5, 2.5, 7.1, 3.3] * 50}
    write_table(Path("ward.csv"), table)
    model = train(data="ward.csv", label="state")
    rows, space = Examples(Table.of(table)), InputSpace(model.preparation)
    world = import_named("lab.worlds").FadeMarker(factor=0).shifted(WorldData(rows, rows), model, 0)
    before, after = (space.coordinates(space.read(part.inputs)[:]) for part in (rows, world.score))
    marker = [column.name for column, _ in space.numbers].index("marker")
    assert before[:, marker].std() > 0.5
    before[:, marker] = 0
    torch.testing.assert_close(after, before, atol=1e-4, rtol=0)
