"""The squares of a picture in which the finder saw ink, at any scale, and their styles."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import cv2
import numpy as np
from jaxtyping import Bool, Float, Int

from context_jax.inference.small.planes import Plane, resized
from context_jax.inference.small.windows import Slices

STEP = 4  # Pixels to a point of the grid on which cells are summed.


class Cells(NamedTuple):
    centres: Float[np.ndarray, "n 2"]  # Down and across, in pixels.
    sides: Float[np.ndarray, " n"]
    ink: Float[np.ndarray, " n"]  # The share of each that strokes cover.
    styles: Float[np.ndarray, "n d"]

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        if filled := [part for part in parts if len(part.ink)]:
            return cls._make(map(np.concatenate, zip(*filled, strict=True)))
        return cls(np.zeros((0, 2)), np.zeros(0), np.zeros(0), np.zeros((0, 1), np.float32))

    def where(self, is_taken: Bool[np.ndarray, " n"]) -> Self:
        return type(self)(*(x[is_taken] for x in self))

    def within(self, box: Slices) -> Self:
        first, last = np.array([(x.start, x.stop) for x in box]).T
        return self.where(((first <= self.centres) & (self.centres < last)).all(axis=1))

    def moved(self, down: float, across: float) -> Self:
        return self._replace(centres=self.centres + np.array([down, across]))

    def zoomed(self, down: float, across: float) -> Self:
        centres = self.centres * (down, across)
        return self._replace(centres=centres, sides=self.sides * min(down, across))

    def ink_in(self, plane: Plane) -> Float[np.ndarray, " n"]:
        """The share of each cell that is ink and that `plane` covers, at most."""
        sums = cv2.integral(on_grid(plane), sdepth=cv2.CV_64F)
        (top, left), (bottom, right) = self._corners(sums.shape)
        inside = sums[bottom, right] - sums[top, right] - sums[bottom, left] + sums[top, left]
        return np.minimum(inside / (255 * ((bottom - top) * (right - left)).clip(1)), self.ink)

    def spread(
        self, values: Float[np.ndarray, " n"], shape: tuple[int, ...]
    ) -> Float[np.ndarray, "rows cols"]:
        """At each point of a grid, the sum of the values of the cells that cover it."""
        edges = np.zeros((shape[0] + 1, shape[1] + 1))
        (top, left), (bottom, right) = self._corners(edges.shape)
        places = np.r_[top, bottom, top, bottom], np.r_[left, right, right, left]
        np.add.at(edges, places, np.r_[values, values, -values, -values])
        return edges.cumsum(axis=0).cumsum(axis=1)[:-1, :-1].astype(np.float32)

    def _corners(self, shape: tuple[int, ...]) -> Int[np.ndarray, "2 2 n"]:
        corners = (self.centres.T + np.multiply.outer([[-0.5], [0.5]], self.sides)) / STEP
        return corners.round().clip(0, np.array(shape)[:, None] - 1).astype(int)


def on_grid(plane: Plane) -> Plane:
    return resized(plane, tuple(-(-extent // STEP) for extent in plane.shape[::-1]))
