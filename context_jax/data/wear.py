"""What age and scanners do to a page. None of it is text, however dark it is."""

import functools
from collections.abc import Callable

import numpy as np
from jaxtyping import Float
from PIL import Image, ImageFilter

from context_jax.config import AugmentConfig
from context_jax.imaging.images import Triplet

Shade = Float[np.ndarray, "size size #3"]  # The share of light that each pixel keeps.


def wear(
    row: Triplet, elsewhere: Callable[[], Image.Image], cfg: AugmentConfig, rng: np.random.Generator
) -> Triplet:
    """`elsewhere` gives another panel of the same page."""

    def happens(probability: float) -> bool:
        return bool(probability) and rng.random() < probability

    shades, size = [], row.image.width
    if happens(cfg.ghost):
        shades.append(_ghost(elsewhere(), rng))
    if happens(cfg.stain):
        shades.append(_stain(size, rng))
    if happens(cfg.grain):
        shades.append(_grain(size, rng))
    if not shades:
        return row
    shade = functools.reduce(np.multiply, shades)
    return Triplet(_shaded(row.image, shade), row.erased and _shaded(row.erased, shade), row.mask)


def _ghost(other: Image.Image, rng: np.random.Generator) -> Shade:
    """Another part of the page, as ink that shows through from its back: mirrored and paler."""
    back = other.convert("L").transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    # Often sharp, like ink from a facing page, so that blur alone does not give it away.
    back = back.filter(ImageFilter.GaussianBlur(2 * rng.random() ** 2))
    levels = np.asarray(back, np.float32) + 1
    blots = int(rng.integers(3, max(other.width // 2, 4)))
    mottle = np.exp(rng.uniform(0, 0.6) * _noise(other.width, (blots, blots), rng))
    return (levels / levels.max())[..., None] ** np.minimum(rng.uniform(0.1, 0.6) * mottle, 0.8)


def _stain(size: int, rng: np.random.Generator) -> Shade:
    """Grey to brown, and soft to sharp: blots, or the straight bands of a fold or a book's edge."""
    knots = [(3, 3), (4, 4), (1, 8), (8, 1)][rng.integers(4)]
    depth = _noise(size, knots, rng) + 0.1 * _noise(size, (12, 12), rng) - 0.5
    cover = (0.5 + depth * 0.3 * 30 ** rng.random()).clip(0, 1)
    tint = rng.uniform(0.3, 0.95) ** (1 + rng.random() * np.array([-0.4, 0, 0.6], np.float32))
    return 1 - cover * (1 - tint)


def _grain(size: int, rng: np.random.Generator) -> Shade:
    """The texture of paper or of a sensor, in specks of one to four pixels."""
    specks = max(round(size / 4 ** rng.random()), 1)
    return 1 + rng.uniform(0, 0.12) * _noise(size, (specks, specks), rng)


def _noise(
    size: int, knots: tuple[int, int], rng: np.random.Generator
) -> Float[np.ndarray, "size size 1"]:
    coarse = Image.fromarray(rng.standard_normal(knots, np.float32))
    return np.asarray(coarse.resize((size, size), Image.Resampling.BICUBIC))[..., None]


def _shaded(picture: Image.Image, shade: Shade) -> Image.Image:
    return Image.fromarray((np.asarray(picture) * shade).round().clip(0, 255).astype(np.uint8))
