"""Fused attention by cuDNN, in 16 bits. The bias is folded into the queries and the keys.

A query's bias for every row and column becomes more of its channels, and a key's own row and
column, one-hot, pick theirs out. That makes a head too wide for any card before Hopper.
"""

from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from context_jax.kernels.common import Bias, pad_to_multiple


def attend(
    q: Float[Array, "b n heads d"],
    k: Float[Array, "b m heads d"],
    v: Float[Array, "b m heads d"],
    bias: Bias | None,
    implementation: Literal["cudnn", "xla"] = "cudnn",
) -> Float[Array, "b n heads d"]:
    depth = q.shape[-1]
    scale = depth**-0.5
    if bias is not None:
        rows, cols = bias.by_row.shape[-1], bias.by_col.shape[-1]
        y, x = np.divmod(np.arange(rows * cols), cols)
        places = jnp.asarray(
            np.hstack([np.eye(rows)[y], np.eye(cols)[x]])[:, None] / scale, k.dtype
        )
        q = jnp.concatenate([q, *bias], axis=-1, dtype=q.dtype)
        k = jnp.concatenate([k, jnp.broadcast_to(places, (*k.shape[:3], rows + cols))], axis=-1)
    # cuDNN takes one head size for all three, a multiple of 8.
    q, k = (pad_to_multiple(x, 8, axis=3) for x in (q, k))
    v = pad_to_multiple(v, q.shape[-1], axis=3)
    out = jax.nn.dot_product_attention(q, k, v, scale=scale, implementation=implementation)
    return out[..., :depth]
