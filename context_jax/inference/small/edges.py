"""Moves the edges of strokes onto the picture's own.

The network is sure where letters are, and less so of each pixel at their edges. Colour tells:
there, a pixel is more like either the ink nearby or the ground around it.
"""

import cv2
import numpy as np
from jaxtyping import Float

from context_jax.inference.small.planes import Pixels, Plane, above, grown
from context_jax.inference.small.windows import boxes

_SIDE, _MARGIN = 1024, 40  # Of the parts that are worked on, which bounds the memory.
_CELL, _SPREAD = 8, 1.5  # Colours are pooled in cells, and blurred over this many of those.
_GROUND = 1  # Pixels around the strokes. An outline is ground.
_LEAST = 25  # A chance, below which no colour makes a stroke.
_GAIN, _BIAS = 4, 0.3  # In logits: from the ground's colour to the ink's, and halfway between.
_NOISE = 300  # A squared distance, below which two colours tell little.


def snapped(chances: Plane, pixels: Pixels, threshold: float) -> Plane:
    """The mask of the strokes."""
    mask, least = np.zeros_like(chances), min(_LEAST, 255 * threshold / 2)
    for window in boxes(above(chances, least), _SIDE, _MARGIN):
        own = _snapped(chances[window.seen], pixels[window.seen], threshold, least)
        mask[window.owned] = window.own(own)
    return mask


def _snapped(chances: Plane, pixels: Pixels, threshold: float, least: float) -> Plane:
    is_near = (grown(above(chances, 127), _GROUND) | above(chances, least)) > 0
    y, x = np.divmod(np.flatnonzero(is_near), chances.shape[1])
    grid = tuple(extent // _CELL + 1 for extent in chances.shape)
    cells = y // _CELL * grid[1] + x // _CELL
    chance, colors = chances[is_near] / np.float32(255), pixels[y, x].T.astype(np.float32)

    def local_color(weights: Float[np.ndarray, " n"]) -> Float[np.ndarray, "3 n"]:
        sums = [np.bincount(cells, x, np.prod(grid)) for x in (weights, *(weights * colors))]
        near = np.stack([cv2.GaussianBlur(x.reshape(grid), (0, 0), _SPREAD).ravel() for x in sums])
        return (near[1:] / (near[0] + 1e-9)).astype(np.float32).take(cells, axis=1)

    ink, ground = local_color(chance**4), local_color((1 - chance) ** 3)
    step = ink - ground
    likeness = ((colors - (ink + ground) / 2) * step).sum(axis=0) / ((step**2).sum(axis=0) + _NOISE)
    odds = np.exp(_GAIN * likeness.clip(-0.5, 0.5) + _BIAS)
    mask = np.zeros_like(chances)
    mask[is_near] = 255 * (odds * chance * (1 - threshold) > (1 - chance) * threshold)
    return mask
