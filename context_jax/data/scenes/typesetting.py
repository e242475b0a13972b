"""Random wording, set from cached glyphs: drawing each line afresh would take most of the time."""

import functools
import itertools
import math
import string
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import UInt8
from PIL import Image, ImageDraw

from context_jax.data import fonts
from context_jax.data.scenes.chance import Dice
from context_jax.utils.errors import InputError

Cover = UInt8[np.ndarray, "h w"]  # How much of each pixel the ink covers.

_SHARES = {"latin": 76, "han": 8, "kana": 2.5, "devanagari": 4, "bengali": 3, "cyrillic": 2.5}
_UNSPACED = ("han", "kana", "hangul")
# Their letters join or stack, so whole words are shaped. These are the marks that they take.
_JOINED = {
    "arabic": "",
    "devanagari": "\u093e\u093e\u093f\u0940\u0941\u0947\u094b\u0902\u094d",
    "bengali": "\u09be\u09be\u09bf\u09c0\u09c1\u09c7\u09cb\u09cd",
    "thai": "\u0e31\u0e34\u0e35\u0e32\u0e38",
}
_JOINED_WORDS = 200  # For each script.
_SHORT_WORDS = "a I the of and to in for on at by is it no up we you all new our &"
_NUMBERS = (
    "#",
    "##",
    "###",
    "####",
    "$#.##",
    "##%",
    "##:##",
    "###-####",
    "##/##/##",
    "(##)",
    "#,###",
)
_STYLE_WORDS = {"bold": 1.8, "black": 1.5, "italic": 0.3, "obli": 0.3, "thin": 0.2, "light": 0.5}
_SIZES = 11, 16, 24, 38, 64, 104, 144  # Few, so that the cache of glyphs soon holds most.


class Face(NamedTuple):
    path: Path | None
    script: str
    letters: str


class Setting(NamedTuple):
    """How text is set. Lengths are in ems."""

    face: Face
    case: str  # "upper", "title" or "lower".
    tracking: float
    leading: float
    wobble: float  # Of each letter about the baseline, as by hand.
    digits: float = 0.14  # The share of words that are numbers.


class Library:
    """Fonts and words. With no files: the font inside Pillow, and strings of random letters."""

    def __init__(self, paths: Sequence[Path], words: Sequence[str]) -> None:
        self._words = words
        self._faces: dict[str, list[Face]] = {}
        self.icons = [Face(path, "", x) for path in paths if (x := fonts.icons(path))]
        for path in paths:
            for script, letters in fonts.scripts(path).items():
                self._faces.setdefault(script, []).append(Face(path, script, letters))
        if not paths:
            self._faces["latin"] = [Face(None, "latin", string.ascii_letters)]
        if not self._faces:
            raise InputError("None of the fonts has all the letters of a script.")
        self._weights = {script: _weights(faces) for script, faces in self._faces.items()}

    def setting(self, dice: Dice) -> Setting:
        (script,) = dice.choices(list(self._faces), [_SHARES.get(x, 1.2) for x in self._faces])
        (face,) = dice.choices(self._faces[script], cum_weights=self._weights[script])
        (case,) = dice.choices(("upper", "title", "lower"), (4.5, 2.5, 3))
        tracking = dice.log_uniform(0.05, 0.6) if dice.chance(0.15) else dice.uniform(-0.04, 0.04)
        leading = dice.uniform(0.95, 1.5) + 0.2 * (script in _JOINED) - 0.1 * (case == "upper")
        return Setting(face, case, tracking, leading, 0.05 * dice.chance(0.05))

    def line(self, setting: Setting, ems: float, dice: Dice) -> list[str]:
        """The glyphs of a line of about that length."""
        script, letters = setting.face.script, setting.face.letters
        if script in _UNSPACED:
            return dice.choices(letters[:700], k=max(round(ems), 1))
        if script in _JOINED:
            words = (_joined_word(script, dice.randrange(_JOINED_WORDS)) for _ in range(99))
            return [x for w in itertools.islice(words, math.ceil(ems / 2.6)) for x in (" ", w)][1:]
        most, text = max(round(ems / (0.55 + setting.tracking)), 1), ""
        while len(text) < most - 2 or not text:
            text += " " + self._word(setting, dice)
        return list(text[1 : most + 2].strip())

    def _word(self, setting: Setting, dice: Dice) -> str:
        is_latin = setting.face.script == "latin"
        if is_latin and dice.chance(setting.digits):
            return "".join(
                str(dice.randrange(10)) if x == "#" else x for x in dice.choice(_NUMBERS)
            )
        if is_latin and self._words:
            word = min(dice.choices(self._words, k=2), key=len)
            word = dice.choice(_SHORT_WORDS.split()) if dice.chance(0.15) else word
        else:
            word = "".join(dice.choices(setting.face.letters, k=dice.randint(2, 8))).lower()
        word = {"upper": word.upper(), "title": word.capitalize(), "lower": word}[setting.case]
        return word + (dice.choice(".,,.:!?-'") if is_latin and dice.chance(0.12) else "")


