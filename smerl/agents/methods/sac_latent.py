"""The control for every diversity method."""

from dataclasses import dataclass
from typing import Any

from smerl.agents.config import LatentConfig, forgetting_warmup
from smerl.agents.method import Method


@dataclass(frozen=True, kw_only=True)
class SacLatentConfig(LatentConfig):
    @classmethod
    def adapt_defaults(cls, shared: dict[str, Any]) -> dict[str, Any]:
        return forgetting_warmup(shared)


class SacLatent(Method[LatentConfig]):
    """SAC with latents and no bonus: the control that tells whether diversity did anything.

    It has the warm-up and the short memory of `smerl`, and keeps its last weights.
    """

    Config = SacLatentConfig
