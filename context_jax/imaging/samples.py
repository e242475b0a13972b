"""A picture as an array of all its channels at their own depth, which Pillow cannot always hold."""

import dataclasses
import math
from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Integer, Real, UInt8
from PIL import Image

from context_jax.imaging import modes

KEY = "samples"  # Of `Image.info`, where a file's picture carries what Pillow would lose of it.
BYTE, WORD = (0, 255), (0, 65535)

Range = tuple[int, int]  # Black and white.


@dataclasses.dataclass(frozen=True, eq=False)
class Samples:
    values: Integer[np.ndarray, "h w c"]  # The colours come first, and are not premultiplied.
    mode: str  # Of the colours: L, RGB or CMYK.
    alpha: int | None  # Which channel it is.
    limits: Range  # Of the type.
    levels: Range  # Those that the model is shown as black and white.

    @classmethod
    def measure(
        cls, values: Integer[np.ndarray, "h w c"], mode: str, alpha: int | None, limits: Range
    ) -> Self:
        colors = values[..., : len(mode)]
        # Ink is not light: little of it is a pale picture, which needs no stretching.
        levels = limits if limits == BYTE or mode == "CMYK" else used_levels(colors)
        return cls(values, mode, alpha, limits, (levels[0], min(levels[1], limits[1])))

    @classmethod
    def of(cls, image: Image.Image) -> Self:
        if KEY in image.info:
            return image.info[KEY]
        if image.mode.startswith("I"):
            return cls.measure(np.asarray(image)[..., None], "L", None, WORD)
        if image.mode == "CMYK":
            return cls.measure(np.asarray(image), "CMYK", None, BYTE)
        mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
        return cls.measure(np.asarray(modes.with_alpha(image, mode)), mode, len(mode), BYTE)

    @property
    def colors(self) -> Integer[np.ndarray, "h w n"]:
        return self.values[..., : len(self.mode)]

    def shown(self, info: dict[Any, Any]) -> Image.Image:
        """The colours alone, in 8 bits and their own mode."""
        image = _to_image(rescale(self.colors, self.levels, BYTE, np.uint8), self.mode)
        image.info = {"icc_profile": info.get("icc_profile")}
        return image

    def displayed(self, dtype: type[np.unsignedinteger]) -> Integer[np.ndarray, "h w n"]:
        """The colours and any alpha, over the whole range of `dtype`."""
        full = 0, np.iinfo(dtype).max
        # Signed pixels have no agreed black.
        parts = [rescale(self.colors, self.levels if self.limits[0] else self.limits, full, dtype)]
        if self.alpha is not None and self.mode != "CMYK":
            parts.append(rescale(self.values[..., [self.alpha]], (0, self.limits[1]), full, dtype))
        return np.dstack(parts)

    def picture(self, info: dict[Any, Any]) -> Image.Image:
        """As much as Pillow can hold, with the whole under `KEY`."""
        if self.mode != "L" or self.alpha is not None or self.limits == BYTE:
            pixels = self.displayed(np.uint8)
            image = _to_image(pixels, self.mode + "A" * (pixels.shape[2] - len(self.mode)))
        else:
            grey = self.colors.astype(np.int32) if self.limits[0] else self.displayed(np.uint16)
            image = Image.fromarray(grey[..., 0])
        image.info = {key: info[key] for key in ("icc_profile", "dpi") if key in info}
        image.info[KEY] = self
        return image

    def stored(self, format: str, info: dict[Any, Any]) -> Stored:
        """As Pillow would have opened their file, if it could."""
        image = self.picture({})
        image.format = format
        image.info = {key: value for key, value in info.items() if value is not None}
        is_whole = self.limits == BYTE and self.values.shape[2] == len(image.getbands())
        return Stored(image, None if is_whole else self)

    def upright(self, orientation: int) -> Self:
        values = self.values.swapaxes(0, 1) if orientation > 4 else self.values
        down = -1 if orientation in (3, 4, 7, 8) else 1
        across = -1 if orientation in (2, 3, 6, 7) else 1
        return dataclasses.replace(self, values=values[::down, ::across])


class Stored(NamedTuple):
    """A page as its file holds it."""

    image: Image.Image  # With its format and all its metadata.
    samples: Samples | None  # If Pillow cannot hold them.


def values_of(image: Image.Image) -> Integer[np.ndarray, "h w c"]:
    return np.atleast_3d(
        np.ascontiguousarray(image.info[KEY].values if KEY in image.info else image)
    )


def usual_range(levels: Real[np.ndarray, " n"]) -> tuple[float, float]:
    """Of sorted levels. Hot pixels, and a value that stands for no data, lie far from the rest."""
    first, last = np.quantile(levels, (0.1, 0.9))
    usual = levels[abs(levels - (first + last) / 2) <= 8 * (last - first)]
    spare = np.ptp(usual) / 4  # So that letters of such a value stand out from any ground.
    return max(usual[0] - spare, levels[0]), min(usual[-1] + spare, levels[-1])


def used_levels(values: Integer[np.ndarray, "*shape"]) -> Range:
    """Files seldom say how many of 16 bits are in use, or where signed pixels have their black."""
    lowest, highest = usual_range(np.unique(values).astype(int))
    low, high = math.ceil(lowest), math.floor(highest)
    white = 2 ** max(high.bit_length(), 8) - 1
    is_narrow = 8 * (high - low) < white
    return (low, max(high, low + 255)) if low < 0 or is_narrow else (0, white)


def rescale(
    values: Real[np.ndarray, "*shape"], old: Range, new: Range, dtype: Any
) -> Integer[np.ndarray, "*shape"]:
    if old == new:
        return values.astype(dtype, copy=False)
    share = (values.astype(np.float32) - old[0]) / max(old[1] - old[0], 1)
    return (share.clip(0, 1) * (new[1] - new[0]) + new[0]).round().astype(dtype)


def _to_image(pixels: UInt8[np.ndarray, "h w c"], mode: str) -> Image.Image:
    return Image.frombytes(mode, pixels.shape[1::-1], pixels.tobytes())
