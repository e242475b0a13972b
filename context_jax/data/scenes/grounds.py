"""What lies behind the text: parts of the user's pictures, and plain or patterned surfaces."""

import math
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
from jaxtyping import Float

from context_jax.config import LabelFormat
from context_jax.data.records import File, Record, decode
from context_jax.data.scenes import painting
from context_jax.data.scenes.chance import Color, Dice
from context_jax.data.scenes.painting import Pixels
from context_jax.data.scenes.typesetting import Cover
from context_jax.data.source import check_each
from context_jax.utils import files

_MOST_SIDE = 1024  # Larger pictures are shrunk to this on reading.
_CACHED_BYTES = 2 * 2**30


class Grounds:
    def __init__(self, name: str, paths: Sequence[Path]) -> None:
        self._paths, self._room = paths, _CACHED_BYTES
        self._cache: dict[Path, Pixels] = {}
        if paths:
            check_each(name, self._read, paths)

    def __getstate__(self) -> dict:
        """A data worker reads the pictures for itself."""
        return vars(self) | {"_cache": {}, "_room": _CACHED_BYTES}

    def photo(self, side: int, dice: Dice) -> Pixels:
        """The busier of two random views, since detail is what is mistaken for text."""
        if not self._paths:
            layers = [painting.noise((side, side), dice.log_uniform(6, 90), dice) for _ in "rgb"]
            return (dice.color() + 30 * np.dstack(layers)).clip(0, 255).astype(np.uint8)
        picture = self._read(dice.choice(self._paths))
        places = [self._place(picture, side, dice) for _ in range(2)]
        place = max(
            places, key=lambda x: _detail(_view(picture, x @ painting.moved(0, 0, 6, 6), side // 6))
        )
        view = _view(picture, place, side)
        if dice.chance(0.6):  # So that a few pictures do not become known by their colours.
            mix = np.eye(3)[dice.sample(range(3), 3) if dice.chance(0.3) else [0, 1, 2]]
            mix = (mix - 1 / 3) * dice.uniform(0.2, 1.7) + 1 / 3
            gain = dice.log_uniform(0.8, 1.7)
            offset = (
                np.array(dice.near((128, 128, 128), 8)) + dice.gauss(0, 15) - 128 - 110 * (gain - 1)
            )
            view = cv2.transform(view, np.column_stack([gain * mix, offset]))
        return 255 - view if dice.chance(0.08) else view

    def backdrop(self, side: int, dice: Dice) -> Pixels:
        """A photograph, or what an editor or an artist might make of one."""
        view = self.photo(side, dice)
        kind = dice.choices(("photo", "collage", "matte", "poster", "ink"), (76, 12, 4, 4, 4))[0]
        if kind == "photo":
            return view
        levels = cv2.cvtColor(view, cv2.COLOR_RGB2GRAY).astype(np.float32)
        if kind == "ink":
            return cv2.merge([_inked(levels, dice)] * 3)
        if kind == "poster":
            palette = np.array([dice.color() for _ in range(dice.randint(3, 6))], np.uint8)
            smooth = cv2.resize(painting.blurred(levels, dice.log_uniform(1, 5)), None, fx=2, fy=2)
            bands = (smooth * (len(palette) / (smooth.max() + 1))).astype(np.uint8)
            return cv2.resize(palette[bands], (side, side))
        if kind == "collage":
            cut_out = self.photo(side, dice)
        else:
            cut_out, view = (painting.plain(view.shape, dice.color()) for _ in range(2))
        painting.blend(view, cut_out, painting.silhouette(levels, dice.log_uniform(1, 7), dice))
        return view

    def thumbnail(self, side: int, dice: Dice) -> Pixels:
        """All of a picture, with its longer side this long."""
        picture = self._read(dice.choice(self._paths)) if self._paths else self.photo(side, dice)
        scale, skip = side / max(picture.shape), max(max(picture.shape) // (2 * side), 1)
        size = [max(round(scale * x), 2) for x in picture.shape[1::-1]]
        double = cv2.resize(picture[::skip, :: dice.choice((skip, -skip))], [2 * x for x in size])
        return cv2.resize(double, size)

    def surface(self, shape: tuple[int, ...], color: Color, dice: Dice) -> Pixels:
        """Paint, paper or a screen: plain, shaded, or with a picture's texture showing faintly."""
        kind = dice.random()
        if kind < 0.45:
            return painting.plain(shape, color)
        pixels = painting.gradient(shape, color, dice.near(color, dice.choice((6, 14, 30))), dice)
        if kind < 0.7:
            return pixels
        texture = self.photo(max(*shape[:2], 12), dice)[: shape[0], : shape[1]]
        share = dice.log_uniform(0.06, 0.45)
        return cv2.addWeighted(pixels, 1, texture, share, -share * cv2.mean(texture)[1])

    def _place(self, picture: Pixels, side: int, dice: Dice) -> painting.Homography:
        height, width = picture.shape[:2]
        step = min(dice.log_uniform(0.45, 2.8), 1.4 * min(height, width) / side)
        turn = (
            dice.gauss(0, 0.12) * dice.chance(0.6)
            + dice.choice((0, 0, 0, 0, 1, 2, 3)) * math.pi / 2
        )
        cos, sin = step * math.cos(turn), step * math.sin(turn)
        half = step * side / 2
        x, y = (dice.uniform(half, extent - half) for extent in (width, height))
        stretch = dice.choice((1, -1)) * dice.log_uniform(0.75, 1.33)
        slant = dice.gauss(0, 0.2) * dice.chance(0.4)
        squash = np.array([[stretch, 0, 0], [slant, 1, 0], [0, 0, 1]])
        centred = squash @ painting.moved(-side / 2, -side / 2)
        return np.array([[cos, -sin, x], [sin, cos, y], [0, 0, 1]]) @ centred

    def _read(self, path: Path) -> Pixels:
        if (pixels := self._cache.get(path)) is None:
            file = File(str(path), files.read_bytes(path))
            picture = decode(Record(path.name, file), LabelFormat()).image
            picture.thumbnail((_MOST_SIDE, _MOST_SIDE))
            if (pixels := np.asarray(picture)).nbytes <= self._room:
                self._cache[path], self._room = pixels, self._room - pixels.nbytes
        return pixels


def _inked(levels: Float[np.ndarray, "h w"], dice: Dice) -> Cover:
    """As in a comic: lines along the edges, and a screen of dots in the shadows."""
    sigma = dice.uniform(0.8, 2)
    ridges = painting.blurred(levels, sigma) - painting.blurred(levels, 1.6 * sigma)
    lines = ridges / (ridges.std() + 0.1) + dice.uniform(0.5, 1.5)
    wave = np.sin(dice.uniform(0.6, 1.4) * np.arange(len(levels)))
    dots = np.outer(wave, wave) * dice.chance(0.6)
    tones = (levels - levels.mean()) / (levels.std() + 1) + dice.uniform(0.5, 2) + dots
    return (300 * np.minimum(lines, tones) + 128).clip(0, 255).astype(np.uint8)


def _view(picture: Pixels, place: painting.Homography, side: int) -> Pixels:
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(picture, place[:2], (side, side), None, flags, cv2.BORDER_REFLECT_101)


def _detail(view: Pixels) -> float:
    return cv2.norm(view[1:], view[:-1], cv2.NORM_L1)
