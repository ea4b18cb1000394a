"""An out-of-core shuffle that brings rows that are close in space into the same task.

`shuffle_by_region` divides space into *regions* with about equal numbers of rows, and writes every
row to scratch storage once, sorted by region. A *bucket* is the rows of one region, or a part of
them if the region does not fit in memory. An algorithm then runs one task for each bucket::

    with shuffle_by_region(dataset, metric, radius, task_bytes_per_row=200) as shuffle:
        summaries = shuffle.map_buckets(summarize, shared=(shuffle.store,), label="Summarizing")

A task reads its rows with `ShuffleStore.read_records`, and exchanges data with other tasks through
*bucket files*, each identified by a name and a bucket index. The *boundary rows* of a bucket are
those that can be within the radius of another bucket's rows. For that other bucket they are *halo
rows*, which `ShuffleStore.iter_halo` reads. `RowOrderSource` reverses the shuffle for a result.

Rows have the shape (n_rows, n_features), as elsewhere. *Points* are rows after
`Metric.compute_points`: float64, with the shape (n_dimensions, n_rows). A *record* is an element
of a structured array in scratch storage. A row is *usable* if it has no missing value.

Modules, each of which uses only those before it:

bounds
    Axis-aligned bounding boxes.
split_tree
    Choosing the regions from a sample.
records
    The layout of a row in scratch storage.
buckets
    The pass that writes the rows, and access to the buckets and their files.
shuffle
    Planning the shuffle within the memory limit, and running tasks on its result.
gather
    Reading bucket files as one array.

The subpackage `radius_components` is an algorithm on this shuffle, with its own interface.
"""

from daskcluster.primitives.spatial.buckets import Bucket, Halo, ShuffleIndex, ShuffleStore
from daskcluster.primitives.spatial.gather import (
    BucketField,
    BucketOrderSource,
    RowOrderSource,
    load_row_order_arrays,
)
from daskcluster.primitives.spatial.records import make_record_dtype
from daskcluster.primitives.spatial.shuffle import (
    MAX_RADIUS,
    MIN_RADIUS,
    ShuffleResult,
    shuffle_by_region,
)

__all__ = [
    "MAX_RADIUS",
    "MIN_RADIUS",
    "Bucket",
    "BucketField",
    "BucketOrderSource",
    "Halo",
    "RowOrderSource",
    "ShuffleIndex",
    "ShuffleResult",
    "ShuffleStore",
    "load_row_order_arrays",
    "make_record_dtype",
    "shuffle_by_region",
]
