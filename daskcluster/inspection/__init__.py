"""Functions that build on fitted models. They call estimators through `base.protocols`.

- `selection`: `select_k`, which fits and scores several numbers of clusters. `joint_fit` runs
  its passes, and `selection_result` holds its result.
- `description`: `describe`, which summarizes each cluster.
- `outlier_ranking`: `outliers`, which finds the rows that a model explains worst.
- `quantization`: `quantize`, which reduces an image to a few colors.
"""

from daskcluster.inspection.description import Description, describe
from daskcluster.inspection.outlier_ranking import Outliers, outliers
from daskcluster.inspection.quantization import Quantized, quantize
from daskcluster.inspection.selection import collect_ks, make_default_estimator, select_k
from daskcluster.inspection.selection_result import CRITERION_TITLES, Selection

__all__ = [
    "CRITERION_TITLES",
    "Description",
    "Outliers",
    "Quantized",
    "Selection",
    "collect_ks",
    "describe",
    "make_default_estimator",
    "outliers",
    "quantize",
    "select_k",
]
