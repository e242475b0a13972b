"""Paints over a hole from the pixels around it. Those inside are dropped before anything else."""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float, UInt8

from context_jax.config import ModelConfig
from context_jax.model.small.resample import Map, enlarge, local_contrast, shrink
from context_jax.model.small.unet import Conv, UNet, fold, unfold

_FAR = 10_000


class Fill(nnx.Module):
    """Blends three interpolations, one smooth and two that carry edges across, and corrects them.

    The correction is in units of the local contrast, so a plain ground comes back exactly plain.
    """

    def __init__(self, cfg: ModelConfig, *, rngs: nnx.Rngs) -> None:
        widths = cfg.small.fill_widths
        self.unet = UNet(4 * 8, widths, cfg.small.fill_depths, cfg.dtype, rngs=rngs)
        self.color_head = Conv(widths[0], 4 * 5, 1, cfg.dtype, 0.05, rngs=rngs)

    def __call__(
        self, image: UInt8[Array, "b h w 3"], hole: Bool[Array, "b h w 1"]
    ) -> Float[Array, "b h w 3"]:
        """In [0, 255], not clipped. Outside the hole it is the image."""
        known, weight = jnp.where(hole, 0.0, image), 1.0 - hole
        smooth = _push_pull(known, weight)
        (down, height), (across, width) = (_bridge(smooth, hole, axis) for axis in (1, 2))
        down, across = down - smooth, across - smooth

        detail, contrast = local_contrast(smooth)
        colors = [detail, down.mean(axis=-1, keepdims=True), across.mean(axis=-1, keepdims=True)]
        spans = [hole, jnp.log1p(height) / 4, jnp.log1p(width) / 4]
        seen = jnp.concatenate([*(x / (2 * contrast + 2) for x in colors), *spans], axis=-1)

        out = unfold(self.color_head(self.unet(fold(seen))[0]))
        painted = smooth + out[..., :1] * down + out[..., 1:2] * across + out[..., 2:] * contrast
        return jnp.where(hole, painted, known)


def _push_pull(known: Map, weight: Float[Array, "b y x 1"]) -> Map:
    """Each gap takes the colour of the finest scale that has one. `known` is times `weight`."""
    if known.shape[1] % 2 or known.shape[2] % 2:
        sums = (x.sum(axis=(1, 2), keepdims=True) for x in (known, weight))
        coarse = next(sums) / (next(sums) + 1e-9)
    else:
        colors, weights = shrink(known, 2), shrink(weight, 2)
        boost = 1 / jnp.maximum(weights, 0.5)  # Half of a cell is enough to know its colour.
        coarse = enlarge(_push_pull(colors * boost, weights * boost), 2)
    return known + (1 - weight) * coarse


def _bridge(
    pixels: Map, hole: Bool[Array, "b y x 1"], axis: int
) -> tuple[Map, Float[Array, "b y x 1"]]:
    """The straight line between the known pixels on either side along `axis`, and its length."""
    extent = hole.shape[axis]
    place = jax.lax.broadcasted_iota(jnp.int32, hole.shape, axis)
    before = jax.lax.cummax(jnp.where(hole, -1 - _FAR, place), axis)
    after = jax.lax.cummin(jnp.where(hole, extent + _FAR, place), axis, reverse=True)
    first, last = (
        jnp.take_along_axis(pixels, x.clip(0, extent - 1), axis, mode="promise_in_bounds")
        for x in (before, after)
    )
    length = after - before
    return first + (place - before) / length.clip(1) * (last - first), 1.0 * length.clip(max=128)
