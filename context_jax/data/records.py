"""An example as its files hold it, and how that becomes an aligned, upright triplet."""

import hashlib
import json
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from context_jax.config import LabelFormat
from context_jax.data.mask_checks import check_mask
from context_jax.data.masks import decode_mask
from context_jax.imaging import images, modes
from context_jax.imaging.images import Triplet
from context_jax.utils.errors import InputError


class File(NamedTuple):
    name: str
    content: bytes


class Word(NamedTuple):
    polygon: list[list[float]]  # (x, y) in the image's stored pixels.
    text: str = ""
    legible: bool = True


class Notes(NamedTuple):
    """What a data set knows of an example beyond its pictures."""

    words: Sequence[Word] = ()
    task: str = ""  # A demonstration should have its query's task.
    origin: str = ""  # Examples made from one picture share this, and never demonstrate each other.


class Record(NamedTuple):
    name: str
    image: File
    erased: File | None = None
    mask: File | None = None
    notes: Notes = Notes()

    def digest(self) -> str:
        """Of the files' contents, wherever they are and whatever they are called."""
        files = self.image, self.erased, self.mask
        return digest_of([file and hashlib.sha256(file.content).hexdigest() for file in files])


def digest_of(facts: object) -> str:
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()


def decode(record: Record, labels: LabelFormat, check: bool = False) -> Triplet:
    """`check` adds the slower tests of a mask's meaning, which one pass over a data set needs."""
    stored = open_picture(record.image)
    image = images.turn_upright(modes.to_rgb(stored), images.orientation(stored))
    erased = mask = None
    if record.erased is not None:
        file = open_picture(record.erased)
        turn = label_orientation(file, record.erased.name, stored, labels)
        erased = images.turn_upright(modes.to_rgb(file), turn)
    if record.mask is not None:
        file = images.open_image(record.mask.content, record.mask.name)
        turn = label_orientation(file, record.mask.name, stored, labels)
        mask = images.turn_upright(decode_mask(file, labels), turn)
        if mask.size != image.size:
            raise InputError(
                f"{record.mask.name} is {mask.width}x{mask.height} but its image is "
                f"{image.width}x{image.height}. Export the mask at the image's size."
            )
        if check:
            check_mask(file, labels, record.mask.name)
    return Triplet(image, erased, mask)


def derived_mask(example: Triplet) -> Image.Image:
    """Text is wherever the image and its erased label differ."""
    image, erased, _ = images.resize(example, example.image.size)
    return Image.fromarray(images.differs(np.asarray(image), np.asarray(erased))).convert("L")


def open_picture(file: File) -> Image.Image:
    picture = images.open_image(file.content, file.name)
    modes.check_mode(picture, file.name)
    return picture


def label_orientation(
    label: Image.Image, name: str, image: Image.Image, labels: LabelFormat
) -> int:
    """The turn that brings a label in line with its upright image.

    Some tools draw labels on an image's stored pixels, others on the upright picture.
    """
    own, of_image = images.orientation(label), images.orientation(image)
    if own != 1 or of_image == 1:
        return own
    if of_image >= 5 and image.width != image.height:  # A quarter turn shows in the proportions.
        aspect, stored = label.width / label.height, image.width / image.height
        fits_stored = math.isclose(aspect, stored, rel_tol=0.01)
        fits_upright = math.isclose(aspect, 1 / stored, rel_tol=0.01)
        if fits_stored != fits_upright:
            return of_image if fits_stored else 1
    if labels.orientation != "auto":
        return of_image if labels.orientation == "stored" else 1
    raise InputError(
        f"{name} has no EXIF orientation but its image has ({of_image}), and their sizes do not "
        "show which way round it was drawn. Set --config.data.labels.orientation to stored (on "
        "the pixels as stored) or upright (on the picture as viewers show it)."
    )
