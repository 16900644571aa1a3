"""Selecting among candidates, scoring them on fresh data, and reporting. It knows nothing of any domain."""

from smerl.harness.selection.deployment import Deployment
from smerl.harness.selection.episodes import SELECTORS, Choice, Contenders, Equal, Evidence, Selector
from smerl.harness.selection.labels import LABEL_SELECTORS, Active, Disagreement, Random

__all__ = [
    "LABEL_SELECTORS", "SELECTORS", "Active", "Choice", "Contenders", "Deployment",
    "Disagreement", "Equal", "Evidence", "Random", "Selector",
]  # fmt: skip
