"""Synthetic datasets of any size."""

from daskcluster.datasets.generators import make_blobs

__all__ = ["make_blobs"]
