"""Scores outcomes one by one, and sums them up."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from PIL import Image
from scipy import ndimage

from context_jax import images, modes
from context_jax.evaluation import metrics
from context_jax.evaluation.methods import Outcome
from context_jax.evaluation.metrics import Overlap
from context_jax.streams import in_threads

Features = Float[np.ndarray, " d"]


class Scored(NamedTuple):
    name: str
    demonstrations: Sequence[str]
    overlap: Overlap | None
    removal: dict[str, float]
    features: tuple[Features, Features] | None  # Of the prediction and of the label, for FID.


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

    def each(self, outcomes: Iterable[Outcome]) -> Iterator[tuple[Outcome, Scored]]:
        """Scores in threads, while the device works on what follows."""
        return in_threads(lambda outcome: (outcome, self(outcome)), outcomes)

    def __call__(self, outcome: Outcome) -> Scored:
        """Scores the pixels that a user would get, at each label's size."""
        (image, label, mask), prediction = outcome.example, outcome.prediction
        overlap, removal, features = None, {}, None
        if prediction.mask and mask:
            text = np.asarray(_fit(prediction.mask, mask, Image.Resampling.NEAREST)) > 0
            overlap = metrics.overlap(text, np.asarray(mask))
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
        return Scored(outcome.name, outcome.demonstrations, overlap, removal, features)


def summarize(examples: Iterable[Scored]) -> dict[str, float]:
    """Each score is over the examples that have its label."""
    _, _, *columns = zip(*examples, strict=True)
    overlaps, removals, features = (list(filter(None, column)) for column in columns)
    scores = metrics.segmentation_scores(overlaps) if overlaps else {}
    if removals:
        scores |= {name: float(np.mean([r[name] for r in removals])) for name in removals[0]}
    if len(features) > 1:
        scores["fid"] = metrics.frechet_distance(*np.swapaxes(features, 0, 1))
    return scores


def _fit(
    picture: Image.Image, like: Image.Image, resample: Image.Resampling = Image.Resampling.LANCZOS
) -> Image.Image:
    return picture.resize(like.size, resample)
