"""Attention in plain XLA, one chunk of scores at a time. It runs on every platform."""

import functools

import einops
import jax
import jax.numpy as jnp
from jax.ad_checkpoint import checkpoint_name
from jaxtyping import Array, Float

from context_jax.kernels.common import SAVED, Bias, pad_to_multiple, precision_for, target_platform

# Scores in a chunk: few enough for a CPU's cache, or enough to keep an accelerator busy.
_CPU_CHUNK = 2**21
_ACCELERATOR_CHUNK = 2**24


def attend(
    q: Float[Array, "b n heads d"],
    k: Float[Array, "b m heads d"],
    v: Float[Array, "b m heads d"],
    bias: Bias | None,
    chunk: int = 0,
) -> Float[Array, "b n heads d"]:
    (batch, queries, heads, _), keys = q.shape, k.shape[1]
    chunk = chunk or (_CPU_CHUNK if target_platform() == "cpu" else _ACCELERATOR_CHUNK)
    # A chunk is several whole heads when they fit, and otherwise a block of one head's queries.
    blocks = min(-(-queries * keys // chunk), queries)
    fitting = max(chunk // (queries * keys), 1)
    group = max(g for g in range(1, min(fitting, batch * heads) + 1) if batch * heads % g == 0)

    def by_group(x: Float[Array, "b t heads c"]) -> Float[Array, "groups g t c"]:
        return x.swapaxes(1, 2).reshape(-1, group, x.shape[1], x.shape[3])

    def by_block(x: Float[Array, "b n heads c"]) -> Float[Array, "groups blocks g t c"]:
        x = pad_to_multiple(by_group(x), blocks, axis=2)
        return einops.rearrange(x, "groups g (blocks t) c -> groups blocks g t c", blocks=blocks)

    def attend_group(inputs: tuple) -> Float[Array, "blocks g t d"]:
        per_block, k, v = inputs
        return jax.lax.map(lambda block: _attend_chunk(*block, k, v), per_block)

    out = jax.lax.map(attend_group, (jax.tree.map(by_block, (q, bias)), by_group(k), by_group(v)))
    out = einops.rearrange(out, "groups blocks g t d -> (groups g) (blocks t) d")[:, :queries]
    return checkpoint_name(einops.rearrange(out, "(b h) n d -> b n h d", h=heads), SAVED)


@functools.partial(jax.checkpoint, prevent_cse=False)  # Recompute the scores; never store them.
def _attend_chunk(
    q: Float[Array, "g t d"],
    bias: Bias | None,
    k: Float[Array, "g m d"],
    v: Float[Array, "g m d"],
) -> Float[Array, "g t d"]:
    einsum = functools.partial(
        jnp.einsum, precision=precision_for(q.dtype), preferred_element_type=jnp.float32
    )
    logits = einsum("gtd,gmd->gtm", q, k) * q.shape[-1] ** -0.5
    if bias is not None:
        by_row, by_col = (term.astype(jnp.float32) for term in bias)
        logits += (by_row[..., :, None] + by_col[..., None, :]).reshape(logits.shape)
    weights = jnp.exp(logits - jax.lax.stop_gradient(logits.max(-1, keepdims=True)))
    out = einsum("gtm,gmd->gtd", weights.astype(v.dtype), v) / weights.sum(-1, keepdims=True)
    return out.astype(v.dtype)
