"""Fused attention by cuDNN, in 16 bits. The bias is folded into the queries and the keys.

That makes the blocks' heads too wide for any card before Hopper.
"""

from typing import Literal

import jax
from jaxtyping import Array, Float

from context_jax.kernels.common import Bias, fold_bias, pad_to_multiple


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
        q, k = fold_bias(q, k, bias, gain=1 / scale)
    # cuDNN takes one head size for all three, a multiple of 8.
    q, k = (pad_to_multiple(x, 8, axis=3) for x in (q, k))
    v = pad_to_multiple(v, q.shape[-1], axis=3)
    out = jax.nn.dot_product_attention(q, k, v, scale=scale, implementation=implementation)
    return out[..., :depth]
