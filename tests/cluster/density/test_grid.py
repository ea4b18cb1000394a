"""KernelDensity on a regular grid, against its exact densities and NumPy's histogram."""

import numpy as np
import pytest
import scipy.stats
from helpers import make_blob_data, seeds
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.figure import Figure

import daskcluster as dc


@settings(max_examples=20)
@given(
    seed=seeds,
    n_features=st.integers(1, 3),
    kernel=st.sampled_from(["gaussian", "epanechnikov", "tophat"]),
    is_cropped=st.booleans(),
)
def test_evaluate_grid_matches_exact_densities(seed, n_features, kernel, is_cropped):
    rng = np.random.default_rng(seed)
    X = rng.uniform(0, [3, 4, 5][:n_features], (4000, n_features))
    model = dc.KernelDensity(bandwidth=0.7 if kernel == "gaussian" else 1.5, kernel=kernel)
    model.fit(X, sample_weight=rng.random(4000))
    extent = [(-0.5, 3)] * n_features if is_cropped else None

    axes, density = model.evaluate_grid([44, 41, 47][:n_features], extent)

    indices = rng.integers(density.shape, size=(200, n_features)).T
    points = np.column_stack([axis[index] for axis, index in zip(axes, indices, strict=True)])
    expected = np.exp(model.score_samples(points))
    tolerance = 0.06 if kernel == "tophat" else 0.015
    np.testing.assert_allclose(density[*indices], expected, atol=tolerance * density.max())
    if not is_cropped:
        cell_volume = np.prod([axis[1] - axis[0] for axis in axes])
        assert density.sum() * cell_volume == pytest.approx(1, rel=2e-3)


@pytest.mark.parametrize(
    ("n_features", "extent", "atol"),
    [
        pytest.param(1, None, 1e-3, id="coarse"),
        pytest.param(2, [(-0.01, 0.01)] * 2, 0, id="fine-2d"),
        pytest.param(3, [(-0.3, 0.3)] * 3, 0, id="fine-3d", marks=pytest.mark.slow),
    ],
)
def test_evaluate_grid_step_far_from_bandwidth_matches_exact_densities(n_features, extent, atol):
    X, _ = make_blob_data(2000, n_features, 1, spread=0)
    X[0] = 1e4
    model = dc.KernelDensity(bandwidth=0.5).fit(X)
    axes, density = model.evaluate_grid(extent=extent)
    expected = np.exp(model.score_samples(np.column_stack(axes)))
    diagonal = (np.arange(len(expected)),) * n_features
    np.testing.assert_allclose(density[diagonal], expected, rtol=0.02, atol=atol)


@pytest.mark.parametrize(
    ("n_features", "size", "extent", "message"),
    [
        (4, None, None, "up to 3 dimensions"),
        (2, 10**6, None, "the maximum is 67,108,864"),
        (2, 1, None, "size must be at least 2"),
        (2, [9, 9, 9], None, "each of the 2 axes"),
        (2, 9, (0, 1), "extent must be"),
        (1, 9, (1, 0), "extent must be"),
        (1, 9, (0, np.inf), "extent must be"),
    ],
)
def test_evaluate_grid_invalid_grid_raises_error(n_features, size, extent, message):
    model = dc.KernelDensity().fit(make_blob_data(d=n_features)[0])
    with pytest.raises(ValueError, match=message):
        model.evaluate_grid(size, extent)


def test_plot_density_with_histogram_matches_numpy_and_scipy():
    X, _ = make_blob_data(5000, 1, 2, spread=3)
    ax = dc.plot.density(X, histogram=True, ax=Figure().subplots())
    heights, edges, _ = ax.patches[0].get_data()
    np.testing.assert_allclose(heights, np.histogram(X, edges, density=True)[0])
    coordinates, densities = ax.lines[0].get_data()
    np.testing.assert_allclose(densities, scipy.stats.gaussian_kde(X.T)(coordinates), atol=1e-4)
