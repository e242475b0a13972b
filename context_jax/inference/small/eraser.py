"""From a query to its prediction: find the text at every scale, then fill the area it touches."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from jax.sharding import Mesh
from PIL import Image

from context_jax.config.options import PredictConfig
from context_jax.imaging import modes
from context_jax.imaging.images import Triplet
from context_jax.inference.query import Erasure, Query
from context_jax.inference.small import scales, steering
from context_jax.inference.small.filler import Filler
from context_jax.inference.small.planes import Pixels, Text, above, grown, resized, without_islands
from context_jax.inference.small.programs import Programs
from context_jax.inference.small.verdict import decide
from context_jax.model.small.context import Context
from context_jax.parallel import sharding
from context_jax.utils.threads import in_threads
from context_jax.weights import Weights

_ACCELERATOR_BATCH = 8  # A CPU gains nothing from a batch, and would pay for its padding.


class SmallEraser:
    def __init__(self, weights: Weights, mesh: Mesh, cfg: PredictConfig) -> None:
        self.config, self.options = weights.config, cfg
        batch = cfg.batch_size or (1 if sharding.platform(mesh) == "cpu" else _ACCELERATOR_BATCH)
        self._programs = Programs(weights, mesh, cfg.panel_size(weights.config), batch * mesh.size)
        self.filler = Filler(self._programs) if "erased" in self.config.outputs else None
        self._last_read: tuple[Sequence[Triplet], Context | None] = (), None

    def __call__(self, queries: Iterable[Query]) -> Iterator[Erasure]:
        steered = ((query, self._context(query.demonstrations)) for query in queries)
        return in_threads(lambda pair: self._predict(*pair), steered, pixels=lambda x: x[0].pixels)

    def _context(self, demonstrations: Sequence[Triplet]) -> Context | None:
        """A predictor's own demonstrations are read once, however many queries share them."""
        read, context = self._last_read
        if demonstrations is not read:
            context = steering.read(self._programs, demonstrations)
            self._last_read = demonstrations, context
        return context

    def _predict(self, query: Query, context: Context | None) -> Erasure:
        rgb, outputs = modes.to_rgb(query.image), self.config.outputs
        pixels = np.asarray(rgb)
        strokes, area = self._find(query, pixels, context)
        if self.options.double:
            solved = Triplet(rgb, mask=Image.fromarray(strokes))
            strokes, area = self._find(query, pixels, steering.read(self._programs, [solved]))
        allowed = query.allowed(strokes, self.options.dilation)
        mask = Image.fromarray(strokes & allowed) if "mask" in outputs else None
        if not self.filler:
            return Erasure(None, mask, None)
        wanted = area & allowed
        return Erasure(self.filler.erased(query.image, area, wanted), mask, Image.fromarray(wanted))

    def _find(self, query: Query, pixels: Pixels, context: Context | None) -> Text:
        canvas, size = query.tiling.canvas, query.image.size
        seen = pixels if canvas == size else resized(pixels, canvas)
        text = decide(scales.look(self._programs, seen, context), self.options.threshold)
        margin = max(self.options.dilation - 1, 0)  # The area has one pixel of margin already.
        # Text may fill a small picture, and some of its ground has to be left to fill from.
        areas = without_islands(grown(text.area, margin)), text.area
        text = text._replace(area=next((x for x in areas if not x.all()), text.strokes))
        if canvas == size:
            return text
        return Text._make(above(x, 127) for x in text.resized(size))
