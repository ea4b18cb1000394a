"""`daskcluster quantize`: reduce an image to a few colors."""

from typing import Any

import click

import daskcluster as dc
from daskcluster.cli.common import Report, overwrite_option
from daskcluster.cli.output_options import check_output_path, resolve_urls
from daskcluster.cli.reporting import print_report


@click.command("quantize")
@click.argument("image")
@click.option("-o", "--output", required=True, metavar="PATH", help="The PNG file to write.")
@click.option(
    "--n-colors",
    type=click.IntRange(1),
    default=16,
    show_default=True,
    help="Maximum number of colors.",
)
@click.option("--segments", metavar="PATH", help="Also write each pixel's color index, as Zarr.")
@click.option("--random-state", type=int, default=0, show_default=True, help="Random seed.")
@overwrite_option
@print_report
def run_quantize(
    *,
    image: str,
    output: str,
    n_colors: int,
    segments: str | None,
    random_state: int,
    overwrite: bool,
) -> Report:
    """Reduce an image to a few colors, and list each with its fraction of the pixels."""
    from daskcluster.io.readers import read_image
    from daskcluster.io.storage import Location
    from daskcluster.io.writers import check_png_suffix, write_png

    target = Location.from_url(output)
    check_png_suffix(target)
    check_output_path(output, [image], overwrite=overwrite)
    if segments:
        check_output_path(segments, [image, output], overwrite=overwrite)

    image_data = read_image(image)
    quantized = dc.quantize(image_data.pixels, n_colors, random_state=random_state)
    quantized_data = image_data._replace(pixels=quantized.image)
    write_png(quantized_data, target, overwrite=overwrite, inputs=resolve_urls([image]))
    if segments:
        dc.to_zarr(quantized.segments, segments, overwrite=overwrite)
    color_codes = [_format_hex_color(color) for color in quantized.palette]
    palette = dict(zip(color_codes, quantized.shares.tolist(), strict=True))
    return {"n_colors": len(palette), "palette": palette, "output": output}


def _format_hex_color(color: Any) -> str:
    """Format a gray or RGB integer array as "#rrggbb", with two digits per byte of its dtype."""
    n_digits = 2 * color.itemsize
    rgb = color.repeat(3) if len(color) == 1 else color
    return "#" + "".join(f"{level:0{n_digits}x}" for level in rgb)
