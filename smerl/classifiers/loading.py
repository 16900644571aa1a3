"""Opening a run's classifiers."""

import math

from smerl.classifiers.candidates import Classifiers, SupervisedSummary
from smerl.classifiers.config import TrainConfig
from smerl.classifiers.regression.regressor import Regressor
from smerl.learning.devices import choose_device, worthwhile
from smerl.runs.files import read_json, reading
from smerl.runs.folder import RunFolder
from smerl.runs.record import RunRecord
from smerl.settings import names_of

WITHOUT_DEFAULT = {
    "divdis": "These heads have no plain candidate, and may have collapsed. Select among them and an erm run.",
    "ensemble": "The mean, which predicts, is not among this run's candidates. To score it, train into a new folder.",
}
"""By method, the note for a run that 0.3.0 saved without the method's default candidate."""


def open_classifiers(folder: RunFolder, record: RunRecord) -> Classifiers:
    """Load the classifiers or the regressor of the run in `folder`, on the CPU."""
    with reading(folder.record):
        config = TrainConfig(**{name: value for name, value in record.config.items() if name in names_of(TrainConfig)})
    candidates = (Regressor if record.data.flags.get("regression") else Classifiers).read(folder.weights, config)
    candidates.folder = folder.path.resolve()
    if record.method == "erm":  # the weights of 0.3.0 do not say so
        candidates.plain = 0
    if folder.summary.exists():
        with reading(folder.summary):
            candidates.summary = SupervisedSummary(**read_json(folder.summary))
        is_snapshot = candidates.folder.parent.name == "snapshots"
        if record.method in WITHOUT_DEFAULT and len(candidates) > 1 and candidates.default is None and not is_snapshot:
            candidates.summary.notes.append(WITHOUT_DEFAULT[record.method])
    return candidates


def open_finished(folder: RunFolder, record: RunRecord) -> Classifiers:
    """Load a finished run onto the command's device. Under `auto`, only a model with an encoder goes to a GPU."""
    folder.check_finished()
    candidates = open_classifiers(folder, record)
    return candidates.to(worthwhile(choose_device(), math.inf if candidates.preparation.source else 0))
