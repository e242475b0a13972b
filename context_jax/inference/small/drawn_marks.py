"""Finds the paper's marks where they are drawn on a picture. The small network needs only that."""

from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np

from context_jax.imaging.marks import COLORS
from context_jax.inference.small.planes import Pixels, Plane, grown

_NEAR = 70  # Levels from the pure colour, in each channel. It admits the reds of paint programs.
_LEAD = 70  # Of the colour's channel over the others, in a line that JPEG has dulled.
_LEAST_SIDE = 10
_BLEED = 2


class Marks(NamedTuple):
    ink: Plane
    meant: Plane


def find(pixels: Pixels, strokes: Plane, name: str) -> Marks:
    """`name` is such as "red_box"."""
    color, kind = name.split("_")
    own = np.argmax(levels := np.array(COLORS[color]))
    pure = cv2.inRange(pixels, levels - _NEAR, levels + _NEAR)
    if kind == "stroke":
        return Marks(grown(pure, _BLEED), grown(pure, 4 * _BLEED))
    others = np.maximum(pixels[..., own - 1], pixels[..., own - 2])
    dulled = cv2.inRange(cv2.subtract(pixels[..., own], others), np.array(_LEAD), np.array(255))
    ink, meant = np.zeros((2, *pure.shape), np.uint8)
    for colored in (pure, dulled):  # On a ground of a like hue, only the pure colour stands out.
        for box, line, inside in _outlines(colored):
            if (strokes[box] & inside & ~grown(line, _BLEED)).any():
                ink[box] |= line
                meant[box] |= line | inside
    return Marks(grown(ink, _BLEED), grown(meant, _BLEED))


def _outlines(colored: Plane) -> Iterator[tuple[tuple[slice, slice], Plane, Plane]]:
    """For each hole with a thin line around it: a box, and in that the line and the hole."""
    closed = ~grown(~grown(colored, _BLEED), _BLEED)
    contours, tree = cv2.findContours(closed, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    for contour, (*_, parent) in zip(contours, tree[0] if contours else (), strict=True):
        x, y, width, height = cv2.boundingRect(contour)
        if parent < 0 or min(width, height) < _LEAST_SIDE:
            continue
        thickest = 4 + min(width, height, 160) // 8
        left, top = (max(edge - 2 * thickest, 0) for edge in (x, y))
        box = np.s_[top : y + height + 2 * thickest, left : x + width + 2 * thickest]
        inside = np.zeros(closed[box].shape, np.uint8)
        cv2.fillPoly(inside, [contour - (left, top)], (255,))
        near = grown(inside, thickest)
        beyond = grown(near, 1) & ~near
        # Or else it is a light letter on a coloured board.
        if cv2.countNonZero(beyond & closed[box]) <= cv2.countNonZero(beyond) / 2:
            yield box, closed[box] & near & (~inside | grown(~inside, 1)), inside
