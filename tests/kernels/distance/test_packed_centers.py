"""The serialization of packed centers."""

import pickle

import numpy as np

from daskcluster.kernels.distance import pack_centers


def test_packed_centers_pickle_contains_only_centers():
    centers = np.random.default_rng(0).random((200, 64))
    serialized = pickle.dumps(pack_centers(centers, np.dtype(np.float32)))
    assert len(serialized) < 1.1 * centers.nbytes
    np.testing.assert_array_equal(pickle.loads(serialized).centers, centers)
