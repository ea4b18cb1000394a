"""Compare the default GaussianMixture with scikit-learn's on labeled real data.

Run `python -m benchmarks.mixture_quality` with DASKCLUSTER_TEST_DATA set to the data directory.
"""

import warnings
from pathlib import Path
from typing import Any, NamedTuple

import click
import numpy as np
import sklearn.datasets
import sklearn.mixture
import zarr
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score

import daskcluster as dc
from benchmarks.datasets import get_public_data_directory

BUNDLED_NAMES = ("digits", "iris", "wine", "breast_cancer")
UCI_NAMES = ("ecoli", "glass", "ionosphere", "sonar", "statlog", "yeast")
FASHION_ROW_COUNTS = {"fashion_mnist_pca50": 4000, "fashion_mnist_196": 2500}
DATASET_NAMES = (*BUNDLED_NAMES, *UCI_NAMES, *FASHION_ROW_COUNTS, "clinc150", "pbmc68k")
COVARIANCE_TYPES = ("full", "diag", "tied", "spherical")
CLINC_INTENT_COUNT = 8
TRAINING_FRACTION = 0.8


class Scores(NamedTuple):
    """The adjusted Rand index of all rows, and the mean log-likelihood of each part."""

    ari: float
    training: float
    held_out: float


def load_dataset(name: str, data_directory: Path) -> tuple[np.ndarray, np.ndarray]:
    """Return the float64 rows of the dataset `name` and their classes."""
    if name in BUNDLED_NAMES:
        X, classes = getattr(sklearn.datasets, f"load_{name}")(return_X_y=True)
    elif name in UCI_NAMES:
        X = np.loadtxt(data_directory / f"bench/uci/{name}.data.gz")
        classes = np.loadtxt(data_directory / f"bench/uci/{name}.labels0.gz")
    elif name in FASHION_ROW_COUNTS:
        archive = np.load(data_directory / f"real/{name}.npz")
        X = archive["X"][: FASHION_ROW_COUNTS[name]]
        classes = archive["y"][: FASHION_ROW_COUNTS[name]]
    elif name == "clinc150":
        archive = np.load(data_directory / "real/clinc150_minilm_int8.npz")
        selected = archive["y"] < CLINC_INTENT_COUNT
        X = archive["X"][selected] * archive["scale"]
        classes = archive["y"][selected]
    else:
        store = data_directory / "zarr/pbmc68k_reduced.zarr"
        X = zarr.open_array(store / "obsm/X_pca", mode="r")[:]
        classes = zarr.open_array(store / "obs/bulk_labels/codes", mode="r")[:]
    return np.asarray(X, np.float64), np.asarray(classes)


def score_fit(
    estimator_class: Any, X: np.ndarray, classes: np.ndarray, covariance_type: str, seed: int
) -> Scores:
    """Fit one component per class to a random `TRAINING_FRACTION` of `X`, and score the fit."""
    order = np.random.default_rng(seed).permutation(len(X))
    training, held_out = np.split(X[order], [int(TRAINING_FRACTION * len(X))])
    model = estimator_class(
        len(np.unique(classes)), covariance_type=covariance_type, random_state=seed
    )
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        model.fit(training)
    ari = adjusted_rand_score(classes, model.predict(X))
    return Scores(ari, model.score(training), model.score(held_out))


def compute_mean_scores(
    estimator_class: Any, X: np.ndarray, classes: np.ndarray, covariance_type: str, seed_count: int
) -> Scores:
    """Average `score_fit` over the seeds from 0 to `seed_count` - 1."""
    scores = [
        score_fit(estimator_class, X, classes, covariance_type, seed) for seed in range(seed_count)
    ]
    return Scores(*np.mean(scores, axis=0))


def format_likelihoods(scores: Scores) -> str:
    """Format the training and held-out log-likelihoods as one table cell."""
    return f"{scores.training:,.1f} / {scores.held_out:,.1f}"


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(DATASET_NAMES))
@click.option("--seeds", "seed_count", default=20, show_default=True)
@click.option(
    "--covariance-type",
    "covariance_types",
    multiple=True,
    default=COVARIANCE_TYPES,
    type=click.Choice(COVARIANCE_TYPES),
)
def main(names: tuple[str, ...], seed_count: int, covariance_types: tuple[str, ...]) -> None:
    """Print a Markdown table for the datasets NAMES, by default all."""
    data_directory = get_public_data_directory()
    click.echo("| Data | Type | ARI | scikit-learn | Training / held-out | scikit-learn |")
    click.echo("|---|---|---|---|---|---|")
    for name in names or DATASET_NAMES:
        X, classes = load_dataset(name, data_directory)
        for covariance_type in covariance_types:
            scores, reference = (
                compute_mean_scores(estimator_class, X, classes, covariance_type, seed_count)
                for estimator_class in (dc.GaussianMixture, sklearn.mixture.GaussianMixture)
            )
            click.echo(
                f"| {name} | {covariance_type} | {scores.ari:.3f} | {reference.ari:.3f} "
                f"| {format_likelihoods(scores)} | {format_likelihoods(reference)} |"
            )


if __name__ == "__main__":
    main()
