"""The registry of estimators, from which `load`, the CLI and the API reference take their lists.

It holds names only, so that the CLI can list its subcommands without importing an estimator.
To add an estimator, add it here, export it in `daskcluster/__init__.pyi`, and describe its
stored arrays in `daskcluster.io.storage.model_schema`.
"""

#: Maps the name of each public estimator class to its `daskcluster fit` subcommand, if it has one.
ESTIMATOR_COMMANDS: dict[str, str | None] = {
    "AgglomerativeClustering": "agglomerative",
    "Birch": "birch",
    "BisectingKMeans": "bisecting-kmeans",
    "Chameleon": "chameleon",
    "DBSCAN": "dbscan",
    "DIANA": "diana",
    "GaussianMixture": "gmm",
    "KernelDensity": "kde",
    "KMeans": "kmeans",
    "KMedians": "kmedians",
    "KMedoids": "kmedoids",
    "LBG": "lbg",
    "MeanShift": "mean-shift",
    "PCA": "pca",
    "PROCLUS": "proclus",
    "StandardScaler": None,
}

ESTIMATOR_NAMES = tuple(ESTIMATOR_COMMANDS)
