"""One pass over a file of four times the memory limit, against its own library's plain read."""

import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness import DASKCLUSTER, Case, Result, Workload

_MEMORY_LIMIT = "1GB"
_FILE_BYTES = 4_000_000_000
_PIECE_BYTES = 100_000_000
_SAMPLE_ROWS = 2000

type Writer = Callable[[Path], None]
type Reader = Callable[[Path], np.ndarray]  #: Loads a file, and returns some of its values.


def iter_pieces(n_features: int, bytes_per_value: float = 4) -> Iterator[np.ndarray]:
    """Yield float32 rows that together take `_FILE_BYTES` at `bytes_per_value`."""
    rng = np.random.default_rng(0)
    shape = (int(_PIECE_BYTES / bytes_per_value) // n_features + 1, n_features)
    for _ in range(_FILE_BYTES // _PIECE_BYTES):
        yield 15 + rng.standard_normal(shape, "f4")


def make_values(n_features: int, bytes_per_value: float = 4) -> np.ndarray:
    """Return all rows of `iter_pieces`."""
    return np.concatenate(list(iter_pieces(n_features, bytes_per_value)))


def make_arrow_table(values: np.ndarray) -> Any:
    """Return an Arrow table with one column for each feature."""
    import pyarrow as pa

    return pa.table({f"x{index}": column for index, column in enumerate(values.T)})


def write_parquet(path: Path, *, as_list_column: bool = False) -> None:
    """Write 16 float32 columns, or one column of lists of 384."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    if as_list_column:
        lists = pa.FixedSizeListArray.from_arrays(make_values(384).ravel(), 384)
        pq.write_table(pa.table({"vector": lists}), path, row_group_size=50_000)
    else:
        pq.write_table(make_arrow_table(make_values(16)), path)


def read_parquet(path: Path) -> np.ndarray:
    """Load with pyarrow."""
    import pyarrow.parquet as pq

    return np.array(pq.read_table(path)[0][:_SAMPLE_ROWS].to_pylist())


def write_text(path: Path, *, separator: str) -> None:
    """Write 8 columns of decimal numbers."""
    import pyarrow.csv

    table = make_arrow_table(make_values(8, bytes_per_value=9.5))
    pyarrow.csv.write_csv(table, path, pyarrow.csv.WriteOptions(delimiter=separator))


def read_text(path: Path, *, separator: str) -> np.ndarray:
    """Load with pyarrow."""
    import pyarrow.csv

    table = pyarrow.csv.read_csv(path, parse_options=pyarrow.csv.ParseOptions(delimiter=separator))
    return table[0][:_SAMPLE_ROWS].to_numpy()


def write_netcdf(path: Path, *, is_compressed: bool) -> None:
    """Write maps of 180 x 360 cells, with one time step in each chunk if they are compressed."""
    import xarray as xr

    values = make_values(180 * 360, bytes_per_value=2.7 if is_compressed else 4)
    encoding = {"zlib": True, "complevel": 1, "chunksizes": (1, 180, 360)} if is_compressed else {}
    dataset = xr.Dataset({"sst": (("time", "lat", "lon"), values.reshape(-1, 180, 360))})
    dataset.to_netcdf(path, encoding={"sst": encoding})


def read_netcdf(path: Path) -> np.ndarray:
    """Load with xarray."""
    import xarray as xr

    return xr.load_dataset(path)["sst"].values[:, 0, 0]


def write_h5ad(path: Path, *, is_sparse: bool) -> None:
    """Write a dense matrix of 500 features, or a CSR matrix of 20,000 genes with 5% non-zeros."""
    import anndata
    import scipy.sparse

    warnings.simplefilter("ignore")
    if is_sparse:
        block = scipy.sparse.random_array((12_500, 20_000), density=0.05, dtype="f4", rng=0)
        matrix = scipy.sparse.vstack([block] * (_FILE_BYTES // _PIECE_BYTES), "csr")
    else:
        matrix = make_values(500)
    anndata.AnnData(matrix).write_h5ad(path)


def read_h5ad(path: Path) -> np.ndarray:
    """Load with anndata."""
    import anndata

    return np.asarray(anndata.read_h5ad(path).X[:_SAMPLE_ROWS].mean(axis=0))


def write_zipped_zarr(path: Path) -> None:
    """Write 16 features in chunks of whole rows, with Zarr's default codec."""
    import zarr

    warnings.simplefilter("ignore")
    with zarr.storage.ZipStore(path, mode="w") as store:
        zarr.create_array(store, data=make_values(16, bytes_per_value=3.2), chunks=(2**17, 16))


def read_zipped_zarr(path: Path) -> np.ndarray:
    """Load with Zarr."""
    import zarr

    return zarr.open_array(zarr.storage.ZipStore(path), mode="r")[:][:_SAMPLE_ROWS]


def write_fvecs(path: Path) -> None:
    """Write vectors of 128 features, each after its length."""
    with path.open("wb") as file:
        for piece in iter_pieces(129):
            piece.view("i4")[:, 0] = 128
            piece.tofile(file)


def prepare_pass(file_name: str, directory: Path, **open_options: Any) -> Workload:
    """Open the input, including any copy to scratch, and compute its moments in one pass."""
    import dask

    import daskcluster as dc

    dask.config.set({"daskcluster.memory-limit": _MEMORY_LIMIT})

    def fit() -> Result:
        rows = dc.open(directory / file_name, **open_options)
        return {"sample": dc.StandardScaler().fit(rows).mean_}

    return fit


def make_case(
    name: str,
    description: str,
    file_name: str,
    write: Writer,
    peer: str,
    read: Reader,
    **options: Any,
) -> Case:
    """Return a case that compares a pass with `read`. `options` are those of `dc.open`."""

    def prepare_read(directory: Path) -> Workload:
        return lambda: {"sample": read(directory / file_name)}

    def describe_result(directory: Path, result: Result, baseline: Result) -> str:
        file_gigabytes = (directory / file_name).stat().st_size / 1e9
        return f"mean {result['sample'].mean():.2f}, file {file_gigabytes:.1f} GB"

    contenders = {DASKCLUSTER: partial(prepare_pass, file_name, **options), peer: prepare_read}
    return Case(
        name,
        description,
        lambda directory: write(directory / file_name),
        contenders,
        describe_result,
    )


CASES = [
    make_case(
        "parquet", "Parquet, 16 columns", "a.parquet", write_parquet, "pyarrow", read_parquet
    ),
    make_case(
        "parquet-lists",
        "Parquet, lists of 384",
        "a.parquet",
        partial(write_parquet, as_list_column=True),
        "pyarrow",
        read_parquet,
    ),
    make_case(
        "csv",
        "CSV, 8 columns",
        "a.csv",
        partial(write_text, separator=","),
        "pyarrow",
        partial(read_text, separator=","),
    ),
    make_case(
        "whitespace",
        "Text with spaces, 8 columns",
        "a.txt",
        partial(write_text, separator=" "),
        "pyarrow",
        partial(read_text, separator=" "),
    ),
    make_case(
        "netcdf",
        "NetCDF, maps as rows",
        "a.nc",
        partial(write_netcdf, is_compressed=False),
        "xarray",
        read_netcdf,
        feature_dim=("lat", "lon"),
    ),
    make_case(
        "netcdf-zlib",
        "NetCDF with zlib, maps as rows",
        "a.nc",
        partial(write_netcdf, is_compressed=True),
        "xarray",
        read_netcdf,
        feature_dim=("lat", "lon"),
    ),
    make_case(
        "h5ad",
        "h5ad, dense, 500 features",
        "a.h5ad",
        partial(write_h5ad, is_sparse=False),
        "anndata",
        read_h5ad,
    ),
    make_case(
        "h5ad-csr",
        "h5ad, CSR, 20,000 genes, 5% non-zero",
        "a.h5ad",
        partial(write_h5ad, is_sparse=True),
        "anndata",
        read_h5ad,
    ),
    make_case(
        "zip", "Zipped Zarr, 16 features", "a.zarr.zip", write_zipped_zarr, "Zarr", read_zipped_zarr
    ),
    make_case(
        "npy",
        ".npy, 16 features",
        "a.npy",
        lambda path: np.save(path, make_values(16)),
        "NumPy",
        lambda path: np.load(path)[:_SAMPLE_ROWS],
    ),
    make_case(
        "fvecs",
        ".fvecs, 128 features",
        "a.fvecs",
        write_fvecs,
        "NumPy",
        lambda path: np.fromfile(path, "f4").reshape(-1, 129)[:_SAMPLE_ROWS, 1:],
    ),
]
