"""Pictures and masks as arrays of bytes, which OpenCV works on quickly and in little memory."""

from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Float, UInt8

Pixels = UInt8[np.ndarray, "h w 3"]
Plane = UInt8[np.ndarray, "h w"]  # A chance out of 255; or a mask, of 0 and 255.


class Text(NamedTuple):
    """Either chances or masks. They are kept apart, since OpenCV is slow with two channels."""

    strokes: Plane
    area: Plane  # It holds the strokes.

    def resized(self, size: tuple[int, ...]) -> "Text":
        return Text._make(resized(plane, size) for plane in self)


def above(plane: Plane, level: float) -> Plane:
    return cv2.threshold(plane, level, 255, cv2.THRESH_BINARY)[1]


def grown(plane: Plane, reach: int) -> Plane:
    return cv2.dilate(plane, np.ones((2 * reach + 1,) * 2, np.uint8))


def resized(
    array: UInt8[np.ndarray, "h w *c"], size: tuple[int, ...]
) -> UInt8[np.ndarray, "y x *c"]:
    """To a width and a height."""
    is_shrunk = size[0] < array.shape[1] or size[1] < array.shape[0]
    return cv2.resize(array, size, interpolation=cv2.INTER_AREA if is_shrunk else cv2.INTER_LINEAR)


def blend(
    first: UInt8[np.ndarray, "h w *c"],
    second: UInt8[np.ndarray, "h w *c"],
    share: Float[np.ndarray, "h w"],
) -> UInt8[np.ndarray, "h w *c"]:
    """`share` is the second's."""
    return cv2.blendLinear(first, second, 1 - share, share)
