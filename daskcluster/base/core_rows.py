"""The stored core rows of DBSCAN and single linkage, which `predict` searches."""

from collections.abc import Mapping
from typing import ClassVar

from daskcluster.errors import InputError
from daskcluster.primitives.spatial.radius_components import CoreRows


class CoreRowsMixin:
    """A mixin that keeps `CoreRows` in the attributes that a saved model stores."""

    _large_stored_attributes: ClassVar[Mapping[str, str]] = {
        "_core_values": "_core_values",
        "_core_labels": "_core_labels",
        "_core_offsets": "_core_bucket_offsets",
        "_core_bounds": "_core_bucket_bounds",
    }

    def _set_core_rows(self, core_rows: CoreRows) -> None:
        """Keep `core_rows` for `predict` and `save`."""
        self._core_values = core_rows.values
        self._core_labels = core_rows.labels
        self._core_bucket_offsets = core_rows.bucket_offsets
        self._core_bucket_bounds = core_rows.bucket_bounds

    def _get_core_rows(self) -> CoreRows:
        """Return the core rows, or raise `InputError` if the model was stored without them."""
        if not hasattr(self, "_core_values"):
            raise InputError(
                "This model was stored without its core rows, which predict requires. Fit it "
                "again with --keep-core or --save-model."
            )
        return CoreRows(
            self._core_values,
            self._core_labels,
            self._core_bucket_offsets,
            self._core_bucket_bounds,
        )
