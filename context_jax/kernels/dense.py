"""Attention as it is written down, with all its scores in memory: the benchmark's baseline."""

import einops
import jax
from jaxtyping import Array, Float

from context_jax.kernels.common import Bias, product


def attend(
    q: Float[Array, "b n heads d"],
    k: Float[Array, "b m heads d"],
    v: Float[Array, "b m heads d"],
    bias: Bias | None,
) -> Float[Array, "b n heads d"]:
    logits = product("bnhd,bmhd->bhnm", q, k) * q.shape[-1] ** -0.5
    if bias is not None:
        grid = bias.by_row[..., :, None].astype(logits.dtype) + bias.by_col[..., None, :]
        logits += einops.rearrange(grid, "b n h y x -> b h n (y x)")
    return product("bhnm,bmhd->bnhd", jax.nn.softmax(logits).astype(v.dtype), v).astype(v.dtype)
