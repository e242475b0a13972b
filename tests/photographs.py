"""Text on a real photograph, for the shipped weights."""

import os

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont

from context_jax.config import SmallConfig
from context_jax.utils import files
from context_jax.weights import backbone

BUILDING = files.ASSETS / "building.jpg"
needs_backbone = pytest.mark.skipif(
    not backbone.place(SmallConfig.backbone).exists() and "CI" not in os.environ,
    reason="The backbone is not here. `make test` fetches it, if it can go online.",
)


def sky(width, height):
    return Image.open(BUILDING).crop((800, 300, 1200, 700)).resize((width, height))


def write(picture, words, em, place=(0.5, 0.5), fill="white", **style):
    """Drawn by Pillow, apart from the renderer that training saw. Gives the strokes too."""
    image, strokes = picture.copy(), Image.new("L", picture.size)
    where, font = np.multiply(place, picture.size).tolist(), ImageFont.load_default(em)
    ImageDraw.Draw(image).text(where, words, fill, font, "mm", **style)
    ImageDraw.Draw(strokes).text(where, words, 255, font, "mm")
    return image, np.asarray(strokes) > 100


def difference(a, b):
    return abs(np.asarray(a, int) - np.asarray(b)).max(axis=-1)


def iou(a, b):
    return (a & b).sum() / (a | b).sum()


def two_styles(first, second, size=(384, 256)):
    white, wanted = write(sky(*size), first, 36, (0.5, 0.25))
    both, other = write(white, second, 36, (0.5, 0.75), fill=(150, 0, 0))
    return both, wanted, other
