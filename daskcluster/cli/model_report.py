"""The summary of a fitted model that `fit` and `info` print."""

import math
from typing import Any

from daskcluster.cli.common import Report


def make_model_report(model: Any) -> Report:
    """Return the class and parameters of a model's final step, and its main fitted attributes."""
    from daskcluster.pipeline import get_steps

    steps = get_steps(model)
    *transformers, final_step = steps
    record = final_step._to_record()
    report: Report = {
        "estimator": record.estimator,
        "parameters": {name: _to_json_value(value) for name, value in record.parameters.items()},
    }
    if transformers:
        report["after"] = {
            type(step).__name__: len(step.get_feature_names_out()) for step in transformers
        }
    report |= _get_scalar_attributes(model, record.fitted)
    for step in steps:
        if hasattr(step, "explained_variance_ratio_"):
            report["explained_share"] = float(step.explained_variance_ratio_.sum())
    if hasattr(final_step, "dimensions_"):
        report["dimensions"] = _get_subspace_features(final_step)
    if hasattr(model, "columns_used_"):
        report["columns_used"] = model.columns_used_.tolist()
    missing_counts = _get_missing_counts(model)
    if missing_counts:
        report["missing_by_feature"] = missing_counts
    return report


def _to_json_value(parameter_value: Any) -> Any:
    """Replace an array by "array", and infinity, which JSON lacks, by "inf"."""
    import numpy as np

    if np.ndim(parameter_value):
        return "array"
    return "inf" if parameter_value == math.inf else parameter_value


def _get_scalar_attributes(model: Any, stored_values: dict[str, Any]) -> Report:
    """Return the public scalars among the final step's `stored_values`, without the underscore."""
    import numpy as np

    # The values come from `model`, since a pipeline takes some from other steps than the last.
    return {
        name.removesuffix("_"): np.asarray(getattr(model, name)).item()
        for name, value in stored_values.items()
        if name.endswith("_") and np.isscalar(value)
    }


def _get_subspace_features(proclus: Any) -> dict[str, list[Any]]:
    """Return the names or indices of each cluster's features, by label."""
    import numpy as np

    features = getattr(proclus, "feature_names_in_", np.arange(proclus.n_features_in_))
    return {
        str(label): features[indices].tolist() for label, indices in enumerate(proclus.dimensions_)
    }


def _get_missing_counts(model: Any) -> dict[str, int]:
    """Return the nonzero entries of `missing_by_feature_`, by feature name or index."""
    features = getattr(model, "feature_names_in_", range(model.n_features_in_))
    counts = zip(features, model.missing_by_feature_, strict=True)
    return {str(feature): int(count) for feature, count in counts if count}
