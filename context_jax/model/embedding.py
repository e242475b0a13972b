"""From a grid of pixels to one stream of tokens for each column."""

import einops
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float, UInt8

from context_jax.config import ModelConfig
from context_jax.imaging import panel_grid
from context_jax.model.layers import linear, small_normal
from context_jax.model.resize import resize_bicubic


class Embedding(nnx.Module):
    def __init__(self, cfg: ModelConfig, *, rngs: nnx.Rngs) -> None:
        def learned(*shape: int) -> nnx.Param:
            return nnx.Param(small_normal(rngs.params(), (*shape, cfg.width)))

        self.cfg = cfg
        self.patches = linear(cfg, cfg.patch * cfg.patch * 3, cfg.width, rngs=rngs)
        self.positions = learned(cfg.position_grid, cfg.position_grid)
        self.hidden_token = learned()
        self.type_token = learned()
        for stream in sorted(cfg.streams, key=("image", "mask", "erased").index):
            setattr(self, f"{stream}_token", learned())  # A seed's values depend on this order.

    def __call__(
        self, grid: UInt8[Array, "b height width 3"], hidden: Bool[Array, "b labels rows cols"]
    ) -> Float[Array, "b streams n d"]:
        stream_tokens = jnp.stack([getattr(self, f"{s}_token")[...] for s in self.cfg.streams])
        patches = einops.rearrange(
            panel_grid.normalize(grid),
            "b (y p) (s x q) c -> b s y x (p q c)",
            s=len(stream_tokens),
            p=self.cfg.patch,
            q=self.cfg.patch,
        )
        hidden = jnp.pad(hidden, ((0, 0), (1, 0), (0, 0), (0, 0)))  # The image is always visible.
        x = jnp.where(hidden[..., None], self.hidden_token[...], self.patches(patches))
        x += stream_tokens[:, None, None] + self.type_token[...]
        x += resize_bicubic(self.positions[...], *hidden.shape[2:])
        return einops.rearrange(x, "b s y x d -> b s (y x) d")
