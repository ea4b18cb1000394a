"""A write that another writer has replaced fails, and leaves the newer output intact."""

import dask.array as da
import numpy as np
import pytest
import zarr

import daskcluster as dc


def test_to_zarr_stalled_writer_does_not_damage_its_retry(tmp_cwd):
    def run_retry_while_stalled(chunk):
        dc.to_zarr(np.ones(9), "out", overwrite=True)
        return chunk

    with pytest.raises(OSError, match="Another process has taken over"):
        dc.to_zarr(da.zeros(9).map_blocks(run_retry_while_stalled, meta=np.empty(0)), "out")
    assert zarr.open_array("out")[:].all()
