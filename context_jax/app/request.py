"""What the page asks of the predictor: one image, what was painted on it, and a demonstration."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy import ndimage

from context_jax import marks, modes
from context_jax.errors import InputError
from context_jax.images import Triplet
from context_jax.inference.demonstrations import built_in
from context_jax.inference.predictor import Prediction, Predictor

LIMIT = "limit"


class Paint(NamedTuple):
    area: Image.Image | None = None  # Of any size; not zero where the user has painted.
    meaning: str = LIMIT  # Or one of the paper's marks.
    color: str = "red"


class Answer(NamedTuple):
    seen: Image.Image  # The image with its marks.
    demonstration: Triplet
    prediction: Prediction


def answer(
    predictor: Predictor, image: Image.Image, paint: Paint, demonstrations: Sequence[Triplet]
) -> Answer:
    """Without `demonstrations`, marks bring a rendered one that has the same mark."""

    def predict(picture: Image.Image, region: Image.Image | None) -> Prediction:
        return next(predictor.run([predictor.query(picture, region, demonstrations)]))

    area = None
    if paint.area and paint.area.getbbox():
        area = paint.area.point(lambda level: 255 * (level > 0))
        area = area.resize(image.size, Image.Resampling.NEAREST)
    if paint.meaning == LIMIT:
        return Answer(image, (demonstrations or predictor.demonstrations)[0], predict(image, area))
    if area is None:
        raise InputError("Paint over the words to mark.")

    if paint.meaning == "stroke":  # The paper colours the letters themselves.
        ink = predict(image, area).mask or area
    else:
        patches = ndimage.find_objects(ndimage.label(np.asarray(area))[0])
        words = [marks.corners((x.start, y.start, x.stop, y.stop)) for y, x in patches]
        ink = marks.outline(image.size, words, paint.meaning)
    marked = marks.paint(modes.to_rgb(image), ink, paint.color)
    task = f"synthetic_{paint.color}_{paint.meaning}"
    demonstrations = demonstrations or built_in(predictor.size, name=task)
    erased, mask = predict(marked, None)
    if erased:  # The marks were only for the model, so all that it left alone is the original.
        changed = (np.asarray(erased) != np.asarray(marked)).any(axis=-1)
        erased = modes.paste_rgb(image, erased, Image.fromarray(changed))
    return Answer(marked, demonstrations[0], Prediction(erased, mask))
