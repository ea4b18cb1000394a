"""The rows that define a kernel density, which are read again each time the model is used."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from daskcluster.data import ArraySource, Dataset, Source
from daskcluster.engine import (
    Pass,
    PassGenerator,
    ResourceEstimate,
    TransformedSource,
    open_runner,
    run_in_lockstep,
    run_single_pass,
)
from daskcluster.errors import InputError
from daskcluster.primitives import (
    Moments,
    Sample,
    compute_column_moments,
    draw_unchecked_sample,
    estimate_sampling_resources,
)
from daskcluster.runtime import ProgressStatus

# The changes of the data that count as rounding errors
_MEAN_TOLERANCE_IN_BANDWIDTHS = 1e-6
_RELATIVE_TOLERANCE = 1e-9


@dataclass(frozen=True)
class TrainingData:
    """The input of `KernelDensity.fit`, with the fitted attributes that reveal a later change."""

    dataset: Dataset
    total_weight: float
    #: (n_features,)
    mean: np.ndarray
    #: (n_features, 2): the minimum and maximum of each feature.
    bounds: np.ndarray
    bandwidth: float

    def run_passes[Result](
        self, passes: PassGenerator[Result], estimate: ResourceEstimate
    ) -> Result:
        """Run `passes` on the rows. Raise `InputError` if they have changed since the fit."""
        with open_runner(self.dataset, estimate, use_cache=False) as runner:
            if isinstance(self.dataset.source, ArraySource):  # The model owns this copy.
                return runner.run_fit(passes)
            moment_pass = Pass(compute_column_moments, status=ProgressStatus("Checking the input"))
            fits: list[PassGenerator[Any]] = [passes, run_single_pass(moment_pass)]
            result, moments = runner.run_fit(run_in_lockstep(fits))
        self._check_unchanged(moments)
        return result

    def draw_sample(self, size: int, seed: int) -> Sample:
        """Return a weighted sample of `size` rows, or all rows if there are no more."""
        return self.run_passes(
            draw_unchecked_sample(self.dataset, size, seed),
            estimate_sampling_resources(self.dataset, size),
        )

    def _check_unchanged(self, moments: Moments) -> None:
        """Raise `InputError` unless `moments` has the mean and the total weight of the fit."""
        magnitudes = abs(self.bounds).max(axis=1)
        tolerances = (
            _MEAN_TOLERANCE_IN_BANDWIDTHS * self.bandwidth + _RELATIVE_TOLERANCE * magnitudes
        )
        has_mean_changed = (abs(moments.mean - self.mean) > tolerances).any()
        has_same_weight = np.isclose(
            moments.total_weight, self.total_weight, rtol=_RELATIVE_TOLERANCE, atol=0
        )
        if has_mean_changed or not has_same_weight:
            raise InputError(
                "The training data has changed since the fit, or part of it is missing. Fit the "
                "model again. A saved model has its own copy of the data."
            )


def retain_sources(dataset: Dataset) -> tuple[Source, Source | None]:
    """Return the sources of the values and the weights of `dataset`, for a model to keep.

    The values are dense, with the dataset's transforms and its rule for missing rows applied.
    An `ArraySource` that is returned holds a copy. Any other source still reads the input.
    """
    values = dataset.source
    if dataset.pipeline.transforms or dataset.pipeline.skip_missing or values.is_sparse:
        values = TransformedSource(dataset)
    weights = dataset.sample_weight
    return _copy_if_in_memory(values), None if weights is None else _copy_if_in_memory(weights)


def _copy_if_in_memory(source: Source) -> Source:
    """Copy the array behind `source`, if it has one, since the user may modify it after the fit."""
    return ArraySource(source.array.copy()) if isinstance(source, ArraySource) else source
