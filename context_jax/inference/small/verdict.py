"""From the chances at each scale to one answer."""

import math
from collections.abc import Sequence

import cv2
import numpy as np
from jaxtyping import Float

from context_jax.inference.small.patches import Patches
from context_jax.inference.small.planes import Plane, Text, above, blend, grown, resized

_AREA = 1.15  # The area's threshold is this power of the strokes', and so a little lower.
# The evidence that a patch needs, at the usual threshold. A mistake costs more at a coarser scale
# or over more pixels, so it needs more for each halving, and for each tenfold of its size.
_NEEDED, _PER_HALVING, _MOST_HALVINGS, _PER_TENFOLD = 1.6, 0.4, 2, 0.15
_USUAL_PATCH = 300  # Pixels.
_DEPTHS = 2, 4, 8, 16  # Half-widths of strokes. Each is also such a stroke's margin.
_FINE_BIAS = 1.5
_SEEN, _ALIKE = 0.2, 0.8  # A chance of the area; and a cosine, between the strokes of two scales.
_CUBED = (255 * np.linspace(0, 1, 256) ** 3).round().astype(np.uint8)


def decide(levels: Sequence[Text], threshold: float) -> Text:
    """`levels` run from fine to coarse."""

    def vouched_for(i: int) -> Text:
        halvings = min(math.log2(levels[0].area.size / levels[i].area.size) / 2, _MOST_HALVINGS)
        needed = 2 * threshold * _NEEDED + _PER_HALVING * halvings
        neighbours = [levels[j] for j in (i - 1, i + 1) if 0 <= j < len(levels)]
        area = above(levels[i].area, 255 * threshold**_AREA)
        patches = _patches_of_text(area, levels[i], neighbours, needed)
        if round(halvings) == _MOST_HALVINGS and patches.any():
            patches = _trimmed(patches, levels[i].strokes, levels[i - 1].resized(area.shape[::-1]))
        return Text._make(plane & patches for plane in levels[i])

    if max(plane.max() for level in levels for plane in level) <= 255 * threshold**_AREA:
        return Text(*np.zeros((2, *levels[0].area.shape), np.uint8))
    merged = vouched_for(len(levels) - 1)
    for finer in map(vouched_for, reversed(range(len(levels) - 1))):
        merged = _sharper(finer, merged.resized(finer.area.shape[::-1]))
    strokes, area = merged
    strokes = above(strokes, 255 * threshold)
    return Text(strokes, above(area, 255 * threshold**_AREA) | _with_margin(strokes))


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
        strokes = resized(other.strokes, area.shape[::-1])
        evidence += patches.means(strokes, power=3) / (patches.means(strokes) + 0.05)
    tenfolds = np.log10(patches.sizes.clip(1) / _USUAL_PATCH).clip(-0.5, 1.5)
    return grown(patches.mask(evidence > needed + _PER_TENFOLD * tenfolds), 2)


def _trimmed(coarse: Plane, strokes: Plane, finer: Text) -> Plane:
    """From afar, a whole board looks like text. A finer scale with other strokes knows better."""
    patches = Patches.of(coarse)
    shared = patches.means(cv2.multiply(strokes, finer.strokes, scale=1 / 255))
    most = np.sqrt(patches.means(strokes, power=2) * patches.means(finer.strokes, power=2))
    is_whole = (patches.means(finer.area) < _SEEN) | (shared > _ALIKE * most)
    return patches.mask(is_whole) | coarse & grown(above(finer.area, 255 * _SEEN), 1)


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
