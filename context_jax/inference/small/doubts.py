"""Where the finder checks the scout's answer, and how the two are joined.

They make different mistakes. The scout takes more of a photograph's patterns for text, and the
finder more logos.
"""

import cv2
import numpy as np

from context_jax.inference.small.patches import Patches
from context_jax.inference.small.planes import Plane, Text, above, grown

_HINTED, _REACH = 38, 4
_LEAST = 100  # Pixels: more than one of the hints' cells.
_SHARE = 0.75  # The finder's, of the logits.
# The scout's chances count as this at least, since it is sure against some plain words.
_FLOOR = 0.05
_SUREST, _PER_LOGIT = 0.002, 20
# Tables between chances and logits, both in bytes.
_CLIPPED = np.linspace(0, 1, 256).clip([[_FLOOR], [_SUREST]], 1 - _SUREST)
_SCOUTED, _FOUND = (127.5 + _PER_LOGIT * np.log(_CLIPPED / (1 - _CLIPPED))).round().astype(np.uint8)
_CHANCES = (255.99 / (1 + np.exp((127.5 - np.arange(256)) / _PER_LOGIT))).astype(np.uint8)


def to_check(hints: Plane) -> Plane:
    patches = Patches.of(above(hints, _HINTED), _REACH)
    return grown(patches.mask(patches.sizes >= _LEAST), _REACH)


def settled(scouted: Text, found: Text) -> Text:
    """Nothing is left where the finder has not looked."""

    def mean(own: Plane, other: Plane) -> Plane:
        if not other.any():
            return other
        logits = cv2.LUT(own, _SCOUTED), cv2.LUT(other, _FOUND)
        both = cv2.LUT(cv2.addWeighted(logits[0], 1 - _SHARE, logits[1], _SHARE, 0), _CHANCES)
        return both & above(other, 0)

    return Text._make(map(mean, scouted, found, strict=True))
