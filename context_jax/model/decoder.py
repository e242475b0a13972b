"""From tokens to pixels. One decoder serves both outputs."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from context_jax.config import ModelConfig
from context_jax.kernels import bands
from context_jax.kernels.common import precision_for
from context_jax.model.layers import conv3x3, gelu, layer_norm, linear


class PixelFeatures(nnx.Module):
    """Expands each token's tapped activations into a patch of per-pixel features."""

    def __init__(self, cfg: ModelConfig, *, rngs: nnx.Rngs) -> None:
        self.patch = cfg.patch
        self.norm = layer_norm(cfg.width, rngs=rngs)
        self.expand = linear(
            cfg, len(cfg.taps) * cfg.width, cfg.patch**2 * cfg.decoder_width, rngs=rngs
        )

    def __call__[Tree](
        self,
        heads: Callable[..., Tree],
        tapped: Float[Array, "taps b streams n d"],
        cols: int,
        row_above: Float[Array, "taps b streams cols d"] | None = None,
    ) -> Tree:
        """What `heads` make of the features, which are too large to hand over all at once."""
        above = None if row_above is None else self.norm(row_above)
        return bands.map_pixels(heads, self.expand, self.norm(tapped), above, cols, self.patch)


class PixelHead(nnx.Module):
    """Turns per-pixel features into normalised RGB, or into background and text logits."""

    def __init__(self, cfg: ModelConfig, channels: int, *, rngs: nnx.Rngs) -> None:
        width, dtype = cfg.decoder_width, jnp.dtype(cfg.dtype)
        self.mix = conv3x3(cfg, width, rngs=rngs)
        self.norm = layer_norm(width, rngs=rngs)
        self.project = nnx.Linear(
            width,
            channels,
            dtype=dtype,
            precision=precision_for(dtype),
            preferred_element_type=jnp.float32,  # bfloat16 cannot tell all 256 levels apart.
            rngs=rngs,
        )

    def __call__(
        self, band: Float[Array, "*b rows width c"]
    ) -> Float[Array, "*b height width channels"]:
        pixels = self.project(gelu(self.norm(self.mix(jax.lax.collapse(band, 0, -3)))))
        return pixels.reshape(*band.shape[:-3], *pixels.shape[1:])
