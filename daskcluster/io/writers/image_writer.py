"""Writing an array of pixels as a PNG file. Pillow is imported on first use."""

from collections.abc import Iterable

from daskcluster._optional import require_extra
from daskcluster.errors import InputError
from daskcluster.io.readers import ImageData
from daskcluster.io.storage import Location, make_image_signature
from daskcluster.io.writers.transactions import write_file_atomically

_MAX_BYTES_PER_CHANNEL = 2


def check_png_suffix(target: Location) -> None:
    """Raise `InputError` unless the name of `target` ends in ``.png``."""
    if not target.url.lower().endswith(".png"):
        raise InputError(
            f"{target} must end in .png, since a lossy format would add colors to the palette."
        )


def write_png(
    image: ImageData, target: Location, *, overwrite: bool, inputs: Iterable[str]
) -> None:
    """Write `image` to `target` atomically. Raises `InputError` unless it is uint8 or uint16.

    `inputs` lists the URLs that `target` must not overlap.
    """
    with require_extra("plot"):
        from PIL import Image, PngImagePlugin

    dtype = image.pixels.dtype
    if dtype.kind != "u" or dtype.itemsize > _MAX_BYTES_PER_CHANNEL:
        raise InputError(
            f"PNG cannot hold {dtype} pixels, only uint8 and uint16. Use dc.quantize in Python."
        )
    png_metadata = PngImagePlugin.PngInfo()
    png_metadata.add_text("Software", make_image_signature(target))
    with (
        write_file_atomically(target, inputs, overwrite=overwrite) as temporary_output,
        target.fs.open(temporary_output.location.url, "wb") as file,
    ):
        Image.fromarray(image.pixels).save(
            file, "PNG", pnginfo=png_metadata, icc_profile=image.icc_profile
        )
