"""From tokens to pixels. One decoder serves both outputs.

Per-pixel features are the model's largest activations. They stay as the product that makes them
lays them out, patch by patch, and become an image only one band of token rows at a time.
"""

from collections.abc import Callable
from typing import NamedTuple

import einops
import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from context_jax.config import ModelConfig
from context_jax.kernels import products
from context_jax.kernels.common import largest_divisor, precision_for, target_platform
from context_jax.model.layers import Linear, gelu, layer_norm
from context_jax.parallel import sharding

# Features in a band of one stream: few enough for a CPU's cache, or enough for an accelerator.
_CPU_BAND = 2**21
_ACCELERATOR_BAND = 2**24

Patches = Float[Array, "bands b streams y x p q c"]


class Features(NamedTuple):
    """Their sum, which `decode` takes band by band: all at once, it would be a second copy."""

    patches: Patches
    bias: Float[Array, "p q c"]


class PixelFeatures(nnx.Module):
    """Expands each token's tapped activations into a patch of per-pixel features."""

    def __init__(self, cfg: ModelConfig, *, rngs: nnx.Rngs) -> None:
        self.patch, self.channels = cfg.patch, cfg.decoder_width
        self.norm = layer_norm(cfg.width, rngs=rngs)
        self.expand = Linear(
            cfg, len(cfg.taps) * cfg.width, cfg.patch**2 * cfg.decoder_width, rngs=rngs
        )

    def __call__(self, tapped: Float[Array, "taps b streams n d"], cols: int) -> Features:
        most = _CPU_BAND if target_platform() == "cpu" else _ACCELERATOR_BAND
        rows = largest_divisor(tapped.shape[3] // cols, most // (cols * self.expand.outputs))
        pattern = "taps b s (bands y x) d -> bands b s y x (taps d)"
        features = self._product(einops.rearrange(self.norm(tapped), pattern, y=rows, x=cols))
        features = sharding.by_example(features, axis=1)
        shape = self.patch, self.patch, self.channels
        return Features(features.reshape(*features.shape[:-1], *shape), self._bias().reshape(shape))

    def bottom_row(
        self, tapped: Float[Array, "taps b streams x d"]
    ) -> Float[Array, "b streams x q c"]:
        """Only the last row of pixels of a row of tokens."""
        tokens = einops.rearrange(self.norm(tapped), "taps b s x d -> b s x (taps d)")
        first = -self.patch * self.channels
        row = self._product(tokens, first)
        row += self._bias()[first:].astype(row.dtype)
        return row.reshape(*row.shape[:-1], self.patch, self.channels)

    def _bias(self) -> Float[Array, " out"]:
        assert self.expand.bias is not None
        return self.expand.bias[...]

    def _product(self, tokens: Float[Array, "*b d"], first: int = 0) -> Float[Array, "*b out"]:
        return products.matmul(tokens, self.expand.kernel[:, first:], self.expand.dtype)


class _Conv3x3(nnx.Module):
    def __init__(self, cfg: ModelConfig, *, rngs: nnx.Rngs) -> None:
        self.dtype, width = jnp.dtype(cfg.dtype), cfg.decoder_width
        self.kernel = nnx.Param(
            nnx.initializers.lecun_normal()(rngs.params(), (3, 3, width, width))
        )
        self.bias = nnx.Param(jnp.zeros(width))

    def __call__(self, band: Float[Array, "b rows w c"]) -> Float[Array, "b rows-2 w c"]:
        return products.conv3x3(band, self.kernel[...], self.dtype) + self.bias[...]


class PixelHead(nnx.Module):
    """Turns per-pixel features into normalised RGB, or into background and text logits."""

    def __init__(self, cfg: ModelConfig, channels: int, *, rngs: nnx.Rngs) -> None:
        width, dtype = cfg.decoder_width, jnp.dtype(cfg.dtype)
        self.mix = _Conv3x3(cfg, rngs=rngs)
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


def decode[Tree](
    heads: Callable[[Float[Array, "b streams rows width c"]], Tree],
    features: Features,
    row_above: Float[Array, "b streams x q c"] | None = None,
) -> Tree:
    """Joins what `heads` give for each band, which they get with a row above and a row below.

    `row_above` is the pixel row before `features`, if they do not start at the top.
    """
    patches, tops, bottoms = _with_edges(features.patches)

    def biased(x: Array, pixel_row: int | slice) -> Array:
        return x + features.bias[pixel_row].astype(x.dtype)

    zeros = jnp.zeros_like(tops[:1])
    first = zeros if row_above is None else row_above[None]
    above = jnp.concatenate([first, biased(bottoms[:-1], -1)])
    below = jnp.concatenate([biased(tops[1:], 0), zeros])

    def decode_band(parts: tuple[Array, Array, Array]) -> Tree:
        above, below = (einops.rearrange(row, "b s x q c -> b s 1 (x q) c") for row in parts[::2])
        band = einops.rearrange(biased(parts[1], slice(None)), "b s y x p q c -> b s (y p) (x q) c")
        return heads(sharding.by_example(jnp.concatenate([above, band, below], axis=2)))

    # Keeping a band's activations for the backward pass costs more than making them again.
    decoded = jax.lax.map(jax.checkpoint(decode_band, prevent_cse=False), (above, patches, below))
    return jax.tree.map(lambda x: einops.rearrange(x, "bands b y x c -> b (bands y) x c"), decoded)


@jax.custom_vjp  # Autodiff would pad the gradient of each edge to the size of all the features.
def _with_edges(patches: Patches) -> tuple[Patches, Array, Array]:
    """With the first and the last pixel row of each band."""
    return patches, patches[:, :, :, 0, :, 0], patches[:, :, :, -1, :, -1]


def _add_edges(_: None, gradients: tuple[Patches, Array, Array]) -> tuple[Patches]:
    total, *edges = gradients
    for edge, y, p in zip(edges, (0, total.shape[3] - 1), (0, total.shape[5] - 1), strict=True):
        corner, edge = (0, 0, 0, y, 0, p, 0, 0), jnp.expand_dims(edge, (3, 5))
        edge += jax.lax.dynamic_slice(total, corner, edge.shape)
        total = jax.lax.dynamic_update_slice(total, edge, corner)
    return (total,)


_with_edges.defvjp(lambda patches: (_with_edges(patches), None), _add_edges)
