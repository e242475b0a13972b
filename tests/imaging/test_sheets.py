"""Contact sheets."""

import numpy as np
from PIL import Image

from context_jax.imaging import sheets


def test_rows_of_any_shape_are_whole_and_close_together():
    wide, tall = Image.new("RGB", (1024, 128), "red"), Image.new("RGB", (10, 40), "blue")
    sheet = np.asarray(sheets.stack([sheets.row([wide, None, wide]), sheets.row([tall])]))
    red, blue = ((sheet == color).all(axis=-1) for color in ([255, 0, 0], [0, 0, 255]))
    assert (red.sum(), blue.sum()) == (2 * 256 * 32, 64 * 256)
    assert 0 < np.argwhere(blue)[0, 0] - np.argwhere(red)[-1, 0] < 32
