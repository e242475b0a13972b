"""What the text in each cell looks like. It has no weights, so training works it out only once."""

from collections.abc import Sequence
from typing import NamedTuple

import einops
import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float, UInt8

from context_jax.model.small.resample import Map, neighbours, shrink

CELL = 16  # Pixels on a side.
MEASURES = 74  # Of colour and sharpness. The backbone's features follow them.


class Looks(NamedTuple):
    features: Float[Array, "b rows cols f"]
    ink: Float[Array, "b rows cols"]  # The share of the cell that strokes cover.


class Context(NamedTuple):
    """What is kept of demonstrations. Those of several are joined along `cells`."""

    styles: Float[ArrayLike, "b cells d"]
    shares: Float[
        ArrayLike, "b cells 2"
    ]  # Of each cell: text that is labelled, and text that is not.


def looks_of(
    image: UInt8[Array, "b h w 3"],
    logits: Float[Array, "b h w 2"],
    backbone: Sequence[Float[Array, "b _ _ _"]],
) -> Looks:
    """The backbone knows the shapes of letters, but little of their exact colours and edges."""
    chances = jax.nn.sigmoid(logits)
    strokes, area = chances[..., :1], chances[..., 1:]
    sums = _zone_sums(image / 255.0, strokes, area)
    parts = [_measures(sums), _measures(_with_neighbours(sums))]
    for features in backbone:
        weight = shrink(strokes, image.shape[1] // features.shape[1])
        cell = CELL * features.shape[1] // image.shape[1]
        weighted, total = (_with_neighbours(shrink(x, cell)) for x in (features * weight, weight))
        parts.append(jnp.sqrt(weighted / (total + 1e-4)))
    return Looks(jnp.concatenate(parts, axis=-1), shrink(strokes, CELL)[..., 0])


def _zone_sums(
    pixels: Float[Array, "b h w 3"], strokes: Float[Array, "b h w 1"], area: Float[Array, "b h w 1"]
) -> Float[Array, "b rows cols 4*7"]:
    """In the strokes' cores, their rims, the rest of their area, and the ground around that."""
    near = _grown(strokes, 1)
    zones = jnp.concatenate(
        [strokes**4, near - strokes, area * (1 - near), _grown(area, 3) * (1 - area)], axis=-1
    )
    grey = pixels.mean(axis=-1, keepdims=True)
    steps = [abs(neighbours(grey, axis, 1)[0] - grey) for axis in (1, 2)]
    values = jnp.concatenate([pixels, grey**2, *steps, jnp.ones_like(grey)], axis=-1)
    cells = (
        einops.rearrange(x, "b (y p) (x q) c -> b y x c (p q)", p=CELL, q=CELL)
        for x in (zones, values)
    )
    return jax.lax.collapse(jnp.einsum("byxzn,byxvn->byxzv", *cells, precision="highest"), 3)


def _measures(sums: Float[Array, "b rows cols 4*7"]) -> Float[Array, "b rows cols 37"]:
    zones = sums.reshape(*sums.shape[:3], 4, 7)
    sizes = zones[..., 6] + 1e-2
    colors, squares, steps = jnp.split(zones[..., :6] / sizes[..., None], [3, 4], axis=-1)
    spread = jnp.sqrt(jnp.maximum(squares - colors.mean(axis=-1, keepdims=True) ** 2, 0))
    core, ground = colors[..., 0, :], colors[..., 3, :]
    contrast = abs(core - ground).mean(axis=-1, keepdims=True) + 0.03
    parts = [
        4 * colors - 2,
        jnp.log(jnp.concatenate([spread, steps], axis=-1) + 0.01) + 3,
        jnp.log(steps[..., :2, :].mean(axis=-1) / contrast + 0.02) + 1,
        jnp.log(contrast) + 1,
        jnp.log(sizes / sizes.sum(axis=-1, keepdims=True) + 0.01) + 1.5,
        # These stay the same on any ground, for white or black paint that it shows through.
        jnp.log((1.05 - core) / (1.05 - ground)),
        jnp.log((core + 0.05) / (ground + 0.05)),
    ]
    return jnp.concatenate([jax.lax.collapse(x, 3) for x in parts], axis=-1)


def _grown(x: Map, reach: int) -> Map:
    for axis in (1, 2):
        x = jnp.stack(neighbours(jax.lax.optimization_barrier(x), axis, reach)).max(axis=0)
    return x


def _with_neighbours(x: Map) -> Map:
    for axis in (1, 2):
        before, own, after = neighbours(x, axis, 1)
        x = before + 2 * own + after
    return x
