"""Makes a demonstration's mask from a user's box around some text."""

from collections.abc import Sequence

import cv2
import numpy as np

from context_jax.imaging.images import IGNORED, TEXT
from context_jax.inference.small import steering
from context_jax.inference.small.cells import Cells
from context_jax.inference.small.planes import Plane, Text, grown, patches_of
from context_jax.inference.small.programs import Programs
from context_jax.utils.errors import InputError

_UNLIKE = -1.0  # A logit. Text between this and 0 might be more of what is meant.


def label(programs: Programs, cells: Cells, text: Text, boxes: Sequence[Plane]) -> Plane:
    """The text in the boxes, and all that is like it: a watermark may be there many times."""
    nothing, votes = np.zeros_like(text.strokes), []
    meant = [_meant(text.strokes, box) for box in boxes]
    # One by one, since many styles together would ask for all text.
    for inside, own in zip(boxes, meant, strict=True):
        shares = steering.shares_of(cells, text.strokes, own, nothing)
        if not shares.any():
            left, top, width, height = cv2.boundingRect(inside)
            box = [left, top, left + width, top + height]
            raise InputError(f"The model sees no text in {box}. Choose a clearer example.")
        votes.append(steering.votes(programs, steering.context_of([(cells, shares)]), cells, text))
    likeliest = np.max(votes, axis=0)
    mask = steering.where(likeliest > _UNLIKE, nothing) & text.area & IGNORED
    alike = steering.where(likeliest > 0, nothing) & text.strokes
    return np.where(np.any([alike, *meant], axis=0), np.uint8(TEXT), mask)


def _meant(strokes: Plane, pointed: Plane) -> Plane:
    """Whole letters, since a brush seldom covers them; but not all of a border that it grazes."""
    _, _, width, height = cv2.boundingRect(pointed)
    return patches_of(strokes, pointed) & grown(pointed, min(width, height, 64))
