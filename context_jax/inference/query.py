"""What a predictor is asked, and what it answers."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from PIL import Image

from context_jax.imaging import images
from context_jax.imaging.images import Triplet
from context_jax.inference.small.patches import patches_of
from context_jax.inference.small.planes import Plane
from context_jax.inference.tiling import Tiling


class Query(NamedTuple):
    """An upright image, made ready by `Predictor.query`. It has no place for the answer."""

    image: Image.Image
    tiling: Tiling
    demonstrations: Sequence[Triplet]  # As the model is shown them.
    given: Image.Image | None  # The other label, for a pilot model.
    region: Plane | None  # Where text may be found and erased.
    keep: Plane | None  # What may not change.
    mask: Plane | None  # What to erase, in place of the text that a model finds.

    @property
    def pixels(self) -> int:
        return max(math.prod(self.image.size), math.prod(self.tiling.canvas))

    def allowed(self, strokes: Plane | None = None, margin: int = 0) -> Plane | np.uint8:
        """Where the picture may change.

        A region that hugs a letter would leave its rim. So each of the `strokes` that ends within
        `margin` of the region has that margin outside it too.
        """
        allowed = np.uint8(255) if self.region is None else self.region
        if self.region is not None and strokes is not None and margin:
            near = images.dilate(self.region, margin, self.tiling.canvas)
            hugged = patches_of(strokes, self.region) & ~patches_of(strokes, ~near)
            allowed = allowed | (near & images.dilate(hugged, margin, self.tiling.canvas))
        return allowed if self.keep is None else allowed & ~self.keep


class Erasure(NamedTuple):
    """An eraser's answer for one opaque 8-bit picture."""

    erased: Image.Image | None
    mask: Image.Image | None
    area: Image.Image | None  # 255 where `erased` was painted.


class _Labels[Picture](NamedTuple):
    erased: Picture | None
    mask: Picture | None


class Prediction[Picture = Image.Image](_Labels[Picture]):
    """Upright, and of the input's size: PIL images, or arrays if the input was one.

    `erased` has the input's mode. `mask` is 255 on the text's strokes, and `area` on the pixels
    that were painted; both are 0 elsewhere. An output that the model was not trained for is None.
    It unpacks as the pair `erased, mask`.
    """

    area: Picture | None = None

    def __new__(
        cls, erased: Picture | None, mask: Picture | None, area: Picture | None = None
    ) -> Self:
        self = tuple.__new__(cls, (erased, mask))
        self.area = area
        return self
