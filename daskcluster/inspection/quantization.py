"""Color quantization of an image by k-means."""

import os
from typing import Any, NamedTuple

import numpy as np

from daskcluster._validation import check_positive_int
from daskcluster.cluster import KMeans
from daskcluster.constants import MISSING
from daskcluster.errors import InputError
from daskcluster.io.readers import read_image
from daskcluster.runtime import with_context

_RGB_CHANNELS = 3
_MAX_CHANNELS = 4
_UINT8_LEVELS = 256


class Quantized(NamedTuple):
    """The result of `quantize`.

    Attributes
    ----------
    image : ndarray
        The quantized image, with the shape, the dtype and the alpha channel of the input.
    palette : ndarray of shape (n_colors, 1) or (n_colors, 3)
        The colors, most frequent first.
    shares : ndarray of shape (n_colors,)
        The fraction of the pixels that has each color, weighted by opacity.
    segments : int32 ndarray of shape (height, width)
        Each pixel's index in `palette`, or `daskcluster.MISSING` if it is fully transparent.
    """

    image: np.ndarray
    palette: np.ndarray
    shares: np.ndarray
    segments: np.ndarray


@with_context
def quantize(image: Any, n_colors: int = 16, *, random_state: Any = 0) -> Quantized:
    """Reduce an image to at most `n_colors` colors, by k-means on all of its pixels.

    Parameters
    ----------
    image : path, URL, Pillow image or array-like
        An array has the shape (height, width), or (height, width, n_channels) with 1 to 4
        channels. The last of 2 or 4 channels is alpha, which weights the pixel.
    n_colors : int, default=16
        The maximum number of colors.
    random_state : int or None, default=0
        The seed of k-means.

    Returns
    -------
    quantized : Quantized
        The quantized image, its palette, and each pixel's palette index.

    Examples
    --------
    >>> quantized = quantize(np.array([[10, 12, 14, 200]], np.uint8), 2)
    >>> quantized.image, quantized.shares
    (array([[ 12,  12,  12, 200]], dtype=uint8), array([0.75, 0.25]))
    """
    check_positive_int("n_colors", n_colors)
    image_array = _read_image_array(image)
    height, width = image_array.shape[:2]
    pixels = image_array.reshape(height * width, -1)
    n_color_channels = _RGB_CHANNELS if pixels.shape[1] >= _RGB_CHANNELS else 1
    alpha = pixels[:, n_color_channels] if pixels.shape[1] > n_color_channels else None

    # A photograph has far fewer distinct colors than pixels, so cluster the weighted colors.
    colors, color_indices = _find_distinct_colors(pixels[:, :n_color_channels])
    color_weights = np.bincount(color_indices, alpha)
    palette = _fit_palette(colors, color_weights, n_colors, random_state)
    # Rounding has moved the centers, so the colors are assigned again.
    labels = _find_nearest_entries(colors, palette)

    palette_weights = np.bincount(labels, color_weights, len(palette))
    order = np.argsort(-palette_weights, kind="stable")
    palette = palette[order]
    ranks = np.argsort(order).astype(np.int32)
    segments = ranks[labels][color_indices]

    quantized_pixels = pixels.copy()
    quantized_pixels[:, :n_color_channels] = palette[segments]
    if alpha is not None:
        is_transparent = alpha == 0
        segments[is_transparent] = MISSING
        quantized_pixels[is_transparent, :n_color_channels] = palette[0]
    n_used_colors = np.count_nonzero(palette_weights)
    return Quantized(
        image=quantized_pixels.reshape(image_array.shape),
        palette=palette[:n_used_colors],
        shares=palette_weights[order[:n_used_colors]] / palette_weights.sum(),
        segments=segments.reshape(height, width),
    )


def _read_image_array(image: Any) -> np.ndarray:
    """Return `image` as a validated array of shape (height, width[, n_channels])."""
    is_pillow_image = hasattr(image, "getbands")
    if is_pillow_image or isinstance(image, str | os.PathLike):
        image = read_image(image).pixels
    array = np.asarray(image)
    has_image_shape = array.ndim == 2 or (array.ndim == 3 and array.shape[2] <= _MAX_CHANNELS)
    if not has_image_shape or not array.size or array.dtype.kind not in "iuf":
        raise InputError(
            "image must be numbers of shape (height, width) or (height, width, 1 to 4), "
            f"not {array.dtype} of shape {array.shape}."
        )
    if not np.isfinite(array).all():
        raise InputError("image contains NaN or inf.")
    return array


def _find_distinct_colors(pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted distinct rows of `pixels`, and the index of each pixel among them."""
    if pixels.dtype != np.uint8:
        colors, color_indices = np.unique(pixels, axis=0, return_inverse=True)
        return colors, color_indices.ravel()
    # There are at most 2**24 8-bit colors, so a lookup table replaces the sort.
    table_shape = (_UINT8_LEVELS,) * pixels.shape[1]
    pixel_codes = np.ravel_multi_index(tuple(pixels.T), table_shape)
    is_present = np.zeros(np.prod(table_shape), bool)
    is_present[pixel_codes] = True
    present_codes = np.flatnonzero(is_present)
    index_by_code = np.empty(len(is_present), np.int32)
    index_by_code[present_codes] = np.arange(len(present_codes))
    colors = np.stack(np.unravel_index(present_codes, table_shape), axis=1).astype(np.uint8)
    return colors, index_by_code[pixel_codes]


def _fit_palette(
    colors: np.ndarray, color_weights: np.ndarray, n_colors: int, random_state: Any
) -> np.ndarray:
    """Return at most `n_colors` sorted distinct colors, in the dtype of `colors`.

    They are the k-means centers of the weighted `colors`, or all colors of nonzero weight if there
    are few enough. Raise `InputError` if every weight is 0.
    """
    n_visible_colors = np.count_nonzero(color_weights)
    if not n_visible_colors:
        raise InputError("Every pixel of the image is transparent.")
    if n_visible_colors <= n_colors:
        palette = colors[color_weights > 0]
    else:
        kmeans = KMeans(n_colors, random_state=random_state)
        palette = kmeans.fit(colors, sample_weight=color_weights).cluster_centers_
    if colors.dtype.kind != "f":
        palette = palette.round()
    return np.unique(palette.astype(colors.dtype), axis=0)


def _find_nearest_entries(colors: np.ndarray, palette: np.ndarray) -> np.ndarray:
    """Return the index of the palette entry nearest to each color."""
    # Fitting on the palette itself leaves every center on its own entry.
    return KMeans(len(palette), init=palette).fit(palette).predict(colors)
