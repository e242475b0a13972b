"""Evens out a page, so that its paper is one grey and its darkest ink another.

A tile shows little of its page. After this, its levels alone tell faint ink on a faint page from
ink that shows through from the back of a bold one.
"""

import math
from typing import NamedTuple, Self

import numpy as np
import scipy
from jaxtyping import Float
from PIL import Image, ImageChops, ImageFilter

from context_jax.config import ModelConfig
from context_jax.imaging.images import LUMA, Triplet, resize

_PAPER, _INK = 200, 40
_LEAST_CONTRAST = 0.2  # So that the grain of a blank page does not become ink.
_DIMMEST_PAPER = 96  # Nor the noise of a scan that is black all over.
_VEIL = 16  # Added to all levels: a scan's black is no true zero.
_LEVELS = np.arange(256.0) + _VEIL


class FlatField(NamedTuple):
    """Divides a picture by its paper, and stretches what is left."""

    paper: Image.Image  # The lightest that each place is, once all that is narrow is gone.
    tint: Float[np.ndarray, " 3"]  # The page's median share of that.
    dimmest: float  # Darker paper is a margin, whose noise must not be amplified.
    gain: float

    @classmethod
    def measure(cls, page: Image.Image, widest: int) -> Self:
        """Whatever is dark and under `widest` pixels across may be ink. The rest is paper."""
        # Without light specks, but with its dark edges where they were.
        smooth = ImageChops.darker(page, page.filter(ImageFilter.BoxBlur(1))).split()
        paper = Image.merge("RGB", [_close(band, widest) for band in smooth])
        seen, lit = _sample(page), _sample(paper)
        dimmest = float(np.quantile(lit @ LUMA, 0.99)) / 2
        is_page, dimmest = lit @ LUMA >= dimmest, max(dimmest, _DIMMEST_PAPER)
        tint = np.median((seen / lit)[is_page], axis=0)
        darkness = (lit * tint - seen) / np.maximum(lit * tint, dimmest) @ LUMA
        # A frame or the edge of a book may be far darker than the writing.
        darkness = (darkness - _straight_lines(darkness, page.size, 2 * widest))[is_page]
        # The ink's level: that of the darkest hundredth, or of less on a page with little on it.
        inked = min(0.01, np.mean(darkness > _LEAST_CONTRAST / 2) / 8)
        contrast = max(float(np.quantile(darkness, 1 - inked)), _LEAST_CONTRAST)
        return cls(paper, tint, dimmest, (_PAPER - _INK) / contrast)

    def apply(self, picture: Image.Image) -> Image.Image:
        lit, slope = self._curves()
        return self._look_up(picture, _PAPER + (_LEVELS - lit) * slope)

    def undo(self, picture: Image.Image) -> Image.Image:
        lit, slope = self._curves()
        return self._look_up(picture, (np.arange(256) - _PAPER) / slope + lit - _VEIL)

    def _curves(self) -> tuple[Float[np.ndarray, "3 256 1"], Float[np.ndarray, "3 256 1"]]:
        """For each channel and each level of `paper`: what becomes `_PAPER`, and the slope."""
        lit = np.outer(self.tint, _LEVELS)[..., None]
        return lit, self.gain / np.maximum(lit, self.dimmest)

    def _look_up(self, picture: Image.Image, tables: Float[np.ndarray, "3 256 256"]) -> Image.Image:
        """Every level on every paper has an entry, since a page in floats is too large."""
        papers = self.paper.resize(picture.size, Image.Resampling.BILINEAR).split()
        parts = zip(tables.round().clip(0, 255).astype("u1"), papers, picture.split(), strict=True)
        bands = (table[np.asarray(paper), np.asarray(band)] for table, paper, band in parts)
        return Image.merge("RGB", [Image.fromarray(band) for band in bands])


def as_seen(
    page: Triplet, cfg: ModelConfig, canvas: tuple[int, int] | None = None
) -> tuple[Triplet, FlatField | None]:
    """A page as the model of `cfg` reads it, and the way back if it was evened out.

    `canvas` is its size in panel pixels. Without one it keeps its size, for training to crop.
    """
    if canvas:
        return even_out(resize(page, canvas), cfg.flat_field)
    return even_out(page, math.ceil(cfg.flat_field / (cfg.pixel_scale or 1)))


def even_out(page: Triplet, widest: int) -> tuple[Triplet, FlatField | None]:
    """With the way back. A `widest` of 0 leaves the page as it is."""
    if not widest:
        return page, None
    field = FlatField.measure(page.image, widest)
    erased = page.erased and field.apply(page.erased)
    return Triplet(field.apply(page.image), erased, page.mask), field


def _close(band: Image.Image, width: int) -> Image.Image:
    """Padded, so that a margin at the edge counts as wide, however little of it was scanned."""
    reach = width // 2 + 1
    closed = scipy.ndimage.grey_closing(
        np.pad(np.asarray(band), reach, "edge"), width, mode="nearest"
    )
    return Image.fromarray(closed[reach:-reach, reach:-reach])


def _straight_lines(
    darkness: Float[np.ndarray, "h w"], page: tuple[int, int], least: int
) -> Float[np.ndarray, "h w"]:
    """What runs down or across a page of that size for at least `least` of its pixels."""
    down, across = np.ceil(np.divide(darkness.shape, page[::-1]) * least).astype(int) + 1
    runs = [scipy.ndimage.grey_opening(darkness, size) for size in ((down, 1), (1, across))]
    return np.maximum(*runs).clip(0)


def _sample(picture: Image.Image) -> Float[np.ndarray, "h w 3"]:
    size = [min(side, 512) for side in picture.size]
    return _LEVELS[np.asarray(picture.resize(size, Image.Resampling.NEAREST))]
