"""Scores a predictor on a data set. The predictor never sees the labels that it is scored on."""

from typing import NamedTuple

import numpy as np
from PIL import Image
from tqdm import tqdm

from context_jax.data.source import Source
from context_jax.images import Triplet
from context_jax.inference import metrics
from context_jax.inference.demonstrations import built_in
from context_jax.inference.predictor import Prediction, Predictor, Query
from context_jax.inference.streams import with_results

_SHOWN = 6  # Examples in the picture.
_PICTURE_SIDE = 256


class Evaluation(NamedTuple):
    scores: dict[str, float]
    picture: Image.Image  # The first examples, one to a row: input, erased, mask.


def evaluate(
    predictor: Predictor, source: Source, demonstrations: Source, limit: int | None = None
) -> Evaluation:
    """Scores the first `limit` examples, each with a random other one as its demonstration."""
    count = min(limit or len(source), len(source))

    def query(index: int, example: Triplet) -> Query:
        shown = _pick_demonstration(demonstrations, example, np.random.default_rng(index))
        given = getattr(example, predictor.given) if predictor.given else None
        return predictor.query(example.image, demonstrations=[shown], given=given)

    examples = (source[index] for index in range(count))
    results = with_results(lambda xs: predictor.run(map(query, range(count), xs)), examples)
    overlaps, removals = [], []
    rows: list[np.ndarray] = []
    for answer, prediction in tqdm(results, "Scoring", count, leave=False, delay=2):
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


def _pick_demonstration(source: Source, query: Triplet, rng: np.random.Generator) -> Triplet:
    # One picture can be in two sets, or twice in one, so compare the pictures themselves.
    start = int(rng.integers(len(source)))
    candidates = (source[(start + offset) % len(source)] for offset in range(len(source)))
    others = (other for other in candidates if other.image.tobytes() != query.image.tobytes())
    return next(others, None) or built_in(_PICTURE_SIDE)[0]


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
