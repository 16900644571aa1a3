"""Detectors by name."""

from collections.abc import Sequence

from smerl.classifiers.candidates import Classifiers
from smerl.classifiers.detection.detector import Detector
from smerl.errors import InputError, unknown
from smerl.registry import DETECTORS

EVERY_DETECTOR = "all"
DEFAULT_DETECTORS = ("max-softmax", "vim")


def check_names(names: Sequence[str]) -> None:
    """Refuse a name that is not `all`, a built-in detector, or the `module:Name` of a subclass of `Detector`."""
    for name in names:
        if ":" in str(name):
            DETECTORS[name]
        elif name not in (*DETECTORS, EVERY_DETECTOR):
            raise unknown("detector", name, [*DETECTORS, EVERY_DETECTOR])


def detectors_for(names: Sequence[str], heads: Classifiers, attributes: object) -> dict[str, type[Detector]]:
    """The detectors called `names` or else the defaults, and PRIME with `attributes`. `all` is all that can work."""
    check_names(names)
    named = [name for name in names if name != EVERY_DETECTOR] + (["prime"] if attributes else [])
    implied = DETECTORS if EVERY_DETECTOR in names else () if names else DEFAULT_DETECTORS
    detectors = {}
    for name in dict.fromkeys([*DETECTORS, *named]):  # the built-in ones keep their order, and the user's follow
        if name in named or name in implied:
            if not (obstacle := DETECTORS[name].obstacle(heads, attributes)):
                detectors[name] = DETECTORS[name]
            elif name in named:
                raise InputError(f"The detector {name} cannot work on this run: {obstacle}.")
    return detectors
