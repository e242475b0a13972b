"""Makes a demonstration's mask from a user's box around some text."""

from collections.abc import Sequence

import cv2
import numpy as np

from context_jax.imaging.images import IGNORED, TEXT
from context_jax.inference.small import steering
from context_jax.inference.small.cells import Cells
from context_jax.inference.small.planes import Plane, Text
from context_jax.inference.small.programs import Programs
from context_jax.utils.errors import InputError

_STRAY = 0.4  # The share of the ink in a box that may be other text.
_UNLIKE = -0.5  # A logit. Text between this and 0 might be more of what is meant.


def label(programs: Programs, cells: Cells, text: Text, boxes: Sequence[Plane]) -> Plane:
    """The text in the boxes, and all that is like it: a watermark may be there many times."""
    # One by one, since many styles together would ask for all text.
    contexts = (steering.context_of([(cells, _main_style(cells, text, box))]) for box in boxes)
    likeliest = np.max([steering.votes(programs, x, cells, text) for x in contexts], axis=0)
    might, alike = (steering.where(likeliest > x, text.area) for x in (_UNLIKE, 0))
    labelled = text.strokes & (alike | (might & np.max(boxes, axis=0)))
    return np.where(labelled, np.uint8(TEXT), might & text.area & IGNORED)


def _main_style(cells: Cells, text: Text, box: Plane) -> steering.Shares:
    """Labels the most typical cells in the box, which may also catch a part of other text."""
    shares = steering.shares_of(cells, text.strokes, text.strokes & box, np.zeros_like(box))
    if not (weights := shares[:, 0]).any():
        left, top, width, height = cv2.boundingRect(box)
        edges = [left, top, left + width, top + height]
        raise InputError(f"The model sees no text in {edges}. Choose a clearer example.")
    likeness = cells.styles @ (weights @ cells.styles)
    least = np.quantile(likeness, _STRAY, method="inverted_cdf", weights=weights)
    return shares * (likeness >= least)[:, None]
