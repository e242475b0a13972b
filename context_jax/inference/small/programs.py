"""The small network on the devices: crops in, crops out, in batches of a few shapes."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jaxtyping import Array, Float, UInt8

from context_jax.config import LABELS, ModelConfig
from context_jax.inference.small import atlas
from context_jax.inference.small.batching import Batcher
from context_jax.inference.small.cells import Cells
from context_jax.inference.small.planes import Pixels, Plane
from context_jax.inference.small.windows import Slices
from context_jax.model import Params
from context_jax.model.small.for_cpu import for_cpu
from context_jax.model.small.looks import CELL, Context, looks_of
from context_jax.model.small.resnet import Backbone
from context_jax.parallel import compilation, sharding
from context_jax.utils.errors import InputError
from context_jax.weights import Weights, backbone

Chances = UInt8[np.ndarray, "h w c"]  # Out of 255.

_SMALL_SHEET, _ICON_SHEET = 224, 128
_LEAST_INK = 0.02
_ASKED = 512  # Cells at a time.


class Seen(NamedTuple):
    chances: Chances
    cells: Cells = Cells.joined([])


def small_side(side: int, cfg: ModelConfig) -> int:
    """For little to look at. A whole number of the network's strides, which may be up to 128."""
    return min(side, _SMALL_SHEET + -_SMALL_SHEET % cfg.patch)


class Programs:
    """Any thread may call these."""

    def __init__(self, weights: Weights, mesh: Mesh, side: int, batch_size: int) -> None:
        self.has_scout = bool(weights.config.small.scout_widths)
        self.side, self._weights, self._batcher = side, weights, Batcher(mesh, batch_size)
        self.small_side = small_side(side, weights.config)
        self.icon_side = min(side, _ICON_SHEET)
        # NaN would pass for "no text".
        if not all(np.isfinite(np.asarray(x)).all() for x in jax.tree.leaves(weights.params)):
            raise InputError("The model's output is not a number: its weights are damaged.")
        (cfg, params), layers = weights, backbone.load(weights.config.small.backbone)
        # No program depends on these, and each config is compiled anew.
        cfg = dataclasses.replace(cfg, outputs=LABELS, given=ModelConfig.given)
        if (sharding.platform(mesh), cfg.dtype) == ("cpu", "float32") and "find" in params:
            # The other parts would gain little, and take seconds longer to compile.
            wide = {part: params[part] for part in ("scout", "find") if part in params}
            params, layers = params | for_cpu(wide), for_cpu(layers)
        params, layers = jax.device_put((params, layers), NamedSharding(mesh, jax.P()))
        self._scout, self._steer, self._fill = (
            functools.partial(x, cfg, params) for x in (scout, steer, fill)
        )
        self._find, self._describe = (
            functools.partial(x, cfg, params, layers) for x in (find, describe)
        )

    def scout(self, crops: Sequence[Pixels], side: int) -> list[Seen]:
        """As `find`, but quicker and more often wrong; and a hint, which misses little."""
        return [Seen(sheet[within]) for sheet, within in self._packed(self._scout, crops, side)]

    def find(self, crops: Sequence[Pixels], side: int) -> list[Seen]:
        """The chances of a stroke, and of the area of text."""
        return [Seen(sheet[within]) for sheet, within in self._packed(self._find, crops, side)]

    def describe(self, crops: Sequence[Pixels], side: int) -> list[Seen]:
        """As `find`, with the cells too."""
        steering = self._weights.params.get("steer")
        if not (steering and np.any(steering["guess_head"]["kernel"])):
            raise InputError(
                "This model has not been taught to follow a demonstration. "
                "`python -m context_jax.training.steering` does that."
            )

        def cut(answer: tuple[np.ndarray, ...], within: Slices) -> Seen:
            chances, ink, styles = answer
            has_ink = ink > _LEAST_INK
            centres = (np.argwhere(has_ink) + 0.5) * CELL
            cells = Cells(centres, np.full(len(centres), CELL), ink[has_ink], styles[has_ink])
            return Seen(chances[within], cells.within(within).moved(*(-x.start for x in within)))

        return [cut(*x) for x in self._packed(self._describe, crops, side)]

    def steer(self, styles: Float[np.ndarray, "n d"], context: Context) -> Float[np.ndarray, " n"]:
        """The logit that the text of each cell goes."""
        parts = np.pad(styles, [(0, -len(styles) % _ASKED), (0, 0)])
        parts = parts.reshape(-1, _ASKED, styles.shape[1])
        logits = self._batcher.map(self._steer, ((x, *map(np.asarray, context)) for x in parts))
        return np.concatenate(logits)[: len(styles)]

    def fill(self, squares: Iterable[tuple[Pixels, Plane]]) -> list[Pixels]:
        """Each is a picture and its hole."""
        return self._batcher.map(self._fill, squares)

    def _packed(
        self, program: Callable[..., Any], crops: Sequence[Pixels], side: int
    ) -> list[tuple[Any, Slices]]:
        """For each crop, of at most `side` pixels, the answer for its sheet and its place on it."""

        def draw(places: list[atlas.Place]) -> tuple[Pixels]:
            sheet = np.full((side, side, 3), 128, np.uint8)
            for crop, within in places:
                sheet[within] = crops[crop]
            return (sheet,)

        sheets = atlas.pack([crop.shape for crop in crops], side)
        answers = zip(sheets, self._batcher.map(program, map(draw, sheets)), strict=True)
        found = {crop: (answer, within) for places, answer in answers for crop, within in places}
        return [found[crop] for crop in range(len(crops))]


