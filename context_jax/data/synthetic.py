"""Rendered scenes: words over a background, with labels that are exact by construction."""

import functools
import string
from pathlib import Path

import numpy as np
from jaxtyping import Float
from PIL import Image, ImageChops, ImageDraw, ImageFont, ImageStat

from context_jax import files
from context_jax.config import LABELS, LabelFormat, SyntheticConfig
from context_jax.data.records import File, Record, decode
from context_jax.data.source import Source, check_each
from context_jax.errors import InputError
from context_jax.files import list_files, read_bytes
from context_jax.images import LUMA, TEXT, Triplet

SPLITS = ("train", "validation", "test")

_CHARACTERS = list(string.ascii_letters + string.digits)
_LEAST_CONTRAST = 60  # In grey levels, between a word and the mean of what it covers.


class SyntheticSource(Source):
    """Scene `i` of a split is always the same, and no two splits share a scene."""

    def __init__(self, cfg: SyntheticConfig, size: int, split: str = "train") -> None:
        if split not in SPLITS:
            raise InputError(f"synthetic has no split {split}, only {', '.join(SPLITS)}.")
        super().__init__(f"synthetic:{split}", frozenset(LABELS))
        self._cfg, self._size, self._split = cfg, size, split
        self._fonts: list[Path | None] = [*_find_fonts(cfg.fonts)] if cfg.fonts else [None]
        self._backgrounds = _find_backgrounds(cfg.backgrounds) if cfg.backgrounds else []

    def __len__(self) -> int:
        return self._cfg.scenes if self._split == "train" else self._cfg.held_out

    def example_name(self, index: int) -> str:
        return f"{index:06d}"

    def read(self, index: int) -> Triplet:
        rng = np.random.default_rng([SPLITS.index(self._split), index])
        background = self._background(rng)
        image, coverage = background.copy(), Image.new("L", background.size)
        for _ in range(rng.integers(1, self._cfg.max_words + 1)):
            word = self._word(rng)
            # A word may run off the edge by a quarter of its extent.
            left, top = (_offset(rng, extent, self._size) for extent in word.size)
            box = left, top, left + word.width, top + word.height
            if ImageChops.multiply(coverage.crop(box), word).getbbox():
                continue  # It would touch an earlier word.
            image.paste(self._ink(rng, background.crop(box), word), box, word)
            coverage.paste(TEXT, box, word)
        mask = coverage.point([TEXT * (level > 127) for level in range(256)])
        return Triplet(image, background, mask)

    def _background(self, rng: np.random.Generator) -> Image.Image:
        size, is_dark = (self._size, self._size), self._cfg.colors == "light"
        if self._backgrounds:
            photo = _open_photo(self._backgrounds[rng.integers(len(self._backgrounds))])
            side = min(photo.size) * rng.uniform(0.5, 1)
            left, top = (rng.uniform(0, extent - side) for extent in photo.size)
            crop = photo.resize(
                size, Image.Resampling.BICUBIC, (left, top, left + side, top + side)
            )
            return crop.point(lambda level: level * 0.6) if is_dark else crop
        knots = rng.integers(2, 5)
        colors = rng.uniform(0, 255, 3) + rng.normal(0, 40, (knots, knots, 3))
        colors = colors.clip(0, 255) * (0.6 if is_dark else 1)
        return Image.fromarray(colors.astype(np.uint8)).resize(size, Image.Resampling.BICUBIC)

    def _word(self, rng: np.random.Generator) -> Image.Image:
        """How much of each pixel a random word covers."""
        cfg = self._cfg
        share = np.exp(rng.uniform(np.log(cfg.min_height), np.log(cfg.max_height)))
        height = max(round(share * self._size), 6)
        font = _load_font(self._fonts[rng.integers(len(self._fonts))], height)
        longest = int(np.clip(1.6 * self._size / height, 2, 10))
        text = "".join(rng.choice(_CHARACTERS, rng.integers(2, longest + 1)))
        weight = height * rng.uniform(cfg.min_weight, cfg.max_weight)
        left, top, right, bottom = font.getbbox(text, stroke_width=weight)
        word = Image.new("L", (round(right - left) + 4, round(bottom - top) + 4))
        ImageDraw.Draw(word).text((2 - left, 2 - top), text, TEXT, font, stroke_width=weight)
        angle = rng.uniform(-cfg.max_angle, cfg.max_angle)
        return word.rotate(angle, Image.Resampling.BILINEAR, expand=True)

    def _ink(
        self, rng: np.random.Generator, behind: Image.Image, word: Image.Image
    ) -> tuple[int, ...]:
        if self._cfg.colors == "light":
            return tuple(rng.integers(200, 256, 3).tolist())
        grey = ImageStat.Stat(behind.convert("L"), word).mean[0]
        colors: Float[np.ndarray, "tries 3"] = rng.uniform(0, 255, (32, 3))
        contrast = np.minimum(abs(colors @ LUMA - grey), _LEAST_CONTRAST)
        return tuple(colors[contrast.argmax()].astype(int).tolist())  # The first that has enough.


def _offset(rng: np.random.Generator, extent: int, size: int) -> int:
    low, high = sorted((-(extent // 4), size - extent + extent // 4))
    return int(rng.integers(low, high + 1))


@functools.lru_cache(maxsize=256)
def _load_font(path: Path | None, height: int) -> ImageFont.FreeTypeFont:
    """None is the font inside Pillow, so that scenes need nothing from the system."""
    if path is None:
        font = ImageFont.load_default(height)
        assert isinstance(font, ImageFont.FreeTypeFont), "Pillow was built without FreeType."
        return font
    return ImageFont.truetype(path, height)


def _open_photo(path: Path) -> Image.Image:
    return decode(Record(path.name, File(str(path), read_bytes(path))), LabelFormat()).image


def _listed(setting: str, location: str) -> list[Path]:
    path = files.location(location)
    if not path.exists():
        raise InputError(f"data.synthetic.{setting} names {location}, which does not exist.")
    return list_files(path) if path.is_dir() else [path]


def _find_fonts(location: str) -> list[Path]:
    fonts = [p for p in _listed("fonts", location) if p.suffix.lower() in (".ttf", ".otf", ".ttc")]
    if not fonts:
        raise InputError(f"{location} holds no .ttf, .otf or .ttc font.")
    for font in fonts:
        try:
            _load_font(font, 16)
        except OSError as error:
            raise InputError(f"{font} cannot be read as a scalable font: {error}.") from error
    return fonts


def _find_backgrounds(location: str) -> list[Path]:
    paths = _listed("backgrounds", location)
    if not paths:
        raise InputError(f"{location} holds no pictures.")
    check_each(location, _open_photo, paths)
    return paths
