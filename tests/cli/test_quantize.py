"""`daskcluster quantize` on image files."""

from pathlib import Path

import numpy as np
import pytest
import zarr
from helpers import find_nearest_brute_force, make_blob_data, run_cli, run_cli_json
from PIL import Image

import daskcluster as dc

RGBA_PIXELS = (make_blob_data(40 * 30, 4, 5)[0] * 2 + 128).clip(0, 255).astype("u1")
RGBA_PIXELS = RGBA_PIXELS.reshape(40, 30, 4)
RGBA_PIXELS[:5, :, 3] = 0

pytestmark = pytest.mark.usefixtures("tmp_cwd")


def read_pixels(path, mode=None):
    with Image.open(path) as image:
        return np.asarray(image.convert(mode) if mode else image)


def compute_squared_error(colors, expected_colors):
    return np.square(colors.astype(int) - expected_colors).sum()


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "L", "LA", "P", "CMYK", "1"])
def test_quantize_any_image_mode_maps_pixels_to_their_nearest_color(mode):
    path = "in.tiff" if mode == "CMYK" else "in.png"
    Image.fromarray(RGBA_PIXELS).convert(mode).save(path)
    report = run_cli_json(f"quantize {path} --n-colors 5 -o out.png --segments segments.zarr")
    original = read_pixels(path, "RGBA")
    quantized = read_pixels("out.png", "RGBA")
    segments = zarr.open_array("segments.zarr")[:]
    palette = np.array([list(bytes.fromhex(code[1:])) for code in report["palette"]])
    is_visible = original[..., 3] > 0

    assert len(palette) == (2 if mode == "1" else 5)
    np.testing.assert_array_equal(quantized[..., 3], original[..., 3])
    np.testing.assert_array_equal(segments == dc.MISSING, ~is_visible)
    np.testing.assert_array_equal(quantized[is_visible, :3], palette[segments[is_visible]])

    colors = original[is_visible, :3]
    nearest_colors = palette[find_nearest_brute_force(colors, palette)]
    error = compute_squared_error(quantized[is_visible, :3], colors)
    assert error == compute_squared_error(nearest_colors, colors)

    color_weights = np.bincount(segments[is_visible], original[is_visible, 3])
    expected_fractions = np.sort(color_weights)[::-1] / color_weights.sum()
    np.testing.assert_allclose(list(report["palette"].values()), expected_fractions)


def test_quantize_16_bit_grayscale_keeps_its_depth():
    Image.fromarray(np.array([[1000, 1002, 60_000]], "u2")).save("in.png")
    run_cli_json("quantize in.png --n-colors 2 -o out.png")
    assert read_pixels("out.png").tolist() == [[1001, 1001, 60_000]]


def test_quantize_overwrite_replaces_only_its_own_output():
    Image.fromarray(RGBA_PIXELS[..., :3]).save("in.jpg")
    Image.fromarray(RGBA_PIXELS).save("foreign.png")
    assert "never replaced" in run_cli("quantize in.jpg -o foreign.png --overwrite").stderr
    run_cli_json("quantize in.jpg --n-colors 2 -o out.png")
    assert run_cli_json("quantize in.jpg --n-colors 3 -o out.png --overwrite")["n_colors"] == 3


def test_quantize_output_other_than_png_is_refused():
    Image.fromarray(RGBA_PIXELS[..., :3]).save("in.jpg")
    assert ".png" in run_cli("quantize in.jpg -o out.jpg").stderr


def test_quantize_file_that_is_not_an_image_is_refused():
    Path("text.png").write_text("not an image")
    assert "cannot be read as an image" in run_cli("quantize text.png -o out.png").stderr
