"""The public operations that `benchmarks.sweep` times, and their input."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

N_CLUSTERS = 12
N_FEATURES = 6
SEED = {"random_state": 0}
CLUSTERS_AND_SEED = {"n_clusters": N_CLUSTERS, **SEED}


@dataclass
class Inputs:
    """The arguments of an operation."""

    library: Any  #: daskcluster, or a namespace of scikit-learn's equivalents
    X: Any
    true_labels: Any
    #: The models that earlier operations have fitted, by class name.
    models: dict[str, Any] = field(default_factory=dict)


class Operation(NamedTuple):
    """One public function or method, and its equivalent command."""

    name: str
    run: Callable[[Inputs], Any]
    #: None if no command does exactly this.
    command: str | None = None
    #: The largest input for which scikit-learn is timed too.
    max_peer_rows: float = 0
    max_rows: float = math.inf


def write_data(directory: Path, n_rows: int, dtype: str) -> None:
    """Write elongated, heavy-tailed clusters of Zipf sizes to `X.zarr` and `true_labels.zarr`."""
    import zarr

    rng = np.random.default_rng(7)
    centers = rng.normal(50, 8, (N_CLUSTERS, N_FEATURES))
    transforms = rng.normal(0, 0.5, (N_CLUSTERS, N_FEATURES, N_FEATURES))
    sizes = 1 / np.arange(1, N_CLUSTERS + 1)
    labels = rng.choice(N_CLUSTERS, n_rows, p=sizes / sizes.sum())
    noise = rng.standard_t(4, (n_rows, N_FEATURES))
    X = centers[labels] + np.einsum("nij,nj->ni", transforms[labels], noise)
    zarr.create_array(directory / "X.zarr", data=X.astype(dtype))
    zarr.create_array(directory / "true_labels.zarr", data=labels)


def _fit_model(class_name: str, parameters: dict[str, Any], inputs: Inputs) -> Any:
    model = getattr(inputs.library, class_name)()
    supported_names = parameters.keys() & model.get_params().keys()
    model.set_params(**{name: parameters[name] for name in supported_names})
    inputs.models[class_name] = model.fit(inputs.X)
    return getattr(model, "labels_", None)


def _call_method(class_name: str, method_name: str, inputs: Inputs) -> Any:
    return getattr(inputs.models[class_name], method_name)(inputs.X)


def _make_estimator_operations(
    class_name: str,
    command_name: str | None,
    parameters: dict[str, Any],
    method_names: tuple[str, ...] = ("predict",),
    max_peer_rows: float = 0,
) -> Iterator[Operation]:
    """Yield an estimator's `fit` and `method_names`, the first of which `predict` runs."""
    fit_command = predict_command = None
    if command_name:
        options = [f"--{name.replace('_', '-')} {value}" for name, value in parameters.items()]
        if class_name == "DBSCAN":
            options.append("--keep-core")
        model_path = f"{command_name}.zarr"
        fit_command = f"fit {command_name} X.zarr {' '.join(options)} -o {model_path} --overwrite"
        predict_command = f"predict {model_path} X.zarr -o output.zarr --overwrite"
    fit = partial(_fit_model, class_name, parameters)
    yield Operation(f"{class_name}.fit", fit, fit_command, max_peer_rows)

    max_rows = math.inf
    if class_name in ("AgglomerativeClustering", "DBSCAN"):  # scikit-learn's cannot predict.
        max_peer_rows = 0
    elif class_name == "KernelDensity":  # Evaluating all rows takes quadratic time.
        max_peer_rows = 1000
        max_rows = 100_000
    for index, method_name in enumerate(method_names):
        yield Operation(
            f"{class_name}.{method_name}",
            partial(_call_method, class_name, method_name),
            predict_command if index == 0 else None,
            max_peer_rows,
            max_rows,
        )


def _make_internal_score_operation(
    name: str, max_peer_rows: float = 0, max_rows: float = math.inf, **options: Any
) -> Operation:
    """Return the operation for a score of rows and their labels."""

    def compute_score(inputs: Inputs) -> Any:
        return getattr(inputs.library.metrics, name)(inputs.X, inputs.true_labels, **options)

    title = f"{name}, {options['metric']}" if "metric" in options else name
    return Operation(title, compute_score, None, max_peer_rows, max_rows)


