"""What all estimators share.

- `estimator`: the base classes, which validate parameters and input and convert a model for saving.
- `parameters`: the table in which an estimator declares its constructor parameters. The
  constraints in it are defined in `daskcluster._validation`, and re-exported here.
- `features`: opens new input with the schema of the fit, and returns centers as maps.
- `output_containers`: implements `set_output`.
- `decorators`: the decorators of `fit`, for rollback and checkpoints.
- `centroids`: base classes for the estimators whose model is a set of centers.
- `core_rows`: stores the core rows with which DBSCAN and single linkage predict.
- `user_warnings`: attributes a warning to the user's line of code.
- `protocols`: what inspection, plotting and the CLI require of an estimator.
"""

from daskcluster._validation import (
    NON_NEGATIVE_REAL,
    POSITIVE_INT,
    ArrayLike,
    Boolean,
    Interval,
    Options,
    RandomState,
)
from daskcluster.base.centroids import (
    CentroidEstimator,
    CentroidTransformer,
    MetricCentroidEstimator,
)
from daskcluster.base.core_rows import CoreRowsMixin
from daskcluster.base.decorators import (
    checkpoint_job,
    get_checkpoint_settings,
    rollback_on_error,
    with_checkpoint,
)
from daskcluster.base.estimator import Estimator, SaveMixin, Transformer
from daskcluster.base.features import (
    CenterMapsMixin,
    get_input_schema,
    make_center_maps,
    open_with_fitted_features,
)
from daskcluster.base.parameters import N_JOBS, RANDOM_STATE, VERBOSE, Parameter, ParameterTable
from daskcluster.base.protocols import (
    SupportsBIC,
    SupportsCartesian,
    SupportsCovariances,
    SupportsDensityGrid,
    SupportsJointFit,
    SupportsRowLoss,
    SupportsTreeCut,
)
from daskcluster.base.user_warnings import warn_caller

__all__ = [
    "NON_NEGATIVE_REAL",
    "N_JOBS",
    "POSITIVE_INT",
    "RANDOM_STATE",
    "VERBOSE",
    "ArrayLike",
    "Boolean",
    "CenterMapsMixin",
    "CentroidEstimator",
    "CentroidTransformer",
    "CoreRowsMixin",
    "Estimator",
    "Interval",
    "MetricCentroidEstimator",
    "Options",
    "Parameter",
    "ParameterTable",
    "RandomState",
    "SaveMixin",
    "SupportsBIC",
    "SupportsCartesian",
    "SupportsCovariances",
    "SupportsDensityGrid",
    "SupportsJointFit",
    "SupportsRowLoss",
    "SupportsTreeCut",
    "Transformer",
    "checkpoint_job",
    "get_checkpoint_settings",
    "get_input_schema",
    "make_center_maps",
    "open_with_fitted_features",
    "rollback_on_error",
    "warn_caller",
    "with_checkpoint",
]
