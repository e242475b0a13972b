"""Contact sheets: rows of thumbnails for a person to look over."""

from collections.abc import Sequence
from typing import Any

from PIL import Image, ImageDraw

from context_jax import images, modes
from context_jax.files import write_file

_SIDE, _GAP, _CAPTION = 256, 4, 16


def row(pictures: Sequence[Image.Image | None], caption: str = "") -> Image.Image:
    """The pictures that are there, side by side, under a caption."""
    shown = [picture for picture in pictures if picture]
    strip = Image.new("RGB", (len(shown) * (_SIDE + _GAP), _CAPTION + _SIDE + _GAP), "white")
    ImageDraw.Draw(strip).text((_GAP, 2), caption, "black")
    for index, picture in enumerate(shown):
        size = [max(round(side * _SIDE / max(picture.size)), 1) for side in picture.size]
        thumbnail = modes.to_rgb(picture).resize(size, reducing_gap=2)
        strip.paste(thumbnail, (index * (_SIDE + _GAP) + _GAP // 2, _CAPTION))
    return strip


def stack(rows: Sequence[Image.Image]) -> Image.Image:
    sheet = Image.new("RGB", (max(r.width for r in rows), sum(r.height for r in rows)), "white")
    for index, strip in enumerate(rows):
        sheet.paste(strip, (0, index * strip.height))
    return sheet


def write(path: Any, rows: Sequence[Image.Image]) -> None:
    write_file(path, images.encode(stack(rows), "PNG"))
