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
    scores = weights(q, k, bias).astype(v.dtype)
    return product("bhnm,bmhd->bnhd", scores, v).astype(v.dtype)


def weights(
    q: Float[Array, "b n heads d"], k: Float[Array, "b m heads d"], bias: Bias | None = None
) -> Float[Array, "b heads n m"]:
    logits = product("bnhd,bmhd->bhnm", q, k) * q.shape[-1] ** -0.5
    if bias is not None:
        grid = bias.by_row[..., :, None].astype(logits.dtype) + bias.by_col[..., None, :]
        logits += einops.rearrange(grid, "b n h y x -> b h n (y x)")
    return jax.nn.softmax(logits)
