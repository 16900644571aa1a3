"""SiSTA's images: a generator fine-tuned on as little as one image, and sampled with its weak activations pruned."""

import copy

import torch
from torch import Tensor, nn
from torch.nn.functional import l1_loss

from smerl.classifiers.generators.inversion import NearStyles, Search
from smerl.classifiers.generators.style_gan import AT_ONCE, StyleGan
from smerl.classifiers.generators.style_networks import Synthesis

FINE_FROM, VARIANTS, INVERSION_STEPS, PIXEL_WEIGHT = 0.5, 2, 100, 5


def first_fine(synthesis: Synthesis) -> int:
    """The layers from this one on carry the look of an image, and the earlier ones its content."""
    return int(FINE_FROM * len(synthesis.layers))


@torch.enable_grad()
def fine_tuned(source: StyleGan, target: Tensor, steps: int, rate: float) -> Synthesis:
    """Under any fine styles, the target's coarse ones must give its features in the critic, and its pixels.

    Only the fine layers learn, so that other coarse styles still give other classes.
    """
    styles = Search(source.synthesis, NearStyles, INVERSION_STEPS).invert(target).styles.repeat(VARIANTS, 1, 1)
    tuned, cut, target = copy.deepcopy(source.synthesis), first_fine(source.synthesis), target.repeat(VARIANTS, 1, 1, 1)
    wanted, fine = source.critic.features(target), nn.ModuleList([*tuned.layers[cut:], tuned.pixels]).requires_grad_()
    optimiser = torch.optim.Adam([*fine.parameters(), tuned.noisiness.requires_grad_()], rate, (0.0, 0.99), fused=True)
    for _ in range(steps):
        mixed = torch.cat([styles[:, :cut], source.synthesis.random_styles(len(styles))[:, cut:]], 1)
        made = tuned(mixed, tuned.random_noise(len(mixed)))
        loss = torch.stack(list(map(l1_loss, source.critic.features(made), wanted))).mean()
        optimiser.zero_grad()
        (loss + PIXEL_WEIGHT * l1_loss(made, target)).backward()
        optimiser.step()
    return tuned.requires_grad_(False)


def pruned(x: Tensor, share: float, instead: Tensor) -> Tensor:
    """In about half of the images, that share of each channel's lowest values gives way."""
    if not (count := round(share * x[0, 0].numel())):
        return x
    weak = x <= x.flatten(2).kthvalue(count, -1).values[..., None, None]
    return torch.where(weak & (torch.rand(len(x), 1, 1, 1, device=x.device) < 0.5), instead, x)


@torch.no_grad()
def samples(source: Synthesis, tuned: Synthesis, count: int, share: float, rewind: bool) -> Tensor:
    """Pruned values become 0 or, with `rewind`, the source's for the same styles."""
    earlier: dict[int, Tensor] = {}

    def keep(number: int, x: Tensor) -> Tensor:
        earlier[number] = x
        return x

    def prune(number: int, x: Tensor) -> Tensor:
        return pruned(x, share, earlier[number] if rewind else 0 * x) if number >= first_fine(source) else x

    found = []
    for styles in source.random_styles(count).split(AT_ONCE):
        if rewind:
            source(styles, source.random_noise(len(styles)), tap=keep)
        found.append(tuned(styles, tuned.random_noise(len(styles)), tap=prune).clamp(0, 1))
    return torch.cat(found)
