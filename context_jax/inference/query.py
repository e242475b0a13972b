"""What a predictor is asked, and what it answers."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from PIL import Image

from context_jax.imaging.images import Triplet
from context_jax.inference.tiling import Tiling


class Query(NamedTuple):
    """An upright image, made ready by `Predictor.query`. It has no place for the answer."""

    image: Image.Image
    tiling: Tiling
    demonstrations: Sequence[Triplet]  # As the model is shown them.
    region: Image.Image | None  # 1-bit: where text may be found and erased.
    given: Image.Image | None  # The other label, for a pilot model.

    @property
    def pixels(self) -> int:
        return max(math.prod(self.image.size), math.prod(self.tiling.canvas))


class Erasure(NamedTuple):
    """An eraser's answer for one opaque 8-bit picture."""

    erased: Image.Image | None
    mask: Image.Image | None
    area: Image.Image | None  # 1-bit: where `erased` was painted.


class Prediction[Picture = Image.Image](NamedTuple):
    """Upright, and of the input's size: PIL images, or arrays if the input was one.

    `erased` has the input's mode, and `mask` is 255 on text and 0 elsewhere. An output that the
    model was not trained for is None.
    """

    erased: Picture | None
    mask: Picture | None
