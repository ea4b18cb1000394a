"""Limits on the size of the input, beyond which planning alone would exhaust time or memory.

They reject corrupt metadata before anything is allocated for it. In each function, `name`
identifies the input in the error message.
"""

import math

import numpy as np
from dask.utils import format_bytes

from daskcluster.constants import MIB
from daskcluster.errors import InputError
from daskcluster.runtime import open_context

MAX_ARRAY_BYTES = 2**48
MAX_FEATURE_COUNT = 2**24
MAX_CHUNKS_PER_AXIS = 2**26

_NEGLIGIBLE_BYTES = 16 * MIB


def check_array_size(shape: tuple[int, ...], dtype: np.dtype, name: object) -> None:
    """Raise `InputError` if a dense array is larger than `MAX_ARRAY_BYTES`."""
    if math.prod(shape) * dtype.itemsize > MAX_ARRAY_BYTES:
        raise InputError(
            f"{name} has the shape {shape} of {dtype}, which exceeds the limit of "
            f"{format_bytes(MAX_ARRAY_BYTES)} for one array. Check its metadata."
        )


def check_feature_count(feature_count: int, name: object) -> None:
    """Raise `InputError` if `feature_count` exceeds `MAX_FEATURE_COUNT`."""
    if feature_count > MAX_FEATURE_COUNT:
        raise InputError(
            f"{name} has {feature_count:,} features, which exceeds the limit of "
            f"{MAX_FEATURE_COUNT:,}. Check that its rows are the samples."
        )


def check_chunk_count(chunk_count: int, axis: int, name: object) -> None:
    """Raise `InputError` if `chunk_count` exceeds `MAX_CHUNKS_PER_AXIS`."""
    if chunk_count > MAX_CHUNKS_PER_AXIS:
        raise InputError(
            f"{name} has {chunk_count:,} chunks along axis {axis}, which exceeds the limit of "
            f"{MAX_CHUNKS_PER_AXIS:,}. Store it in larger chunks."
        )


def check_allocation(byte_count: int, purpose: str = "") -> None:
    """Raise `MemoryLimitError` if a large allocation for `purpose` would exceed the memory limit.

    Small allocations are not checked, since measuring the budget costs more than they do.
    """
    if byte_count > _NEGLIGIBLE_BYTES:
        with open_context() as context:
            context.memory.check_available(byte_count, purpose)
