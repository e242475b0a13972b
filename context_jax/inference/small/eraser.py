"""From a query to its prediction: find the text at every scale, choose, and fill what goes."""

import logging
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from jax.sharding import Mesh
from PIL import Image

from context_jax.config.options import PredictConfig
from context_jax.imaging import modes
from context_jax.imaging.images import Triplet
from context_jax.inference.query import Erasure, Query
from context_jax.inference.small import drawn_marks, pointing, scales, steering
from context_jax.inference.small.cells import Cells
from context_jax.inference.small.filler import Filler
from context_jax.inference.small.patches import without_islands
from context_jax.inference.small.planes import Pixels, Plane, Text, above, grown, resized
from context_jax.inference.small.programs import Programs
from context_jax.inference.small.verdict import decide
from context_jax.model.small.looks import Context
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
        self._last_pointed: tuple[Pixels, tuple[Text, Cells]] | None = None

    def __call__(self, queries: Iterable[Query]) -> Iterator[Erasure]:
        steered = ((query, self.context(query.demonstrations)) for query in queries)
        return in_threads(lambda pair: self._predict(*pair), steered, pixels=lambda x: x[0].pixels)

    def context(self, demonstrations: Sequence[Triplet]) -> Context | None:
        """None asks for all text. Demonstrations that queries share are read once."""
        if not demonstrations or self.options.marks:
            return None
        read, context = self._last_read
        if list(map(id, read)) != list(map(id, demonstrations)):
            parts = [self._read(shown) for shown in demonstrations]
            context = steering.context_of(parts)
            if np.any(context.shares) and (idle := sum(not x.any() for _, x in parts)):
                logging.getLogger(__name__).warning(
                    "In %d of the demonstrations, the model sees none of the labelled text.", idle
                )
            self._last_read = demonstrations, context
        return context

    def pointed(self, image: Image.Image, boxes: Sequence[Plane]) -> Triplet:
        """The picture is kept: it is seen again as the demonstration, and often as a query."""
        text, cells = self._see(image, image.size, with_cells=True)
        self._last_pointed = np.asarray(modes.to_rgb(image)), (text, cells)
        mask = pointing.label(self._programs, cells, text, boxes)
        return Triplet(image, mask=Image.fromarray(mask))

    def _read(self, shown: Triplet) -> tuple[Cells, steering.Shares]:
        text, cells = self._see(shown.image, shown.image.size, with_cells=True)
        labelled, unlabelled = steering.labels_of(shown)
        shares = steering.shares_of(cells, text.strokes, labelled, unlabelled)
        is_lost = labelled.any() and not shares[:, 0].any()
        return cells, shares * (not is_lost)

    def _predict(self, query: Query, context: Context | None) -> Erasure:
        (strokes, area), chosen = self._find(query, context)
        allowed = query.allowed(strokes, self.options.dilation) & chosen
        mask = Image.fromarray(strokes & allowed) if "mask" in self.config.outputs else None
        if not self.filler:
            return Erasure(None, mask, None)
        wanted = area & allowed
        return Erasure(self.filler.erased(query.image, area, wanted), mask, Image.fromarray(wanted))

    def _find(self, query: Query, context: Context | None) -> tuple[Text, Plane | np.uint8]:
        """All the text, and where it is to go."""
        canvas, size = query.tiling.canvas, query.image.size
        text, cells = self._see(query.image, canvas, with_cells=context is not None)
        whole = text if canvas == size else Text._make(above(x, 127) for x in text.resized(size))
        if self.options.marks:
            pixels = np.asarray(modes.to_rgb(query.image))
            ink, meant = drawn_marks.find(pixels, whole.strokes, self.options.marks)
            return whole._replace(area=whole.area | ink), meant
        if context is None:
            return whole, np.uint8(255)
        goes = steering.votes(self._programs, context, cells, text) > 0
        if self.options.double and goes.any():
            own = text.strokes & steering.where(goes, text.strokes)
            again = steering.context_of(
                [(cells, steering.shares_of(cells, text.strokes, own, ~own))]
            )
            goes = steering.votes(self._programs, again, cells, text) > 0
        return whole, steering.where(goes, whole.area)

    def _see(
        self, image: Image.Image, canvas: tuple[int, int], with_cells: bool
    ) -> tuple[Text, Cells]:
        pixels = np.asarray(modes.to_rgb(image))
        seen = pixels if canvas == image.size else resized(pixels, canvas)
        if with_cells and (kept := self._last_pointed) and np.array_equal(kept[0], seen):
            return kept[1]
        levels, cells = scales.look(self._programs, seen, with_cells)
        text = decide(levels, seen, self.options.threshold)
        if not text.area.any():
            return text, cells
        margin = max(self.options.dilation - 1, 0)  # The area has one pixel of margin already.
        # Text may fill a small picture, and some of its ground has to be left to fill from.
        areas = without_islands(grown(text.area, margin)), text.area
        return text._replace(area=next((x for x in areas if not x.all()), text.strokes)), cells
