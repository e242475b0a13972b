"""From the chances at each scale to one answer."""

import math
from collections.abc import Sequence

import cv2
import numpy as np
from jaxtyping import Float

from context_jax.inference.small.edges import snapped
from context_jax.inference.small.patches import Patches
from context_jax.inference.small.planes import Pixels, Plane, Text, above, blend, grown, resized

# The evidence that a patch needs, at the usual threshold. A mistake costs more at a coarser scale
# or over more pixels, so it needs more for each halving, and for each tenfold of its size.
_NEEDED, _PER_HALVING, _MOST_HALVINGS, _PER_TENFOLD = 1.6, 0.4, 2, 0.15
_USUAL_PATCH = 300  # Pixels.
_DEPTHS = 2, 4, 8, 16  # Half-widths of strokes. Each is also such a stroke's margin.
_FINE_BIAS = 2
_SHARP = 0.35  # What a part needs, at the usual threshold, if only a coarse scale sees it.
_CUBED = (255 * np.linspace(0, 1, 256) ** 3).round().astype(np.uint8)


def decide(levels: Sequence[Text], pixels: Pixels, threshold: float) -> Text:
    """`levels` run from fine to coarse."""

    def vouched_for(i: int) -> Text:
        halvings = min(math.log2(levels[0].area.size / levels[i].area.size) / 2, _MOST_HALVINGS)
        needed = 2 * threshold * _NEEDED + _PER_HALVING * halvings
        neighbours = [levels[j] for j in (i - 1, i + 1) if 0 <= j < len(levels)]
        area = above(levels[i].area, 255 * threshold)
        patches = _patches_of_text(area, levels[i], neighbours, needed)
        if round(halvings) == _MOST_HALVINGS and patches.any():
            patches = _trimmed(patches, levels[i].strokes, levels[i - 1].area, threshold)
        return Text._make(plane & patches for plane in levels[i])

    if max(plane.max() for level in levels for plane in level) <= 255 * threshold:
        return Text(*np.zeros((2, *levels[0].area.shape), np.uint8))
    merged = vouched_for(len(levels) - 1)
    for finer in map(vouched_for, reversed(range(len(levels) - 1))):
        merged = _sharper(finer, merged.resized(finer.area.shape[::-1]))
    strokes, area = merged
    area = above(area, 255 * threshold) | _with_margin(above(strokes, 255 * threshold))
    return Text(snapped(strokes, pixels, threshold) & area, area)


def _with_margin(strokes: Plane) -> Plane:
    """Thick strokes have wide shadows and halos, and a tight hole would have the letter's shape."""
    area, cores, depth = strokes, strokes, 0
    for step in _DEPTHS:
        cores, depth = ~grown(~cores, step - depth), step
        if cores.any():
            area = area | grown(cores, 2 * depth)
    return area


def _patches_of_text(area: Plane, level: Text, neighbours: Sequence[Text], needed: float) -> Plane:
    """A pattern may pass for text at one scale, but seldom has sharp strokes at the next."""
    if not area.any():
        return area
    patches = Patches.of(area, reach=1)
    evidence = 2 * patches.means(level.area)
    for other in neighbours:
        evidence += _sharpness(patches, resized(other.strokes, area.shape[::-1]))
    tenfolds = np.log10(patches.sizes.clip(1) / _USUAL_PATCH).clip(-0.5, 1.5)
    return grown(patches.mask(evidence > needed + _PER_TENFOLD * tenfolds), 2)


def _trimmed(coarse: Plane, strokes: Plane, finer_area: Plane, threshold: float) -> Plane:
    """From afar, what is next to text merges with it: the rest of its board, or a hand.

    So each part that the finer scale does not see needs sharp strokes of its own.
    """
    seen = coarse & above(resized(finer_area, coarse.shape[::-1]), 255 * threshold)
    added = Patches.of(coarse & ~seen)
    return seen | added.mask(_sharpness(added, strokes) > 2 * threshold * _SHARP)


def _sharpness(patches: Patches, strokes: Plane) -> Float[np.ndarray, " count"]:
    """Near 1 where there are strokes, and each pixel surely is or is not on one."""
    return patches.means(strokes, power=3) / (patches.means(strokes) + 0.05)


def _sharper(fine: Text, coarse: Text) -> Text:
    """Each part from the scale with the surer strokes: one too fine or too coarse is unsure."""
    if not any(plane.any() for plane in (*fine, *coarse)):
        return fine
    size = fine.area.shape[::-1]

    def sureness(chances: Text) -> Float[np.ndarray, "rows cols"]:
        cubes = cv2.LUT(chances.strokes, _CUBED)
        cells = resized(cubes, tuple(math.ceil(extent / 4) for extent in size))
        return cv2.GaussianBlur(cells + np.float32(0.05), (0, 0), 2) ** 2

    first, second = _FINE_BIAS**2 * sureness(fine), sureness(coarse)
    share = cv2.resize(first / (first + second), size)
    return Text._make(blend(*planes, share) for planes in zip(coarse, fine, strict=True))