def _make_external_score_operation(name: str, max_peer_rows: float = 0) -> Operation:
    """Return the operation for a score that compares two labelings."""

    def compute_score(inputs: Inputs) -> Any:
        return getattr(inputs.library.metrics, name)(inputs.true_labels, inputs.true_labels)

    return Operation(name, compute_score, None, max_peer_rows)


OPERATIONS = [
    *_make_estimator_operations(
        "KMeans", "kmeans", CLUSTERS_AND_SEED, ("predict", "transform"), max_peer_rows=math.inf
    ),
    *_make_estimator_operations(
        "BisectingKMeans", "bisecting-kmeans", CLUSTERS_AND_SEED, max_peer_rows=math.inf
    ),
    *_make_estimator_operations("LBG", "lbg", CLUSTERS_AND_SEED),
    *_make_estimator_operations("KMedians", "kmedians", CLUSTERS_AND_SEED),
    *_make_estimator_operations("KMedoids", "kmedoids", CLUSTERS_AND_SEED),
    *_make_estimator_operations("PROCLUS", "proclus", CLUSTERS_AND_SEED | {"n_dimensions": 4}),
    *_make_estimator_operations(
        "GaussianMixture",
        "gmm",
        {"n_components": N_CLUSTERS, **SEED},
        ("predict", "predict_proba", "score_samples"),
        max_peer_rows=100_000,
    ),
    *_make_estimator_operations(
        "DBSCAN", "dbscan", {"eps": 0.5, "min_samples": 10}, max_peer_rows=100_000
    ),
    *_make_estimator_operations(
        "MeanShift", "mean-shift", {"bandwidth": 6.0, **SEED}, max_peer_rows=1000
    ),
    *_make_estimator_operations(
        "KernelDensity", "kde", {"rtol": 0.001}, ("score_samples",), max_peer_rows=100_000
    ),
    *_make_estimator_operations(
        "AgglomerativeClustering", "agglomerative", CLUSTERS_AND_SEED, max_peer_rows=1000
    ),
    *_make_estimator_operations("DIANA", "diana", CLUSTERS_AND_SEED),
    *_make_estimator_operations("Birch", "birch", {"n_clusters": N_CLUSTERS}, max_peer_rows=1000),
    *_make_estimator_operations("Chameleon", "chameleon", CLUSTERS_AND_SEED),
    *_make_estimator_operations(
        "PCA", "pca", {"n_components": 2}, ("transform",), max_peer_rows=math.inf
    ),
    *_make_estimator_operations("StandardScaler", None, {}, ("transform",), max_peer_rows=math.inf),
    _make_internal_score_operation("silhouette_score", max_peer_rows=1000, max_rows=100_000),
    _make_internal_score_operation("silhouette_samples", max_peer_rows=1000, metric="sqeuclidean"),
    _make_internal_score_operation("silhouette_estimate", **SEED),
    _make_internal_score_operation("davies_bouldin_score", max_peer_rows=math.inf),
    _make_internal_score_operation("calinski_harabasz_score", max_peer_rows=math.inf),
    _make_internal_score_operation("wcss"),
    _make_internal_score_operation("compactness"),
    _make_external_score_operation("contingency_matrix"),
    _make_external_score_operation("adjusted_rand_score", max_peer_rows=math.inf),
    _make_external_score_operation("normalized_mutual_info_score", max_peer_rows=math.inf),
    _make_external_score_operation("clustering_accuracy"),
    _make_external_score_operation("clustering_f1"),
    Operation(
        "metrics.evaluate",
        lambda inputs: inputs.library.metrics.evaluate(inputs.X, inputs.true_labels),
        "score X.zarr true_labels.zarr",
    ),
    Operation(
        "describe",
        lambda inputs: inputs.library.describe(inputs.X, inputs.true_labels),
        "describe X.zarr true_labels.zarr",
    ),
    Operation(
        "outliers", lambda inputs: inputs.library.outliers(inputs.models["KMeans"], inputs.X)
    ),
    Operation(
        "select_k",
        lambda inputs: inputs.library.select_k(inputs.X, range(2, 17), **SEED),
        "select-k X.zarr --k 2:16 --random-state 0",
    ),
    Operation("suggest_eps", lambda inputs: inputs.library.suggest_eps(inputs.X, 10)),
    Operation(
        "nearest_neighbors",
        lambda inputs: inputs.library.nearest_neighbors(
            inputs.X, inputs.models["KMeans"].cluster_centers_, 5
        ),
    ),
]
