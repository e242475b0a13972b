"""Transformer blocks. Attention joins the two rows of a stream, never two streams."""

import math
from collections.abc import Sequence

import einops
import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.ad_checkpoint import checkpoint_name
from jaxtyping import Array, Bool, Float

from context_jax.config import ModelConfig
from context_jax.kernels import cpu
from context_jax.kernels.attention import attention, relative_bias
from context_jax.kernels.common import Bias
from context_jax.model.layers import (
    PRODUCT,
    ExampleKeys,
    Mlp,
    drop_path,
    fold_in,
    layer_norm,
    linear,
    recomputed,
)
from context_jax.model.resize import resize_linear
from context_jax.parallel import sharding

Heads = Float[Array, "sequences n heads c"]


def _token_grid(tokens: int) -> tuple[int, int]:
    """Rows and columns of a stream, which is two square panels, one above the other."""
    side = math.isqrt(tokens // 2)
    return 2 * side, side


def share_query(x: Float[Array, "grids *streams n d"], shots: int) -> Array:
    """Averages the query row over each run of `shots` grids, which show the same query."""
    x = x.reshape(-1, shots, *x.shape[1:])
    demonstration, query = jnp.split(x, 2, axis=-2)
    query = jnp.broadcast_to(query.mean(axis=1, keepdims=True), query.shape)
    return jnp.concatenate([demonstration, query], axis=-2).reshape(-1, *x.shape[2:])


class SelfAttention(nnx.Module):
    def __init__(self, cfg: ModelConfig, *, rngs: nnx.Rngs) -> None:
        self.cfg = cfg
        self.qkv = linear(cfg, cfg.width, 3 * cfg.width, rngs=rngs)
        self.out = linear(cfg, cfg.width, cfg.width, rngs=rngs)
        rows, cols = cfg.grid
        self.row_table = nnx.Param(jnp.zeros((2 * rows - 1, cfg.width // cfg.heads)))
        self.col_table = nnx.Param(jnp.zeros((2 * cols - 1, cfg.width // cfg.heads)))

    def __call__(self, x: Float[Array, "b streams n d"]) -> Float[Array, "b streams n d"]:
        attended = attention(*self.operands(x), backend=self.cfg.attention)
        return checkpoint_name(self.out(attended.reshape(x.shape)), PRODUCT)

    def operands(self, x: Float[Array, "b streams n d"]) -> tuple[Heads, Heads, Heads, Bias]:
        """Queries, keys, values and the bias for relative positions. Each stream attends alone."""
        qkv = checkpoint_name(self._project(x), PRODUCT).astype(self.cfg.dtype)
        q, k, v = (
            einops.rearrange(part, "b s n (h d) -> (b s) n h d", h=self.cfg.heads)
            for part in jnp.split(qkv, 3, axis=-1)
        )
        rows, cols = _token_grid(x.shape[2])
        bias = relative_bias(
            q,
            resize_linear(self.row_table[...], 2 * rows - 1),
            resize_linear(self.col_table[...], 2 * cols - 1),
        )
        return q, k, v, bias

    @cpu.tokenwise
    def _project(self, x: Float[Array, "*tokens d"]) -> Float[Array, "*tokens 3*d"]:
        return self.qkv(x)


class Block(nnx.Module):
    def __init__(self, cfg: ModelConfig, *, rngs: nnx.Rngs) -> None:
        self.attention_norm = layer_norm(cfg.width, rngs=rngs)
        self.attention = SelfAttention(cfg, rngs=rngs)
        self.mlp_norm = layer_norm(cfg.width, rngs=rngs)
        self.mlp = Mlp(cfg, rngs=rngs)

    def __call__(
        self,
        x: Float[Array, "b streams n d"],
        drop_rate: Float[Array, ""],
        keys: ExampleKeys,
        ensembled: Bool[Array, ""],
        shots: int,
    ) -> Float[Array, "b streams n d"]:
        update = self.attention(self.attention_norm(x))
        if shots > 1:
            update = jnp.where(ensembled, share_query(update, shots), update)
        x += drop_path(update, drop_rate, fold_in(keys, 0))
        x += drop_path(self.mlp(self.mlp_norm(x)), drop_rate, fold_in(keys, 1))
        return sharding.by_example(x)


class Encoder(nnx.Module):
    """The blocks numbered `indices`, with their parameters stacked, run as one scan."""

    def __init__(self, cfg: ModelConfig, indices: range, *, rngs: nnx.Rngs) -> None:
        self.cfg = cfg
        self.indices = indices
        keys = jax.random.split(rngs.params(), len(indices))
        self.blocks = nnx.vmap(lambda key: Block(cfg, rngs=nnx.Rngs(key)))(keys)

    def __call__(
        self,
        x: Float[Array, "b streams n d"],
        taps: Sequence[int],
        keys: ExampleKeys = None,
        shots: int = 1,
    ) -> Float[Array, "taps b streams n d"]:
        """The outputs of the blocks `taps`. For the block before the first, that is `x` itself."""
        cfg = self.cfg

        def run(block: Block, x: Array, index: Array) -> Array:
            drop_rate = cfg.drop_path * index / (cfg.depth - 1)
            block_keys = fold_in(keys, index) if cfg.drop_path else None
            return block(x, drop_rate, block_keys, index >= cfg.ensemble_from, shots)

        def step(carry: tuple, block: Block, index: Array, slot: Array) -> tuple:
            x, tapped = carry
            x = recomputed(run, cfg)(block, x, index)
            return x, jax.lax.dynamic_update_index_in_dim(tapped, x, slot, 0)

        # Each block writes to the slot of the next tap, so a tap's own block writes there last.
        indices = np.array(self.indices)
        start = x, jnp.broadcast_to(x, (len(taps), *x.shape))
        _, tapped = cpu.scan_layers(
            step, start, self.blocks, indices, np.searchsorted(taps, indices)
        )
        return tapped
