"""What is being scored: a predictor, or the files that any method wrote."""

import logging
import math
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps

from context_jax.config import LABELS, Label, LabelFormat
from context_jax.data.folder import find_files, loose_files
from context_jax.data.masks import chances, decode_chances, looks_inverted
from context_jax.data.records import File, Word, label_orientation, open_picture
from context_jax.data.source import Source, StoredSource
from context_jax.evaluation.pairing import Chooser, FixedExamples
from context_jax.evaluation.sets import can_score, upright_words
from context_jax.imaging import images
from context_jax.imaging.images import Triplet
from context_jax.inference.predictor import Predictor
from context_jax.inference.query import Prediction, Query
from context_jax.utils.errors import InputError, listing
from context_jax.utils.files import read_bytes
from context_jax.utils.threads import in_threads, with_results

_SAMPLE = 16  # Masks by which a folder's scale and polarity are judged.


class Outcome(NamedTuple):
    name: str
    example: Triplet
    prediction: Prediction
    demonstrations: Sequence[str] = ()  # Where each was from.
    words: Sequence[Word] | None = None  # In upright pixels. None if they are not known.


Method = Callable[[Source, Sequence[int]], Iterator[Outcome]]


def from_predictor(predictor: Predictor, choose: Chooser) -> Method:
    given = predictor.config.given
    is_own = isinstance(choose, FixedExamples)  # The predictor has their panels already.

    def method(source: Source, indices: Sequence[int]) -> Iterator[Outcome]:
        def load(index: int) -> tuple[Query, Outcome]:
            example = source[index]
            shown = choose(source, index, example)
            query = predictor.query(
                source.original(index, example),
                demonstrations=() if is_own else [triplet for _, triplet in shown],
                given=getattr(example, given) if given else None,
            )
            origins = [origin for origin, _ in shown]
            name, words = source.example_name(index), upright_words(source, index)
            return query, Outcome(name, example, Prediction(None, None), origins, words)

        loaded = in_threads(load, indices)
        for (_, outcome), prediction in with_results(
            lambda xs: predictor.run(q for q, _ in xs), loaded
        ):
            yield outcome._replace(prediction=prediction)

    return method


class PredictionFolder:
    """erased/, mask/ or both, with a file named after each example."""

    def __init__(self, folder: Path, source: Source) -> None:
        files = find_files(folder) if folder.is_dir() else {}
        # Where no mask can be scored, pictures by themselves can only be erased ones.
        if folder.is_dir() and "mask" not in source.labels and (loose := loose_files(folder)):
            files = {"erased": loose}
        self.outputs: tuple[Label, ...] = tuple(label for label in LABELS if label in files)
        if not self.outputs:
            raise InputError(f"{folder} must hold the predictions in erased/, mask/ or both.")
        self._files = files
        names = in_threads(source.example_name, range(len(source)))
        needed = [label for label in self.outputs if can_score(source, label)]
        missing = [f"{x}/{name}" for name in names for x in needed if name not in files[x]]
        if missing:
            raise InputError(f"{folder} lacks {len(missing)} predictions:{listing(missing)}")
        # Judged for the whole folder, or a method's worst failures would be turned into successes.
        masks = list(files.get("mask", {}).values())
        sample = [_open_mask(path) for path in masks[:: max(len(masks) // _SAMPLE, 1)]]
        self._peak = max((float(chances(mask).max()) for mask in sample), default=0)
        votes = [looks_inverted(np.asarray(decode_chances(x, self._peak)) > 0) for x in sample]
        self._is_inverted = sum(votes) > len(votes) / 2
        if self._is_inverted:
            logging.getLogger(__name__).info("The masks in %s have black text on white.", folder)

    def __call__(self, source: Source, indices: Sequence[int]) -> Iterator[Outcome]:
        def load(index: int) -> Outcome:
            name = source.example_name(index)
            # Decoded, since only then has Pillow turned a TIFF and dropped its orientation.
            image = None
            if isinstance(source, StoredSource):
                image = open_picture(source.record(index).image)
            example, words = source[index], upright_words(source, index)
            prediction = Prediction._make(self._read(label, name, image) for label in LABELS)
            for label, picture in zip(LABELS, prediction, strict=True):
                if picture:
                    _check_proportions(picture, self._files[label][name], example)
            return Outcome(name, example, prediction, words=words)

        return in_threads(load, indices)

    def _read(self, label: Label, name: str, image: Image.Image | None) -> Image.Image | None:
        if (path := self._files.get(label, {}).get(name)) is None:
            return None
        if label == "erased":
            picture = stored = open_picture(File(str(path), read_bytes(path)))
        else:
            picture = decode_chances(stored := _open_mask(path), self._peak)
            picture = ImageOps.invert(picture) if self._is_inverted else picture
        turn = images.orientation(stored)
        if image:  # Some methods ignore EXIF, which shows in the proportions of what they write.
            turn = label_orientation(stored, str(path), image, LabelFormat(orientation="upright"))
        return images.turn_upright(picture, turn)


def _open_mask(path: Path) -> Image.Image:
    return images.open_image(read_bytes(path), path)


def _check_proportions(picture: Image.Image, path: Path, example: Triplet) -> None:
    """Scaling is undone, as is rounding to 32 pixels. A crop or a padding cannot be."""
    slack = min(16 / min(picture.size) + 16 / max(picture.size), 0.1)
    aspects = (like.width / like.height for like in example if like)
    if not any(math.isclose(picture.width / picture.height, x, rel_tol=slack) for x in aspects):
        raise InputError(
            f"{path} is {picture.width}x{picture.height}, but its image is {example.image.width}x"
            f"{example.image.height}. Undo its cropping, padding or squashing before it is scored."
        )
