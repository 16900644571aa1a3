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
    """Return the first of the fine layers, which carry an image's look. The from_source ones carry its content."""
    return int(FINE_FROM * len(synthesis.layers))


@torch.enable_grad()
def fine_tuned(source: StyleGan, target: Tensor, steps: int, rate: float) -> Synthesis:
    """Fine-tune a copy of `source`, so that the `target`'s coarse styles give its pixels and features in the critic.

    Only the fine layers learn, under random fine styles, so that other coarse styles still give other classes.
    """
    styles = Search(source.synthesis, NearStyles, INVERSION_STEPS).invert(target).styles.repeat(VARIANTS, 1, 1)
    target = target.repeat(VARIANTS, 1, 1, 1)
    target_features = source.critic.features(target)
    tuned = copy.deepcopy(source.synthesis)
    cut = first_fine(tuned)
    fine = nn.ModuleList([*tuned.layers[cut:], tuned.pixels]).requires_grad_()
    optimiser = torch.optim.Adam([*fine.parameters(), tuned.noisiness.requires_grad_()], rate, (0.0, 0.99), fused=True)
    for _ in range(steps):
        mixed = torch.cat([styles[:, :cut], source.synthesis.random_styles(len(styles))[:, cut:]], 1)
        made = tuned(mixed, tuned.random_noise(len(mixed)))
        loss = torch.stack(list(map(l1_loss, source.critic.features(made), target_features))).mean()
        optimiser.zero_grad()
        (loss + PIXEL_WEIGHT * l1_loss(made, target)).backward()
        optimiser.step()
    return tuned.requires_grad_(False)


def pruned(x: Tensor, share: float, instead: Tensor) -> Tensor:
    """In about half of the images, replace the lowest `share` of each channel's activations by those of `instead`."""
    if not (count := round(share * x[0, 0].numel())):
        return x
    weak = x <= x.flatten(2).kthvalue(count, -1).values[..., None, None]
    return torch.where(weak & (torch.rand(len(x), 1, 1, 1, device=x.device) < 0.5), instead, x)


@torch.no_grad()
def samples(source: Synthesis, tuned: Synthesis, count: int, share: float, rewind: bool) -> Tensor:
    """Draw `count` images from `tuned`. Pruned activations become 0 or, with `rewind`, those of `source`."""
    from_source: dict[int, Tensor] = {}

    def keep(number: int, x: Tensor) -> Tensor:
        from_source[number] = x
        return x

    def prune(number: int, x: Tensor) -> Tensor:
        return pruned(x, share, from_source[number] if rewind else 0 * x) if number >= first_fine(source) else x

    images = []
    for styles in source.random_styles(count).split(AT_ONCE):
        if rewind:
            source(styles, source.random_noise(len(styles)), tap=keep)
        images.append(tuned(styles, tuned.random_noise(len(styles)), tap=prune).clamp(0, 1))
    return torch.cat(images)
