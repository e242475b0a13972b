"""From an image of any size to its erased version and its stroke mask, at that size."""

import collections
import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jax.sharding import Mesh
from jaxtyping import Bool
from PIL import Image
from scipy import ndimage

from context_jax import images
from context_jax.images import LUMA, TEXT, Triplet
from context_jax.inference.runner import Panels, Prompt, run_prompts
from context_jax.inference.tiling import Tiling
from context_jax.weights.store import Weights

# Without a mask output, text is where erasing changes this many grey levels: the paper's rule.
_LEAST_CHANGE = 25


class Query(NamedTuple):
    """An upright RGB image and its demonstrations. It has no place for the answer."""

    image: Image.Image
    demonstrations: Sequence[Triplet]
    given: Image.Image | None = None  # The other label, for a pilot model.


class Prediction(NamedTuple):
    """An output that the model was not trained for is None."""

    erased: Image.Image | None
    mask: Image.Image | None


@dataclasses.dataclass(frozen=True)
class Predictor:
    weights: Weights
    mesh: Mesh
    batch_size: int
    tile: int | None = None
    threshold: float = 0.5
    dilation: int = 3  # In the model's pixels, on each side of the text.

    def run(self, queries: Iterable[Query]) -> Iterator[Prediction]:
        """Tiles of different images share batches of one shape, so the model compiles once."""
        cfg = self.weights.config
        waiting: collections.deque[tuple[Image.Image, Tiling]] = collections.deque()

        def prompts() -> Iterator[Prompt]:
            for query in queries:
                tiling = Tiling.choose(query.image.size, cfg, self.tile)
                waiting.append((query.image, tiling))
                shown = [self._as_panels(triplet) for triplet in query.demonstrations]
                visible = Triplet(query.image, **({cfg.given: query.given} if cfg.given else {}))
                yield from (Prompt(shown, tile) for tile in tiling.cut(visible))

        tiles = run_prompts(self.weights, self.mesh, prompts(), self.batch_size)
        for first in tiles:
            image, tiling = waiting.popleft()
            yield self._finish(image, tiling.stitch(itertools.chain([first], tiles)))

    def _as_panels(self, demonstration: Triplet) -> Triplet:
        """The whole demonstration or, for a model of one pixel scale, its tile with most text."""
        cfg = self.weights.config
        tiling = Tiling.choose(demonstration.image.size, cfg, None if cfg.pixel_scale else 0)
        return max(
            tiling.cut(demonstration), key=lambda t: t.mask.histogram()[TEXT] if t.mask else 0
        )

    def _finish(self, image: Image.Image, outputs: Panels) -> Prediction:
        mask = erased = None
        if "mask" in outputs:
            score, limit = outputs["mask"][..., 0], 255 * self.threshold
            full_size = Image.fromarray(score).resize(image.size, Image.Resampling.BILINEAR)
            mask, text = Image.fromarray(np.asarray(full_size) > limit).convert("L"), score > limit
        else:
            seen = images.resize(Triplet(image), outputs["erased"].shape[1::-1]).image
            text = np.abs(outputs["erased"] - np.asarray(seen)) @ LUMA > _LEAST_CHANGE
        if "erased" in outputs:
            fill = Image.fromarray(outputs["erased"].round().astype(np.uint8))
            fill = fill.resize(image.size, Image.Resampling.BILINEAR)
            erased = Image.composite(fill, image, self._erased_area(text, image.size))
        return Prediction(erased, mask)

    def _erased_area(self, text: Bool[np.ndarray, "h w"], size: tuple[int, int]) -> Image.Image:
        dilated = ndimage.maximum_filter(text, size=2 * self.dilation + 1)
        return Image.fromarray(dilated).resize(size, Image.Resampling.NEAREST)
