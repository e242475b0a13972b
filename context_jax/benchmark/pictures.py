"""The pictures on which erasing is timed: the user's, or made-up ones."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from context_jax.data.folder import by_stem, subfolders
from context_jax.imaging import modes
from context_jax.imaging.photo import Photo
from context_jax.utils.errors import InputError
from context_jax.utils.files import list_files

_WORDS = ("Market", "OPEN", "Station Road", "coffee", "EXIT", "Sale 50%", "Library", "Platform 4")
_SIZE, _LINES = (1280, 720), 5


def find(folder: Path) -> dict[str, Path]:
    """Under the names that `evaluate` gives them. Of a labelled set, only the images."""
    if not folder.is_dir():
        raise InputError(f"The folder {folder} does not exist.")
    top = subfolders(folder).get("image", folder)
    if not (paths := list_files(top)):
        raise InputError(f"{top} holds no images.")
    return by_stem((path.relative_to(top).with_suffix("").as_posix(), path) for path in paths)


def read(path: Path) -> Image.Image:
    return modes.to_rgb(Photo.read(path).upright)


def sample(folder: Path | None, count: int) -> Iterator[Image.Image]:
    """At most `count`, spread over the folder."""
    if folder is None:
        return map(made_up, range(count))
    paths = list(find(folder).values())
    return map(read, paths[:: max(len(paths) // count, 1)][:count])


def made_up(seed: int) -> Image.Image:
    """A few words over blotches and grain. Not training's scenes, which change with the recipe."""
    rng = np.random.default_rng(seed)
    blotches = Image.fromarray(rng.integers(30, 150, (9, 16, 3), np.uint8)).resize(_SIZE)
    grain = rng.integers(0, 16, (*_SIZE[::-1], 1), np.uint8)
    picture = Image.fromarray(np.asarray(blotches) + grain)
    for line in range(_LINES):
        place = rng.uniform(0, 0.7) * _SIZE[0], (line + 0.2) * _SIZE[1] / _LINES
        font = ImageFont.load_default(int(rng.integers(16, 64)))
        ImageDraw.Draw(picture).text(place, str(rng.choice(_WORDS)), "white", font)
    return picture
