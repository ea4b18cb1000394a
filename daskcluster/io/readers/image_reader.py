"""Reading an image file into an array of pixels. Pillow is imported on first use."""

import os
from typing import Any, NamedTuple

import numpy as np

from daskcluster._optional import require_extra
from daskcluster.errors import InputError
from daskcluster.io.storage import Location

_GRAYSCALE_MODES = ("1", "L", "LA", "La")
# Pillow's modes for grayscale of more than 8 bits: "I", "I;16" and its variants, and "F"
_HIGH_DEPTH_MODE_PREFIXES = ("I", "F")


class ImageData(NamedTuple):
    """A decoded image.

    Attributes
    ----------
    pixels : ndarray of shape (height, width) or (height, width, n_channels)
        Grayscale or RGB values, followed by alpha if the image has transparency.
    icc_profile : bytes or None
        The ICC profile that defines the color space of `pixels`.
    """

    pixels: np.ndarray
    icc_profile: bytes | None = None


def read_image(image: Any) -> ImageData:
    """Decode a path, a URL or a Pillow image, and apply its EXIF orientation.

    Raises `FileNotFoundError` if there is no such file, and `InputError` if it cannot be decoded,
    has several frames, or is 16-bit grayscale with transparency.
    """
    with require_extra("plot"):
        from PIL import Image

    if not isinstance(image, str | os.PathLike):
        return _decode_image(image)
    location = Location.from_url(image)
    if not location.is_file():
        raise FileNotFoundError(f"{location} does not exist, or is not a file.")
    try:
        with location.fs.open(location.url, "rb") as file:
            return _decode_image(Image.open(file))
    except Image.UnidentifiedImageError:
        raise InputError(f"{location} cannot be read as an image: its format is unknown") from None
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"{location} cannot be read as an image: {error}") from None


def _decode_image(image: Any) -> ImageData:
    """Apply the EXIF orientation, and convert to grayscale or RGB, with alpha if transparent.

    Grayscale of more than 8 bits keeps its dtype.
    """
    from PIL import ImageOps

    # The further frames of an MPO file are previews of one photograph.
    if getattr(image, "n_frames", 1) > 1 and image.format != "MPO":
        raise InputError(f"The image has {image.n_frames} frames. Pass one of them.")
    image = ImageOps.exif_transpose(image)
    # A CMYK profile does not describe the pixels after their conversion to RGB.
    icc_profile = None if image.mode == "CMYK" else image.info.get("icc_profile")
    if image.mode.startswith(_HIGH_DEPTH_MODE_PREFIXES):
        if image.has_transparency_data:
            raise InputError(
                "16-bit grayscale with transparency is not supported. Convert the image to 8 bits."
            )
        return ImageData(np.asarray(image), icc_profile)
    mode = "L" if image.mode in _GRAYSCALE_MODES else "RGB"
    if image.has_transparency_data:
        mode += "A"
    return ImageData(np.asarray(image.convert(mode)), icc_profile)