@compilation.compiled_once
def scout(
    cfg: ModelConfig, params: Params, images: UInt8[Array, "b h w 3"]
) -> UInt8[Array, "b h w 3"]:
    from context_jax.model.small.scout import PATCH
    from context_jax.model.small.unet import unfold

    strokes, area, (hint, *_) = _bind(cfg, params).scout(images)
    # Without the barrier, the pixels would be put in order as floats, one by one.
    strokes, area, hint = jax.lax.optimization_barrier(
        [_to_bytes(255 * jax.nn.sigmoid(x)) for x in (strokes, area, hint)]
    )
    hint = hint.repeat(2 * PATCH, axis=1).repeat(2 * PATCH, axis=2)
    return jnp.concatenate([unfold(strokes, PATCH), unfold(area, PATCH), hint], axis=-1)


@compilation.compiled_once
def find(
    cfg: ModelConfig, params: Params, layers: Backbone, images: UInt8[Array, "b h w 3"]
) -> UInt8[Array, "b h w 2"]:
    return _to_bytes(255 * jax.nn.sigmoid(_bind(cfg, params).find(images, layers).logits))


@compilation.compiled_once
def describe(
    cfg: ModelConfig, params: Params, layers: Backbone, images: UInt8[Array, "b h w 3"]
) -> tuple[UInt8[Array, "b h w 2"], Float[Array, "b y x"], Float[Array, "b y x d"]]:
    """The chances, and each cell's ink and style."""
    model = _bind(cfg, params)
    found = model.find(images, layers)
    features, ink = looks_of(images, found.logits, found.backbone)
    return _to_bytes(255 * jax.nn.sigmoid(found.logits)), ink, model.steer.describe(features)


@compilation.compiled_once
def steer(
    cfg: ModelConfig,
    params: Params,
    styles: Float[Array, "b q d"],
    keys: Float[Array, "b n d"],
    shares: Float[Array, "b n 2"],
) -> Float[Array, "b q"]:
    return _bind(cfg, params).steer(styles, Context(keys, shares))


@compilation.compiled_once
def fill(
    cfg: ModelConfig, params: Params, images: UInt8[Array, "b h w 3"], holes: UInt8[Array, "b h w"]
) -> UInt8[Array, "b h w 3"]:
    return _to_bytes(_bind(cfg, params).fill(images, holes[..., None] > 0))


def _bind(cfg: ModelConfig, params: Params) -> Any:
    from context_jax.model.network import bind  # Flax, which a kept program does not need.

    return bind(cfg, params)


def _to_bytes(levels: Float[Array, "*shape"]) -> UInt8[Array, "*shape"]:
    return levels.round().clip(0, 255).astype(jnp.uint8)
