"""What a caller may pass as an image: a path, a file or its bytes, a PIL image or an array."""

import io
import os
from collections.abc import Buffer, Iterable
from pathlib import Path
from typing import IO, Any

import numpy as np
from PIL import Image

from context_jax.imaging import images, modes, samples
from context_jax.imaging.album import Album
from context_jax.imaging.photo import Photo
from context_jax.utils.errors import InputError

FileOrImage = str | os.PathLike[str] | bytes | IO[bytes] | Image.Image
ImageLike = FileOrImage | np.ndarray


def is_array(item: Any) -> bool:
    return hasattr(item, "__array__") and hasattr(item, "shape")


def is_many(item: Any) -> bool:
    """Whether `item` is a collection of images, as a four-dimensional array is."""
    if is_array(item):
        return len(item.shape) == 4
    return isinstance(item, Iterable) and not (
        isinstance(item, str | Buffer) or hasattr(item, "read")
    )


def to_upright(item: ImageLike) -> Image.Image:
    image = to_image(item)
    images.check_size(image, "The image")
    modes.check_mode(image, "The image", signed=True)
    return image


def to_image(item: ImageLike) -> Image.Image:
    if isinstance(item, str | os.PathLike):
        return Photo.read(Path(item).expanduser()).upright
    if isinstance(item, Image.Image):
        with images.reading(getattr(item, "filename", "") or "The image"):
            item.load()
        if samples.KEY in item.info:  # An earlier result, which may have been edited since.
            item = item.copy()
            del item.info[samples.KEY]
        return images.turn_upright(item, images.orientation(item))
    if isinstance(item, io.TextIOBase):
        raise InputError('An image\'s file must be opened with "rb".')
    if not is_array(item) and (isinstance(item, Buffer) or hasattr(item, "read")):
        name = str(getattr(item, "name", "The image"))
        first, *more = Album.of(
            bytes(item if isinstance(item, Buffer) else item.read()), name
        ).pages
        if more:
            raise InputError(f"{name} has several pages. Use python -m context_jax.predict for it.")
        return first.upright
    if not is_array(item):
        raise InputError(
            f"Expected a path, a file, a PIL image or an array, not {type(item).__name__}."
        )
    array = np.asarray(item)
    array = array[..., 0] if array.ndim == 3 and array.shape[2] == 1 else array
    is_grey = array.ndim == 2 and array.dtype in (bool, np.uint8, np.uint16, np.int16)
    is_color = array.ndim == 3 and array.dtype == np.uint8 and array.shape[2] in (2, 3, 4)
    if not (is_grey or is_color):
        raise InputError(
            "An array must be uint8 of shape (height, width) or (height, width, 1 to 4), or of 16 "
            f"bits and shape (height, width); this one is {array.dtype} of shape {array.shape}."
        )
    return Image.fromarray(array)
