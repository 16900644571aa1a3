"""DivDis: source cross-entropy + λ₁ · the heads' mutual information on the target + λ₂ · a prior on the class mix."""

from dataclasses import dataclass
from types import MappingProxyType

import torch
from torch import Tensor
from torch.nn.functional import nll_loss

from smerl.classifiers.config import TrainConfig
from smerl.classifiers.method import Batch, Method, Need
from smerl.classifiers.methods.adaptation.noise import weakly
from smerl.classifiers.methods.diversity.head_checks import kl_divergence, split_target
from smerl.settings import within

FOR_PHOTOGRAPHS = {
    "jitter": True,
    "slowdown": 10.0,
    "mi_weight": 30.0,
    "prior_weight": 10.0,
    "checkpoint": "last",
    "steps": 1000,
}


@dataclass(frozen=True, kw_only=True)
class DivDisConfig(TrainConfig):
    heads: int = within(2, 2, 64)
    """The number of heads that share the trunk."""
    mi_weight: float = within(1.0, 0, 10**6)
    """The weight λ₁ of the mutual information between the heads' predictions on the target. The paper has 10."""
    prior_weight: float = within(1.0, 0, 10**6)
    """The weight λ₂ that holds each head's class mix on the target to that on the source. The paper has 10."""
    jitter: bool = False
    """Move each image by up to an eighth of its side, so that the heads cannot learn the target's images by heart.

    It leaves tables, and the features of a pretrained encoder, as they are.
    """
    slowdown: float | None = within(None, 1, 10**6)
    """For the last quarter of the steps, divide the learning rate by this. It steadies the heads' class mixes.

    The checkpoint is then chosen from that quarter, and the run cannot be extended.
    """
    checkpoint: str = "val-accuracy-mi"
    """The rule that picks the weights to keep. The default is validation accuracy less the mutual information."""


def mutual_information(p: Tensor) -> Tensor:
    """Return KL(joint ‖ product of marginals), averaged over pairs of heads. `p` is (heads, batch, classes)."""
    first, second = p[torch.triu_indices(len(p), len(p), 1, device=p.device)]
    joint = first.mT @ second / p.shape[1]
    product = first.mean(1)[:, :, None] * second.mean(1)[:, None, :]
    return kl_divergence(joint.flatten(1), product.flatten(1)).mean()


class DivDis(Method[DivDisConfig]):
    """Diversify and disambiguate (Lee et al., 2022): heads that agree on the source, but not on the target.

    It minimises cross-entropy + λ₁ · the heads' mutual information on the target + λ₂ · the divergence of each head's
    class mix there from the source's. It gains where a shortcut holds in nearly all training rows and in 50% to 90% of
    the target's. The second penalty assumes that the classes are mixed alike in source and target.

    The last candidate, `plain`, is the very network that `erm` trains with the same seed and flags. Heads that have
    collapsed on the target are not kept. If every checkpoint has collapsed, or the heads have under 3/4 of the plain
    model's lead over a guess in balanced validation accuracy, each head becomes a copy of the plain model. A note then
    says that DivDis found no second rule. Any other `--checkpoint` rule keeps the heads as they were trained.

    The paper has λ₁ = λ₂ = 10. Each of our terms is a mean over heads or pairs, and we chose 1 on two synthetic tables,
    where at 10 neither head learnt the true feature. No label-free score that we tried tells those outcomes apart, so a
    grid over λ can mislead. If there are 50 target rows or more, a fifth of them, at most 500, is held back from the
    penalties. The collapse tests, the plain candidate and the default selector are ours. The paper's selector is
    `active`.

    A CNN can learn a few hundred target photographs by heart, and then keeps the shortcut on all others. The default
    checkpoint rule also gives up a second rule that is right on less than about 75% of the rows. So the defaults on
    `dominoes` are `--jitter --slowdown 10 --mi-weight 30 --prior-weight 10 --checkpoint last --steps 1000`. Try those
    on photographs without a pretrained encoder. They hold for `plain` too, and nothing falls back to it. Jitter is not
    in the paper.
    """

    needs = (Need.TARGET,)
    offers_plain = True
    tuned = MappingProxyType({"dominoes": FOR_PHOTOGRAPHS})
    tuned_around = "mi_weight"

    def setup(self) -> None:
        self.target_rows = split_target(len(self.target_inputs), self.data.train.y.device)[0]

    def target_batch(self) -> Tensor:
        return self.target_inputs[self.target_rows[self.draw(self.target_rows)]]

    def size(self) -> tuple[int, int]:
        return 1, self.config.heads

    def stages(self) -> tuple[int, ...]:
        return (3 * self.total // 4,) if self.config.slowdown else ()

    def lr_scale(self) -> float:
        return 1 / self.config.slowdown if self.config.slowdown and self.step >= self.stages()[0] else 1.0

    def loss(self, batch: Batch) -> Tensor:
        both = torch.cat([batch.x, self.target_batch()])
        member = self.member
        logits = member.logits(member.trunk(weakly(member.stem(both)))) if self.config.jitter else self.model(both)
        log_source, log_target = logits.log_softmax(-1).split([len(batch.index), self.config.batch_size], 1)
        source_loss = nll_loss(log_source.flatten(0, 1), batch.y.repeat(self.config.heads))
        target = log_target.exp()
        mi = mutual_information(target)
        prior = kl_divergence(target.mean(1), log_source.detach().exp().mean((0, 1))).mean()
        self.logged = {"mutual_information": mi.detach(), "prior_divergence": prior.detach()}
        return source_loss + self.config.mi_weight * mi + self.config.prior_weight * prior
