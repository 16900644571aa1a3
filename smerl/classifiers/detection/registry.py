"""Detectors by name."""

from collections.abc import Sequence

from smerl.classifiers.candidates import Classifiers
from smerl.classifiers.detection.detector import Detector
from smerl.classifiers.detection.likelihood_ratio import LikelihoodRatio
from smerl.classifiers.detection.outputs import DisagreementDetector, Energy, MaxLogit, MaxSoftmax
from smerl.classifiers.detection.prime import Prime
from smerl.classifiers.detection.vim import Vim
from smerl.errors import InputError, unknown

DETECTORS: dict[str, type[Detector]] = {
    "max-softmax": MaxSoftmax,
    "max-logit": MaxLogit,
    "energy": Energy,
    "disagreement": DisagreementDetector,
    "vim": Vim,
    "likelihood-ratio": LikelihoodRatio,
    "prime": Prime,
}
EVERY_DETECTOR = "all"
FOR_MISTAKES, FOR_OUTLIERS = "max-softmax", "vim"


def check_names(names: Sequence[str]) -> None:
    for name in names:
        if name not in (*DETECTORS, EVERY_DETECTOR):
            raise unknown("detector", name, [*DETECTORS, EVERY_DETECTOR])


def detectors_for(names: Sequence[str], heads: Classifiers, attributes: object) -> dict[str, type[Detector]]:
    """With no name, the two defaults, and PRIME if it has attributes. `all` is all that can work here."""
    check_names(names)
    obstacles = {name: kind.obstacle(heads, attributes) for name, kind in DETECTORS.items()}
    named = [name for name in names if name != EVERY_DETECTOR] + ["prime"] * bool(attributes)
    for name in filter(obstacles.get, named):
        raise InputError(f"The detector {name} cannot work on this run: {obstacles[name]}.")
    implied = DETECTORS if EVERY_DETECTOR in names else () if names else (FOR_MISTAKES, FOR_OUTLIERS)
    return {name: kind for name, kind in DETECTORS.items() if name in (*named, *implied) and not obstacles[name]}
