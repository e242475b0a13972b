"""Light, lens, sensor and compression: the same for a scene with its text and without."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from context_jax.data.scenes import painting
from context_jax.data.scenes.chance import Dice
from context_jax.data.scenes.painting import Pixels


class Lens(NamedTuple):
    """Chosen before the text is, which has to be large enough to survive it. In pixels."""

    blur: float = 0.0
    motion: float = 0.0
    zoom: float = 1.0  # By which the stored picture has been enlarged.

    @property
    def least_em(self) -> float:
        return 7 + 5.5 * max(
            math.hypot(self.blur, self.motion / 3.5, 0.9 * (self.zoom - 1)) - 0.45, 0
        )


def choose_lens(is_photograph: bool, dice: Dice) -> Lens:
    zoom = dice.uniform(1.3, 2.4) if dice.chance(0.2) else 1
    if not is_photograph:
        return Lens(dice.log_uniform(0.35, 1.3) if dice.chance(0.3) else 0, 0, zoom)
    blur = dice.log_uniform(0.35, 2.3) if dice.chance(0.85) else 0
    return Lens(blur, dice.uniform(2, 9) if dice.chance(0.15) else 0, zoom)


def expose(pictures: list[Pixels], lens: Lens, is_lit: bool, dice: Dice) -> list[Pixels]:
    shape = pictures[0].shape
    pictures = [painting.blurred(x, lens.blur) for x in pictures]
    if lens.motion:
        streak = _streak(lens.motion, dice.uniform(0, math.pi))
        pictures = [cv2.filter2D(x, -1, streak) for x in pictures]
    if is_lit and dice.chance(0.75):
        light, veil = _light(shape, dice), (dice.uniform(0, 70) * dice.chance(0.3),) * 3
        pictures = [cv2.add(cv2.multiply(x, light, scale=1 / 128), veil) for x in pictures]
    if dice.chance(0.65 if is_lit else 0.1):
        grain = _grain(shape, dice)
        pictures = [cv2.addWeighted(x, 1, grain, 1, -128) for x in pictures]
    return pictures


def store(pictures: list[Pixels], lens: Lens, is_lit: bool, dice: Dice) -> list[Pixels]:
    size = pictures[0].shape[1::-1]
    if lens.zoom > 1:
        stored = [round(extent / lens.zoom) for extent in size]
        pictures = [cv2.resize(painting.blurred(x, 0.25 * lens.zoom), stored) for x in pictures]
    if dice.chance(0.25):  # Cameras and editors sharpen, which leaves a halo.
        amount, radius = dice.uniform(0.3, 1.3), dice.uniform(0.7, 1.8)
        pictures = [
            cv2.addWeighted(x, 1 + amount, painting.blurred(x, radius), -amount, 0)
            for x in pictures
        ]
    if dice.chance(0.06):
        pictures = [cv2.merge([cv2.cvtColor(x, cv2.COLOR_RGB2GRAY)] * 3) for x in pictures]
    if dice.chance(0.75 if is_lit else 0.5):
        quality, offset = round(98 - 70 * dice.random() ** 1.5), dice.randrange(8)
        pictures = [_compressed(x, quality, offset) for x in pictures]
    if lens.zoom > 1:
        pictures = [cv2.resize(x, size, interpolation=cv2.INTER_CUBIC) for x in pictures]
    return pictures


def _streak(length: float, angle: float) -> np.ndarray:
    kernel = np.zeros((2 * math.ceil(length / 2) + 1,) * 2, np.float32)
    along = np.linspace(-length / 2, length / 2, 32)
    rows, columns = (len(kernel) // 2 + np.outer([math.sin(angle), math.cos(angle)], along)).round()
    np.add.at(kernel, (rows.astype(int), columns.astype(int)), 1 / 32)
    return kernel


def _light(shape: tuple[int, ...], dice: Dice) -> Pixels:
    """The gain at each pixel, times 128: exposure, a tint, unevenness and at times a shadow."""
    knots = dice.arrays().normal(0, dice.uniform(0.02, 0.22), (3, 3, 1))
    gains = np.exp(knots) * dice.near((128, 128, 128), 7) * dice.triangular(0.4, 1.4, 1)
    light = cv2.resize(gains.clip(0, 255).astype(np.uint8), (shape[1], shape[0]))
    if dice.chance(0.15):
        depth = painting.noise(shape, dice.uniform(40, 150), dice) * dice.log_uniform(2, 30)
        shade = 1 - dice.uniform(0.2, 0.55) * depth.clip(0, 1)
        light = cv2.multiply(light, cv2.merge([shade] * 3), dtype=cv2.CV_8U)
    return light


def _grain(shape: tuple[int, ...], dice: Dice) -> Pixels:
    """Noise about 128."""
    speck, strength = dice.choice((1, 1, 1.5, 2.5)), dice.log_uniform(0.01, 0.08)
    size = [math.ceil(side / speck) for side in shape[:2]]
    draws = np.frombuffer(dice.arrays().bytes(3 * math.prod(size)), np.uint8).reshape(*size, 3)
    tint = dice.uniform(0, 0.6)
    mix = strength * (tint * np.eye(3) + (1 - tint) * 0.58)
    mixed = cv2.transform(draws, np.column_stack([mix, 128 - 127.5 * mix.sum(axis=1)]))
    return cv2.resize(mixed, (shape[1], shape[0]))


def _compressed(pixels: Pixels, quality: int, offset: int) -> Pixels:
    """`offset` moves JPEG's blocks off the network's own grid, as a crop does."""
    padded = cv2.copyMakeBorder(pixels, offset, 0, offset, 0, cv2.BORDER_REPLICATE)
    stored = cv2.imencode(".jpg", padded[..., ::-1], (cv2.IMWRITE_JPEG_QUALITY, quality))[1]
    return cv2.imdecode(stored, cv2.IMREAD_COLOR_RGB)[offset:, offset:]  # type: ignore[index]
