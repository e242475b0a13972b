"""Fused attention on TPU: JAX's splash kernel, with the bias folded into the dot product."""

import jax
import jax.numpy as jnp
from jax.experimental.pallas.ops.tpu import splash_attention as splash
from jaxtyping import Array, Float

from context_jax.kernels.common import SAVED, Bias, fold_bias, pad_to_multiple

_LANES = 128


def attend(
    q: Float[Array, "b n heads d"],
    k: Float[Array, "b m heads d"],
    v: Float[Array, "b m heads d"],
    bias: Bias | None,
    interpret: bool = False,
) -> Float[Array, "b n heads d"]:
    (_, queries, heads, depth), keys = q.shape, k.shape[1]
    q = q * depth**-0.5
    if bias is not None:
        q, k = fold_bias(q, k, bias)

    block_q, block_k = _block(queries), _block(keys)
    # A TPU stores the last axis in whole lanes, so padding q and k to them costs no memory.
    q = pad_to_multiple(pad_to_multiple(q, block_q, axis=1), _LANES, axis=3)
    k = pad_to_multiple(pad_to_multiple(k, block_k, axis=1), _LANES, axis=3)
    v = pad_to_multiple(v, block_k, axis=1)
    segments = None
    if k.shape[1] > keys:  # Padded keys form a segment that no query belongs to.
        is_padding = (jnp.arange(k.shape[1]) >= keys).astype(jnp.int32)
        segments = splash.SegmentIds(q=jnp.zeros(q.shape[1], jnp.int32), kv=is_padding)

    kernel = splash.make_splash_mha_single_device(
        splash.MultiHeadMask([splash.FullMask((q.shape[1], k.shape[1]))] * heads),
        block_sizes=splash.BlockSizes(
            block_q=block_q,
            block_kv=block_k,
            block_q_dkv=block_q,
            block_kv_dkv=block_k,
            block_q_dq=block_q,
            block_kv_dq=block_k,
        ),
        residual_checkpoint_name=SAVED,
        interpret=interpret,
    )
    out = jax.vmap(kernel, in_axes=(0, 0, 0, None))(
        q.swapaxes(1, 2), k.swapaxes(1, 2), v.swapaxes(1, 2), segments
    )
    return out.swapaxes(1, 2)[:, :queries]


def _block(tokens: int) -> int:
    """The largest block that adds at most 15% of padding."""
    return next((size for size in (512, 256) if -tokens % size <= 0.15 * tokens), _LANES)
