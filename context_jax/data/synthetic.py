"""Rendered scenes: text over a background, with labels that are exact by construction."""

import io
import itertools
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from PIL import Image, ImageChops, ImageFilter, ImageStat

from context_jax.config import LABELS, LabelFormat, SyntheticConfig
from context_jax.data import fonts, lettering
from context_jax.data.lettering import Lettering
from context_jax.data.records import File, Record
from context_jax.data.source import Source, StoredSource
from context_jax.imaging import images, marks
from context_jax.imaging.images import LUMA, TEXT, Triplet
from context_jax.utils import files
from context_jax.utils.errors import InputError

SPLITS = ("train", "validation", "test")


def task_name(color: str = "", mark: str = "") -> str:
    """In a set with a task, only some text is to go: that of one colour, or that with a mark."""
    return "_".join(filter(None, ("synthetic", color, mark)))


TASKS = {
    task_name(*task): task
    for task in [("", ""), *itertools.product(marks.COLORS, ("", *marks.MARKS))]
}

_LEAST_CONTRAST = 60  # In grey levels, between ink and the mean of what it covers.
_ATTEMPTS = 3  # At finding a free place for each piece of text.

Color = tuple[int, ...]


class _Placed(NamedTuple):
    layers: Lettering
    box: tuple[int, int, int, int]


class SyntheticSource(Source):
    """Scene `i` of a split is always the same, and no two splits share a scene.

    The three tasks of colour share their scenes, and differ only in their labels.
    """

    def __init__(
        self, cfg: SyntheticConfig, size: int, split: str = "train", name: str = "synthetic"
    ) -> None:
        if split not in SPLITS:
            raise InputError(f"{name} has no split {split}, only {', '.join(SPLITS)}.")
        super().__init__(f"{name}:{split}", frozenset(LABELS))
        self._cfg, self._size, self._split = cfg, size, split
        self._color, self._mark = TASKS[name]
        self.task = " ".join(filter(None, TASKS[name]))
        self._fonts = fonts.Fonts(listed("fonts", cfg.fonts, fonts.SUFFIXES))
        self._photos = _Photos(cfg.backgrounds, listed("backgrounds", cfg.backgrounds), size)

    def __len__(self) -> int:
        return self._cfg.scenes if self._split == "train" else self._cfg.held_out

    def example_name(self, index: int) -> str:
        return f"{index:06d}"

    def read(self, index: int) -> Triplet:
        rng = np.random.default_rng([SPLITS.index(self._split), index])
        erased, pieces = self._background(rng), self._lay_out(rng)
        for (*_, board), box in pieces:
            if board:
                erased.paste(_as_color(_paints(rng, 1)[0]), box, board)
        image, mask = erased.copy(), Image.new("L", erased.size)
        hues = rng.permutation(list(marks.COLORS)).tolist()
        marked = [marks.corners(_extent(piece)) for piece in pieces[::2]] if self._mark else []
        is_enclosing = self._mark in ("box", "circle")
        enclosed = (
            marks.outline(mask.size, marked, self._mark, filled=True) if is_enclosing else None
        )
        for number, (layers, box) in enumerate(pieces):
            hue = hues[number % len(hues)] if self._color and not self._mark else ""
            is_wanted = number % 2 == 0 if self._mark else hue == self._color
            if enclosed and not is_wanted and _overlap(enclosed.crop(box), layers.strokes):
                continue  # It would look marked.
            for ink, layer in self._coats(rng, erased.crop(box), layers, hue):
                for picture in [image] if is_wanted else [image, erased]:
                    picture.paste(ink, box, layer)
            if is_wanted:
                mask.paste(TEXT, box, layers.strokes)
        mask = mask.point([TEXT * (level > 127) for level in range(256)])
        image, erased = self._photograph([image, erased], rng)
        if self._mark:
            drawn = marks.outline(mask.size, marked, self._mark) if is_enclosing else mask
            image = marks.paint(image, drawn, self._color)
        return Triplet(image, erased, mask)

    def _background(self, rng: np.random.Generator) -> Image.Image:
        size, is_dark = (self._size, self._size), self._cfg.colors == "light"
        if len(self._photos):
            photo = self._photos[int(rng.integers(len(self._photos)))].image
            # From the whole of its shorter side down to half of that, or to its own pixels.
            least = min(min(photo.size) / 2, self._size)
            side = least * (min(photo.size) / least) ** rng.random()
            left, top = (rng.uniform(0, extent - side) for extent in photo.size)
            crop = photo.resize(
                size, Image.Resampling.BICUBIC, (left, top, left + side, top + side)
            )
            return crop.point(lambda level: level * 0.6) if is_dark else crop
        knots = rng.integers(2, 5)
        colors = rng.uniform(0, 255, 3) + rng.normal(0, 40, (knots, knots, 3))
        colors = colors.clip(0, 255) * (0.6 if is_dark else 1)
        return Image.fromarray(colors.astype(np.uint8)).resize(size, Image.Resampling.BICUBIC)

    def _lay_out(self, rng: np.random.Generator) -> list[_Placed]:
        """Pieces that do not touch. One may run off the edge by a quarter of its extent."""
        cfg, taken, pieces = self._cfg, Image.new("L", (self._size, self._size)), []
        for _ in range(rng.integers(cfg.min_words, cfg.max_words + 1)):
            layers = lettering.draw(cfg, self._fonts, self._size, rng)
            levels = np.array(layers.strokes.histogram())
            if 255 * levels[128:].sum() <= levels @ np.arange(256) / 3:
                continue  # Hairlines, which would be erased and yet hardly be in the mask.
            area = layers.board or layers.strokes.filter(ImageFilter.BoxBlur(1))
            for _ in range(_ATTEMPTS):
                left, top = (_offset(rng, extent, self._size) for extent in area.size)
                box = left, top, left + area.width, top + area.height
                if not _overlap(taken.crop(box), area):
                    taken.paste(255, box, area)
                    pieces.append(_Placed(layers, box))
                    break
        return pieces

    def _coats(
        self, rng: np.random.Generator, behind: Image.Image, layers: Lettering, hue: str
    ) -> list[tuple[Color, Image.Image]]:
        """Each layer with its ink, from the bottom up."""
        grey = ImageStat.Stat(behind.convert("L"), layers.strokes).mean[0]
        if hue:
            face = _as_color(abs(marks.COLORS[hue] - rng.uniform(0, 50, 3)))
        elif self._cfg.colors == "light":
            face = _as_color(rng.uniform(200, 256, 3))
        else:
            face = _contrasting(grey, rng)
        coats: list[tuple[Color, Image.Image]] = (
            [((0, 0, 0), layers.shadow)] if layers.shadow else []
        )
        if layers.strokes != layers.face:
            coats.append((_contrasting(LUMA @ face, rng), layers.strokes))
        return [*coats, (face, layers.face)]

    def _photograph(
        self, pictures: list[Image.Image], rng: np.random.Generator
    ) -> list[Image.Image]:
        """Blur, noise and JPEG, the same for a scene with its text and without."""
        is_blurred, is_noisy, is_compressed = rng.random(3) < self._cfg.effects
        if is_blurred:
            blur = ImageFilter.GaussianBlur(rng.uniform(0.3, 1))
            pictures = [picture.filter(blur) for picture in pictures]
        if is_noisy:  # Triangular, from two bytes a pixel: far cheaper to draw than a normal.
            draws = rng.integers(
                rng.integers(3, 24), size=(2, self._size, self._size, 3), dtype="u1"
            )
            up, down = map(Image.fromarray, draws)
            pictures = [ImageChops.subtract(ImageChops.add(x, up), down) for x in pictures]
        if is_compressed:
            quality = int(rng.integers(30, 96))
            stored = (images.encode(picture, "JPEG", quality=quality) for picture in pictures)
            pictures = [Image.open(io.BytesIO(content)).convert("RGB") for content in stored]
        return pictures


