"""Which labelled words a recogniser can still read once they are erased."""

import difflib
from collections.abc import Callable, Sequence

import cv2
import numpy as np
from jaxtyping import Float, UInt8

from context_jax.data.records import Word
from context_jax.evaluation import ocr
from context_jax.evaluation.metrics import Rgb
from context_jax.imaging.images import LUMA

Strip = UInt8[np.ndarray, "48 w 3"]  # One word, straightened, at the recogniser's height.
Recogniser = Callable[[Strip], tuple[str, float]]  # The text, and a confidence from 0 to 1.

_HEIGHT, _BORDER = 40, 4  # Of a word in its strip, and around it.
_WIDTHS = 16, 600
_SURE = 0.8
_FEWEST_LETTERS = 3  # Half of a shorter word is matched by chance.
_LEAST_RANGE = 8  # In grey levels. Stretching any less would only enlarge the rounding.


def recogniser() -> Recogniser:
    engine = ocr.open_engine(threads=1)  # Images are scored side by side instead.

    def recognise(strip: Strip) -> tuple[str, float]:
        result = engine(cv2.cvtColor(strip, cv2.COLOR_RGB2BGR), use_det=False, use_cls=False)
        return "".join(result.txts or ()), max(result.scores or [0.0])

    return recognise


class Reader:
    """A word's own reading is the standard, not its label, so that any script counts alike."""

    def __init__(self, recognise: Recogniser) -> None:
        self._recognise = recognise
        self._inputs: dict[str, dict[int, str]] = {}  # Every trial has the same.

    def __call__(
        self, name: str, words: Sequence[Word], image: Rgb, erased: Rgb
    ) -> dict[int, bool]:
        """For the index of each word that is read in `image`: whether it is left in `erased`."""
        if name not in self._inputs:
            found = {i: self._read_surely(image, x) for i, x in enumerate(words) if x.legible}
            self._inputs[name] = {index: text for index, text in found.items() if text}
        return {
            index: self._is_left(text, straighten(erased, words[index]))
            for index, text in self._inputs[name].items()
        }

    def _read_surely(self, image: Rgb, word: Word) -> str:
        if len(word.polygon) < 3:
            return ""
        text, confidence = self._recognise(straighten(image, word))
        letters = _letters(text)
        return letters if confidence >= _SURE and len(letters) >= _FEWEST_LETTERS else ""

    def _is_left(self, letters: str, strip: Strip) -> bool:
        def reads_half(view: Strip) -> bool:
            found = _letters(self._recognise(view)[0])
            return difflib.SequenceMatcher(a=letters, b=found).ratio() >= 0.5

        return reads_half(strip) or reads_half(_at_full_contrast(strip))


def straighten(picture: Rgb, word: Word) -> Strip:
    corners = _corners(np.array(word.polygon, np.float32))
    along, down = np.hypot(*(corners[[1, 3]] - corners[0]).T)
    width = int(np.clip(_HEIGHT * along / max(down, 1), *_WIDTHS))
    inside = np.array([[0, 0], [1, 0], [1, 1], [0, 1]]) * (width, _HEIGHT) + _BORDER
    return cv2.warpPerspective(
        picture,
        cv2.getPerspectiveTransform(inside.astype(np.float32), corners),
        (width + 2 * _BORDER, _HEIGHT + 2 * _BORDER),
        flags=cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP,
        borderMode=cv2.BORDER_REPLICATE,
    )


def _corners(polygon: Float[np.ndarray, "n 2"]) -> Float[np.ndarray, "4 2"]:
    """Clockwise from the word's top left, where four points are taken to start."""
    corners = polygon if len(polygon) == 4 else cv2.boxPoints(cv2.minAreaRect(polygon))
    if cv2.contourArea(corners, oriented=True) < 0:  # The word would come out mirrored.
        corners = corners[[0, 3, 2, 1]]
    if len(polygon) == 4:
        return corners
    sides = np.roll(corners, -1, 0) - corners
    return np.roll(corners, -sides[:, 0].argmax(), 0)  # The side that runs furthest rightwards.


def _at_full_contrast(strip: Strip) -> Strip:
    """As anyone could do in an editor, to bring out a faint ghost."""
    grey = (strip @ LUMA).round()
    dark, light = np.quantile(grey[_BORDER:-_BORDER, _BORDER:-_BORDER], [0.02, 0.98])
    levels = np.interp(grey, [dark, max(light, dark + _LEAST_RANGE)], [0, 255])
    return np.dstack([levels.astype(np.uint8)] * 3)


def _letters(text: str) -> str:
    return "".join(character for character in text.lower() if character.isalnum())
