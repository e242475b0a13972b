"""Random draws. A scene makes thousands of single ones, where `random` is far ahead of NumPy."""

import math
import random

import numpy as np

from context_jax.imaging.images import LUMA

Color = tuple[float, float, float]

_RED, _GREEN, _BLUE = LUMA.tolist()
_SIGN_COLORS = (
    (210, 30, 35),
    (245, 205, 25),
    (20, 60, 160),
    (20, 120, 65),
    (240, 125, 20),
    (25, 35, 75),
    (195, 160, 85),
    (60, 160, 225),
)


class Dice(random.Random):
    def chance(self, probability: float) -> bool:
        return self.random() < probability

    def log_uniform(self, low: float, high: float) -> float:
        return math.exp(self.uniform(math.log(low), math.log(high)))

    def arrays(self) -> np.random.Generator:
        return np.random.default_rng(self.getrandbits(64))

    def color(self) -> Color:
        """Half are near black, white or grey, as on most signs and pages."""
        kind, spread = self.random(), 20.0
        base: tuple[float, ...] = self.choice(_SIGN_COLORS)
        if kind < 0.55:
            base, spread = (255 * self.betavariate(0.4, 0.35),) * 3, self.choice((0, 4, 10))
        elif kind < 0.8:
            base = tuple(self.uniform(0, 255) for _ in range(3))
        return self.near(base, spread)

    def near(self, color: tuple[float, ...], spread: float) -> Color:
        red, green, blue = (min(max(self.gauss(x, spread), 0), 255) for x in color[:3])
        return red, green, blue

    def against(self, ground: tuple[float, ...], least: float) -> Color:
        """A colour that stands out from `ground` by `least`, which is at most 120."""
        while contrast(color := self.color(), ground) < least:
            pass
        return color


def grey(color: tuple[float, ...]) -> float:
    return _RED * color[0] + _GREEN * color[1] + _BLUE * color[2]


def contrast(a: tuple[float, ...], b: tuple[float, ...]) -> float:
    """Mostly in brightness, since JPEG keeps little of a thin stroke's hue."""
    return abs(grey(a) - grey(b)) + 0.12 * math.dist(a[:3], b[:3])
