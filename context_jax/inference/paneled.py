"""Prediction with the paper's network, which paints square panels."""

import collections
import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from jax.sharding import Mesh
from jaxtyping import Bool, Float
from PIL import Image

from context_jax.config.options import PredictConfig
from context_jax.imaging import images, modes
from context_jax.imaging.flat_field import FlatField, as_seen
from context_jax.imaging.images import Triplet
from context_jax.inference.query import Erasure, Query
from context_jax.inference.runner import Panels, Prompt, Runner
from context_jax.parallel import sharding
from context_jax.utils.threads import in_threads, with_results
from context_jax.weights import Weights


class _Seen(NamedTuple):
    query: Query
    canvas: Triplet  # What its tiles are cut from.
    field: FlatField | None


class PanelEraser:
    filler = None

    def __init__(self, weights: Weights, mesh: Mesh, cfg: PredictConfig, shots: int) -> None:
        self.config, self.options = weights.config, cfg
        tokens = 2 * (cfg.panel_size(self.config) // self.config.patch) ** 2 * shots
        per_device = cfg.batch_size or sharding.default_device_batch(mesh, tokens)
        self._runner = Runner(weights, mesh, per_device * mesh.size)

    def __call__(self, queries: Iterable[Query]) -> Iterator[Erasure]:
        """Tiles of different images share batches of one shape, so the model compiles once.

        Images are resized and finished in threads, which leaves this one to feed the devices.
        """
        waiting: collections.deque[_Seen] = collections.deque()

        def see(query: Query) -> _Seen:
            given = {self.config.given: query.given} if self.config.given else {}
            whole = Triplet(modes.to_rgb(query.image), **given)
            return _Seen(query, *as_seen(whole, self.config, query.tiling.canvas))

        def prompts() -> Iterator[Prompt]:
            for seen in in_threads(see, queries, pixels=lambda query: query.pixels):
                waiting.append(seen)
                query = seen.query
                yield from (Prompt(query.demonstrations, x) for x in query.tiling.cut(seen.canvas))

        def stitched() -> Iterator[tuple[_Seen, Panels]]:
            tiles = self._run_twice(prompts()) if self.options.double else self._runner(prompts())
            for first in tiles:
                seen = waiting.popleft()
                yield seen, seen.query.tiling.stitch(itertools.chain([first], tiles))

        return in_threads(
            lambda pair: self._finish(*pair), stitched(), pixels=lambda x: x[0].query.pixels
        )

    def _run_twice(self, prompts: Iterable[Prompt]) -> Iterator[Panels]:
        """Double inference: each query, with its first result, is its own second demonstration."""

        def again(prompt: Prompt, outputs: Panels) -> Prompt:
            solved = prompt.query
            if "erased" in outputs:
                solved = solved._replace(erased=_to_image(outputs["erased"]))
            if "mask" in outputs:
                text = outputs["mask"][..., 0] > 255 * self.options.threshold
                solved = solved._replace(mask=_to_mask(text))
            return Prompt([solved], prompt.query)

        return self._runner(itertools.starmap(again, with_results(self._runner, prompts)))

    def _finish(self, seen: _Seen, outputs: Panels) -> Erasure:
        """Brings the outputs from the model's resolution to the image's."""
        query, image, erased, area = seen.query, seen.query.image, None, None
        if "mask" in outputs:
            level = Image.fromarray(outputs["mask"][..., 0])
            level = level.resize(image.size, Image.Resampling.BILINEAR)
            text = np.asarray(level) > 255 * self.options.threshold
        else:  # Compared as the model saw it, where the detail that it never saw cannot differ.
            changed = images.differs(np.asarray(seen.canvas.image), outputs["erased"])
            text = np.asarray(Image.fromarray(changed).resize(image.size, Image.Resampling.NEAREST))
        strokes = text * np.uint8(255)
        strokes &= (allowed := query.allowed(strokes, self.options.dilation))
        if "erased" in outputs:
            grown = images.dilate(strokes, self.options.dilation, query.tiling.canvas)
            area = Image.fromarray(grown & allowed)
            fill = _to_image(outputs["erased"])
            fill = seen.field.undo(fill) if seen.field else fill
            fill = fill.resize(image.size, Image.Resampling.BILINEAR)
            erased = modes.paste_rgb(image, fill, area)
        return Erasure(erased, Image.fromarray(strokes) if "mask" in outputs else None, area)


def _to_image(colors: Float[np.ndarray, "h w 3"]) -> Image.Image:
    return Image.fromarray(colors.round().astype(np.uint8))


def _to_mask(text: Bool[np.ndarray, "h w"]) -> Image.Image:
    return Image.fromarray(text).convert("L")
