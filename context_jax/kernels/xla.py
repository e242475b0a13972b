"""Attention in plain XLA, one chunk of scores at a time. It runs on every platform."""

import functools

import einops
import jax
import jax.numpy as jnp
from jax.ad_checkpoint import checkpoint_name
from jaxtyping import Array, Float

from context_jax.kernels.common import (
    SAVED,
    Bias,
    largest_divisor,
    pad_to_multiple,
    product,
    target_platform,
)

# Scores in a chunk: few enough for a CPU's cache, or enough to keep an accelerator busy.
_CPU_CHUNK = 2**20
_ACCELERATOR_CHUNK = 2**24

Queries = Float[Array, "groups blocks g t d"]
Keys = Float[Array, "groups g m d"]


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
    group = largest_divisor(batch * heads, chunk // (queries * keys))

    def by_group(x: Float[Array, "b t heads c"]) -> Keys:
        return x.swapaxes(1, 2).reshape(-1, group, x.shape[1], x.shape[3])

    def by_block(x: Float[Array, "b n heads c"]) -> Queries:
        x = pad_to_multiple(by_group(x), blocks, axis=2)
        return einops.rearrange(x, "groups g (blocks t) c -> groups blocks g t c", blocks=blocks)

    # The loops slice and fill float32 arrays. In bfloat16, a CPU would convert the whole array
    # for each chunk.
    inputs = *jax.tree.map(by_block, (q, bias)), by_group(k), by_group(v)
    out = _attend(q.dtype, *jax.tree.map(lambda x: x.astype(jnp.float32), inputs))
    out = einops.rearrange(out, "groups blocks g t d -> (groups g) (blocks t) d")[:, :queries]
    return einops.rearrange(out, "(b h) n d -> b n h d", h=heads).astype(q.dtype)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _attend(dtype: jnp.dtype, q: Queries, bias: Bias | None, k: Keys, v: Keys) -> Queries:
    def attend_group(group: tuple) -> Array:
        per_block, (k, v) = group[:2], (x.astype(dtype) for x in group[2:])

        def attend_block(block: tuple) -> Array:
            q, bias = block
            return product("gtm,gmd->gtd", _weights(q, bias, k, dtype), v)

        return jax.lax.map(attend_block, per_block)

    return jax.lax.map(attend_group, (q, bias, k, v))


def _weights(
    q: Float[Array, "g t d"], bias: Bias | None, k: Float[Array, "g m d"], dtype: jnp.dtype
) -> Float[Array, "g t m"]:
    logits = product("gtd,gmd->gtm", (q * q.shape[-1] ** -0.5).astype(k.dtype), k)
    if bias is None:
        return jax.nn.softmax(logits).astype(dtype)
    # With the keys as a grid, the bias is two broadcasts that fuse with the softmax.
    grid = logits.reshape(*bias.by_row.shape, -1) + bias.by_row[..., None]
    grid += bias.by_col[..., None, :]
    return jax.nn.softmax(grid, axis=(-2, -1)).astype(dtype).reshape(logits.shape)


def _forward(dtype: jnp.dtype, *inputs: Array) -> tuple[Queries, tuple]:
    out = checkpoint_name(_attend(dtype, *inputs), SAVED)
    return out, (*inputs, out)


def _backward(dtype: jnp.dtype, saved: tuple, d_out: Queries) -> tuple:
    """Computes each chunk's weights again, so that no more than a chunk of them is ever held."""
    q, bias, k, v, out = saved
    scale = q.shape[-1] ** -0.5

    def group_gradients(group: tuple) -> tuple:
        per_block, (k, v) = group[:-2], (x.astype(dtype) for x in group[-2:])

        def add_block(sums: tuple[Array, Array], block: tuple) -> tuple:
            q, bias, d_out, delta, q_turned, d_out_turned = block
            weights = _weights(q, bias, k, jnp.dtype(jnp.float32))
            d_logits = weights * (product("gtd,gmd->gtm", d_out.astype(dtype), v) - delta)
            d_bias = None
            if bias is not None:
                grid = d_logits.reshape(*bias.by_row.shape, -1)
                d_bias = Bias(grid.sum(-1), grid.sum(-2))
            d_logits = d_logits.astype(dtype)
            dk = sums[0] + product("gdt,gtm->gdm", q_turned.astype(dtype), d_logits)
            dv = sums[1] + product("gdt,gtm->gdm", d_out_turned, weights)
            return (dk, dv), (product("gtm,gmd->gtd", d_logits, k) * scale, d_bias)

        zeros = jnp.zeros(k.mT.shape, jnp.float32)
        return jax.lax.scan(add_block, (zeros, zeros), per_block)

    # Gradients of the keys and values are made transposed, so that the scores never need to be.
    delta = (out * d_out).sum(-1, keepdims=True)
    (dk, dv), (dq, d_bias) = jax.lax.map(
        group_gradients, (q, bias, d_out, delta, q.mT, d_out.mT, k, v)
    )
    return dq, d_bias, dk.mT * scale, dv.mT


_attend.defvjp(_forward, _backward)
