"""AdvIN (Mitra et al., 2023): a generator is adapted, with no change to it, by a sampler of a set's inverted styles."""

import numpy as np
import torch
from torch import Tensor

DIRECTIONS, ROWS_A_CLUSTER, MOST_CLUSTERS = 48, 20, 32


def styles_like(styles: Tensor, count: int, seed: int) -> Tensor:
    """Draws from a mixture of Gaussians, fitted in the styles' principal directions."""
    from sklearn.decomposition import PCA
    from sklearn.mixture import GaussianMixture

    flat, state = styles.flatten(1).cpu().double().numpy(), np.random.RandomState(seed % 2**32)
    basis = PCA(min(DIRECTIONS, len(flat) - 1, flat.shape[1]), svd_solver="full").fit(flat)
    clusters = int(np.clip(len(flat) // ROWS_A_CLUSTER, 1, MOST_CLUSTERS))
    drawn = GaussianMixture(clusters, random_state=state).fit(basis.transform(flat)).sample(count)[0]
    return torch.tensor(basis.inverse_transform(state.permutation(drawn))).to(styles).view(count, *styles.shape[1:])
