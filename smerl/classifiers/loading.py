"""Opening a run's classifiers."""

from smerl.classifiers.candidates import Classifiers, SupervisedSummary
from smerl.classifiers.config import TrainConfig
from smerl.classifiers.regression.regressor import Regressor
from smerl.learning.devices import choose_device
from smerl.runs.files import read_json, reading
from smerl.runs.folder import RunFolder
from smerl.runs.record import RunRecord
from smerl.settings import names_of

WITHOUT_DEFAULT = {
    "divdis": "These heads have no plain candidate, and may have collapsed. Select among them and an erm run.",
    "ensemble": "The mean, which predicts, is not among this run's candidates. To score it, train into a new folder.",
}
"""Notes for runs that were saved without their method's default candidate."""


def open_classifiers(folder: RunFolder, record: RunRecord) -> Classifiers:
    with reading(folder.record):
        config = TrainConfig(**{name: value for name, value in record.config.items() if name in names_of(TrainConfig)})
    heads = (Regressor if record.data.flags.get("regression") else Classifiers).read(folder.weights, config)
    heads.folder = folder.path.resolve()
    if record.method == "erm":  # the weights of 0.3.0 do not say so
        heads.plain = 0
    if folder.summary.exists():
        with reading(folder.summary):
            heads.summary = SupervisedSummary(**read_json(folder.summary))
        is_snapshot = heads.folder.parent.name == "snapshots"
        if len(heads) > 1 and heads.default is None and not is_snapshot and record.method in WITHOUT_DEFAULT:
            heads.summary.notes.append(WITHOUT_DEFAULT[record.method])
    return heads


def open_finished(folder: RunFolder, record: RunRecord) -> Classifiers:
    """For commands. A model with an encoder goes to a GPU if there is one; the others gain nothing there."""
    folder.check_finished()
    heads = open_classifiers(folder, record)
    return heads.to(choose_device("auto")) if heads.preparation.source else heads
