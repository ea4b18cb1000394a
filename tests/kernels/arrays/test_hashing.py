"""Random numbers that are keyed by row index."""

import numpy as np

from daskcluster.kernels.arrays import fill_hashed_uniforms


def test_fill_hashed_uniforms_matches_splitmix64_reference_values():
    uniforms = np.empty(2)
    fill_hashed_uniforms(np.uint64(0), np.arange(1, 3), uniforms)
    np.testing.assert_allclose(uniforms, [0xE220A8397B1DCDAF / 2**64, 0x6E789E6AA1B965F4 / 2**64])