def drawn_size(em: float) -> int:
    """A little larger than `em`, so that shrinking it smooths the edges without skipping any."""
    return next((size for size in _SIZES if size >= 1.1 * em), _SIZES[-1])


def set_block(lines: Sequence[Sequence[str]], setting: Setting, size: int, dice: Dice) -> Cover:
    """Lines of glyphs at `size` pixels to the em, cropped to their ink and one pixel more."""
    placed, align = [], dice.choice((0, 0, 0.5, 0.5, 1))
    for number, line in enumerate(lines):
        glyphs = [glyph(setting.face.path, size, text) for text in line]
        starts = [0, *itertools.accumulate(x.advance + setting.tracking * size for x in glyphs)]
        for (cover, left, top, _), start in zip(glyphs, starts, strict=False):
            lift = dice.gauss(0, setting.wobble) if setting.wobble else 0
            down = (number * setting.leading + lift) * size
            placed.append((round(start - align * starts[-1]) + left, round(down) + top, cover))
    if not (placed := [each for each in placed if each[2].size]):
        return np.zeros((2, 2), np.uint8)
    left, top = (min(each[axis] for each in placed) - 1 for axis in (0, 1))
    width = max(x + cover.shape[1] for x, _, cover in placed) - left + 1
    height = max(y + cover.shape[0] for _, y, cover in placed) - top + 1
    block = np.zeros((height, width), np.uint8)
    for x, y, cover in placed:
        window = block[y - top : y - top + cover.shape[0], x - left : x - left + cover.shape[1]]
        np.maximum(window, cover, out=window)
    return block


def bent(block: Cover, rise: float) -> Cover:
    """Along an arc whose ends are `rise` pixels above its middle, or below if that is negative."""
    height, width = block.shape
    across = np.linspace(-1, 1, width, dtype=np.float32)
    down = np.arange(height + math.ceil(abs(rise)), dtype=np.float32)[:, None]
    rows = down + rise * across**2 - max(rise, 0)
    columns = (across + 1) * (width - 1) / 2 + (rows - height / 2) * across * -4 * rise / width
    return cv2.remap(block, columns, rows, cv2.INTER_LINEAR)


class Glyph(NamedTuple):
    cover: Cover
    left: int
    top: int
    advance: float


@functools.lru_cache(maxsize=500_000)
def glyph(path: Path | None, size: int, text: str) -> Glyph:
    font = fonts.load(path, size)
    left, top, right, bottom = map(int, font.getbbox(text, anchor="ls"))
    picture = Image.new("L", (right - left, bottom - top))
    ImageDraw.Draw(picture).text((-left, -top), text, 255, font, anchor="ls")
    return Glyph(np.asarray(picture), left, top, font.getlength(text))


@functools.cache
def _joined_word(script: str, number: int) -> str:
    dice, marks = Dice(number), _JOINED[script]
    letters = dice.choices(fonts.ALPHABETS[script], k=dice.randint(2, 5))
    return "".join(x + (dice.choice(marks) if marks and dice.chance(0.6) else "") for x in letters)


def _weights(faces: Sequence[Face]) -> list[float]:
    """Cumulative. A folder, taken for a family, counts as the root of its number of fonts."""
    folders = [face.path and face.path.parent for face in faces]
    names = [face.path.name.lower() if face.path else "" for face in faces]
    return list(
        itertools.accumulate(
            math.prod(x for word, x in _STYLE_WORDS.items() if word in name)
            / folders.count(folder) ** 0.5
            for folder, name in zip(folders, names, strict=True)
        )
    )
