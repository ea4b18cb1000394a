"""`Dataset`, the form in which every algorithm receives its input."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from dask.task_spec import List, Task

from daskcluster.data.block import Block, BlockTransform, get_working_dtype
from daskcluster.data.block_pipeline import BlockPipeline
from daskcluster.data.checksums import BlockChecksums
from daskcluster.data.schema import InputSchema
from daskcluster.data.source import ArraySource, Source

_WEIGHT_BYTES = 8  # float64
_LABEL_CODE_BYTES = 4  # int32


@dataclass(frozen=True, repr=False)
class Dataset:
    """An immutable description of a matrix of shape (n_rows, n_features) that is read in blocks.

    Attributes
    ----------
    source : Source
        The stored values.
    sample_weight : Source or None
        One weight for each row, or None if the rows are unweighted.
    pipeline : BlockPipeline
        The validation settings and the transforms that turn stored values into blocks.
    feature_names : tuple of str or None
        One name for each feature, if the features have names.
    transform_widths : tuple of int
        The number of features after each transform that replaces the features.
    choice : InputSchema
        Which parts of the input are the features, and how they are read.
    labels : tuple of Source
        Sources with one label for each row, whose reads return `EncodedLabels`.
    checksums : BlockChecksums or None
        The checksums from the first pass of a fit, which its lazy results verify.
    """

    source: Source
    sample_weight: Source | None = None
    pipeline: BlockPipeline = field(default_factory=BlockPipeline)
    feature_names: tuple[str, ...] | None = None
    transform_widths: tuple[int, ...] = ()
    choice: InputSchema = field(default_factory=InputSchema)
    labels: tuple[Source, ...] = ()
    checksums: BlockChecksums | None = field(default=None, compare=False)

    @classmethod
    def from_array(cls, values: np.ndarray, sample_weight: np.ndarray | None = None) -> Self:
        """Return a dataset of in-memory `values` (n_rows, n_features) and weights (n_rows,)."""
        weight_source = None if sample_weight is None else ArraySource(sample_weight)
        return cls(ArraySource(values), weight_source)

    @property
    def n_rows(self) -> int:
        """The number of rows, including missing ones."""
        return self.source.shape[0]

    @property
    def n_features(self) -> int:
        """The number of features, after any transforms."""
        return self.transform_widths[-1] if self.transform_widths else self.source.shape[1]

    @property
    def shape(self) -> tuple[int, int]:
        """The tuple `(n_rows, n_features)`."""
        return self.n_rows, self.n_features

    @property
    def dtype(self) -> np.dtype:
        """The dtype that computations use: float32 if it can hold the stored values, or float64."""
        return get_working_dtype(self.source.dtype)

    @property
    def in_memory(self) -> bool:
        """Whether the values are in this process's memory, so that results are NumPy arrays."""
        return self.source.in_memory

    @property
    def sources(self) -> list[Source]:
        """The sources of the values, the weights and the labels."""
        weight_sources = [] if self.sample_weight is None else [self.sample_weight]
        return [self.source, *weight_sources, *self.labels]

    @property
    def locations(self) -> tuple[str, ...]:
        """The paths or URLs that any source reads."""
        return tuple(location for source in self.sources for location in source.locations)

    @property
    def is_stored(self) -> bool:
        """Whether a task can read any rows from storage, without graph inputs or client memory."""
        return not any(source.in_memory or source.get_graph() for source in self.sources)

    @property
    def partition_boundaries(self) -> np.ndarray | None:
        """The row indices at which a partition may start or stop. None means any index."""
        chunk_boundaries = self.source.chunk_boundaries
        if self.checksums is None:
            return chunk_boundaries
        # Only a range of whole blocks has a checksum that can be verified.
        if chunk_boundaries is None:
            return self.checksums.boundaries
        return np.intersect1d(chunk_boundaries, self.checksums.boundaries)

    @property
    def row_bytes(self) -> int:
        """The size of one row in a block, including its weight and labels."""
        weight_bytes = 0 if self.sample_weight is None else _WEIGHT_BYTES
        label_bytes = _LABEL_CODE_BYTES * len(self.labels)
        return self.n_features * self.dtype.itemsize + weight_bytes + label_bytes

    @property
    def max_row_bytes(self) -> int:
        """The largest size of one row before, between or after the transforms."""
        max_features = max((self.source.shape[1], *self.transform_widths))
        return self.row_bytes + (max_features - self.n_features) * self.dtype.itemsize

    @property
    def cached_row_bytes(self) -> int:
        """The memory that caching one row adds. Values that view the user's array add none."""
        source = self.source
        is_view = (
            isinstance(source, ArraySource)
            and source.dtype == self.dtype
            and source.array.flags.c_contiguous
            and not self.pipeline.transforms
        )
        return self.row_bytes - source.row_bytes if is_view else self.row_bytes

    def with_weights(self, sample_weight: Source | None) -> Self:
        """Return a copy whose weights are `sample_weight`."""
        return replace(self, sample_weight=sample_weight)

    def drop_weights(self) -> Self:
        """Return an unweighted copy."""
        return self.with_weights(None)

    def with_feature_names(self, names: tuple[str, ...]) -> Self:
        """Return a copy with `names` as `feature_names` and `choice.used`. It selects nothing."""
        return replace(self, feature_names=names, choice=replace(self.choice, used=names))

    def with_transform(self, transform: BlockTransform, n_features: int | None = None) -> Self:
        """Return a copy that applies `transform` to each block, after any earlier transforms.

        If `transform` replaces the features, pass their new number as `n_features`. The copy then
        has no feature names.
        """
        pipeline = replace(self.pipeline, transforms=(*self.pipeline.transforms, transform))
        if not n_features:
            return replace(self, pipeline=pipeline)
        return replace(
            self,
            pipeline=pipeline,
            transform_widths=(*self.transform_widths, n_features),
            feature_names=None,
            choice=InputSchema(),
        )

    def strip_metadata(self) -> Dataset:
        """Return a copy with only the fields that reading needs, for serialization to workers."""
        return Dataset(
            self.source,
            self.sample_weight,
            self.pipeline,
            transform_widths=self.transform_widths,
            labels=self.labels,
        )

    def get_graph(self) -> dict[Any, Any]:
        """Return the Dask graph that the tasks of `make_blocks_task` depend on."""
        return {key: task for source in self.sources for key, task in source.get_graph().items()}

    def iter_blocks(self, row_range: range, block_rows: int) -> Iterator[Block]:
        """Read `row_range`, and return an iterator over its blocks of at most `block_rows` rows."""
        start, stop = row_range.start, row_range.stop
        batches = self.source.iter_batches(start, stop, block_rows)
        sample_weight = None if self.sample_weight is None else self.sample_weight.read(start, stop)
        labels = [source.read(start, stop) for source in self.labels]
        return self.pipeline.iter_blocks(batches, sample_weight, labels, self.dtype, start)

    def make_blocks_task(self, row_range: range, block_rows: int) -> Task:
        """Return a task whose value is `iter_blocks(row_range, block_rows)`."""
        start, stop = row_range.start, row_range.stop
        batches = self.source.make_batches_task(start, stop, block_rows)
        sample_weight = None
        if self.sample_weight is not None:
            sample_weight = self.sample_weight.make_read_task(start, stop)
        labels = List(*(source.make_read_task(start, stop) for source in self.labels))
        return Task(
            None, self.pipeline.iter_blocks, batches, sample_weight, labels, self.dtype, start
        )

    def wrap_output(self, result: Any) -> Any:
        """Return a per-row `result` in the form that users receive.

        A plain dataset returns it unchanged. `daskcluster.Rows` restores the shape of a grid.
        """
        return result

    def __repr__(self) -> str:
        name = type(self).__name__
        return f"<{name}: {self.n_rows:,} x {self.n_features:,} {self.source.dtype}>"
