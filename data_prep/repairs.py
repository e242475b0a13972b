"""Faults that the owners' downloads have as they are distributed, and that no user can mend."""

import itertools
import logging
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from context_jax.data.folder import Files
from context_jax.data.records import File, open_picture
from context_jax.imaging import images, modes
from context_jax.utils import progress
from context_jax.utils.errors import InputError, listing
from context_jax.utils.files import read_bytes
from context_jax.utils.threads import in_threads

_log = logging.getLogger("context_jax")

_MOST_SKIPPED = 0.01  # More is a download that went wrong, which should stop the command.
_ORDERS = list(itertools.permutations(range(3)))
_MOST_ERROR = 20  # Levels. So the text, where a pair always differs, weighs little.


class Repairs(NamedTuple):
    """Of one split, by the examples' names."""

    skipped: list[str]
    channel_orders: dict[str, Sequence[int]]  # What brings an erased label in line with its image.


def examine(name: str, files: Files, may_swap_channels: bool) -> Repairs:
    """Reads every file, and takes the examples that have a damaged one out of `files`."""

    def look(stem: str) -> tuple[list[str], Sequence[int]]:
        pictures, problems = {}, []
        for role, path in ((role, x[stem]) for role, x in files.items() if stem in x):
            content = read_bytes(path)
            try:
                pictures[role] = images.open_image(content, path)
            except InputError as error:
                problems.append(str(error))
        if may_swap_channels and {"image", "erased"} <= pictures.keys():
            return problems, _channel_order(pictures["image"], pictures["erased"])
        return problems, _ORDERS[0]

    stems = list(files["image"])
    results = progress.passing(f"Reading {name}", len(stems), in_threads(look, stems))
    found = dict(zip(stems, results, strict=True))
    skipped = [stem for stem in stems if found[stem][0]]
    problems = listing([problem for stem in skipped for problem in found[stem][0]], len(stems))
    if len(skipped) > min(math.ceil(_MOST_SKIPPED * len(stems)), len(stems) - 1):
        raise InputError(
            f"{len(skipped)} of the {len(stems)} examples of {name} are damaged. Download and "
            f"unpack it again.{listing([found[stem][0][0] for stem in skipped])}"
        )
    if skipped:
        _log.warning("%s: skipping the examples of these files:%s", name, problems)
    for stem, paths in itertools.product(skipped, files.values()):
        paths.pop(stem, None)
    orders = {stem: order for stem, (_, order) in found.items() if order != _ORDERS[0]}
    return Repairs(skipped, orders)


def reordered(label: File, order: Sequence[int]) -> File:
    picture = open_picture(label)
    mended = Image.fromarray(np.asarray(modes.to_rgb(picture))[..., order])
    return File(label.name, images.encode(mended, "PNG", exif=picture.getexif()))


def _channel_order(image: Image.Image, erased: Image.Image) -> Sequence[int]:
    """The label's own, unless another brings it a level nearer to its image, on average."""
    a, b = (np.asarray(modes.to_rgb(x).resize((64, 64)), int) for x in (image, erased))
    errors = [abs(a - b[..., order]).max(-1).clip(max=_MOST_ERROR).mean() for order in _ORDERS]
    return _ORDERS[int(np.argmin(errors))] if min(errors) < errors[0] - 1 else _ORDERS[0]
