"""One piece of random text, as the layers that it is painted with."""

from typing import NamedTuple

import numpy as np
from PIL import Image, ImageChops, ImageDraw, ImageFilter

from context_jax.config import SyntheticConfig
from context_jax.data.fonts import Fonts

_LEADING = 4  # Pixels between lines: Pillow's default.
_MOST_SKEW = 0.25  # How far perspective moves a corner, as a share of the side.


class Lettering(NamedTuple):
    """How much of each pixel each layer covers, from the top layer down."""

    face: Image.Image
    strokes: Image.Image  # The face and its outline: what counts as text.
    shadow: Image.Image | None
    board: Image.Image | None  # A plain sign behind the text, which is part of the background.


def draw(cfg: SyntheticConfig, fonts: Fonts, size: int, rng: np.random.Generator) -> Lettering:
    has_outline, has_shadow, has_board, is_skewed, is_block = rng.random(5) < cfg.effects
    share = np.exp(rng.uniform(np.log(cfg.min_height), np.log(cfg.max_height)))
    height = max(round(share * size), 6)
    font, letters = fonts.choose(rng, height)
    most_letters = int(np.clip(1.6 * size / height, 2, 10))
    lines, words = (rng.integers(1, 5), rng.integers(1, 4)) if is_block else (1, 1)
    lines, words = min(lines, max(size // height // 2, 1)), min(words, max(size // height // 3, 1))
    text = "\n".join(
        " ".join(_word(letters, most_letters, rng) for _ in range(words)) for _ in range(lines)
    )
    weight = height * rng.uniform(cfg.min_weight, cfg.max_weight)
    rim = max(height * rng.uniform(0.03, 0.08), 1) if has_outline else 0
    margin = 2 + round(height * 0.3) * (has_shadow or has_board)

    pen = ImageDraw.Draw(Image.new("L", (1, 1)))
    left, top, right, bottom = pen.textbbox((0, 0), text, font, stroke_width=weight + rim)
    extent = [int(round(side) + 2 * margin) for side in (right - left, bottom - top)]

    # From line to line, as Pillow spaced them for that box.
    pitch = pen.textbbox((0, 0), "A", font, stroke_width=weight + rim)[3] + weight + rim + _LEADING

    def write(thickening: float) -> Image.Image:
        layer = Image.new("L", extent)
        for index, line in enumerate(text.split("\n")):  # Pillow's own spacing follows the stroke.
            corner = margin - left, margin - top + index * pitch
            ImageDraw.Draw(layer).text(corner, line, 255, font, stroke_width=thickening)
        return layer

    face = write(weight)
    layers = [face, write(weight + rim) if rim else face, Image.new("L", extent, 255)]
    warped = Image.merge("RGB", layers)
    if is_skewed:
        warped = _in_perspective(warped, rng)
    angle = rng.uniform(-cfg.max_angle, cfg.max_angle)
    face, strokes, board = warped.rotate(angle, Image.Resampling.BILINEAR, expand=True).split()
    shadow = _shadow(strokes, height, rng) if has_shadow else None
    return Lettering(face, strokes, shadow, board if has_board else None)


def _word(letters: str, most_letters: int, rng: np.random.Generator) -> str:
    word = "".join(
        letters[i] for i in rng.integers(len(letters), size=rng.integers(2, most_letters + 1))
    )
    if not letters.isascii():  # Changing case could give a letter that the font lacks.
        return word
    return (word.upper(), word.lower(), word.capitalize(), word)[rng.integers(4)]


def _in_perspective(layers: Image.Image, rng: np.random.Generator) -> Image.Image:
    """Moves each corner inwards."""
    corners = np.array([(0, 0), (1, 0), (1, 1), (0, 1)])
    moved = abs(corners - rng.uniform(0, _MOST_SKEW, (4, 2)) * min(layers.size) / layers.size)
    rows, targets = [], []
    for (x, y), (u, v) in zip(moved * layers.size, corners * layers.size, strict=True):
        rows += [(x, y, 1, 0, 0, 0, -u * x, -u * y), (0, 0, 0, x, y, 1, -v * x, -v * y)]
        targets += [u, v]
    homography = np.linalg.solve(rows, targets).tolist()
    kind, resample = Image.Transform.PERSPECTIVE, Image.Resampling.BILINEAR
    return layers.transform(layers.size, kind, homography, resample)


def _shadow(strokes: Image.Image, height: int, rng: np.random.Generator) -> Image.Image:
    across, down = (round(height * share) for share in rng.uniform(-0.12, 0.12, 2))
    soft = ImageFilter.GaussianBlur(height * rng.uniform(0, 0.05))
    darkness = rng.uniform(0.4, 0.9)
    return ImageChops.offset(strokes, across, down).filter(soft).point(lambda x: x * darkness)
