"""How an image of any size is shown to a model that reads square panels."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float

from context_jax.config import ModelConfig
from context_jax.imaging import images
from context_jax.imaging.images import Triplet
from context_jax.inference.runner import Panels
from context_jax.utils.errors import InputError

# Training squashes photographs of up to about this size and aspect into one panel.
_MOST_SIDE = 2048
_MOST_ASPECT = 2.5
_OVERLAP = 1 / 4  # Of a tile, at least.


class Tiling(NamedTuple):
    """The image is resized to `canvas`, which overlapping tiles of `size` pixels then cover."""

    canvas: tuple[int, int]
    size: int

    @classmethod
    def choose(
        cls, image: tuple[int, int], cfg: ModelConfig, size: int, tile: int | None = None
    ) -> Self:
        """`tile` is a tile's side in the image's pixels; 0 squashes it whole, and None decides."""
        side = _automatic_side(image, size, cfg.pixel_scale) if tile is None else tile
        if not side:
            return cls((size, size), size)
        width, height = (max(round(extent * size / side), 1) for extent in image)
        if width * height > 2 * images.MOST_PIXELS:
            raise InputError(
                f"Tiles of {side:.0f} pixels would enlarge a {image[0]}x{image[1]} image to "
                f"{width}x{height}. Choose a larger --tile."
            )
        return cls((width, height), size)

    def corners(self) -> list[tuple[int, int]]:
        """The left and top of each tile. A canvas smaller than a tile leaves part of it empty."""
        lefts, tops = (self._starts(extent) for extent in self.canvas)
        return [(left, top) for top, left in itertools.product(tops, lefts)]

    def cut(self, whole: Triplet) -> Iterator[Triplet]:
        """The tiles of an image and its labels, of the canvas's size, in the order of `corners`."""
        size = self.size
        if self.canvas == (size, size):
            return iter([whole])
        return (
            images.to_panels(whole, size, (x, y, x + size, y + size)) for x, y in self.corners()
        )

    def stitch(self, tiles: Iterator[Panels]) -> Panels:
        """Blends the next tiles, as many as there are corners, into arrays of the canvas's size."""
        if self.canvas == (self.size, self.size):
            return next(tiles)
        blended: Panels = {}
        for (left, top), panels in zip(self.corners(), tiles, strict=False):
            weight = np.outer(self._share(top, self.canvas[1]), self._share(left, self.canvas[0]))
            height, width = weight.shape
            for label, panel in panels.items():
                if label not in blended:
                    blended[label] = np.zeros((*self.canvas[::-1], panel.shape[2]), np.float32)
                window = blended[label][top : top + height, left : left + width]
                window += weight[..., None] * panel[:height, :width]
        return blended

    def _starts(self, extent: int) -> list[int]:
        spare = max(extent - self.size, 0)
        gaps = math.ceil(spare / max(self.size * (1 - _OVERLAP), 1))
        return np.linspace(0, spare, gaps + 1).round().astype(int).tolist()

    def _share(self, start: int, extent: int) -> Float[np.ndarray, " n"]:
        """A tile's weight along one axis. It fades towards the edges, where words are cut off."""
        centres = np.arange(start, min(start + self.size, extent)) + 0.5
        near = [other for other in self._starts(extent) if abs(other - start) < self.size]
        offsets = centres - np.array(near)[:, None]
        weights = np.minimum(offsets, self.size - offsets).clip(0) ** 2
        return (weights[near.index(start)] / weights.sum(axis=0)).astype(np.float32)


def _automatic_side(image: tuple[int, int], size: int, pixel_scale: float) -> float:
    if pixel_scale:
        return size / pixel_scale
    most = max(_MOST_SIDE, 2 * size)
    short, long = sorted(image)
    if long <= size or (long <= most and long <= _MOST_ASPECT * short):
        return 0
    return min(max(short, size / 2), most)
