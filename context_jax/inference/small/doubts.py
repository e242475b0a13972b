"""Where the finder checks the scout's answer, and how the two are joined.

They make different mistakes. The scout takes more of a photograph's patterns for text, and the
finder more logos.
"""

import cv2
import numpy as np
from jaxtyping import UInt8

from context_jax.inference.small.patches import Patches
from context_jax.inference.small.planes import Plane, Text, above, grown

_HINTED, _REACH = 38, 4
_LEAST = 100  # Pixels: more than one of the hints' cells.
_SHARE = 0.75  # The finder's, of the logits.
# The scout's chances count as this at least, since it is sure against some plain words.
_FLOOR = 0.05
_SUREST, _PER_LOGIT = 0.002, 20
_CHANCES = (255.99 / (1 + np.exp((127.5 - np.arange(256)) / _PER_LOGIT))).astype(np.uint8)


def to_check(hints: Plane) -> Plane:
    patches = Patches.of(above(hints, _HINTED), _REACH)
    return grown(patches.mask(patches.sizes >= _LEAST), _REACH)


def settled(scouted: Text, found: Text) -> Text:
    """Nothing is left where the finder has not looked."""

    def mean(own: Plane, other: Plane) -> Plane:
        if not other.any():
            return other
        logits = cv2.LUT(own, _logits(_FLOOR)), cv2.LUT(other, _logits(_SUREST))
        both = cv2.LUT(cv2.addWeighted(logits[0], 1 - _SHARE, logits[1], _SHARE, 0), _CHANCES)
        return both & above(other, 0)

    return Text._make(map(mean, scouted, found, strict=True))


def _logits(floor: float) -> UInt8[np.ndarray, " 256"]:
    """In bytes, for each chance."""
    chances = np.linspace(0, 1, 256).clip(floor, 1 - _SUREST)
    return (127.5 + _PER_LOGIT * np.log(chances / (1 - chances))).round().astype(np.uint8)
