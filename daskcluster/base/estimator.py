"""The base classes of all estimators: parameter and input validation, and saving."""

import abc
import numbers
import os
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from daskcluster import io
from daskcluster._validation import check_option
from daskcluster.base.features import open_with_fitted_features
from daskcluster.base.output_containers import OUTPUT_CONTAINERS, wrap_transform_output
from daskcluster.base.parameters import ParameterTable
from daskcluster.data import Dataset, check_integer_rounding
from daskcluster.engine import PassRunner
from daskcluster.errors import InputError
from daskcluster.io import Rows, attach_weights
from daskcluster.io.storage import Location, ModelRecord, encode_schema
from daskcluster.io.writers import write_model

# The parameters that are compared with distances between rows.
_LENGTH_PARAMETERS = ("bandwidth", "distance_threshold", "threshold")


class SaveMixin(abc.ABC):
    """Adds `save` to a model that can convert itself to a `ModelRecord`."""

    def save(
        self,
        target: str | os.PathLike[str],
        *,
        overwrite: bool = False,
        storage_options: dict[str, Any] | None = None,
    ) -> None:
        """Store the fitted model as a Zarr group, which `daskcluster.load` reads.

        Per-row results such as `labels_` are not stored. Write them with `daskcluster.to_zarr`.

        Parameters
        ----------
        target : str or path-like
            The path or URL of the group. The rules of `daskcluster.to_zarr` apply.
        overwrite : bool, default=False
            Replace an earlier daskcluster output at `target`.
        storage_options : dict, optional
            Options for the fsspec file system of `target`.
        """
        location = Location.from_url(target, storage_options)
        write_model(self._to_record(), location, overwrite=overwrite)

    @abc.abstractmethod
    def _to_record(self, *, include_large: bool = True) -> ModelRecord:
        """Return the fitted model as plain data.

        With `include_large=False`, omit the attributes that can be as large as the input.
        """


