"""The connected parts of a mask. Text covers little of a picture, so blank lines are skipped."""

from typing import NamedTuple, Self

import cv2
import numpy as np
from jaxtyping import Bool, Float, Int

from context_jax.inference.small.planes import Plane, grown

_LEAST_ISLAND = 80  # Pixels.


class Patches(NamedTuple):
    shape: tuple[int, ...]
    places: Int[np.ndarray, " n"]  # Of the mask's pixels, row by row.
    numbers: Int[np.ndarray, " n"]  # Of the patches that those belong to.
    sizes: Int[np.ndarray, " count"]

    @classmethod
    def of(cls, mask: Plane, reach: int = 0) -> Self:
        """Parts are one patch if they would touch once grown by `reach`."""
        busy = _squeezed(mask, *_busy_lines(mask, reach + 1))
        count, labels = cv2.connectedComponents(grown(busy, reach))
        numbers = np.asarray(labels, np.int32)[busy > 0].astype(np.intp)
        sizes = np.bincount(numbers, minlength=count)
        return cls(mask.shape, np.flatnonzero(mask > 0), numbers, sizes)

    def means(self, plane: Plane, power: int = 1) -> Float[np.ndarray, " count"]:
        """Of chances from 0 to 1."""
        chances = (np.linspace(0, 1, 256) ** power).take(plane.take(self.places))
        return np.bincount(self.numbers, chances, len(self.sizes)) / self.sizes.clip(1)

    def mask(self, is_chosen: Bool[np.ndarray, " count"]) -> Plane:
        chosen = np.zeros(self.shape, np.uint8)
        chosen.ravel()[self.places[is_chosen[self.numbers]]] = 255
        return chosen


def patches_of(plane: Plane, touching: Plane) -> Plane:
    """The connected parts of `plane` that have a pixel in `touching`."""
    patches = Patches.of(plane)
    return patches.mask(patches.means(touching) > 0)


def without_islands(area: Plane) -> Plane:
    """A few pixels that the area encloses are often missed ink, which a fill would spread."""
    # Enough blank lines that what is open ground stays too large for an island.
    rows, columns = _busy_lines(area, max(9, _LEAST_ISLAND // min(area.shape) + 1))
    busy = _squeezed(area, rows, columns)
    labels = np.asarray(cv2.connectedComponents(~busy, connectivity=4)[1], np.intp)
    is_small = np.bincount(labels.ravel()) < _LEAST_ISLAND
    y, x = np.divmod(np.flatnonzero(is_small.take(labels)), len(columns))
    filled = area.copy()
    filled[rows[y], columns[x]] = 255
    return filled


def _busy_lines(mask: Plane, reach: int) -> list[Int[np.ndarray, " _"]]:
    """The rows and the columns within `reach` of the mask, or of the picture's corner."""
    lines = [mask.max(axis=axis)[None] for axis in (1, 0)]
    for line in lines:
        line[0, 0] = 255  # OpenCV refuses an empty picture.
    return [np.flatnonzero(grown(line, reach)) for line in lines]


def _squeezed(
    mask: Plane, rows: Int[np.ndarray, " y"], columns: Int[np.ndarray, " x"]
) -> np.ndarray:
    return mask[rows].take(columns, axis=1)
