"""Study files whose jobs take a moment."""

import pickle
from pathlib import Path

from toys import POINT, QUICK

from smerl.api import evaluation
from smerl.studies import running
from smerl.studies.executors.executor import attempt

_SETTINGS = {
    name: list(x) if name == "hidden" else x for name, x in QUICK.items() if name not in ("progress", "device")
}
TINY = "".join(f"config.{name} = {value}\n" for name, value in (_SETTINGS | {"steps": 300}).items()) + "episodes = 2\n"
TABLE = "x,y\n" + "".join(f"{n * 7 % 31 / 4},{n % 2}\n" for n in range(200))
OTHER_TABLE = TABLE.replace(".25", ".3")
OWN_PIECES = """
import os
from dataclasses import dataclass
from smerl.classifiers.detection.detector import Detector
from smerl.classifiers.shifts.base import InputShift
from smerl.harness.selection.labels import LabelSelector

PLACE = os.getcwd()  # it differs on a cluster's node

@dataclass(frozen=True)
class Drift(InputShift):
    size: float
    def apply(self, x, rngs):
        return x + self.size if PLACE else x

class Unsure(LabelSelector):
    def priority(self, probabilities):
        return -probabilities.max(-1).mean(0) if PLACE else None

class Small(Detector):
    def __call__(self, view):
        return -abs(view.logits).sum(-1) if PLACE else None
"""
WITH_OWN_PIECES = """
[[experiment]]
data = "a.csv"
name = "pieces"
methods = ["ensemble"]
config = { steps = 5, hidden = [4] }
shifts = { "own_pieces:Drift" = [1] }
selector = "own_pieces:Unsure"
budget = 4
detect = "own_pieces:Small"
"""


def experiment(lines="", methods=("sac",), task=POINT, shifts="{ motor = [10] }"):
    return f'[[experiment]]\ntask = "{task}"\nmethods = {list(methods)}\nshifts = {shifts}\n{lines}\n'


def study(*parts, path="study.toml", start=TINY):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text(start + "\n".join(parts))
    return Path(path)


class InProcess:
    """Starts no worker, and takes the newest job first, as no real executor does. Jobs and results travel pickled."""

    def __init__(self, workers, report, *_):
        self.report, self.waiting = report, []
        self.submit, self.close = self.waiting.append, self.waiting.clear

    def finished(self):
        while self.waiting:
            job = self.waiting.pop()
            yield job, _carried(attempt(_carried(job), self.report))


def _carried(message):
    return pickle.loads(pickle.dumps(message))


def in_process(monkeypatch):
    """No workers, and no reports, which are the slowest part of a tiny study."""
    monkeypatch.setattr(running, "LocalExecutor", InProcess)
    for module in (running, evaluation):
        monkeypatch.setattr(module, "write_report", lambda _: None)
