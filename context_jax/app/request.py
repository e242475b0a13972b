"""What the page asks of the predictor: one image, what was painted on it, and a demonstration."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy import ndimage

from context_jax.config.options import MOST_SHOTS
from context_jax.data.source import Source
from context_jax.imaging import marks
from context_jax.imaging.images import Triplet
from context_jax.inference import channels
from context_jax.inference.demonstrations import of_task
from context_jax.inference.predictor import Predictor
from context_jax.inference.query import Prediction
from context_jax.utils.errors import InputError

LIMIT = "limit"


class Paint(NamedTuple):
    area: Image.Image | None = None  # Of any size; not zero where the user has painted.
    meaning: str = LIMIT  # Or one of the paper's marks.
    color: str = "red"


class Answer(NamedTuple):
    seen: Image.Image  # The image with its marks.
    demonstration: Triplet | None
    prediction: Prediction


def can_show_tasks(predictor: Predictor) -> bool:
    """Their rendered words are light, and a flat field takes only what is dark for ink.

    The small network has not learnt marks.
    """
    return not predictor.config.flat_field and predictor.config.network != "small"


def choices(predictor: Predictor, own: Source | None) -> dict[str, list[Triplet]]:
    """Demonstrations to pick from: the user's first few, and a scene for each colour."""
    model, size = predictor.config, predictor.size
    firsts = {own.example_name(i): own[i] for i in range(len(own))[:MOST_SHOTS]} if own else {}
    enough = any if model.network == "small" else all  # Of the labels.
    whole = {
        name: [x] for name, x in firsts.items() if enough(getattr(x, y) for y in model.outputs)
    }
    colors = marks.COLORS if can_show_tasks(predictor) else ()
    return whole | {f"Only {color} words": [of_task(model, size, color)] for color in colors}


def answer(
    predictor: Predictor, image: Image.Image, paint: Paint, demonstrations: Sequence[Triplet]
) -> Answer:
    """Without `demonstrations`, marks bring a rendered one that has the same mark."""

    def ask(picture: Image.Image, region: Image.Image | None) -> Answer:
        query = predictor.query(picture, region, demonstrations)
        return Answer(picture, next(iter(query.demonstrations), None), next(predictor.run([query])))

    area = None
    if paint.area and paint.area.getbbox():
        area = paint.area.point(lambda level: 255 * (level > 0))
        area = area.resize(image.size, Image.Resampling.NEAREST)
    if paint.meaning == LIMIT:
        return ask(image, area)
    if area is None:
        raise InputError("Paint over the words to mark.")

    if paint.meaning == "stroke":  # The paper colours the letters themselves.
        ink = ask(image, area).prediction.mask
        if not (ink and ink.getbbox()):
            raise InputError("The model finds no letters under the paint. Try a box.")
    else:
        patches = ndimage.find_objects(ndimage.label(np.asarray(area))[0])
        words = [marks.corners((x.start, y.start, x.stop, y.stop)) for y, x in patches]
        # As wide as the demonstration's line, once the model has resized the image.
        zoom = min(np.divide(image.size, predictor.query(image).tiling.canvas))
        width = max(round(zoom * marks.line_width((predictor.size, predictor.size))), 1)
        ink = marks.outline(image.size, words, paint.meaning, width=width)
    if not demonstrations:
        demonstrations = [of_task(predictor.config, predictor.size, paint.color, paint.meaning)]
    marked, shown, (erased, mask) = ask(marks.paint(channels.shown(image), ink, paint.color), None)
    if erased:
        # The marks were only for the model. Under them the original returns, unless it is text.
        changed = (np.asarray(erased) != np.asarray(marked)).any(axis=-1)
        changed &= (np.asarray(ink) == 0) | (
            np.asarray(mask) > 0 if mask else paint.meaning == "stroke"
        )
        erased = channels.paste(image, erased, Image.fromarray(changed))
    return Answer(marked, shown, Prediction(erased, mask))
