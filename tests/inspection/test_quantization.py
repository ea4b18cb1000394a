"""`quantize`."""

import numpy as np
import pytest
from PIL import ExifTags, Image
from sklearn.cluster import KMeans

import daskcluster as dc
from daskcluster.errors import InputError

ROTATE_90_CLOCKWISE = 6  # A value of the EXIF orientation tag.


def test_quantize_rotated_jpeg_applies_the_exif_orientation(tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = ROTATE_90_CLOCKWISE
    pixels = np.random.default_rng(0).integers(256, size=(40, 30, 3), dtype="u1")
    Image.fromarray(pixels).save(tmp_path / "rotated.jpg", exif=exif)
    assert dc.quantize(tmp_path / "rotated.jpg", 3).segments.shape == (30, 40)


def test_quantize_fewer_colors_than_requested_returns_the_image_unchanged():
    image = np.array([[0.5, 0.25, 0.5, 0.5]])
    quantized = dc.quantize(image, 8)
    np.testing.assert_array_equal(quantized.image, image)
    assert quantized.palette.tolist() == [[0.5], [0.25]]
    assert quantized.segments.tolist() == [[0, 1, 0, 0]]


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (np.zeros((2, 2, 5)), r"not float64 of shape \(2, 2, 5\)"),
        (np.full((2, 2), np.nan), "NaN or inf"),
        (np.zeros((2, 2, 4), "u1"), "transparent"),
    ],
)
def test_quantize_invalid_image_raises(image, message):
    with pytest.raises(InputError, match=message):
        dc.quantize(image)


@pytest.mark.slow
def test_quantize_photograph_has_the_error_of_scikit_learn(public_data):
    path = public_data / "images/coffee.png"
    with Image.open(path) as image:
        pixels = np.asarray(image, float)
    reference = KMeans(12, random_state=0).fit(pixels.reshape(-1, 3))
    assert np.square(dc.quantize(path, 12).image - pixels).sum() < 1.005 * reference.inertia_
