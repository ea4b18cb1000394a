"""Test data for transformers."""

import numpy as np


def make_decaying_rows(n_rows, n_features, seed=0, decay=0.7):
    """Return rows whose standard deviations decay geometrically along random orthogonal axes."""
    rng = np.random.default_rng(seed)
    rank = min(n_rows, n_features)
    axes = np.linalg.qr(rng.standard_normal((n_features, rank))).Q.T
    scores = rng.standard_normal((n_rows, rank)) * decay ** np.arange(rank)
    return scores @ axes + rng.random(n_features)
