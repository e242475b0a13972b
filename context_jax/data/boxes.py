"""Word boxes: reading a file of them, and laying them on the upright picture."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float
from PIL import Image

from context_jax.config import LabelFormat
from context_jax.data.records import File, Word
from context_jax.imaging import images
from context_jax.utils.errors import InputError

Points = Float[np.ndarray, "n 2"]

_EXAMPLE = '[{"points": [[10, 20], [90, 20], [90, 45], [10, 45]], "text": "EXIT", "ignore": false}]'
_SLACK = 2  # Pixels by which a box that was drawn to the picture's edge may pass it.


def read_boxes(file: File, stored: Image.Image, labels: LabelFormat) -> list[Word]:
    """The words of a box file, in upright pixels. `stored` is its image, as the file holds it."""
    words = _parse(file)
    if not words:
        return words
    if _are_on_stored_pixels(words, file.name, stored, labels):
        words = turn_upright(words, stored)
    size = np.array(_upright_size(stored))
    if max(np.abs(word.polygon).max() for word in words) <= 1 < size.max():
        raise InputError(f"{file.name} has no coordinate over 1. Give pixels, not fractions.")
    for number, word in enumerate(words, 1):
        low, high = np.min(word.polygon, 0), np.max(word.polygon, 0)
        if np.any([low > size, high < 0, low < -size, high > 2 * size]):
            raise InputError(
                f"Box {number} of {file.name} lies outside its image, which is {size[0]}x{size[1]} "
                "upright. Give the points in that image's pixels."
            )
    return words


def turn_upright(words: Sequence[Word], stored: Image.Image) -> list[Word]:
    """From the pixels of `stored` to those of the picture that viewers show."""
    turn = images.orientation(stored)
    if turn == 1:
        return list(words)
    flips = turn in (2, 3, 7, 8), turn in (3, 4, 6, 7)

    def move(points: Points) -> Points:
        points = np.where(flips, np.subtract(stored.size, 1) - points, points)
        points = points[:, ::-1] if turn >= 5 else points
        # A polygon starts at its word's top left, and that corner is now another.
        return np.roll(points, -points.sum(1).argmin(), 0)

    return [
        word._replace(polygon=move(np.reshape(word.polygon, (-1, 2))).tolist()) for word in words
    ]


def _parse(file: File) -> list[Word]:
    try:
        boxes = json.loads(file.content)
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"{file.name} is not JSON in UTF-8: {error}. An image without text needs []."
        ) from error
    if not isinstance(boxes, list):
        raise InputError(f"{file.name} must hold a list of boxes, such as {_EXAMPLE}.")
    words = []
    for number, box in enumerate(boxes, 1):
        if fault := _fault(box):
            raise InputError(f"Box {number} of {file.name} {fault}. A file looks like {_EXAMPLE}.")
        words.append(Word(box["points"], str(box.get("text") or ""), not box.get("ignore")))
    return words


def _fault(box: Any) -> str | None:
    def is_point(point: Any) -> bool:
        is_pair = isinstance(point, list) and len(point) == 2
        return is_pair and all(type(x) in (int, float) and abs(x) < 2**31 for x in point)  # Or NaN.

    points = box.get("points") if isinstance(box, dict) else None
    if not (isinstance(points, list) and len(points) >= 3 and all(map(is_point, points))):
        return 'needs "points": three or more pairs of numbers'
    if box.get("ignore") not in (True, False, None):  # The string "false" would count as true.
        return f'has "ignore": {json.dumps(box["ignore"])}, which must be true or false'
    return None


def _are_on_stored_pixels(
    words: Sequence[Word], name: str, stored: Image.Image, labels: LabelFormat
) -> bool:
    turn = images.orientation(stored)
    if turn == 1 or labels.orientation != "auto":
        return labels.orientation == "stored"
    reach = np.concatenate([word.polygon for word in words]).max(0) - _SLACK
    fits_stored, fits_upright = (
        all(reach <= size) for size in (stored.size, _upright_size(stored))
    )
    if fits_stored != fits_upright:
        return fits_stored
    raise InputError(
        f"The image of {name} has an EXIF orientation ({turn}), and the boxes do not show which "
        "way round they were drawn. Set --config.data.labels.orientation to stored (on the pixels "
        "as stored) or upright (on the picture as viewers show it)."
    )


def _upright_size(stored: Image.Image) -> tuple[int, int]:
    return stored.size[::-1] if images.orientation(stored) >= 5 else stored.size
