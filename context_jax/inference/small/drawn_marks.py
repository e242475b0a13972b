"""Finds the paper's marks where they are drawn on a picture. The small network needs only that."""

from typing import NamedTuple

import cv2
import numpy as np

from context_jax.imaging.marks import COLORS
from context_jax.inference.small.planes import Pixels, Plane, grown

_NEAR = 70  # Levels from the pure colour, in each channel. It admits the reds of paint programs.
_LEAD = 70  # Of the colour's channel over the others, in a line that JPEG has dulled.
_MOST_INK = 0.3  # Of what an outline encloses. A coloured board or a letter has more.
_LEAST_SIDE = 12
_BLEED = 2


class Marks(NamedTuple):
    ink: Plane
    meant: Plane


def find(pixels: Pixels, name: str) -> Marks:
    """`name` is such as "red_box"."""
    color, kind = name.split("_")
    own = np.argmax(pure := np.array(COLORS[color]))
    if kind == "stroke":
        ink = cv2.inRange(pixels, pure - _NEAR, pure + _NEAR)
        return Marks(grown(ink, _BLEED), grown(ink, 4 * _BLEED))
    others = np.maximum(pixels[..., own - 1], pixels[..., own - 2])
    colored = cv2.inRange(cv2.subtract(pixels[..., own], others), np.array(_LEAD), np.array(255))
    count, patches, facts, _ = cv2.connectedComponentsWithStats(colored)
    ink, meant = np.zeros((2, *colored.shape), np.uint8)
    for patch in range(1, count):
        left, top, width, height, size = facts[patch]
        if min(width, height) >= _LEAST_SIDE:
            box = np.s_[top : top + height, left : left + width]
            line = (patches[box] == patch) * np.uint8(255)
            hull = cv2.convexHull(cv2.findNonZero(line))
            # Most of the way round, as a hand draws it.
            rim = cv2.polylines(np.zeros_like(line), [hull], True, (255,))
            is_closed = cv2.countNonZero(rim & grown(line, _BLEED)) > 0.85 * cv2.countNonZero(rim)
            if is_closed and size < _MOST_INK * cv2.contourArea(hull):
                ink[box] |= line
                meant[box] |= cv2.fillConvexPoly(rim, hull, (255,))
    return Marks(grown(ink, _BLEED), grown(meant, _BLEED))
