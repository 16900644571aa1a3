"""RARL: max over π of min over ν of the return, where the adversary ν puts bounded forces on the robot."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import torch
from gymnasium.vector import VectorEnv
from torch import Tensor

from smerl.agents.config import AgentConfig
from smerl.agents.method import Method
from smerl.agents.methods.sac import Sac
from smerl.agents.training.replay import Replay
from smerl.envs import ExternalForces, Shift, set_forces
from smerl.errors import InputError
from smerl.settings import within


@dataclass(frozen=True, kw_only=True)
class RarlConfig(AgentConfig):
    force: float = within(5.0, 0, 10**6)
    """The adversary's largest force on each body along each axis, in newtons."""
    calm_share: float = within(0.0, 0, 0.5)
    """The share of the steps before the adversary starts. Its force then grows for as long. Every task sets this.

    A policy from --start-from can move already, so its adversary starts at once.
    """
    bodies: tuple[str, ...] = ()
    """The bodies that the adversary pushes, by name. With none, the torso, or a fixed-base arm's hand."""
    axes: str = "xyz"
    """The world's axes along which the adversary pushes."""
    robot_turn: int = within(4000, 1, 10**10)
    """Steps for which the robot learns against a fixed adversary."""
    adversary_turn: int = within(1000, 1, 10**10)
    """Steps for which the adversary then learns against a fixed robot. They count towards --steps."""

    task_defaults: ClassVar = {
        "smerl/PointGoal-v0": {"axes": "xy"},
        "smerl/HalfCheetahGoal-v0": {"axes": "xz", "bodies": ("torso", "bfoot", "ffoot"), "force": 10.0},
        "smerl/HopperVelocity-v0": {"axes": "xz", "bodies": ("foot",)},
        "smerl/Walker2dVelocity-v0": {"axes": "xz", "bodies": ("foot", "foot_left")},
    }

    @classmethod
    def adapt_defaults(cls, shared: dict[str, Any]) -> dict[str, Any]:
        return {"calm_share": 0.3} | shared

    @property
    def calm_steps(self) -> float:
        return 0 if self.start_from else self.calm_share * self.steps

    @property
    def is_scheduled(self) -> bool:
        return self.calm_steps > 0

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.axes or sorted(self.axes) != sorted(set(self.axes) & set("xyz")):
            raise InputError(f"axes must be one or more of the letters x, y and z, as in xz, not {self.axes!r}.")

    def method_shifts(self) -> list[Shift]:
        return [ExternalForces(bodies=self.bodies or (None,))]


class Rarl(Method[RarlConfig]):
    """Robust adversarial RL (Pinto et al., 2017): SAC against an adversary that pushes. We measured no clear gain.

    It needs a MuJoCo task. The adversary sees the robot's observation and receives -r. It pushes only in training. Its
    turns count towards `--steps`, so by default the robot gets 86% of SAC's updates. The default force is not tuned. At
    25 N the cheetah loses its gait, and at 30 N the built-in quadruped ends less robust than with SAC.

    **Departures from the paper.** It trains both players on-policy. Ours are SAC learners that share one replay memory,
    so each also learns from earlier versions of the other. Our adversary starts late, because a robot that is dragged
    about before it can move may never learn to. So a run that was given more steps afterwards is labelled `extended`.
    """

    Config = RarlConfig

    def __init__(self, config: RarlConfig, features: int, motors: int, generator: torch.Generator) -> None:
        super().__init__(config, features, motors, generator)
        self.disturbances = max(1, len(config.bodies)) * len(config.axes)
        untrained = replace(config, start_from=None, start_latent=None)
        self.adversary = Sac(untrained, features, self.disturbances, generator)
        self.adversary.actor.normaliser = self.actor.normaliser
        self.adversary.learner.reward_normaliser = self.learner.reward_normaliser
        starts_calm = config.is_scheduled and type(self).update is Rarl.update
        self.strength = torch.tensor(float(not starts_calm), device="cpu")
        """The share of its largest force that the adversary has now. It follows the schedule in our own `update`."""

    def explore(self, observation: Tensor, latent: Tensor, noise: Tensor) -> Tensor:
        robot_noise, adversary_noise = noise.split([self.actor.motors, self.disturbances], -1)
        forces = self.adversary.actor.act(observation, latent, adversary_noise)
        return torch.cat([self.actor.act(observation, latent, robot_noise), forces], -1)

    def disturb(self, envs: VectorEnv, actions: np.ndarray) -> None:
        axes = np.eye(3)[["xyz".index(axis) for axis in self.config.axes]]
        force = self.config.force * self.strength.item()
        set_forces(envs, force * actions.reshape(len(actions), -1, len(axes)) @ axes)

    def update(self, replay: Replay, count: int, updates_done: int) -> None:
        """To each player, the other is part of the world."""
        config = self.config
        batch = replay.sample(count * config.batch_size, config.n_step, config.gamma, self.generator)
        commands, forces = batch.action.split([self.actor.motors, self.disturbances], -1)
        batch = batch._replace(action=commands)
        reward = self.reward(batch)
        calm_steps = config.calm_steps
        played = max(0, updates_done / config.updates_per_step - calm_steps)
        self.strength.fill_(min(1, played / calm_steps) if calm_steps else 1)
        if played % (config.robot_turn + config.adversary_turn) < config.robot_turn:
            self.learner.learn(batch, reward, updates_done)
        else:
            self.adversary.learner.learn(batch._replace(action=forces), -reward, updates_done)
            self.learner.logged |= {f"adversary_{name}": x for name, x in self.adversary.learner.logged.items()}

    def rescale_values(self, factor: float) -> None:
        super().rescale_values(factor)
        self.adversary.rescale_values(factor)

    def tensors(self) -> dict[str, Tensor]:
        tensors = super().tensors() | {f"adversary.{name}": x for name, x in self.adversary.tensors().items()}
        return tensors | ({"strength": self.strength} if self.config.is_scheduled else {})
