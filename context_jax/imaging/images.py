"""Images and their labels in memory: opening, orienting, converting and resizing them."""

import contextlib
import io
import os
import struct
from collections.abc import Iterator, Sequence
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import scipy
from jaxtyping import Bool, Shaped
from PIL import ExifTags, Image, UnidentifiedImageError

from context_jax.utils.errors import InputError

# The levels of a decoded mask. Ignored pixels are those whose class the labels leave open.
BACKGROUND, IGNORED, TEXT = 0, 128, 255

LUMA = np.array([0.299, 0.587, 0.114])  # The weights that turn RGB into grey.

FORMATS = ("JPEG", "PNG", "TIFF", "WEBP", "AVIF", "BMP", "GIF", "PPM", "JPEG2000")
MOST_PIXELS = 178_956_970  # Where Pillow stops, unless told otherwise for the whole process.
MOST_SIDE = 100_000

Name = str | os.PathLike[str]
Box = tuple[float, float, float, float]  # Left, top, right, bottom.

DAMAGE = (
    OSError,
    SyntaxError,
    ValueError,
    TypeError,
    EOFError,
    RuntimeError,
    LookupError,
    ArithmeticError,
    struct.error,
)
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


@contextlib.contextmanager
def reading(name: Name, formats: Sequence[str] = FORMATS) -> Iterator[None]:
    """Turns the many ways in which Pillow refuses a file into one error that names it."""
    try:
        yield
    except InputError:
        raise
    except UnidentifiedImageError as error:
        raise InputError(f"{name} is not an image in {', '.join(formats)} format.") from error
    except Image.DecompressionBombError as error:
        raise InputError(f"{name} is over the limit of {MOST_PIXELS:,} pixels.") from error
    except DAMAGE as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"{name} cannot be read: {reason}.") from error


def open_header(file: BinaryIO, name: Name) -> Image.Image:
    image = Image.open(file, formats=FORMATS)
    check_size(image, name)
    if is_tiff_preview(image):
        raise InputError(
            f"{name} starts with a preview, as raw files do. Export the picture itself."
        )
    return image


def is_tiff_preview(image: Image.Image) -> bool:
    return image.format == "TIFF" and bool(image.getexif().get(ExifTags.Base.NewSubfileType, 0) & 1)


def open_image(content: bytes | BinaryIO, name: Name) -> Image.Image:
    """Decodes a whole file, so that damage shows here and under the file's name."""
    with reading(name):
        image = open_header(io.BytesIO(content) if isinstance(content, bytes) else content, name)
        image.load()
        if image.format == "TIFF" and image.mode.startswith("I;16"):
            tags, pixels = image.getexif(), np.asarray(image)
            if tags.get(ExifTags.Base.BitsPerSample) == 12:  # Pillow leaves them at 0 to 4095.
                image.frombytes((pixels << 4 | pixels >> 8).tobytes())
            elif tags.get(ExifTags.Base.PhotometricInterpretation) == 0:
                # Pillow heeds "white is zero" only up to 8 bits.
                image.frombytes((~pixels).astype(pixels.dtype).tobytes())
        with contextlib.suppress(SyntaxError, struct.error):
            image.getexif()  # Damaged EXIF raises only this once, and is then empty.
    return image


def check_size(image: Image.Image, name: Name) -> None:
    check_sides(image.size, name)


def check_sides(size: tuple[int, int], name: Name) -> None:
    width, height = size
    if not 0 < width * height <= MOST_PIXELS or max(width, height) > MOST_SIDE:
        raise InputError(
            f"{name} is {width}x{height}. An image must have 1 to {MOST_PIXELS:,} pixels, and at "
            f"most {MOST_SIDE:,} on a side."
        )


def orientation(image: Image.Image) -> int:
    """The EXIF orientation, 1 to 8; 1 means that the pixels are stored upright."""
    value = image.getexif().get(ExifTags.Base.Orientation)
    return value if value in _TO_UPRIGHT else 1


def turn_upright(image: Image.Image, orientation: int) -> Image.Image:
    return image if orientation == 1 else image.transpose(_TO_UPRIGHT[orientation])


def turn_back(upright: Image.Image, orientation: int) -> Image.Image:
    return turn_upright(upright, {6: 8, 8: 6}.get(orientation, orientation))


def differs(
    image: Shaped[np.ndarray, "h w 3"], erased: Shaped[np.ndarray, "h w 3"]
) -> Bool[np.ndarray, "h w"]:
    """The paper's rule for finding text from an RGB image and its erased version alone."""
    return (np.abs(image.astype(np.float32) - erased) @ LUMA).round() > 25


def dilate(
    text: Shaped[np.ndarray, "h w"], margin: int, seen_at: tuple[int, int]
) -> Shaped[np.ndarray, "h w"]:
    """Adds a margin that is measured at the width and height at which the model saw the image."""
    reach = np.ceil(margin * np.divide(text.shape, seen_at[::-1])).astype(int)
    return scipy.ndimage.maximum_filter(text, 2 * reach + 1)


def encode(image: Image.Image, format: str, **options: Any) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, format, **options)
    return buffer.getvalue()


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
    return Triplet._make(map(squash, triplet, filters, strict=True))
