"""From tokens to pixels. One decoder serves both outputs."""

import einops
import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from context_jax import sharding
from context_jax.config import ModelConfig
from context_jax.kernels import products
from context_jax.kernels.common import precision_for
from context_jax.model.layers import gelu, layer_norm, linear

# Per-pixel features are the model's largest activations, so heads take this many at a time.
_BAND_FEATURES = 2**23


class PixelFeatures(nnx.Module):
    """Expands each token's tapped activations into a patch of per-pixel features."""

    def __init__(self, cfg: ModelConfig, *, rngs: nnx.Rngs) -> None:
        self.patch = cfg.patch
        self.norm = layer_norm(cfg.width, rngs=rngs)
        self.expand = linear(
            cfg, len(cfg.taps) * cfg.width, cfg.patch**2 * cfg.decoder_width, rngs=rngs
        )

    def __call__(
        self, tapped: Float[Array, "taps b streams n d"], cols: int
    ) -> Float[Array, "b streams height width c"]:
        tokens = einops.rearrange(self.norm(tapped), "taps b s n d -> b s n (taps d)")
        return einops.rearrange(
            sharding.by_example(self.expand(tokens)),
            "b s (y x) (p q c) -> b s (y p) (x q) c",
            x=cols,
            p=self.patch,
            q=self.patch,
        )


class PixelHead(nnx.Module):
    """Turns per-pixel features into normalised RGB, or into background and text logits."""

    def __init__(self, cfg: ModelConfig, channels: int, *, rngs: nnx.Rngs) -> None:
        width, dtype = cfg.decoder_width, jnp.dtype(cfg.dtype)
        self.remat = cfg.remat
        self.mix = nnx.Conv(
            width,
            width,
            (3, 3),
            padding=products.PADDING,
            conv_general_dilated=products.conv3x3,
            dtype=dtype,
            precision=precision_for(dtype),
            rngs=rngs,
        )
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
        self,
        features: Float[Array, "b height width c"],
        row_above: Float[Array, "b 1 width c"] | None = None,
    ) -> Float[Array, "b height width channels"]:
        """`row_above` is the image row before `features`, if they do not start at the top."""
        _, height, width, channels = features.shape
        most = max(_BAND_FEATURES // (width * channels), 1)
        rows = max(n for n in range(1, most + 1) if height % n == 0)
        bands = einops.rearrange(features, "b (bands y) x c -> bands b y x c", y=rows)
        zeros = jnp.zeros_like(bands[:1, :, :1])
        top = zeros if row_above is None else row_above[None]
        above = jnp.concatenate([top, bands[:-1, :, -1:]])
        below = jnp.concatenate([bands[1:, :, :1], zeros])

        def decode_band(parts: tuple[Array, Array, Array]) -> Array:
            band = sharding.by_example(jnp.concatenate(parts, axis=1))
            return self.project(gelu(self.norm(self.mix(band))))

        if self.remat:
            decode_band = jax.checkpoint(decode_band, prevent_cse=False)
        decoded = jax.lax.map(decode_band, (above, bands, below))
        return einops.rearrange(decoded, "bands b y x c -> b (bands y) x c")
