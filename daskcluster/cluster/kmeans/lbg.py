"""The Linde-Buzo-Gray vector quantizer."""

from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from daskcluster.base import (
    NON_NEGATIVE_REAL,
    POSITIVE_INT,
    RANDOM_STATE,
    CentroidEstimator,
    Parameter,
    ParameterTable,
    with_checkpoint,
)
from daskcluster.data import Block
from daskcluster.engine import ResourceEstimate, RowMapSpec, map_rows, open_runner
from daskcluster.errors import InputError
from daskcluster.io import make_label_dataset
from daskcluster.primitives import LloydSolver, Sample, draw_seed, enable_gpu_path
from daskcluster.primitives.initialization import (
    apply_splits,
    assign_sample,
    choose_init_sample_size,
    compute_cluster_inertias,
    draw_corrected_sample,
    evaluate_splits,
    open_sample_runner,
)
from daskcluster.runtime import ProgressStatus, with_context


class LBG(CentroidEstimator):
    """Linde-Buzo-Gray vector quantization, with a codebook of any size.

    The codebook is the set of cluster centers, which are called codewords. It starts as the mean.
    Each level splits the clusters whose squared error is at least the average, and then runs
    Lloyd's algorithm on all codewords. The levels run on a sample. The last one is repeated on all
    rows, with one pass for each iteration. `predict` encodes rows, and `inverse_transform` decodes
    labels.

    Parameters
    ----------
    n_clusters : int, default=8
        Number of codewords.
    max_iter : int, default=300
        Maximum number of iterations at each level.
    tol : float, default=1e-4
        A level ends when the relative decrease in distortion, the sum of distances, is below this.
    random_state : int, optional
        Seed for the sample and the splits. By default, one is drawn and stored in `seed_`.

    Attributes
    ----------
    cluster_centers_ : float64 array of shape (n_clusters, n_features)
        The codebook.
    labels_ : int32 array of shape (n_rows,)
        Index of each row's codeword. Lazy unless the input is in memory. Missing rows have
        `daskcluster.MISSING`.
    distances_ : array of shape (n_rows,)
        Distance from each row to its codeword. Lazy unless the input is in memory.
    cluster_weights_ : array of shape (n_clusters,)
        Number of rows of each codeword, or their total `sample_weight`.
    inertia_ : float
        Weighted sum of squared distances over all rows.
    distortion_ : float
        Weighted sum of distances over all rows.
    n_iter_ : int
        Number of iterations on all rows.
    n_passes_ : int
        Number of passes over all rows.
    converged_ : bool
        False if the iteration on all rows stopped at `max_iter`.
    seed_ : int
        Seed that reproduces the fit when passed as `random_state`.
    n_rows_used_, n_rows_missing_ : int
        Numbers of rows that were used, and that were skipped for missing values.

    References
    ----------
    Y. Linde, A. Buzo and R. Gray, "An algorithm for vector quantizer design", IEEE Transactions on
    Communications, 1980.

    Examples
    --------
    >>> model = LBG(2, random_state=0).fit([[-5], [-3], [3], [5]])
    >>> model.inverse_transform(model.predict([[1], [-9]]))
    array([[ 4.],
           [-4.]])
    """

    _has_gpu_path = True
    _parameter_table: ClassVar[ParameterTable] = {
        "n_clusters": Parameter(POSITIVE_INT, help="Number of codewords."),
        "max_iter": Parameter(
            POSITIVE_INT, help="Maximum number of iterations at each codebook size."
        ),
        "tol": Parameter(
            NON_NEGATIVE_REAL,
            help="Stop refining a codebook when the relative decrease in distortion is below this.",
        ),
        "random_state": RANDOM_STATE,
    }

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        max_iter: int = 300,
        tol: float = 1e-4,
        random_state: Any = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state

    @with_checkpoint
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Compute the codebook of `X`.

        Parameters
        ----------
        X : array-like, dataframe, path or Rows of shape (n_rows, n_features)
            Any input that `daskcluster.open` accepts.
        y : ignored
        sample_weight : array-like of shape (n_rows,), optional
            Non-negative weight of each row.

        Returns
        -------
        self
        """
        self._check_parameters()
        dataset = self._validate_fit_input(X, sample_weight)
        seed = draw_seed(self.random_state)
        solver = LloydSolver(dataset.dtype, self.max_iter, self.tol, stop="distortion")
        sample_size = choose_init_sample_size(dataset, self.n_clusters)
        estimate = self._estimate_base_resources(dataset, sample_size)
        with open_runner(dataset, enable_gpu_path(estimate, dataset, self.n_clusters)) as runner:
            sample = runner.run_fit(
                draw_corrected_sample(dataset, sample_size, self.n_clusters, seed)
            )
            runner.progress.start_phase(ProgressStatus("Growing the codebook"))
            codebook = _grow_codebook(sample, self.n_clusters, solver, np.random.default_rng(seed))
            self._set_lloyd_result(runner.run_fit(solver.fit(codebook, run=0)), seed)
            self._set_per_row_attributes(runner, run=0)
        return self

    @with_context
    def inverse_transform(self, labels: Any) -> Any:
        """Replace each label with its codeword.

        Parameters
        ----------
        labels : array-like of shape (n_rows,)
            Labels from `predict`, in memory or lazy.

        Returns
        -------
        X : float64 array of shape (n_rows, n_features)
            Lazy unless `labels` is in memory. Missing rows have NaN.
        """
        check_is_fitted(self)
        codebook = self.cluster_centers_
        decode_map = RowMapSpec(_decode_labels, (codebook,), np.float64, codebook.shape[1:])
        estimate = ResourceEstimate(summary_bytes=codebook.nbytes)
        return map_rows(make_label_dataset(labels=labels), decode_map, estimate)


def _grow_codebook(
    sample: Sample, n_codewords: int, solver: LloydSolver, rng: np.random.Generator
) -> np.ndarray:
    """Return a codebook for `sample`, grown from its mean by repeated splitting.

    A cluster is split by 2-means on its own rows. The classic method multiplies the codeword by
    1 +/- epsilon instead, which fails for a codeword at the origin.
    """
    with open_sample_runner(sample, n_codewords) as runner:
        codebook = runner.run_fit(solver.fit(sample.values[:1].astype(np.float64))).centers
        while len(codebook) < n_codewords:
            assignment = assign_sample(runner, codebook)
            inertias = compute_cluster_inertias(sample, assignment, len(codebook))
            # At least one, because rounding can put the mean above all of its equal terms.
            n_above_average = max(int(np.count_nonzero(inertias >= inertias.mean())), 1)
            n_splits = min(n_above_average, n_codewords - len(codebook))
            worst_clusters = np.argsort(-inertias, kind="stable")[:n_splits]
            _, child_centers = evaluate_splits(sample, codebook, assignment, rng)
            codebook = apply_splits(codebook, worst_clusters, child_centers)
            codebook = runner.run_fit(solver.fit(codebook)).centers
    return codebook


def _decode_labels(block: Block, codebook: np.ndarray) -> np.ndarray:
    """Return the codeword of each label in `block`, or raise InputError if one has none."""
    (labels,) = block.labels
    is_used = np.bincount(labels.codes, minlength=len(labels.categories)) > 0
    invalid_labels = labels.categories[is_used]
    if invalid_labels.dtype.kind in "iuf":
        invalid_labels = invalid_labels[~np.isin(invalid_labels, np.arange(len(codebook)))]
    if len(invalid_labels):
        raise InputError(
            f"The label {invalid_labels[0]} is not one of the codebook's indices, 0 to "
            f"{len(codebook) - 1}."
        )
    return codebook.take(labels.categories.take(labels.codes).astype(np.intp), axis=0)
