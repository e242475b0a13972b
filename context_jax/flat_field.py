"""Evens out a page, so that its paper is one grey and its darkest ink another.

A tile shows little of its page. After this, its levels alone tell faint ink on a faint page from
ink that shows through from the back of a bold one.
"""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float
from PIL import Image, ImageChops, ImageFilter
from scipy import ndimage

from context_jax.images import LUMA, Triplet

_PAPER, _INK = 200, 40
_INK_SHARE = 0.01  # Of a page, at least. The next darkest pixel is taken as the ink's level.
_LEAST_CONTRAST = 0.2  # So that the grain of a blank page does not become ink.
_VEIL = 16  # Added to all levels, so that the noise of a black margin does not either.
_LEVELS = np.arange(256.0)


class FlatField(NamedTuple):
    """Divides a picture by its paper, and stretches what is left."""

    paper: Image.Image  # The lightest that each place is, once all that is narrow is gone.
    tint: Float[np.ndarray, " 3"]  # The page's median share of that.
    gain: float

    @classmethod
    def measure(cls, page: Image.Image, widest: int) -> Self:
        """Whatever is dark and under `widest` pixels across may be ink. The rest is paper."""
        # Without light specks, but with its dark edges where they were.
        smooth = ImageChops.darker(page, page.filter(ImageFilter.BoxBlur(1))).split()
        paper = Image.merge("RGB", [_close(band, widest) for band in smooth])
        sample = [min(side, 512) for side in page.size]
        seen, lit = (np.asarray(x.resize(sample, Image.Resampling.NEAREST)) for x in (page, paper))
        shares = (seen + float(_VEIL)) / (lit + float(_VEIL))
        tint = np.median(shares, axis=(0, 1))
        contrast = 1 - np.quantile(shares / tint @ LUMA, _INK_SHARE)
        return cls(paper, tint, (_PAPER - _INK) / max(float(contrast), _LEAST_CONTRAST))

    def apply(self, picture: Image.Image) -> Image.Image:
        return self._map(picture, lambda x, lit: _PAPER + ((x + _VEIL) / lit - 1) * self.gain)

    def undo(self, picture: Image.Image) -> Image.Image:
        return self._map(picture, lambda x, lit: ((x - _PAPER) / self.gain + 1) * lit - _VEIL)

    def _map(
        self, picture: Image.Image, curve: Callable[[np.ndarray, np.ndarray], np.ndarray]
    ) -> Image.Image:
        """Through a table of every level on every paper, as a page in floats is too large."""
        papers, bands = self.paper.resize(picture.size, Image.Resampling.BILINEAR).split(), []
        for band, paper, tint in zip(picture.split(), papers, self.tint, strict=True):
            table = curve(_LEVELS, (_LEVELS[:, None] + _VEIL) * tint).round().clip(0, 255)
            bands.append(table.astype(np.uint8)[np.asarray(paper), np.asarray(band)])
        return Image.merge("RGB", [Image.fromarray(band) for band in bands])


def _close(band: Image.Image, width: int) -> Image.Image:
    """Padded, so that a margin at the edge counts as wide, however little of it was scanned."""
    reach = width // 2 + 1
    closed = ndimage.grey_closing(np.pad(np.asarray(band), reach, "edge"), width, mode="nearest")
    return Image.fromarray(closed[reach:-reach, reach:-reach])


def flatten(page: Triplet, widest: int) -> tuple[Triplet, FlatField | None]:
    """With the way back. A `widest` of 0 leaves the page as it is."""
    if not widest:
        return page, None
    field = FlatField.measure(page.image, widest)
    erased = page.erased and field.apply(page.erased)
    return Triplet(field.apply(page.image), erased, page.mask), field
