"""Reads demonstrations into a context, and says by it which of a picture's text goes."""

from collections.abc import Sequence

import cv2
import numpy as np
from jaxtyping import Float

from context_jax.imaging import images
from context_jax.imaging.images import BACKGROUND, TEXT, Triplet
from context_jax.inference.small.cells import Cells, on_grid
from context_jax.inference.small.planes import Plane, Text, above, grown, resized
from context_jax.inference.small.programs import Programs
from context_jax.model.small.looks import Context

Shares = Float[np.ndarray, "n 2"]  # As in `Context`.

_KEYS = 512  # For each label.
_MARGIN = 4  # A label a little thinner than the strokes does not mean that their edges stay.
_CHANGE = 2, 25  # Levels: the least and the most that it takes to be a label.
_SUREST = 4  # A logit. No one cell may outvote its word.
_BY_SIZE = 1.5  # A finer scale has four times the cells, and must not drown the others.
_BIAS = 0.5  # On real pictures, an overlay is left more often than a sign is taken.
_WHOLE = 0.15  # The say of a whole patch, which may be several kinds of text that touch.
_NEAR = 4  # Points of the grid.


def labels_of(shown: Triplet) -> tuple[Plane, Plane]:
    """Where text is labelled, and where it is not. Pixels that a mask leaves open are neither."""
    image, erased, mask = images.resize(shown, shown.image.size)
    if mask:
        is_text, is_ground = np.asarray(mask) == TEXT, np.asarray(mask) == BACKGROUND
    else:
        # A watermark may be far fainter than what `images.differs` asks for.
        change = cv2.blur(cv2.absdiff(*map(np.asarray, (image, erased))).max(axis=-1), (2, 2))
        is_ground = ~(is_text := change > np.clip(change.max() / 3, *_CHANGE))
    return is_text * np.uint8(255), is_ground * np.uint8(255)


def shares_of(cells: Cells, strokes: Plane, labelled: Plane, unlabelled: Plane) -> Shares:
    """A label may be a box, or on text that `strokes` lacks. A cell with both has neither."""
    goes, stays = cells.ink_in(labelled), cells.ink_in(strokes & ~grown(~unlabelled, _MARGIN))
    shares = np.column_stack([goes * (goes > 4 * stays), stays * (stays > 4 * goes)])
    return shares * cells.sides[:, None] ** _BY_SIZE


def context_of(parts: Sequence[tuple[Cells, Shares]]) -> Context:
    """Of one shape, whatever the number of cells. Each demonstration weighs the same."""
    styles = Cells.joined([cells for cells, _ in parts]).styles
    weights = np.concatenate([x / (x.sum(axis=0) + 1e-9) for _, x in parts]).cumsum(axis=0)
    if not weights[:, 0].any():  # With its label lost, it would seem to ask for all other text.
        return Context(np.zeros((2 * _KEYS, 1)), np.zeros((2 * _KEYS, 2)))
    chosen = [np.searchsorted(x, (np.arange(_KEYS) + 0.5) / _KEYS * x[-1]) for x in weights.T]
    shares = np.diag(weights[-1] > 0).repeat(_KEYS, axis=0).astype(np.float32)
    return Context(styles[np.concatenate(chosen)], shares)


def votes(
    programs: Programs, context: Context, cells: Cells, text: Text
) -> Float[np.ndarray, "rows cols"]:
    """On the cells' grid, the logit that the text there goes."""
    area, weights = above(on_grid(text.area), 0), cells.ink_in(text.strokes)
    cells, weights = cells.where(weights > 0), weights[weights > 0]
    if not (len(weights) and np.any(context.shares)):
        return np.full(area.shape, -_SUREST, np.float32)
    logits = programs.steer(cells.styles, context).clip(-_SUREST, _SUREST) + _BIAS
    sums = [cells.spread(x, area.shape) for x in (weights * logits, weights)]
    near, weight_near = (cv2.GaussianBlur(x, (0, 0), _NEAR) for x in sums)
    patches = np.asarray(cv2.connectedComponents(grown(area, 1))[1], np.int32)
    whole, weight = (np.bincount(patches.ravel(), x.ravel()) for x in sums)
    means = (whole / (weight + 1e-3)).astype(np.float32)
    return np.where(
        patches > 0, (1 - _WHOLE) * near / (weight_near + 1e-3) + _WHOLE * means[patches], -_SUREST
    )


def where(is_chosen: np.ndarray, like: Plane) -> Plane:
    """From the cells' grid to the size of `like`."""
    return above(resized(is_chosen * np.uint8(255), like.shape[::-1]), 127)
