"""Scores outcomes one by one, and sums them up."""

import dataclasses
import json
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from PIL import Image
from scipy import ndimage

from context_jax.evaluation import damage, metrics, pooling
from context_jax.evaluation.methods import Outcome
from context_jax.evaluation.metrics import Overlap
from context_jax.evaluation.readable import Reader
from context_jax.imaging import images, modes
from context_jax.imaging.images import TEXT
from context_jax.utils.threads import in_threads

Features = Float[np.ndarray, " d"]


class Erasure(NamedTuple):
    """What became of one image's words, and of its pixels away from them."""

    is_left: dict[int, bool] | None  # By the index of each word read in the input, with OCR.
    damaged: int
    away: int


class Scored(NamedTuple):
    name: str
    demonstrations: Sequence[str]
    overlap: Overlap | None
    removal: dict[str, float]
    features: tuple[Features, Features] | None  # Of the prediction and of the label, for FID.
    erasure: Erasure | None
    digest: str  # Of the image and its labels.

    def measures(self) -> pooling.Measures:
        found = dict(self.removal)
        if self.overlap:
            found.update(zip(pooling.OVERLAP, self.overlap, strict=True))
        if self.erasure:
            is_left, damaged, away = self.erasure
            found.update(pixels_away=away, pixels_damaged=damaged)
            if is_left is not None:
                found.update(words=len(is_left), words_left=sum(is_left.values()))
        return found


class OfficialProtocol(NamedTuple):
    """The official code's scoring, which pastes the *answer* outside the dilated predicted mask."""

    dilation: int
    size: int

    def __call__(self, outcome: Outcome, erased: Image.Image, label: Image.Image) -> Image.Image:
        if mask := outcome.prediction.mask:
            text = np.asarray(_fit(mask, label, Image.Resampling.NEAREST)) > 0
        else:
            text = images.differs(np.asarray(outcome.example.image), np.asarray(erased))
        area = images.dilate(text, self.dilation, (self.size, self.size))
        return Image.composite(erased, self._through_a_panel(label), Image.fromarray(area))

    def _through_a_panel(self, label: Image.Image) -> Image.Image:
        """The answer is pasted at the model's size, then resized as in PyTorch: no antialiasing."""
        panel = label.resize((self.size, self.size), Image.Resampling.LANCZOS)
        zoom = label.height / self.size, label.width / self.size
        channels = [
            ndimage.zoom(np.asarray(band), zoom, np.uint8, order=1, mode="nearest", grid_mode=True)
            for band in panel.split()
        ]
        return Image.fromarray(np.dstack(channels))


@dataclasses.dataclass(frozen=True)
class Scorer:
    official: OfficialProtocol | None = None
    fid_features: Callable[[Image.Image], Features] | None = None
    reader: Reader | None = None

    def each(self, outcomes: Iterable[Outcome]) -> Iterator[tuple[Outcome, Scored]]:
        """Scores in threads, while the device works on what follows."""
        return in_threads(lambda outcome: (outcome, self(outcome)), outcomes)

    def __call__(self, outcome: Outcome) -> Scored:
        """Scores the pixels that a user would get, at each label's size."""
        (image, label, mask), prediction = outcome.example, outcome.prediction
        overlap, removal, features = None, {}, None
        if prediction.mask and mask:
            text = np.asarray(_fit(prediction.mask, mask, Image.Resampling.NEAREST)) > 0
            levels = np.asarray(mask)
            # The official code ignores no pixels: what is not text is background.
            overlap = metrics.overlap(text, levels * (levels == TEXT) if self.official else levels)
        if prediction.erased and label:
            untouched = metrics.psnr(np.asarray(_fit(image, label)), np.asarray(label))
            # The official code enlarges the label instead, and scores at the image's size.
            label = _fit(label, image) if self.official else label
            erased = _fit(modes.to_rgb(prediction.erased), label)
            erased = self.official(outcome, erased, label) if self.official else erased
            removal = metrics.removal_scores(np.asarray(erased), np.asarray(label))
            removal["input_psnr"] = untouched
            if self.fid_features:
                features = self.fid_features(erased), self.fid_features(label)
        measured = overlap, removal, features, self._erasure(outcome)
        return Scored(outcome.name, outcome.demonstrations, *measured, _digest(outcome))

    def _erasure(self, outcome: Outcome) -> Erasure | None:
        """The same in both protocols, since the paper has no such scores."""
        image, words, is_left = outcome.example.image, outcome.words, None
        if words is None or not outcome.prediction.erased:
            return None
        erased = erased_like_input(outcome.prediction.erased, image)
        if self.reader and words:
            is_left = self.reader(outcome.name, words, np.asarray(image), np.asarray(erased))
        away = damage.away_from(words, image.size)
        damaged = damage.moved(image, erased) & away
        return Erasure(is_left, int(np.count_nonzero(damaged)), int(np.count_nonzero(away)))


def erased_like_input(erased: Image.Image, image: Image.Image) -> Image.Image:
    return _fit(modes.to_rgb(erased), image)


def summarize(examples: Sequence[Scored]) -> dict[str, float]:
    """Each score is over the examples that have its label."""
    scores = pooling.pool([example.measures() for example in examples])
    if len(features := [example.features for example in examples if example.features]) > 1:
        scores["fid"] = metrics.frechet_distance(*np.swapaxes(features, 0, 1))
    return scores


def _digest(outcome: Outcome) -> str:
    """Names such as 0.png are in many sets, so a comparison goes by the content."""
    words = [[np.ravel(x.polygon).astype(float).tolist(), x.legible] for x in outcome.words or ()]
    value = zlib.crc32(json.dumps(words).encode())
    for picture in filter(None, outcome.example):
        value = zlib.crc32(picture.tobytes(), value)
    return f"{value:08x}"


def _fit(
    picture: Image.Image, like: Image.Image, resample: Image.Resampling = Image.Resampling.LANCZOS
) -> Image.Image:
    return picture.resize(like.size, resample)
