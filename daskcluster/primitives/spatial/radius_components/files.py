"""The names and record layouts of the scratch files through which the rounds communicate.

A local component has two identifiers. Inside its bucket it has a *component id*, counted from 0.
Across buckets it has a *key*: the smallest input row index among its core rows. Within a bucket,
ids are in the order of keys.
"""

import numpy as np

from daskcluster.primitives.spatial.records import set_record_values

# Each bucket has one file of each of these names.
BOUNDARY = "boundary"  # The shuffle's records of its boundary rows
COMPONENT_KEYS = "component_keys"  # The int64 key of each component id, ascending
COMPONENT_IDS = "component_ids"  # A COMPONENT_ID_DTYPE record for each row
CORE = "core"  # Its core rows in k-d tree order, tagged with their component ids
BOUNDARY_CORE = "boundary_core"  # The records of CORE that are boundary rows
BORDER_CANDIDATES = "border_candidates"  # Possible border rows, tagged with their record indices
COMPONENT_LABELS = "component_labels"  # The int32 cluster label of each component id
LABELS = "labels"  # A LABEL_DTYPE record for each row

# Each input block that contains a key has one file of this name.
BLOCK_LABELS = "block_labels"  # The int32 label for each of those keys, bucket by bucket

# There is one file of each of these names.
MERGED_KEYS = "merged_keys"  # The int64 keys of components that joined an earlier one, ascending
MERGED_LABELS = "merged_labels"  # The int32 cluster label of each of those

NOT_CORE = -1  # The component id of a row that is not a core row

COMPONENT_ID_DTYPE = np.dtype([("row_offset", np.int32), ("component_id", np.int32)])
LABEL_DTYPE = np.dtype([("row_offset", np.int32), ("label", np.int32), ("is_core", bool)])


def make_tagged_dtype(record_dtype: np.dtype) -> np.dtype:
    """Return the dtype of a row's values with an integer "tag", whose meaning the file defines."""
    return np.dtype([("values", record_dtype["values"]), ("tag", np.int32)])


def make_tagged_records(records: np.ndarray, indices: np.ndarray, tags: np.ndarray) -> np.ndarray:
    """Return the values of `records[indices]`, each with its entry of `tags`."""
    tagged = np.empty(len(indices), make_tagged_dtype(records.dtype))
    set_record_values(tagged, records.take(indices)["values"])
    tagged["tag"] = tags
    return tagged
