"""Images and their labels in memory: opening, orienting, converting and resizing them."""

import io
import os
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from context_jax.errors import InputError

# The levels of a decoded mask. Ignored pixels are those whose class the labels leave open.
BACKGROUND, IGNORED, TEXT = 0, 128, 255

LUMA = np.array([0.299, 0.587, 0.114])  # The weights that turn RGB into grey.

Box = tuple[float, float, float, float]  # Left, top, right, bottom.

_TO_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class Triplet(NamedTuple):
    """An upright RGB image, with the labels that it has. `erased` may have another size."""

    image: Image.Image
    erased: Image.Image | None = None
    mask: Image.Image | None = None


def open_image(content: bytes, name: str | os.PathLike[str]) -> Image.Image:
    """Decodes a whole file, so that damage shows here and under the file's name."""
    try:
        image = Image.open(io.BytesIO(content))
        image.load()
    except UnidentifiedImageError as error:
        raise InputError(f"{name} is not an image that Pillow can read.") from error
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise InputError(f"{name} cannot be read: {error}") from error
    return image


def orientation(image: Image.Image) -> int:
    """The EXIF orientation, 1 to 8; 1 means that the pixels are stored upright."""
    value = image.getexif().get(ExifTags.Base.Orientation)
    return value if value in _TO_UPRIGHT else 1


def turn_upright(image: Image.Image, orientation: int) -> Image.Image:
    return image if orientation == 1 else image.transpose(_TO_UPRIGHT[orientation])


def to_rgb(image: Image.Image) -> Image.Image:
    """The picture as a viewer shows it: 8 bits a channel, on white where it is transparent."""
    if image.mode.startswith("I"):  # Pillow's own conversion would clip 16 bits at 255.
        image = Image.fromarray((np.asarray(image) / 257).round().clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def resize(triplet: Triplet, size: tuple[int, int]) -> Triplet:
    filters = Image.Resampling.LANCZOS, Image.Resampling.LANCZOS, Image.Resampling.NEAREST
    return Triplet._make(p and p.resize(size, f) for p, f in zip(triplet, filters, strict=True))


def to_panels(
    triplet: Triplet,
    size: int,
    box: Box | None = None,
    resample: Image.Resampling = Image.Resampling.LANCZOS,
) -> Triplet:
    """Squashes the same part of the image and of each label to a square; by default, all of it.

    `box` is in the image's pixels. Where it reaches past the right or bottom edge, the picture is
    mirrored there.
    """
    width, height = triplet.image.size
    left, top, right, bottom = box or (0, 0, width, height)
    inside = min(right, width), min(bottom, height)
    covered = (
        max(round(size * (inside[0] - left) / (right - left)), 1),
        max(round(size * (inside[1] - top) / (bottom - top)), 1),
    )

    def squash(picture: Image.Image | None, resample: Image.Resampling) -> Image.Image | None:
        if picture is None:
            return None
        xs = [x / width * picture.width for x in (left, inside[0])]
        ys = [y / height * picture.height for y in (top, inside[1])]
        panel = picture.resize(covered, resample, (xs[0], ys[0], xs[1], ys[1]))
        if covered == (size, size):
            return panel
        pixels = np.asarray(panel)
        widths = [(0, size - covered[1]), (0, size - covered[0]), (0, 0)][: pixels.ndim]
        return Image.fromarray(np.pad(pixels, widths, mode="symmetric"))

    filters = resample, resample, Image.Resampling.NEAREST
    return Triplet._make(map(squash, triplet, filters))
