"""Presenting Arrow tensor columns and Spark vector columns as columns of lists."""

import numpy as np

from daskcluster._optional import require_extra

with require_extra("tables"):
    import pyarrow as pa
    import pyarrow.compute as pc

_SPARK_FIELD_NAMES = ["type", "size", "indices", "values"]
_SPARK_SPARSE_TYPE = 0  # The value of the field "type". A dense vector has 1.


def get_list_type(data_type: pa.DataType) -> pa.DataType:
    """Return the type that `convert_vectors_to_lists` gives a column of `data_type`."""
    if isinstance(data_type, pa.FixedShapeTensorType):
        return data_type.storage_type
    return pa.large_list(pa.float64()) if _is_spark_vector(data_type) else data_type


def convert_vectors_to_lists(column: pa.Array) -> pa.Array:
    """Return tensors and Spark vectors as dense lists, and any other column unchanged."""
    if isinstance(column.type, pa.FixedShapeTensorType):
        return column.storage
    if not _is_spark_vector(column.type):
        return column
    kinds, sizes, indices, values = column.flatten()  # A null vector has null fields.
    is_sparse = pc.equal(kinds, _SPARK_SPARSE_TYPE).fill_null(False).to_numpy(zero_copy_only=False)  # noqa: FBT003
    n_values = pc.list_value_length(values).fill_null(0).to_numpy()
    lengths = np.where(is_sparse, sizes.fill_null(0).to_numpy(), n_values)
    offsets = np.append(0, np.cumsum(lengths, dtype=np.int64))

    # Each stored value's index within its vector is implicit, unless that vector is sparse.
    rows = np.repeat(np.arange(len(column)), n_values)
    positions = np.arange(len(rows)) - (np.cumsum(n_values) - n_values)[rows]
    positions[is_sparse[rows]] = pc.list_flatten(indices.filter(is_sparse)).to_numpy()
    dense = np.zeros(offsets[-1])
    dense[offsets[rows] + positions] = pc.list_flatten(values).to_numpy(zero_copy_only=False)
    return pa.LargeListArray.from_arrays(offsets, dense, mask=column.is_null())


def _is_spark_vector(data_type: pa.DataType) -> bool:
    return isinstance(data_type, pa.StructType) and data_type.names == _SPARK_FIELD_NAMES
