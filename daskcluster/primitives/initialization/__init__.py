"""Initial centers for k-means and the algorithms that start from it.

`initializer` is the entry point. It seeds centers on a sample (`seeding`), improves them by local
search (`split_remove`), and tests the sample against all rows (`sample_correction`).
"""

from daskcluster.primitives.initialization.initializer import (
    INIT_METHODS,
    RANDOM_INIT_METHODS,
    CenterInitializer,
    Initialization,
    choose_init_sample_size,
    draw_corrected_sample,
    open_sample_runner,
)
from daskcluster.primitives.initialization.seeding import kmeans_plusplus_batched
from daskcluster.primitives.initialization.split_remove import (
    apply_splits,
    assign_sample,
    compute_cluster_inertias,
    evaluate_splits,
)

__all__ = [
    "INIT_METHODS",
    "RANDOM_INIT_METHODS",
    "CenterInitializer",
    "Initialization",
    "apply_splits",
    "assign_sample",
    "choose_init_sample_size",
    "compute_cluster_inertias",
    "draw_corrected_sample",
    "evaluate_splits",
    "kmeans_plusplus_batched",
    "open_sample_runner",
]