class _Photos(StoredSource):
    """Backgrounds, shrunk on reading to what scenes of `size` can use, so that more are cached."""

    def __init__(self, name: str, paths: list[Path], size: int) -> None:
        super().__init__(name, frozenset(), LabelFormat())
        self._paths, self._least_side = paths, max(2 * size, 256)
        if paths:
            self.check()

    def __len__(self) -> int:
        return len(self._paths)

    def record(self, index: int) -> Record:
        path = self._paths[index]
        return Record(path.name, File(str(path), files.read_bytes(path)))

    def read(self, index: int) -> Triplet:
        photo = super().read(index).image
        return Triplet(photo.reduce(max(min(photo.size) // self._least_side, 1)))


def _paints(rng: np.random.Generator, count: int) -> Float[np.ndarray, "count 3"]:
    """Half are near black or white, as on most signs."""
    neutral = 255 * rng.beta(0.4, 0.4, (count, 1)) + rng.normal(0, 8, (count, 3))
    return np.where(rng.random((count, 1)) < 0.5, neutral, rng.uniform(0, 255, (count, 3)))


def _contrasting(grey: float, rng: np.random.Generator) -> Color:
    colors = _paints(rng, 32).clip(0, 255)
    contrast = np.minimum(abs(colors @ LUMA - grey), _LEAST_CONTRAST)
    return _as_color(colors[contrast.argmax()])  # The first that has enough.


def _as_color(levels: Float[np.ndarray, " 3"]) -> Color:
    return tuple(levels.clip(0, 255).astype(int).tolist())


def _overlap(a: Image.Image, b: Image.Image) -> bool:
    return ImageChops.darker(a, b).getbbox() is not None


def _offset(rng: np.random.Generator, extent: int, size: int) -> int:
    low, high = sorted((-(extent // 4), size - extent + extent // 4))
    return int(rng.integers(low, high + 1))


def _extent(piece: _Placed) -> images.Box:
    """The box of its strokes in the scene, with room for a mark's line."""
    left, top, right, bottom = piece.layers.strokes.getbbox() or (0, 0, 0, 0)
    x, y = piece.box[:2]
    return x + left - 2, y + top - 2, x + right + 1, y + bottom + 1


def listed(setting: str, name: str, suffixes: tuple[str, ...] = ()) -> list[Path]:
    if not name:
        return []
    if not (path := files.location(name)).exists():
        raise InputError(f"data.synthetic.{setting} names {name}, which does not exist.")
    paths = files.list_files(path) if path.is_dir() else [path]
    if paths := [path for path in paths if not suffixes or path.suffix.lower() in suffixes]:
        return paths
    raise InputError(f"{name} holds no {' or '.join(suffixes) or 'pictures'}.")
