"""Decompose vectors into float32 norms and float16 directions, with their rounding errors.

Only the directions are rounded to float16, so no offset or scale of the data overflows it.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl

from daskcluster.kernels.gpu.launch import choose_tile_shape, launch_kernel

#: The directions are padded with zeros to a multiple of this many features.
FEATURE_STEP = 64

_FRAME_SAMPLE_SIZE = 255
_MIN_NORM = tl.constexpr(1e-140)  # The squares of a shorter vector underflow in float64.
_MAX_SCALED_NORM = tl.constexpr(1e15)  # Products of longer norms could overflow in float32.


class Frame(NamedTuple):
    """The translation and scaling that vectors undergo before they are rounded."""

    origin: torch.Tensor  #: (n_features,) float64
    scale: torch.Tensor  #: () float64: the length that becomes 1.


class UnitVectors(NamedTuple):
    """Vectors in a `Frame`, each as a norm times a direction."""

    directions: torch.Tensor  #: (n, n_features padded to FEATURE_STEP) float16
    norms: torch.Tensor  #: (n,) float32
    #: (n,) float32: the length of each direction's rounding error, or inf if the vector is too
    #: short or too long to be represented.
    errors: torch.Tensor


def choose_frame(vectors: torch.Tensor) -> Frame:
    """Return the median of a sample of `vectors`, and their median nonzero distance from it.

    Error bounds grow with the distance from the origin, so outliers must not move it.
    """
    sample = vectors[:: len(vectors) // _FRAME_SAMPLE_SIZE + 1].double()
    origin = sample.median(dim=0).values
    norms = torch.linalg.vector_norm(sample - origin, dim=1)
    scale = torch.where(norms > _MIN_NORM.value, norms, torch.nan).nanmedian().nan_to_num(nan=1)
    return Frame(origin, scale)


def get_padded_width(n_features: int) -> int:
    """Return the number of columns of `UnitVectors.directions`."""
    return int(FEATURE_STEP * triton.cdiv(n_features, FEATURE_STEP))


def decompose_vectors(vectors: torch.Tensor, frame: Frame) -> UnitVectors:
    """Return the contiguous `vectors`, of shape (n, n_features), as unit vectors in `frame`."""
    n_vectors, n_features = vectors.shape
    width = get_padded_width(n_features)
    result = UnitVectors(
        vectors.new_empty((n_vectors, width), dtype=torch.float16),
        *vectors.new_empty((2, n_vectors), dtype=torch.float32),
    )
    row_step, feature_step = choose_tile_shape(width)
    launch_kernel(
        write_unit_vectors,
        (triton.cdiv(n_vectors, row_step),),
        vectors,
        *frame,
        *result,
        n_vectors,
        n_features,
        width,
        row_step,
        feature_step,
    )
    return result


@triton.jit(do_not_specialize=["n_vectors", "errors"])
def write_unit_vectors(
    vectors: tl.tensor,
    origin: tl.tensor,
    scale: tl.tensor,
    directions: tl.tensor,
    norms: tl.tensor,
    errors: tl.tensor,
    n_vectors: tl.tensor,
    n_features: tl.constexpr,
    width: tl.constexpr,
    row_step: tl.constexpr,
    feature_step: tl.constexpr,
) -> None:
    """Write the fields of `UnitVectors` for `row_step` vectors."""
    rows = tl.program_id(0).to(tl.int64) * row_step + tl.arange(0, row_step)
    is_row = rows < n_vectors
    row_pointers = vectors + tl.minimum(rows, n_vectors - 1)[:, None] * n_features

    squares = tl.zeros([row_step, feature_step], tl.float64)
    is_nonzero = tl.zeros([row_step, feature_step], tl.int32)
    for feature_start in range(0, n_features, feature_step):
        features = feature_start + tl.arange(0, feature_step)[None, :]
        translated = _load_translated(row_pointers, origin, features, n_features)
        squares += translated * translated
        is_nonzero |= (translated != 0).to(tl.int32)
    norm = tl.sqrt(tl.sum(squares, axis=1))
    is_long_enough = norm > tl.full([row_step], _MIN_NORM, tl.float64)
    inverse_norm = 1 / tl.where(is_long_enough, norm, 1)

    squares = tl.zeros([row_step, feature_step], tl.float64)
    for feature_start in range(0, width, feature_step):
        features = feature_start + tl.arange(0, feature_step)[None, :]
        exact = _load_translated(row_pointers, origin, features, n_features) * inverse_norm[:, None]
        rounded = exact.to(tl.float32).to(tl.float16)
        error = exact - rounded.to(tl.float32).to(tl.float64)
        squares += error * error
        mask = is_row[:, None] & (features < width)
        tl.store(directions + rows[:, None] * width + features, rounded, mask)

    scaled_norm = norm / tl.load(scale)
    is_zero = tl.max(is_nonzero, axis=1) == 0
    is_representable = is_zero | (is_long_enough & (scaled_norm < _MAX_SCALED_NORM))
    error_norm = tl.sqrt(tl.sum(squares, axis=1)).to(tl.float32)
    tl.store(norms + rows, scaled_norm.to(tl.float32), is_row)
    tl.store(errors + rows, tl.where(is_representable, error_norm, float("inf")), is_row)


@triton.jit
def _load_translated(
    row_pointers: tl.tensor, origin: tl.tensor, features: tl.tensor, n_features: tl.constexpr
) -> tl.tensor:
    """Return some features of some vectors minus `origin`, and 0 beyond `n_features`."""
    is_feature = features < n_features
    values = tl.load(row_pointers + features, is_feature, other=0).to(tl.float64)
    return values - tl.load(origin + features, is_feature, other=0)
