"""Scores a predictor on a data set. The predictor never sees the labels that it is scored on."""

import collections
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from PIL import Image
from tqdm import tqdm

from context_jax.data.source import Source
from context_jax.images import Triplet
from context_jax.inference import metrics
from context_jax.inference.predictor import Prediction, Predictor, Query

_SHOWN = 6  # Examples in the picture.
_PICTURE_SIDE = 256


class Evaluation(NamedTuple):
    scores: dict[str, float]
    picture: Image.Image  # The first examples, one to a row: input, erased, mask.


def evaluate(
    predictor: Predictor, source: Source, demonstrations: Source, limit: int | None = None
) -> Evaluation:
    """Scores the first `limit` examples, each with a random other one as its demonstration."""
    count, given = min(limit or len(source), len(source)), predictor.weights.config.given
    answers: collections.deque[Triplet] = collections.deque()

    def queries() -> Iterator[Query]:
        for index in range(count):
            answers.append(triplet := source[index])
            shown = demonstrations[_pick_demonstration(source, index, demonstrations)]
            yield Query(triplet.image, [shown], getattr(triplet, given) if given else None)

    overlaps, removals = [], []
    rows: list[np.ndarray] = []
    for prediction in tqdm(predictor.run(queries()), "Scoring", count, leave=False, delay=2):
        answer = answers.popleft()
        if prediction.mask and answer.mask:
            overlaps.append(
                metrics.overlap(np.asarray(prediction.mask) > 0, np.asarray(answer.mask))
            )
        if prediction.erased and answer.erased:
            removals.append(_removal_scores(answer.image, prediction.erased, answer.erased))
        if len(rows) < _SHOWN:
            rows.append(_picture_row(answer.image, prediction))

    scores = metrics.segmentation_scores(overlaps) if overlaps else {}
    if removals:
        scores |= {name: float(np.mean([r[name] for r in removals])) for name in removals[0]}
    return Evaluation(scores, Image.fromarray(np.vstack(rows)))


def _pick_demonstration(source: Source, index: int, demonstrations: Source) -> int:
    pick = int(np.random.default_rng(index).integers(len(demonstrations)))
    # One folder can be named in two ways, so compare the pictures themselves.
    is_query = demonstrations[pick].image == source[index].image
    return (pick + is_query) % len(demonstrations)


def _removal_scores(
    image: Image.Image, erased: Image.Image, label: Image.Image
) -> dict[str, float]:
    before, after = (
        np.asarray(picture.resize(label.size, Image.Resampling.LANCZOS))
        for picture in (image, erased)
    )
    answer = np.asarray(label)
    return metrics.removal_scores(after, answer) | {"input_psnr": metrics.psnr(before, answer)}


def _picture_row(image: Image.Image, prediction: Prediction) -> np.ndarray:
    shown = [picture for picture in (image, prediction.erased, prediction.mask) if picture]
    panels = [np.asarray(p.convert("RGB").resize((_PICTURE_SIDE, _PICTURE_SIDE))) for p in shown]
    return np.hstack([np.pad(p, ((2, 2), (2, 2), (0, 0)), constant_values=255) for p in panels])
