"""The stored format and the file operations that readers and writers share.

- `location` refers to a path or URL, and `remote_store` opens a URL for Zarr.
- `metadata` defines the Zarr attribute that marks a node as daskcluster's, and as complete.
- `model_record` and `model_schema` define what a stored model contains.
- `ownership` recognizes daskcluster's outputs in every format, since only those may be replaced.
- `atomic_replace` moves a complete temporary output onto its target and recovers from an
  interrupted move, under a lock from `locks`. Readers need that recovery too, which is why it is
  here.

`daskcluster.io.writers` combines these operations into transactions.

A *target* is the requested location of an output, and a *temporary output* is the sibling that is
written first. A Zarr *node* is an array or a group. *Format 1* is the storage format of daskcluster
0.1.0, not a Zarr format.
"""

from daskcluster.io.storage.atomic_replace import (
    INCOMPLETE_MARKER,
    find_partly_copied_temporary_output,
    get_temporary_location,
    list_temporary_output_targets,
    recover_target,
    remove_atomically,
    remove_temporaries,
    replace_remote_store,
    replace_target,
    resolve_input_location,
)
from daskcluster.io.storage.location import Location, open_zarr_node
from daskcluster.io.storage.locks import lock_location
from daskcluster.io.storage.metadata import (
    ZarrNode,
    check_complete,
    describe_chunk_layout,
    get_metadata,
    get_write_id,
    has_recorded_layout,
    make_incomplete_attributes,
    mark_complete,
    requires_all_chunks,
)
from daskcluster.io.storage.model_record import (
    ModelRecord,
    check_model_record,
    compute_model_checksum,
    count_input_rows,
    get_step_member_name,
)
from daskcluster.io.storage.model_schema import ESTIMATOR_NAMES
from daskcluster.io.storage.ownership import (
    WRITER_SIGNATURE,
    find_foreign_entry,
    has_output_sidecar,
    make_image_signature,
    make_parquet_metadata,
    open_node_if_valid,
    read_write_id,
    write_sidecar,
)
from daskcluster.io.storage.remote_store import RemoteStore
from daskcluster.io.storage.schema_codec import SCHEMA_KEY, decode_schema, encode_schema

__all__ = [
    "ESTIMATOR_NAMES",
    "INCOMPLETE_MARKER",
    "SCHEMA_KEY",
    "WRITER_SIGNATURE",
    "Location",
    "ModelRecord",
    "RemoteStore",
    "ZarrNode",
    "check_complete",
    "check_model_record",
    "compute_model_checksum",
    "count_input_rows",
    "decode_schema",
    "describe_chunk_layout",
    "encode_schema",
    "find_foreign_entry",
    "find_partly_copied_temporary_output",
    "get_metadata",
    "get_step_member_name",
    "get_temporary_location",
    "get_write_id",
    "has_output_sidecar",
    "has_recorded_layout",
    "list_temporary_output_targets",
    "lock_location",
    "make_image_signature",
    "make_incomplete_attributes",
    "make_parquet_metadata",
    "mark_complete",
    "open_node_if_valid",
    "open_zarr_node",
    "read_write_id",
    "recover_target",
    "remove_atomically",
    "remove_temporaries",
    "replace_remote_store",
    "replace_target",
    "requires_all_chunks",
    "resolve_input_location",
    "write_sidecar",
]
