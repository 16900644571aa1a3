"""Fine-tuning: the trained policy that a run starts from."""

from smerl.agents.evaluation.policies import Policies
from smerl.agents.networks.actor import Actor, ActorSet
from smerl.errors import InputError, check_number
from smerl.learning.normaliser import SLIGHT_REACH
from smerl.runs.folder import RunFolder


def read_start(run: str, index: int | None) -> Policies:
    """The one policy of `run`, or that with this index."""
    policies = Policies.read(RunFolder(run).weights)
    if index is None and len(policies) > 1:
        raise InputError(
            f"{run} holds {len(policies)} policies. Start from the folder that smerl select writes, "
            "or name one with start_latent."
        )
    check_number("start_latent", index := index or 0, 0, len(policies) - 1, whole=True)
    return policies[index : index + 1]


def adopt(actor: Actor, start: Policies) -> None:
    """Make a new `actor`, whose own latents are still silent, act as `start` does.

    Its normaliser is held, but for the columns that were constant. It can learn to use those if they now vary.
    """
    source, [latent] = start.actor, start.latents
    if isinstance(source, ActorSet):
        source, latent = source.members[latent], 0
    actor.adopt(source, latent)
    actor.normaliser.held = actor.normaliser.reach > SLIGHT_REACH
    actor.tensors()["weight0"][actor.latents :].mul_(actor.normaliser.held[:, None])
