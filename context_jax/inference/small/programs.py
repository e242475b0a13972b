"""The small network on the devices: squares in, squares out, in batches of one shape."""

import functools
import itertools
import operator
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jaxtyping import Array, Float, UInt8

from context_jax.config import ModelConfig
from context_jax.inference.small import atlas
from context_jax.inference.small.planes import Pixels, Plane
from context_jax.model import Params
from context_jax.model.small.context import Context, context_of
from context_jax.model.small.resnet import Backbone
from context_jax.parallel import compilation, sharding
from context_jax.utils.errors import InputError
from context_jax.utils.threads import batches
from context_jax.weights import Weights, backbone

Chances = UInt8[np.ndarray, "h w c"]  # Out of 255.


class Programs:
    """Any thread may call these."""

    def __init__(self, weights: Weights, mesh: Mesh, side: int, batch_size: int) -> None:
        self.side = side
        self._weights, self._mesh, self._batch_size = weights, mesh, batch_size
        # NaN would pass for "no text".
        if not all(np.isfinite(np.asarray(x)).all() for x in jax.tree.leaves(weights.params)):
            raise InputError("The model's output is not a number: its weights are damaged.")
        layers = backbone.load(weights.config.small.backbone)
        self._layers = jax.device_put(layers, NamedSharding(mesh, jax.P()))
        self._lock = threading.Lock()  # Or else each thread would compile for itself.

    def scout(self, crops: Sequence[Pixels]) -> list[Chances]:
        """The chance that `find` would see text at each pixel."""
        if not self._weights.config.small.scout_widths:
            return [np.full_like(crop[..., :1], 255) for crop in crops]
        return self._packed(functools.partial(scout, *self._weights), crops)

    def find(self, crops: Sequence[Pixels], context: Context | None) -> list[Chances]:
        """Of a stroke, and of the area of text."""
        return self._packed(functools.partial(find, *self._weights, self._layers, context), crops)

    def fill(self, squares: Iterable[tuple[Pixels, Plane]]) -> Iterator[Pixels]:
        """Each is a picture and its hole. Each new size costs a compilation."""
        return self._each(functools.partial(fill, *self._weights), squares)

    def read(self, squares: Iterable[tuple[Pixels, Plane]]) -> Iterator[Context]:
        """Each is a part of a demonstration, and its labelled text."""
        return self._each(functools.partial(read, *self._weights, self._layers), squares)

    def _packed(self, program: Callable[..., Array], crops: Sequence[Pixels]) -> list[Chances]:
        """No crop may be over `side` pixels on a side."""

        def draw(places: list[atlas.Place]) -> tuple[Pixels]:
            sheet = np.full((self.side, self.side, 3), 128, np.uint8)
            for crop, within in places:
                sheet[within] = crops[crop]
            return (sheet,)

        sheets = atlas.pack([crop.shape for crop in crops], self.side)
        answers = zip(sheets, self._each(program, map(draw, sheets)), strict=True)
        found = {crop: answer[within] for places, answer in answers for crop, within in places}
        return [found[crop] for crop in range(len(crops))]

    def _each(self, program: Callable[..., Any], inputs: Iterable[tuple]) -> Iterator[Any]:
        """The devices work on each batch while this thread takes in the one before."""

        def start(batch: list[tuple]) -> tuple[int, Any]:
            padded = batch + batch[-1:] * (self._batch_size - len(batch))
            arrays = [np.stack(x) for x in zip(*padded, strict=True)]
            with self._lock, jax.set_mesh(self._mesh):
                return len(batch), program(*sharding.global_batch(arrays, self._mesh))

        started = map(start, batches(inputs, self._batch_size))
        for (count, running), _ in itertools.pairwise(itertools.chain(started, [(0, None)])):
            answers = jax.device_get(running)
            yield from (jax.tree.map(operator.itemgetter(i), answers) for i in range(count))


@compilation.traced_once
def scout(
    cfg: ModelConfig, params: Params, images: UInt8[Array, "b h w 3"]
) -> UInt8[Array, "b h w 1"]:
    hints = _to_bytes(255 * jax.nn.sigmoid(_bind(cfg, params).scout(images)))
    cell = images.shape[1] // hints.shape[1]
    return hints.repeat(cell, axis=1).repeat(cell, axis=2)


@compilation.traced_once
def find(
    cfg: ModelConfig,
    params: Params,
    layers: Backbone,
    context: Context | None,
    images: UInt8[Array, "b h w 3"],
) -> UInt8[Array, "b h w 2"]:
    model = _bind(cfg, params)
    return _to_bytes(255 * model.select(model.find(images, layers), context))


@compilation.traced_once
def fill(
    cfg: ModelConfig, params: Params, images: UInt8[Array, "b h w 3"], holes: UInt8[Array, "b h w"]
) -> UInt8[Array, "b h w 3"]:
    return _to_bytes(_bind(cfg, params).fill(images, holes[..., None] > 0))


@functools.partial(jax.jit, static_argnums=0)
def read(
    cfg: ModelConfig,
    params: Params,
    layers: Backbone,
    images: UInt8[Array, "b h w 3"],
    labelled: UInt8[Array, "b h w"],
) -> Context:
    found = _bind(cfg, params).find(images, layers)
    return context_of(found.logits, found.styles, 1.0 * (labelled[..., None] > 0))


def _bind(cfg: ModelConfig, params: Params) -> Any:
    from context_jax.model.network import bind  # Flax, which a kept trace does not need.

    return bind(cfg, params)


def _to_bytes(levels: Float[Array, "*shape"]) -> UInt8[Array, "*shape"]:
    return levels.round().clip(0, 255).astype(jnp.uint8)
