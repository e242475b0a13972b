"""Random crops and colours for one row of a grid, the same for an image and its labels."""

import math

import numpy as np
from jaxtyping import Float
from PIL import Image, ImageStat

from context_jax.config import AugmentConfig, ModelConfig
from context_jax.data.wear import wear
from context_jax.imaging import images
from context_jax.imaging.images import LUMA, Box, Triplet


def augment(
    triplet: Triplet, cfg: AugmentConfig, model: ModelConfig, rng: np.random.Generator
) -> Triplet:
    """Gives panels of the model's size."""
    if model.pixel_scale:
        box = scaled_crop(triplet.image.size, model.size / model.pixel_scale, cfg, rng)
    else:
        box = resized_crop(triplet.image.size, cfg, rng)

    def elsewhere() -> Image.Image:
        other = _place((box[2] - box[0], box[3] - box[1]), triplet.image.size, rng)
        return images.to_panels(Triplet(triplet.image), model.size, other).image

    row = images.to_panels(triplet, model.size, box, Image.Resampling.BICUBIC)
    image, erased, mask = wear(row, elsewhere, cfg, rng)
    if rng.random() < cfg.jitter:
        grey = LUMA @ ImageStat.Stat(image).mean
        matrix = tuple(color_jitter(grey, cfg, rng).ravel().tolist())
        image, erased = image.convert("RGB", matrix), erased and erased.convert("RGB", matrix)
    row = Triplet(image, erased, mask)
    if cfg.flip and rng.random() < 0.5:
        return Triplet._make(p and p.transpose(Image.Transpose.FLIP_LEFT_RIGHT) for p in row)
    return row


def resized_crop(size: tuple[int, int], cfg: AugmentConfig, rng: np.random.Generator) -> Box:
    """A box with a random share of the area and a random aspect; failing that, the largest."""
    width, height = size
    for _ in range(10):
        area = width * height * rng.uniform(cfg.min_area, 1)
        aspect = cfg.max_aspect ** rng.uniform(-1, 1)
        extent = math.sqrt(area * aspect), math.sqrt(area / aspect)
        if extent[0] <= width and extent[1] <= height:
            return _place(extent, size, rng)
    largest = min(width, height * cfg.max_aspect), min(height, width * cfg.max_aspect)
    return _place(largest, size, rng)


def scaled_crop(
    size: tuple[int, int], side: float, cfg: AugmentConfig, rng: np.random.Generator
) -> Box:
    """A square of about `side` pixels, which may reach past the edges of a smaller image."""
    side *= cfg.max_zoom ** rng.uniform(-1, 1)
    return _place((side, side), size, rng)


def _place(extent: tuple[float, float], size: tuple[int, int], rng: np.random.Generator) -> Box:
    # Whole-pixel corners, so that a crop at the image's own scale is not blurred.
    width, height = (max(round(side), 1) for side in extent)
    left = int(rng.integers(max(size[0] - width, 0) + 1))
    top = int(rng.integers(max(size[1] - height, 0) + 1))
    return left, top, left + width, top + height


def color_jitter(
    grey: float, cfg: AugmentConfig, rng: np.random.Generator
) -> Float[np.ndarray, "3 4"]:
    """Brightness, contrast about `grey`, saturation and hue as one affine map, for one pass."""
    brightness, contrast, saturation = (
        1 + limit * rng.uniform(-1, 1) for limit in (cfg.brightness, cfg.contrast, cfg.saturation)
    )
    angle = 2 * math.pi * cfg.hue * rng.uniform(-1, 1)
    # Hue turns colours about the grey axis.
    along, across = np.full((3, 3), 1 / 3), np.cross(np.eye(3), np.full(3, 3**-0.5))
    hue = along + math.cos(angle) * (np.eye(3) - along) + math.sin(angle) * across
    saturate = saturation * np.eye(3) + (1 - saturation) * LUMA
    offset = np.full((3, 1), brightness * (1 - contrast) * grey)
    return np.hstack([brightness * contrast * hue @ saturate, offset])
