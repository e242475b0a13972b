"""The areas that a user gives: to erase, to keep, or to search. Each is a picture or some boxes."""

import functools
import json
import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from context_jax.data.masks import border_share, decode_region, hole
from context_jax.imaging import modes
from context_jax.inference.arguments import ImageLike, to_image
from context_jax.inference.small.planes import Plane, above
from context_jax.utils.errors import InputError
from context_jax.utils.files import read_bytes

AreaLike = ImageLike | Sequence[Sequence[float]]

_BLACK = 32  # Levels under this, in all three colours.
_MOST_GREYS = 128  # In a mask that is mostly neither black nor white.


def to_planes(
    image: Image.Image, region: AreaLike | None, keep: AreaLike | None, mask: AreaLike | None
) -> tuple[Plane | None, Plane | None, Plane | None]:
    """Each is 255 in its area, and has the size of the upright `image`."""
    inside, kept, painted = (
        None if item is None else to_plane(item, image, role)
        for item, role in ((region, "region"), (keep, "area to keep"), (mask, "mask"))
    )
    if inside is not None and not inside.any():
        name = _name(region, "region")
        raise InputError(f"{name} is empty. Paint it white where text may be erased.")
    if (
        painted is not None
        and all(x is None or x.all() for x in (painted, inside))
        and (kept is None or not kept.any())
    ):
        raise InputError(f"{_name(mask, 'mask')} is white all over. Nothing is left to fill from.")
    return inside, kept, painted


def _name(item: AreaLike | None, role: str) -> str:
    return f"The {role} {item if isinstance(item, str | os.PathLike) else 'given'}"


def to_plane(item: AreaLike, image: Image.Image, role: str) -> Plane:
    name = _name(item, role)
    if isinstance(item, list | tuple):
        return _from_boxes(item, image.size, name)
    if isinstance(item, str | os.PathLike) and Path(item).suffix.lower() == ".json":
        return _from_boxes(_read_json(Path(item).expanduser(), name), image.size, name)
    return _from_picture(to_image(item), image, name)  # type: ignore[arg-type]


def _read_json(path: Path, name: str) -> list[Any]:
    content = read_bytes(path)
    try:
        boxes = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{name} is not JSON: {error}.") from error
    if not isinstance(boxes, list):
        raise InputError(f"{name} must be a list of boxes: [[left, top, right, bottom], ...].")
    return boxes


def _from_boxes(entries: Sequence[Any], size: tuple[int, int], name: str) -> Plane:
    plane = np.zeros(size[::-1], np.uint8)
    for entry in entries:
        box: Any = entry.get("box", entry) if isinstance(entry, dict) else entry
        is_four = isinstance(box, list | tuple | np.ndarray) and len(box) == 4
        is_numbers = is_four and all(isinstance(x, int | float | np.number) for x in box)
        if not (
            is_numbers
            and -math.inf < box[0] < box[2] < math.inf
            and -math.inf < box[1] < box[3] < math.inf
        ):
            raise InputError(
                f"{name} has {box!r:.80} for a box. Give a list of boxes, each of four numbers: "
                "[[left, top, right, bottom], ...]."
            )
        if max(box) <= 1 and any(x % 1 for x in box):
            raise InputError(f"{name} has the box {list(box)}. Give pixels, not shares of a side.")
        left, top = (max(math.floor(x), 0) for x in box[:2])
        right, bottom = (max(math.ceil(x), 0) for x in box[2:])
        if not (inside := plane[top:bottom, left:right]).size:
            raise InputError(
                f"{name} has the box {list(box)}, which is outside its {size[0]}x{size[1]} image."
            )
        inside[:] = 255
    return plane


def _from_picture(picture: Image.Image, image: Image.Image, name: str) -> Plane:
    (width, height), size = picture.size, image.size
    # Whichever is the smaller may have had each side rounded.
    if abs(width * size[1] - height * size[0]) > max(width + height, sum(size)):
        raise InputError(
            f"{name} is {width}x{height} but its image, upright, is {size[0]}x{size[1]}. "
            "It must have the same proportions."
        )
    rubbed_out = None
    if picture.has_transparency_data and _alpha(picture).getextrema() != (255, 255):
        rubbed_out = hole(picture, modes.to_rgb(image).resize(picture.size))
        alpha = np.asarray(_alpha(picture))
        is_painted = alpha > alpha.max() // 2
        # On a black sheet with holes, only the light paint counts.
        paint = _lightest(modes.with_alpha(picture)) * is_painted
        is_sheet = border_share(is_painted) > 0.5
        picture = Image.fromarray(paint if is_sheet else is_painted * np.uint8(255))
    elif picture.mode not in ("1", "F") and not picture.mode.startswith("I"):
        # On black, paint of any colour counts, though red and blue are dark as greys.
        if picture.mode != "L" and (paint := _lightest(picture.convert("RGB"))).min() < _BLACK:
            picture = Image.fromarray(paint)
        counts = np.array(picture.convert("L").histogram())
        if 2 * counts[_BLACK:-_BLACK].sum() > counts.sum() and (counts > 0).sum() > _MOST_GREYS:
            raise InputError(f"{name} looks like a photograph. Paint its area white, on black.")
    plane = np.asarray(rubbed_out or decode_region(picture))
    if picture.size == size:
        return plane
    # A thin stroke must not be lost.
    return above(np.asarray(Image.fromarray(plane).resize(size, Image.Resampling.BOX)), 0)


def _alpha(picture: Image.Image) -> Image.Image:
    return modes.with_alpha(picture).getchannel("A")


def _lightest(colors: Image.Image) -> Plane:
    return functools.reduce(np.maximum, map(np.asarray, colors.split()[:3]))
