"""Expands tokens to pixels and runs the heads on them, one band of token rows at a time.

Per-pixel features are the model's largest activations. They stay as the product that makes them
lays them out, patch by patch, and only a band of them is ever an image.
"""

from collections.abc import Callable

import einops
import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from context_jax.kernels import products
from context_jax.kernels.common import largest_divisor, target_platform
from context_jax.parallel import sharding

# Features in a band of one stream: few enough for a CPU's cache, or enough for an accelerator.
_CPU_BAND = 2**21
_ACCELERATOR_BAND = 2**24

Patches = Float[Array, "bands b streams y x p q c"]


def map_pixels[Tree](
    heads: Callable[[Float[Array, "b streams rows width c"]], Tree],
    expand: nnx.Linear,
    tokens: Float[Array, "taps b streams n d"],
    tokens_above: Float[Array, "taps b streams cols d"] | None,
    cols: int,
    patch: int,
) -> Tree:
    """`heads(image)`, where `expand` gives a patch of the image for each token's joined taps.

    `heads` get each band with one more row above and below. Beyond the image those are zero, or
    come from `tokens_above`.
    """
    assert expand.bias is not None
    kernel, dtype = expand.kernel[...], jnp.dtype(expand.dtype)
    bias = expand.bias[...].reshape(patch, patch, -1)

    def biased(x: Array, pixel_row: int | slice) -> Array:  # All at once, this would be a copy.
        return x + bias[pixel_row].astype(x.dtype)

    most = _CPU_BAND if target_platform() == "cpu" else _ACCELERATOR_BAND
    rows = largest_divisor(tokens.shape[3] // cols, most // (cols * bias.size))
    pattern = "taps b s (bands y x) d -> bands b s y x (taps d)"
    patches = products.matmul(einops.rearrange(tokens, pattern, y=rows, x=cols), kernel, dtype)
    patches = sharding.by_example(patches, axis=1).reshape(*patches.shape[:-1], *bias.shape)

    patches, tops, bottoms = _with_edges(patches)
    first = zeros = jnp.zeros_like(tops[:1])
    if tokens_above is not None:  # Only their last row of pixels is needed.
        joined = einops.rearrange(tokens_above, "taps b s x d -> b s x (taps d)")
        row = products.matmul(joined, kernel[:, -bias.size // patch :], dtype)
        first = biased(row.reshape(zeros.shape), -1)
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
