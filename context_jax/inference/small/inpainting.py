"""Fills a hole of any size and shape, at the picture's full resolution."""

import cv2
import numpy as np
from jaxtyping import UInt8, UInt16

from context_jax.inference.small.planes import Pixels, Plane, above, blend, grown
from context_jax.inference.small.programs import Programs
from context_jax.inference.small.windows import cover

SIDE, _MARGIN = 192, 24
# The network paints only so far into a hole. Around this depth, a fill at half the size takes over.
_DEPTH = 16
_NEAR, _RINGING = (13, 13), 200  # Pixels; and a variance, summed over the colours.


def inpaint(programs: Programs, pixels: Pixels, hole: Plane, wanted: Plane) -> Pixels:
    """The result does not depend on the pixels in `hole`. It is painted at least where `wanted`."""
    filled = cv2.copyTo(pixels, ~hole)
    depth = cv2.blur(~grown(~hole, _DEPTH), (_DEPTH + 1,) * 2) & wanted
    is_deep = depth.any() and max(hole.shape) > _DEPTH
    windows = cover(hole & wanted & ~above(depth, 254) if is_deep else hole & wanted, SIDE, _MARGIN)
    answers = programs.fill(_calmed(window.cut(pixels), window.cut(hole)) for window in windows)
    for window, answer in zip(windows, answers, strict=True):
        np.copyto(filled[window.owned], window.own(answer), where=hole[window.owned][..., None] > 0)
    if not is_deep:
        return filled
    # At half the size, each pixel is the mean of those of its four that are outside the hole.
    known = _sums_of_four(~hole & 1)
    counts = known.clip(1)[..., None]
    means = ((_sums_of_four(cv2.copyTo(pixels, ~hole)) + counts // 2) // counts).astype(np.uint8)
    inside, near = known == 0, _sums_of_four(depth) > 0
    coarse = inpaint(programs, means, inside * np.uint8(255), grown(near * np.uint8(255), 1))
    coarse = cv2.resize(coarse, None, fx=2, fy=2)
    return blend(filled, coarse[: len(hole), : hole.shape[1]], depth * np.float32(1 / 255))


def _calmed(pixels: Pixels, hole: Plane) -> tuple[Pixels, Plane]:
    """Lee's filter, over what is outside the hole: it smooths faint noise and keeps edges.

    JPEG rings beyond the text's area, and the fill would draw that across the hole as streaks.
    """
    known, weight = cv2.copyTo(pixels, ~hole), cv2.blur((hole == 0) * np.float32(1), _NEAR) + 1e-6
    mean, square = (
        box(known, cv2.CV_32F, _NEAR) / weight[..., None]
        for box in (cv2.boxFilter, cv2.sqrBoxFilter)
    )
    variance = ((square - mean**2) @ np.ones(3, np.float32)).clip(0)
    return blend(cv2.convertScaleAbs(mean), known, variance / (variance + _RINGING)), hole


def _sums_of_four(array: UInt8[np.ndarray, "h w *c"]) -> UInt16[np.ndarray, "y x *c"]:
    height, width = array.shape[:2]
    even = cv2.copyMakeBorder(array, 0, height % 2, 0, width % 2, cv2.BORDER_REPLICATE)
    rows = np.add(even[::2], even[1::2], dtype=np.uint16)
    return rows[:, ::2] + rows[:, 1::2]
