"""AdvIN (Mitra et al., 2023): a generator is adapted, with no change to it, by a sampler of a set's inverted styles."""

import numpy as np
import torch
from torch import Tensor

DIRECTIONS, ROWS_PER_CLUSTER, MAX_CLUSTERS = 48, 20, 32


def styles_like(styles: Tensor, count: int, seed: int) -> Tensor:
    """Sample as AdvIN does (Mitra et al., 2023), from a Gaussian mixture fitted to inverted `styles` after PCA."""
    from sklearn.decomposition import PCA
    from sklearn.mixture import GaussianMixture

    flat = styles.flatten(1).cpu().double().numpy()
    rng = np.random.RandomState(seed % 2**32)
    basis = PCA(min(DIRECTIONS, len(flat) - 1, flat.shape[1]), svd_solver="full").fit(flat)
    clusters = int(np.clip(len(flat) // ROWS_PER_CLUSTER, 1, MAX_CLUSTERS))
    drawn = GaussianMixture(clusters, random_state=rng).fit(basis.transform(flat)).sample(count)[0]
    return torch.tensor(basis.inverse_transform(rng.permutation(drawn))).to(styles).view(count, *styles.shape[1:])
