"""A first look for text, everywhere, at a fifth of the finder's cost."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, UInt8

from context_jax.config import ModelConfig
from context_jax.model.small.finder import PRIOR
from context_jax.model.small.resample import Map, neighbours
from context_jax.model.small.unet import Conv, UNet, fold, unit_rms

PATCH = 4  # Pixels on a side. A CPU is slow on anything finer, which has too few channels.
_PIXELS = PATCH**2


class Scouted(NamedTuple):
    """Logits. Those of a patch's pixels lie along the last axis."""

    strokes: Float[Array, "b y x 16"]
    area: Float[Array, "b y x 16"]
    coarse: tuple[Float[Array, "b _ _ 1"], ...]  # The area at 1/8, the hint; and at 1/16.


class Scout(nnx.Module):
    def __init__(self, cfg: ModelConfig, *, rngs: nnx.Rngs) -> None:
        dense = functools.partial(Conv, side=1, dtype=cfg.dtype, rngs=rngs)
        widths = cfg.small.scout_widths
        self.embed, self.tint = (
            dense(3 * _PIXELS, widths[0], gain=0.7),
            dense(4, widths[0], gain=0.3),
        )
        self.unet = UNet(widths[0], widths, cfg.small.scout_depths, cfg.dtype, rngs=rngs)
        self.text_head = dense(widths[0], 2 * _PIXELS, gain=0.1)
        self.ink_head = dense(widths[0], 3, gain=0.1)
        self.coarse_head = nnx.List(dense(width, 1, gain=0.1) for width in widths[1:3])

    def __call__(self, image: UInt8[Array, "b h w 3"]) -> Scouted:
        patches = fold(image, PATCH)
        patches = jax.lax.optimization_barrier(patches.reshape(*patches.shape[:3], _PIXELS, 3).mT)
        pixels = patches / 64.0 - 2
        color = _around(pixels.mean(axis=-1))
        detail = pixels - color[..., None]
        contrast = _around(abs(detail).mean(axis=(-2, -1))[..., None]) + 0.1
        detail /= contrast[..., None]  # Faint text then looks like any other.

        tint = self.tint(jnp.concatenate([color, jnp.log(contrast) + 1], axis=-1))
        finest, *coarser = self.unet(self.embed(jax.lax.collapse(detail, 3)) + tint)
        strokes, area = jnp.split(self.text_head(finest).astype(jnp.float32) + PRIOR, 2, axis=-1)
        # Each patch names the colour of its ink, which then picks out the strokes pixel by pixel.
        ink = self.ink_head(finest)
        strokes += sum(ink[..., c, None] * detail[..., c, :] for c in range(3))
        heads = zip(self.coarse_head, coarser, strict=False)
        return Scouted(strokes, area, tuple(head(unit_rms(x)) + PRIOR for head, x in heads))


def _around(x: Map) -> Map:
    """The mean over a square of four patches a side."""
    for axis in (1, 2):
        first, *middle, last = neighbours(jax.lax.optimization_barrier(x), axis, 2)
        x = (first + last + 2 * sum(middle)) / 8
    return x
