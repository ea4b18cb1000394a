"""Directories and globs whose listing could drop or repeat rows."""

import os
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import run_cli, run_cli_json
from table_samples import DATAFRAME, X, read_all_rows

import daskcluster as dc
from daskcluster.errors import InputError, OutputError

pytestmark = pytest.mark.usefixtures("tmp_cwd")


def write_part(path, dataframe=DATAFRAME):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    (dataframe.to_csv if ".csv" in path else dataframe.to_parquet)(path, index=False)


def test_open_directory_follows_a_linked_subdirectory_and_protects_its_files():
    write_part("data/a.csv", DATAFRAME[:100])
    write_part("elsewhere/b.csv", DATAFRAME[100:])
    Path("data/linked").symlink_to("../elsewhere")
    np.testing.assert_array_equal(read_all_rows("data"), X)
    with pytest.raises(OutputError, match="overlaps the input"):
        dc.to_zarr(dc.KMeans(2).fit("data").labels_, "elsewhere", overwrite=True)


@pytest.mark.parametrize(
    ("target", "message"), [(".", "are the same directory"), ("absent", "target does not exist")]
)
def test_open_directory_with_a_cyclic_or_broken_link_raises(target, message):
    write_part("data/a.csv")
    Path("data/linked").symlink_to(target)
    with pytest.raises(InputError, match=message):
        dc.open("data")


def test_open_directory_with_an_unreadable_subdirectory_raises(monkeypatch):
    write_part("data/a.csv")
    write_part("data/private/b.csv")
    scandir = os.scandir

    def deny_private_directory(path):  # File permissions do not apply to root.
        if str(path).endswith("private"):
            raise PermissionError(13, "Permission denied", path)
        return scandir(path)

    monkeypatch.setattr(os, "scandir", deny_private_directory)
    with pytest.raises(PermissionError, match="private"):
        dc.open("data")


def test_open_directory_with_unsupported_compression_names_the_file():
    write_part("data/a.csv")
    write_part("data/b.csv.bz2")
    with pytest.raises(InputError, match=r"b\.csv\.bz2 cannot be read"):
        dc.open("data")


def test_open_directory_without_a_part_of_its_summary_file_names_the_part():
    metadata = []
    table = pa.Table.from_pandas(DATAFRAME)
    pq.write_to_dataset(
        table,
        "data",
        metadata_collector=metadata,
        max_rows_per_file=200,
        row_group_size=200,
        basename_template="p{i}.parquet",
    )
    pq.write_metadata(table.schema, "data/_metadata", metadata_collector=metadata)
    np.testing.assert_array_equal(read_all_rows("data"), X)
    Path("data/p1.parquet").unlink()
    with pytest.raises(InputError, match=r"lists the part p1\.parquet"):
        dc.open("data")


@pytest.mark.parametrize("path", ["table", "table/*/*.parquet", "table/year=2020"])
def test_open_delta_lake_table_raises(path):
    write_part("table/year=2020/part-0.parquet")
    Path("table/_delta_log").mkdir()
    with pytest.raises(InputError, match="is a Delta Lake table"):
        dc.open(path)
    assert dc.open("table/year=2020/part-0.parquet").n_rows == len(X)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_open_glob_that_matches_an_earlier_output_raises(suffix):
    write_part(f"a.{suffix}")
    run_cli_json(f"fit kmeans *.{suffix} --n-clusters 2 --keep x,y -o labeled.{suffix}")
    with pytest.raises(InputError, match=f"labeled.{suffix}, which is an output of daskcluster"):
        dc.open(f"*.{suffix}")


@pytest.mark.parametrize("suffix", ["npy", "parquet"])
def test_open_shards_of_floats_and_quantized_integers_names_both_files(suffix):
    for name, dtype in [("a", "f2"), ("b", "i1")]:
        values = X.astype(dtype)
        if suffix == "npy":
            np.save(f"{name}.npy", values)
        else:
            pq.write_table(pa.table({"embedding": list(values)}), f"{name}.parquet")
    with pytest.raises(InputError, match=rf"b\.{suffix} has int8 .*a\.{suffix} has float16"):
        dc.open(f"*.{suffix}")


@pytest.mark.parametrize("name", ["labels.h5", "labels.GeoJSON"])
def test_zarr_output_with_another_formats_suffix_is_refused(name):
    write_part("a.csv")
    with pytest.raises(OutputError, match="another format's suffix"):
        dc.to_zarr([0, 1], name)
    assert run_cli(f"fit kmeans a.csv -o {name}").exit_code == 2
    assert not Path(name).exists()
