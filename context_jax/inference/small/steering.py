"""Reads demonstrations of any size and number into one context of a fixed shape."""

from collections.abc import Sequence

import numpy as np

from context_jax.imaging import images
from context_jax.imaging.images import BACKGROUND, Triplet
from context_jax.inference.small.planes import Plane, above, resized
from context_jax.inference.small.programs import Programs
from context_jax.inference.small.scales import pyramid
from context_jax.inference.small.windows import cover
from context_jax.model.small.context import Context

_CELLS = 1024


def read(programs: Programs, demonstrations: Sequence[Triplet]) -> Context | None:
    """None if they leave no text unlabelled, and so ask for all of it."""
    parts: list[Context] = []
    for shown in demonstrations:
        labelled = _labelled(shown)
        for pixels in pyramid(np.asarray(shown.image)):
            labelled = above(resized(labelled, pixels.shape[1::-1]), 0)
            windows = cover(np.ones_like(labelled), programs.side, margin=0)
            parts += programs.read([(x.cut(pixels), x.cut(labelled)) for x in windows])
    if not any(part.shares[:, 1].any() for part in parts):
        return None
    styles, shares = (np.concatenate(x) for x in zip(*parts, strict=True))
    with_text = np.flatnonzero(shares.any(axis=1))
    # Evenly spread, and weighted so that the votes add up to what they would have.
    chosen = with_text[np.arange(_CELLS) * len(with_text) // _CELLS]
    shares = shares * (len(with_text) / _CELLS)
    return Context._make(x[None, chosen] for x in (styles, shares))


def _labelled(shown: Triplet) -> Plane:
    """Pixels that a mask leaves open count as labelled: nothing says that they are to stay."""
    image, erased, mask = images.resize(shown, shown.image.size)
    is_text = (
        np.asarray(mask) != BACKGROUND
        if mask
        else images.differs(*map(np.asarray, (image, erased)))
    )
    return is_text * np.uint8(255)
