"""Contact sheets: rows of thumbnails for a person to look over."""

from collections.abc import Sequence
from typing import Any

from PIL import Image, ImageDraw

from context_jax.imaging import images, modes
from context_jax.utils.files import write_file

_SIDE, _GAP, _CAPTION = 256, 4, 16


def row(pictures: Sequence[Image.Image | None], caption: str = "") -> Image.Image:
    """The pictures that are there, side by side, under a caption."""
    shown = [_thumbnail(picture) for picture in pictures if picture]
    height = _CAPTION + max(thumbnail.height for thumbnail in shown) + _GAP
    strip = Image.new("RGB", (len(shown) * (_SIDE + _GAP), height), "white")
    ImageDraw.Draw(strip).text((_GAP, 2), caption, "black")
    for index, thumbnail in enumerate(shown):
        strip.paste(thumbnail, (index * (_SIDE + _GAP) + _GAP // 2, _CAPTION))
    return strip


def stack(rows: Sequence[Image.Image]) -> Image.Image:
    sheet = Image.new("RGB", (max(r.width for r in rows), sum(r.height for r in rows)), "white")
    top = 0
    for strip in rows:
        sheet.paste(strip, (0, top))
        top += strip.height
    return sheet


def write(path: Any, rows: Sequence[Image.Image]) -> None:
    write_file(path, images.encode(stack(rows), "PNG"))


def _thumbnail(picture: Image.Image) -> Image.Image:
    size = [max(round(side * _SIDE / max(picture.size)), 1) for side in picture.size]
    return modes.to_rgb(picture).resize(size, reducing_gap=2)
