"""SAC: one policy, trained on the task reward."""

from smerl.agents.config import AgentConfig
from smerl.agents.method import Method


class Sac(Method[AgentConfig]):
    """Soft actor-critic (Haarnoja et al., 2018): one policy, the task reward alone."""

    Config = AgentConfig
