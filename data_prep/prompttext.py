"""PromptText (the paper's appendix B.4): some words are marked, and only those are to go."""

import itertools
import zlib
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageChops, ImageDraw

from context_jax.config import LabelFormat
from context_jax.data.records import File, Notes, Record, Word, decode, open_picture
from context_jax.data.source import StoredSource
from context_jax.imaging import images, marks
from context_jax.imaging.images import IGNORED, TEXT
from context_jax.utils.errors import InputError

PROBABILITIES = (0.3, 0.5, 0.7)  # That a word is left unmarked.


class PromptText(StoredSource):
    """One example for each probability and each example of `base` that has words."""

    def __init__(self, base: StoredSource, seed: int) -> None:
        super().__init__("prompttext:test", base.labels, LabelFormat(str(TEXT), str(IGNORED)))
        records = (base.record(index) for index in range(len(base)))
        usable = [index for index, r in enumerate(records) if r.notes.words and r.mask]
        if not usable:
            raise InputError(f"{base.name} has no word polygons. Prepare it with its annotations.")
        self._base, self._seed = base, seed
        self._examples = list(itertools.product(usable, PROBABILITIES))

    def __len__(self) -> int:
        return len(self._examples)

    def record(self, index: int) -> Record:
        base_index, probability = self._examples[index]
        base = self._base.record(base_index)
        name = f"{base.name}-{probability:.0%}".removesuffix("%")
        rng = np.random.default_rng(zlib.crc32(f"{self._seed} {name}".encode()))
        mark, color = (str(rng.choice(list(options))) for options in (marks.MARKS, marks.COLORS))
        is_marked = rng.random(len(words := base.notes.words)) >= probability
        if not is_marked.any():
            is_marked[rng.integers(len(words))] = True
        marked, unmarked = ([*itertools.compress(words, x)] for x in (is_marked, ~is_marked))

        # Polygons are in stored pixels, so what is drawn from them is turned upright afterwards.
        stored, triplet = open_picture(base.image), decode(base, self._base.label_format)
        width = marks.line_width(stored.size)

        def upright(drawn: Image.Image) -> Image.Image:
            return images.turn_upright(drawn, images.orientation(stored))

        image, erased, strokes = images.resize(triplet, triplet.image.size)
        assert strokes is not None
        chosen = ImageChops.subtract(
            upright(_fill(stored.size, marked, margin=2 * width)),
            upright(ImageChops.subtract(_fill(stored.size, unmarked), _fill(stored.size, marked))),
        )
        mask = ImageChops.multiply(strokes, chosen)
        erased = erased and Image.composite(erased, image, chosen)
        if mark == "stroke":
            ink = mask.point(lambda level: 255 * (level == TEXT))
        else:
            ink = upright(marks.outline(stored.size, [word.polygon for word in marked], mark))
        image = marks.paint(image, ink, color)

        def png(picture: Image.Image) -> File:
            return File(name, images.encode(picture, "PNG", icc_profile=None))

        notes = Notes(task=f"{color} {mark}", origin=base.name)
        return Record(name, png(image), png(erased) if erased else None, png(mask), notes)


def _fill(size: tuple[int, int], words: Sequence[Word], margin: int = 0) -> Image.Image:
    area = Image.new("L", size)
    draw = ImageDraw.Draw(area)
    for word in words:
        points = [(x, y) for x, y in word.polygon]
        draw.polygon(points, 255)
        draw.line(points + points[:2], 255, 2 * margin + 1, joint="curve")
    return area