class Estimator(SaveMixin, BaseEstimator):
    """A scikit-learn estimator whose input may be larger than memory.

    A subclass declares `_parameter_table`. Its `fit` calls `_check_parameters` first and
    `_set_input_attributes` after the last pass. Methods that take new data open it with
    `_validate_predict_input`.

    A saved model has the constructor parameters, every attribute whose name ends in an
    underscore except the `_per_row_attributes`, and the private attributes that the two
    `*_stored_attributes` tables list.
    """

    #: The accepted values of each constructor parameter.
    _parameter_table: ClassVar[ParameterTable] = {}
    #: Fitted attributes with one entry per input row. They are not part of a saved model.
    _per_row_attributes: ClassVar[tuple[str, ...]] = ("labels_",)
    #: Maps a stored key, which the storage format fixes, to the name of a private attribute.
    _stored_attributes: ClassVar[Mapping[str, str]] = {}
    #: The same for attributes that can be as large as the input. `save` always stores them, and
    #: `daskcluster fit` stores them in its result only with `--keep-core`.
    _large_stored_attributes: ClassVar[Mapping[str, str]] = {}

    # With scikit-learn's metadata routing, a fit receives weights without `set_fit_request`.
    __metadata_request__fit: ClassVar[Mapping[str, bool]] = {"sample_weight": True}

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _check_parameters(self) -> None:
        """Raise `InputError` if a parameter violates `_parameter_table`.

        Subclasses extend this with the rules that involve several parameters.
        """
        for name, parameter in self._parameter_table.items():
            parameter.check(name, getattr(self, name))

    def _validate_predict_input(self, X: Any, sample_weight: Any = None) -> Rows:
        """Open the input of a fitted model, with the features of the fit in the same order.

        Attach `sample_weight`, if given. Raise `NotFittedError` before a fit, and `InputError` if
        the number or the names of the features differ from those of the fit.
        """
        check_is_fitted(self)
        rows = open_with_fitted_features(X, self)
        if rows.n_features != self.n_features_in_:
            # scikit-learn's estimator checks match this wording.
            raise InputError(
                f"X has {rows.n_features} features, but {type(self).__name__} "
                f"is expecting {self.n_features_in_} features as input."
            )
        return attach_weights(rows, sample_weight)

    def _apply_metric_transform(self, dataset: Dataset, /) -> Dataset:
        """Return `dataset` as the passes need it, such as normalized for the cosine metric."""
        return dataset

    def _set_input_attributes(self, runner: PassRunner) -> None:
        """Set the fitted attributes that describe the input which `runner` has read.

        Raise `RangeError` first if converting large integers to floats affected the fit.
        """
        self._check_integer_rounding(runner)
        dataset = runner.dataset
        row_counts = runner.row_counts
        schema = dataset.choice

        self.n_features_in_ = dataset.n_features
        names_by_attribute = {
            "feature_names_in_": dataset.feature_names,
            "columns_used_": schema.used,
            "columns_left_out_": tuple(schema.left_out),
        }
        for attribute, names in names_by_attribute.items():
            # As in scikit-learn, these are absent if the input has no names, even after a refit.
            self.__dict__.pop(attribute, None)
            if names:
                setattr(self, attribute, np.array(names, dtype=object))
        self.input_schema_ = schema
        self.feature_dim_ = None if schema.has_cell_features else schema.feature_dim
        self.feature_coordinate_ = schema.coordinate

        self.n_rows_used_ = row_counts.n_used
        self.n_rows_missing_ = row_counts.n_missing
        # n_missing_by_feature can be the scalar 0, which this broadcasts.
        self.missing_by_feature_ = (
            np.zeros(dataset.n_features, np.int64) + row_counts.n_missing_by_feature
        )
        self.n_passes_ = runner.n_passes
        self._input_urls = dataset.locations  # `save` must not overwrite these.

    def _check_integer_rounding(self, runner: PassRunner) -> None:
        """Raise `RangeError` if converting large integers to floats affected the fit."""
        block_pipeline = runner.dataset.pipeline
        # After a transform, or under an angular metric, distances are not in the stored units.
        is_angular = getattr(self, "metric", None) in ("cosine", "correlation")
        is_transformed = bool(runner.dataset.transform_widths)
        length_scales = {} if is_angular or is_transformed else self._get_length_scales()
        check_integer_rounding(
            runner.row_counts.large_value_bounds,
            block_pipeline.int64_features,
            block_pipeline.feature_names,
            length_scales,
        )

    def _get_length_scales(self) -> dict[str, float]:
        """Return the parameters that are compared with distances between rows, by name."""
        values = {name: getattr(self, name, None) for name in _LENGTH_PARAMETERS}
        return {
            name: float(value) for name, value in values.items() if isinstance(value, numbers.Real)
        }

    def _to_record(self, *, include_large: bool = True) -> ModelRecord:
        check_is_fitted(self)
        fitted = {
            name: value
            for name, value in vars(self).items()
            if name.endswith("_") and name not in self._per_row_attributes
        }
        fitted |= encode_schema(fitted.pop("input_schema_"))
        for key, name in self._get_stored_attributes(include_large=include_large).items():
            if hasattr(self, name):
                fitted[key] = getattr(self, name)
        parameters = self.get_params(deep=False)
        if not isinstance(parameters.get("random_state"), numbers.Integral | None):
            # A random generator is stored as the seed that was drawn from it.
            parameters["random_state"] = fitted["seed_"]
        input_urls = getattr(self, "_input_urls", ())
        return ModelRecord(type(self).__name__, parameters, fitted, input_urls)

    @classmethod
    def _get_stored_attributes(cls, *, include_large: bool = True) -> Mapping[str, str]:
        """Return the table from stored keys to the names of private attributes."""
        if include_large:
            return {**cls._stored_attributes, **cls._large_stored_attributes}
        return cls._stored_attributes


class Transformer(TransformerMixin, Estimator, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    """An estimator with `transform`, which preserves the dtypes float32 and float64."""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        """Wrap `transform` for `set_output`, in place of scikit-learn's wrapper."""
        super().__init_subclass__(**{**kwargs, "auto_wrap_output_keys": None})
        if "transform" in vars(cls):
            cls.transform = wrap_transform_output(cls.transform)

    def set_output(self, *, transform: str | None = None) -> Self:
        """Choose what `transform` returns for a matrix in memory. Lazy results stay Dask arrays.

        Parameters
        ----------
        transform : {"default", "pandas", "polars"}, optional
            A NumPy array, or a dataframe of that library. None changes nothing.

        Returns
        -------
        self : estimator
        """
        if transform is not None:
            check_option("transform", transform, OUTPUT_CONTAINERS)
            self._sklearn_output_config = {"transform": transform}
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _validate_inverse_input(self, X: Any, width_attribute: str) -> Rows:
        """Open the input of `inverse_transform`, and check its number of features.

        `width_attribute` names the fitted attribute that holds the number of columns of
        `transform`. Raise `InputError` if `X` has another number.
        """
        check_is_fitted(self)
        rows = io.open(X)
        n_features_out = getattr(self, width_attribute)
        if rows.n_features != n_features_out:
            raise InputError(
                f"X has {rows.n_features} features, but transform gives {n_features_out}."
            )
        return rows
