"""The paper's marks (appendix B.4), which pick out the words that are to go."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw

MARKS = ("stroke", "box", "circle")
COLORS = {"red": (255, 0, 0), "green": (0, 255, 0), "blue": (0, 0, 255)}

Polygon = Sequence[Sequence[float]]  # Its corners, as (x, y).


def line_width(size: tuple[int, int]) -> int:
    return max(round(min(size) / 150), 2)


def outline(
    size: tuple[int, int], words: Sequence[Polygon], mark: str, filled: bool = False, width: int = 0
) -> Image.Image:
    """Where the ink of a "box" or a "circle" around each word falls; or all that it encloses."""
    ink, width = Image.new("L", size), width or line_width(size)
    draw = ImageDraw.Draw(ink)
    for word in words:
        corners = np.array(word, float)
        if mark == "box":
            if filled:
                draw.polygon(corners.ravel().tolist(), 255)
            draw.line(np.vstack([corners, corners[:2]]).ravel().tolist(), 255, width, joint="curve")
        else:
            centre = (corners.min(axis=0) + corners.max(axis=0)) / 2
            radius = np.linalg.norm(corners - centre, axis=1).max()
            draw.circle(
                centre.tolist(), radius + width, 255 if filled else None, outline=255, width=width
            )
    return ink


def corners(box: tuple[float, float, float, float]) -> Polygon:
    left, top, right, bottom = box
    return [(left, top), (right, top), (right, bottom), (left, bottom)]


def paint(image: Image.Image, ink: Image.Image, color: str) -> Image.Image:
    return Image.composite(Image.new("RGB", image.size, COLORS[color]), image, ink)
