"""The user's fonts, and random text in the scripts that each of them can write."""

import functools
import io
import logging
import string
from pathlib import Path

import numpy as np
from fontTools import ttLib
from PIL import ImageFont

from context_jax.utils.errors import InputError
from context_jax.utils.files import is_url, read_bytes

SUFFIXES = (".ttf", ".otf", ".ttc")


def _span(first: str, last: str) -> str:
    return "".join(map(chr, range(ord(first), ord(last) + 1)))


ALPHABETS = {
    "latin": string.ascii_letters + string.digits,
    "greek": _span("\u0391", "\u03a1") + _span("\u03a3", "\u03a9") + _span("\u03b1", "\u03c9"),
    "cyrillic": _span("\u0410", "\u044f"),
    "hebrew": _span("\u05d0", "\u05ea"),
    "arabic": _span("\u0627", "\u063a") + _span("\u0641", "\u064a"),
    "devanagari": _span("\u0915", "\u0939"),
    "bengali": _span("\u0995", "\u09a8") + _span("\u09aa", "\u09b0") + _span("\u09b6", "\u09b9"),
    "thai": _span("\u0e01", "\u0e2e"),
    "kana": _span("\u3041", "\u3093") + _span("\u30a1", "\u30f3"),
    "han": _span("\u4e00", "\u9fa5")[::7],
    "hangul": _span("\uac00", "\ud7a3")[::7],
}
# A font for one language has only a part of these two scripts.
_LEAST_SHARE = {"han": 0.15, "hangul": 0.15}
# Symbols, dingbats less their numerals, arrows, pictographs, and where icon fonts keep theirs.
_ICONS = "".join(
    _span(*ends)
    for ends in (
        "\u2600\u2775",
        "\u2794\u27bf",
        "\u2b00\u2b59",
        "\U0001f300\U0001f4ff",
        "\uf000\uf6ff",
    )
)
_USEFUL = frozenset(map(ord, _ICONS + "".join(ALPHABETS.values())))


class Fonts:
    """With no files, the font inside Pillow, so that scenes need nothing from the system."""

    def __init__(self, paths: list[Path]) -> None:
        self._writers: dict[str, list[tuple[Path | None, str]]] = {}
        if not paths:
            self._writers["latin"] = [(None, ALPHABETS["latin"])]
        for path in paths:
            for script, letters in scripts(path).items():
                self._writers.setdefault(script, []).append((path, letters))
        if not self._writers:
            raise InputError(f"None of the fonts has a whole script: {', '.join(ALPHABETS)}.")
        # Latin makes half of the text, if it is not all of it.
        others = max(len(self._writers) - 1, 1)
        shares = np.array([others if script == "latin" else 1 for script in self._writers])
        self._shares = shares / shares.sum()

    def choose(self, rng: np.random.Generator, height: int) -> tuple[ImageFont.FreeTypeFont, str]:
        """A font, and the letters to write in it."""
        writers = list(self._writers.values())[rng.choice(len(self._shares), p=self._shares)]
        path, letters = writers[rng.integers(len(writers))]
        return load(path, height), letters


def scripts(path: Path) -> dict[str, str]:
    """For each script that the font covers, the letters that it has: no text shows empty boxes."""
    codes = _codes(path)
    found = {s: "".join(c for c in x if ord(c) in codes) for s, x in ALPHABETS.items()}
    return {
        script: letters
        for script, letters in found.items()
        if len(letters) >= _LEAST_SHARE.get(script, 0.9) * len(ALPHABETS[script])
    }


def icons(path: Path) -> str:
    """The pictures in a font that writes no script."""
    codes = _codes(path)
    found = "".join(c for c in _ICONS if ord(c) in codes)
    return found if len(found) > 50 and not scripts(path) else ""


@functools.lru_cache(maxsize=1024)
def _codes(path: Path) -> frozenset[int]:
    logging.getLogger("fontTools").setLevel(logging.ERROR)  # It remarks on harmless quirks.
    try:
        font = ttLib.TTFont(io.BytesIO(read_bytes(path)), fontNumber=0, lazy=True)
        if codes := _USEFUL.intersection(font.getBestCmap() or ()):
            load(path, 16)
    except Exception as error:  # fontTools reports damage with many types.
        raise InputError(f"{path} cannot be read as a scalable font: {error}.") from error
    return codes


@functools.lru_cache(maxsize=4096)
def load(path: Path | None, height: int) -> ImageFont.FreeTypeFont:
    if path is None:
        font = ImageFont.load_default(height)
        assert isinstance(font, ImageFont.FreeTypeFont), "Pillow was built without FreeType."
        return font
    return ImageFont.truetype(io.BytesIO(read_bytes(path)) if is_url(path) else path, height)
