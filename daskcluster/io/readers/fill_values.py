"""Zarr fill values that can be either data or the marker of a missing value.

Zarr returns the fill value for chunks that were never written, and by default does not write the
chunks that consist of it. The store does not record which of the two happened. Likewise, xarray
takes the fill value of format 2 for a marker, although Zarr's default of 0 seldom is one.
"""

import functools
from collections.abc import Callable
from typing import Any, Literal

import numpy as np
import zarr

from daskcluster.data import get_working_dtype
from daskcluster.errors import InputError
from daskcluster.io.readers.zarr_hierarchy import get_node_name
from daskcluster.io.storage import get_metadata

#: The option `fill_values` of `daskcluster.open`
type FillValueMeaning = Literal["missing", "data"] | None


def make_fill_value_decoder(
    array: zarr.Array, meaning: FillValueMeaning, *, is_zero_ambiguous: bool = False
) -> Callable[[np.ndarray], np.ndarray] | None:
    """Return the function that gives the fill value in stored batches its `meaning`, if any.

    Without a `meaning`, the function raises `InputError` at the first ambiguous value. The fill
    value 0 is data, unless `is_zero_ambiguous`.
    """
    fill_value: Any = array.fill_value
    if meaning == "data" or fill_value is None or np.isnan(fill_value):
        return None
    if meaning == "missing":
        return functools.partial(_mask_value, fill_value)
    if is_zero_ambiguous or (fill_value != 0 and _may_have_absent_chunks(array)):
        return functools.partial(_reject_value, fill_value, get_node_name(array))
    return None


def _may_have_absent_chunks(array: zarr.Array) -> bool:
    if get_metadata(array):  # daskcluster writes every chunk.
        return False
    # Only the indices inside the shards list their chunks.
    return array.shards is not None or array.nchunks_initialized < array.nchunks


def _mask_value(fill_value: Any, batch: np.ndarray) -> np.ndarray:
    masked = batch.astype(get_working_dtype(batch.dtype))
    masked[batch == fill_value] = np.nan
    return masked


def _reject_value(fill_value: Any, array_name: str, batch: np.ndarray) -> np.ndarray:
    if (batch == fill_value).any():
        raise InputError(
            f"{array_name} contains its fill value {fill_value}, which can be data or can mark "
            "missing values. Pass --fill-values data or --fill-values missing (fill_values in "
            "Python)."
        )
    return batch
