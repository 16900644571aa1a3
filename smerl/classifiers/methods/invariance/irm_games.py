"""IRM games: the head is the mean of one for each domain. In turn, each takes a step on its own domain's risk alone."""

import copy

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.optim import Optimizer

from smerl.classifiers.method import Batch
from smerl.classifiers.methods.invariance.domains import ByDomain, WarmupConfig


class IrmGames(ByDomain[WarmupConfig]):
    """Invariant risk minimisation games (Ahuja et al., 2020): best responses. Ours keeps a shortcut, as ERM does.

    The paper's players are whole networks, whose game oscillates until a rule stops it. Ours are linear heads, with
    the trunk as a further player, and on Colored MNIST they follow the colour.
    """

    def setup(self) -> None:
        super().setup()
        self.players = nn.ModuleList(copy.deepcopy(self.member.heads) for _ in self.counts)
        self.member.heads.requires_grad_(False)  # it follows the players

    def update(self, batch: Batch, optimiser: Optimizer) -> Tensor:
        head, share = self.member.heads, 1 / len(self.players)
        batches = self.domain_batches(every=True)
        features = self.member.features(torch.cat([domain.x for domain in batches]))
        y = torch.cat([domain.y for domain in batches])
        features_by_domain = features.split([len(domain.index) for domain in batches])
        for player, domain, domain_features in zip(self.players, batches, features_by_domain, strict=True):
            x, labels = (features.detach(), y) if self.warming else (domain_features.detach(), domain.y)
            logits = head(x) + share * (player(x) - player(x).detach())
            optimiser.zero_grad()
            cross_entropy(logits, labels).backward()
            optimiser.step()  # of this player alone: the others have no gradient
            for name, weight in head.named_parameters():
                weight.copy_(torch.stack([each.get_parameter(name).detach() for each in self.players]).mean(0))
        loss = cross_entropy(head(features), y)
        return self.descend(loss, optimiser) if loss.requires_grad else loss
