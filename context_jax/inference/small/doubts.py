"""Where the finder checks the scout, how the two are joined, and where both look closer.

They make different mistakes. The scout takes more of a photograph's patterns for text, and the
finder more logos.
"""

from collections.abc import Sequence

import cv2
import numpy as np

from context_jax.inference.small.patches import Patches
from context_jax.inference.small.planes import Plane, Text, above, grown, resized

_HINTED, _STRONG = 70, 185  # Chances of a hint.
_TRACE, _FAINT = 8, 20  # Chances of the area.
_SHARP, _LARGE = 230, 200  # Chances of a stroke, and of one at a coarser scale.
_REACH = 4
_LEAST = 100  # Pixels: more than one of the hints' cells.
_SHARE = 0.65  # The finder's, of the logits.
# The scout's chances count as this at least, since it is sure against some plain words.
_FLOOR = 0.05
_SUREST, _PER_LOGIT = 0.002, 20
# Tables between chances and logits, both in bytes.
_CLIPPED = np.linspace(0, 1, 256).clip([[_FLOOR], [_SUREST]], 1 - _SUREST)
_SCOUTED, _FOUND = (127.5 + _PER_LOGIT * np.log(_CLIPPED / (1 - _CLIPPED))).round().astype(np.uint8)
_CHANCES = (255.99 / (1 + np.exp((127.5 - np.arange(256)) / _PER_LOGIT))).astype(np.uint8)


def to_check(hints: Plane, is_closer: bool) -> Plane:
    """A closer look is at what is doubtful already, so there a weak hint is no news."""
    patches = Patches.of(above(hints, _HINTED), _REACH)
    is_checked = patches.sizes >= _LEAST
    if is_closer:
        is_checked &= patches.means(above(hints, _STRONG)) > 0
    return grown(patches.mask(is_checked), _REACH)


def to_enlarge(levels: Sequence[Text], hints: Plane | None) -> Plane:
    """Where there may be text, unless two scales see it sharply, or its letters are large.

    Narrow or blurred letters often give only a hint and a trace, and are plain at twice the size.
    """
    strokes, area = levels[0]
    size, maybe = area.shape[::-1], above(area, _FAINT)
    if hints is not None:
        patches = Patches.of(above(hints, _HINTED))
        traces, answers = (patches.means(above(area, level)) for level in (_TRACE, 127))
        maybe |= patches.mask((patches.sizes >= _LEAST) & (traces > 0) & (answers < 0.2))
    is_clear = grown(above(strokes, _SHARP) & above(resized(levels[1].area, size), 127), 6)
    for eighth in levels[3:4]:
        is_clear |= above(resized(grown(above(eighth.strokes, _LARGE), 2), size), 0)
    return grown(maybe & ~is_clear, 2)


def settled(scouted: Text, found: Text) -> Text:
    """Nothing is left where the finder has not looked."""

    def mean(own: Plane, other: Plane) -> Plane:
        if not other.any():
            return other
        logits = cv2.LUT(own, _SCOUTED), cv2.LUT(other, _FOUND)
        both = cv2.LUT(cv2.addWeighted(logits[0], 1 - _SHARE, logits[1], _SHARE, 0), _CHANCES)
        return both & above(other, 0)

    return Text._make(map(mean, scouted, found, strict=True))
