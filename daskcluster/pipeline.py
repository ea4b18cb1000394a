"""A scikit-learn pipeline that can be saved, and functions that accept a pipeline or a model."""

import itertools
from collections.abc import Iterable
from typing import Any, Self

import sklearn.pipeline
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from daskcluster import io
from daskcluster.base import (
    Estimator,
    SaveMixin,
    get_input_schema,
    make_center_maps,
    with_checkpoint,
)
from daskcluster.errors import InputError
from daskcluster.io.storage import ModelRecord

# These fitted attributes describe the input, so a pipeline takes them from its first step.
_INPUT_ATTRIBUTES = (
    "columns_left_out_",
    "columns_used_",
    "feature_coordinate_",
    "feature_dim_",
    "input_schema_",
    "feature_names_in_",
    "missing_by_feature_",
    "n_features_in_",
)


class Pipeline(SaveMixin, sklearn.pipeline.Pipeline):
    """A scikit-learn `Pipeline` that can be saved, and that exposes its steps' fitted attributes.

    Attributes that describe the input, such as `feature_names_in_`, come from the first step.
    `n_passes_` is the sum over all steps. All others, such as `labels_`, come from the final
    step, and are in that step's feature space: `pipeline[:-1].inverse_transform` converts
    `cluster_centers_` back to the features of the input.

    `daskcluster.load` returns a pipeline for a fit with `--standardize` or `--pca`.

    Examples
    --------
    >>> from daskcluster import KMeans, StandardScaler
    >>> model = make_pipeline(StandardScaler(), KMeans(1)).fit([[0], [10]])
    >>> model.labels_, model[:-1].inverse_transform(model.cluster_centers_)
    (array([0, 0], dtype=int32), array([[5.]]))
    """

    @with_checkpoint
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, **params: Any) -> Self:
        """Fit each step on the output of the previous one, passing `sample_weight` to all."""
        check_step_compatibility(self)
        return super().fit(X, y, **self._route_sample_weight(sample_weight), **params)

    @with_checkpoint
    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None, **params: Any) -> Any:
        """Fit as `fit` does, and return the final step's labels."""
        check_step_compatibility(self)
        return super().fit_predict(X, y, **self._route_sample_weight(sample_weight), **params)

    @with_checkpoint
    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None, **params: Any) -> Any:
        """Fit as `fit` does, and return `X` transformed by every step."""
        check_step_compatibility(self)
        return super().fit_transform(X, y, **self._route_sample_weight(sample_weight), **params)

    def cut(
        self, n_clusters: int | None = None, height: float | None = None, *, X: Any = None
    ) -> Any:
        """Return the labels when the final step's tree is cut into `n_clusters` or at `height`.

        The rows are those of the fit, or those of `X`, which the earlier steps transform first.
        """
        if X is None:
            return get_steps(self)[-1].cut(n_clusters, height)
        final_step, X_transformed = transform_for_final_step(self, X)
        return final_step.cut(n_clusters, height, X=X_transformed)

    @available_if(lambda self: hasattr(get_steps(self)[-1], "get_center_maps"))
    def get_center_maps(self) -> Any:
        """Return the final step's centers along the feature dimensions of the input, in its units.

        Each earlier step must have `inverse_transform`.
        """
        *transformers, final_step = get_steps(self)
        check_is_fitted(final_step)
        centers = final_step._get_centers()
        for transformer in reversed(transformers):
            centers = transformer.inverse_transform(centers)
        return make_center_maps(centers, get_input_schema(self))

    def __getattr__(self, name: str) -> Any:
        """Look up a public fitted attribute in the steps."""
        if name.startswith("_") or not name.endswith("_"):
            raise AttributeError(f"'Pipeline' object has no attribute {name!r}")
        steps = get_steps(self)
        if name == "n_passes_":
            return sum(step.n_passes_ for step in steps)
        step = steps[0] if name in _INPUT_ATTRIBUTES else steps[-1]
        return getattr(step, name)

    def _route_sample_weight(self, sample_weight: Any) -> dict[str, Any]:
        """Return the fit parameters that pass `sample_weight` to every step."""
        if sample_weight is None:
            return {}
        if sklearn.get_config()["enable_metadata_routing"]:
            return {"sample_weight": sample_weight}
        return {f"{name}__sample_weight": sample_weight for name in _get_named_steps(self)}

    def _to_record(self, *, include_large: bool = True) -> ModelRecord:
        """Return a record that contains the record of each enabled step.

        Raise `InputError` if a step is not a daskcluster estimator. With `include_large=False`,
        omit the attributes that can be as large as the input.
        """
        step_records = {}
        for name, step in _get_named_steps(self).items():
            if not isinstance(step, Estimator):
                raise InputError(
                    f"The step {name!r} is a {type(step).__module__}.{type(step).__name__}. "
                    "Only daskcluster's own estimators can be saved."
                )
            step_records[name] = step._to_record(include_large=include_large)
        input_urls = tuple(url for record in step_records.values() for url in record.inputs)
        return ModelRecord("Pipeline", {}, {}, input_urls, step_records)


def make_pipeline(*steps: Any, verbose: bool = False) -> Pipeline:
    """Return a `Pipeline` of `steps`, each named after its class in lowercase.

    Parameters
    ----------
    *steps : estimator
        Transformers, followed by a final estimator.
    verbose : bool, default=False
        Whether to print the time that each step's fit takes.

    Returns
    -------
    pipeline : Pipeline
    """
    return Pipeline(sklearn.pipeline.make_pipeline(*steps).steps, verbose=verbose)


def check_step_compatibility(model: Any) -> None:
    """Raise `InputError` if a scaler or a PCA precedes a step with `metric="haversine"`.

    A step counts as one if its class name ends in "Scaler" or "PCA". Other transformers that change
    the coordinates, such as `Normalizer`, are not detected. `model` need not be a pipeline.
    """
    for step, later_step in itertools.combinations(get_steps(model), 2):
        # Matching by name covers scikit-learn's scalers and PCA classes too.
        is_rescaling = type(step).__name__.endswith(("Scaler", "PCA"))
        if is_rescaling and getattr(later_step, "metric", None) == "haversine":
            raise InputError(
                "metric='haversine' needs latitudes and longitudes, which the pipeline's "
                f"{type(step).__name__} would change. Remove that step."
            )


def get_steps(model: Any) -> list[Any]:
    """Return the enabled steps of a pipeline, or `[model]` for any other object.

    A step is disabled if it is None or "passthrough".
    """
    if isinstance(model, sklearn.pipeline.Pipeline):
        return list(_get_named_steps(model).values())
    return [model]


def apply_transformers(transformers: Iterable[Any], X: Any) -> Any:
    """Apply fitted transformers to `X` in order, and return the last output as `Rows`.

    If `transformers` is empty, `X` is returned unchanged.
    """
    for transformer in transformers:
        X = io.open(transformer.transform(X))
    return X


def transform_for_final_step(model: Any, X: Any) -> tuple[Any, Any]:
    """Return a pipeline's final step, and `X` transformed by the earlier steps.

    For any other `model`, including None, return `model` and `X` unchanged.
    """
    *transformers, final_step = get_steps(model)
    return final_step, apply_transformers(transformers, X)


def _get_named_steps(pipeline: Any) -> dict[str, Any]:
    """Return the steps by name, except those that are None or "passthrough"."""
    return {name: step for name, step in pipeline.steps if step not in (None, "passthrough")}
