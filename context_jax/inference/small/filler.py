"""Paints over an area with the small network's fill, whoever chose that area."""

import dataclasses
from collections.abc import Iterable, Iterator
from typing import Self

import cv2
import numpy as np
from jax.sharding import Mesh
from PIL import Image

from context_jax.config.options import PredictConfig, Shipped
from context_jax.imaging import modes
from context_jax.imaging.samples import KEY
from context_jax.inference import channels
from context_jax.inference.query import Erasure, Prediction, Query
from context_jax.inference.runner import place_on_devices
from context_jax.inference.small.grain import add_grain
from context_jax.inference.small.inpainting import inpaint
from context_jax.inference.small.patches import patches_of
from context_jax.inference.small.planes import Plane
from context_jax.inference.small.programs import Programs
from context_jax.utils.threads import in_threads
from context_jax.weights import Weights
from context_jax.weights.loading import load_weights

Box = tuple[int, int, int, int]

_AROUND = 128  # Pixels around a hole that its fill and its grain draw on. A deep one needs more.


@dataclasses.dataclass(frozen=True)
class Filler:
    programs: Programs

    @classmethod
    def shipped(cls, mesh: Mesh, dtype: str) -> Self:
        """For models without a fill: the paper's network cannot paint what it has not seen."""
        model, params = load_weights(Shipped.SMALL)
        small = dataclasses.replace(model.small, backbone="")  # Which only the finder reads.
        model = dataclasses.replace(model, small=small, dtype=dtype)  # type: ignore[arg-type]
        weights = Weights(model, {"fill": params["fill"]})
        side = PredictConfig().panel_size(model)
        return cls(Programs(place_on_devices(weights, mesh), mesh, side, mesh.size))

    def __call__(self, queries: Iterable[Query]) -> Iterator[Prediction]:
        """For queries that have a mask."""
        return in_threads(self._predict, queries, pixels=lambda query: query.pixels)

    def _predict(self, query: Query) -> Prediction:
        """Only a part is worked on, unless the levels that the fill is shown depend on all."""
        assert query.mask is not None
        image, area = query.image, Image.fromarray(query.mask & query.allowed())
        is_deep = KEY in image.info or image.mode.startswith("I")
        box = (0, 0, *image.size) if is_deep else _surroundings(query.mask)
        hole, wanted = _cut(query.mask, box), area.crop(box)

        def erase(parts: Iterable[Query]) -> Iterator[Erasure]:
            for part in parts:
                yield Erasure(self.erased(part.image, hole, np.asarray(wanted)), None, wanted)

        part = query._replace(image=image.crop(box))
        ((erased, _),) = channels.erase(erase, [part])
        if erased and not is_deep:
            erased, painted = modes.bare_copy(image), erased
            erased.paste(painted, box)
        return Prediction(erased, area, area)

    def erased(self, image: Image.Image, hole: Plane, wanted: Plane) -> Image.Image:
        """A copy that is painted where `wanted`, which is all or a part of `hole`.

        The rest of a word that is erased in part is hidden too, or its ink would be drawn in.
        """
        result = modes.bare_copy(image)
        if not wanted.any():
            return result
        if not np.array_equal(hole, wanted):
            hole = wanted if hole.all() else patches_of(hole, wanted)
        box = _surroundings(hole)
        hole, wanted = _cut(hole, box), _cut(wanted, box)
        pixels = np.asarray(modes.to_rgb(part := image.crop(box)))
        fill = inpaint(self.programs, pixels, hole, wanted)
        add_grain(fill, hole, wanted)
        part = modes.paste_rgb(part, Image.fromarray(fill), Image.fromarray(wanted))
        result.paste(part, box)
        return result


def _surroundings(hole: Plane) -> Box:
    x, y, width, height = cv2.boundingRect(hole)
    reach = _AROUND + min(width, height) // 2
    right, bottom = min(x + width + reach, hole.shape[1]), min(y + height + reach, len(hole))
    return max(x - reach, 0), max(y - reach, 0), right, bottom


def _cut(plane: Plane, box: Box) -> Plane:
    return plane[box[1] : box[3], box[0] : box[2]]
