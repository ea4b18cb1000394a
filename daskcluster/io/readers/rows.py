"""`Rows`, the public dataset class, which also knows how its results are presented."""

from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np

from daskcluster.data import Dataset, Grid
from daskcluster.engine import attach_lineage
from daskcluster.primitives import sample_rows


@dataclass(frozen=True, repr=False)
class Rows(Dataset):
    """A matrix of shape (n_rows, n_features) that is read block by block.

    `daskcluster.open` returns it, and every estimator accepts it as `X`. Per-row results have the
    layout of the original input: for example, the labels of a grid are a grid.

    Attributes
    ----------
    choice : InputSchema
        `choice.used` lists the columns or variables that are features, and `choice.left_out` maps
        each of the others to the reason for its exclusion.
    """

    grid: Grid | None = None  #: The grid whose cells the rows are, if any
    table: Any = None  #: The input `Table`, whose other columns can be written beside results

    @classmethod
    def from_dataset(cls, dataset: Dataset) -> Self:
        """Return `dataset` as an instance of this class."""
        return cls(**{field.name: getattr(dataset, field.name) for field in fields(dataset)})

    def sample(self, n: int, random_state: Any = None) -> np.ndarray:
        """Draw up to `n` rows uniformly and without replacement, in one pass.

        Missing rows are never drawn. The same seed gives the same rows however the input is stored
        or chunked.

        Parameters
        ----------
        n : int
            The maximum number of rows.
        random_state : int, numpy.random.Generator, numpy.random.RandomState or None
            The source of the seed.

        Returns
        -------
        ndarray of shape (n_drawn, n_features)
            The rows, in the order of the input.
        """
        return sample_rows(self.drop_weights(), n, random_state)

    def wrap_output(self, result: Any) -> Any:
        """Return a per-row `result` reshaped to `grid`, or with the partitions of `table`.

        `table` is added to its lineage.
        """
        if self.grid is not None:
            result = self.grid.reshape_result(result)
        if self.table is not None:
            if self.table.partition_lengths is not None:
                result = result.rechunk({0: self.table.partition_lengths})
            result = attach_lineage(result, table=self.table)
        return result


def get_grid(dataset: Dataset) -> Grid | None:
    """Return the grid whose cells are the rows of `dataset`, or None."""
    return dataset.grid if isinstance(dataset, Rows) else None
