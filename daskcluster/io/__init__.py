"""Input and output. This is the only layer that knows file formats.

This package's interface opens inputs: `open` (inputs.py) turns any supported input into `Rows`,
`attach_weights` (aligned.py) adds sample weights, and `attach_labels` (labels.py) adds labels.
features.py selects and weights features, and schema_alignment.py matches them
to those of a fit.

Each subpackage has an interface of its own:

- `writers` stores results, tables and models.
- `readers` has one reader for each input format. The modules of this package build on it.
- `storage` has what both need: locations, store metadata, locks and atomic replacement.
"""

from daskcluster.io.aligned import attach_weights, open_sample_weight
from daskcluster.io.inputs import open, open_with_options, read_small_array
from daskcluster.io.labels import (
    LabelInput,
    attach_labels,
    find_default_label_column,
    make_label_dataset,
    open_labels,
    open_true_labels,
    read_default_label_column,
    read_label_column,
)
from daskcluster.io.readers import Rows, open_stored_values

__all__ = [
    "LabelInput",
    "Rows",
    "attach_labels",
    "attach_weights",
    "find_default_label_column",
    "make_label_dataset",
    "open",
    "open_labels",
    "open_sample_weight",
    "open_stored_values",
    "open_true_labels",
    "open_with_options",
    "read_default_label_column",
    "read_label_column",
    "read_small_array",
]
