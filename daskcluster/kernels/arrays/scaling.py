"""Scale by a power of two, which is exact, so that squares neither overflow nor underflow."""

import numpy as np


def compute_scale_exponent(values: np.ndarray, target_exponent: int) -> int:
    """Return the e for which `abs(values).max() / 2**e` is just below `2**target_exponent`.

    Unless all values are 0, that quotient is at least half of `2**target_exponent`.
    """
    max_magnitude = max(values.max(), -values.min())
    _, exponent = np.frexp(max_magnitude)
    return int(exponent) - target_exponent
