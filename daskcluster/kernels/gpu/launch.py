"""Launch kernels, and choose the tile shape of those that memory bandwidth limits."""

from typing import Any

import triton

_TILE_VALUES = 2048
_MAX_FEATURE_STEP = 128


def launch_kernel(
    kernel: Any, grid: tuple[int, ...], *args: Any, enable_fp_fusion: bool = True, **options: Any
) -> None:
    """Queue one program of a Triton kernel for each index of `grid`, on the current stream.

    `enable_fp_fusion` is always passed, because Triton's default depends on its version.
    """
    kernel[grid](*args, enable_fp_fusion=enable_fp_fusion, **options)


def choose_tile_shape(n_features: int) -> tuple[int, int]:
    """Return how many rows and how many features one program loads at a time."""
    feature_step = min(max(triton.next_power_of_2(n_features), 16), _MAX_FEATURE_STEP)
    return _TILE_VALUES // feature_step, feature_step
