"""One attention function for the whole model."""

import functools

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from context_jax.kernels import choice
from context_jax.kernels.common import Bias, precision_for, target_platform
from context_jax.parallel import sharding


def attention(
    q: Float[Array, "b n heads d"],
    k: Float[Array, "b m heads d"],
    v: Float[Array, "b m heads d"],
    bias: Bias | None = None,
    *,
    backend: str = "auto",
) -> Float[Array, "b n heads d"]:
    """softmax(q.k / sqrt(d) + bias) v, with a float32 softmax and memory linear in the tokens.

    With a bias, the keys are a grid in row-major order. `backend` is "auto" or the name of a
    module here. If that kernel fails on this device, the next best one runs.
    """
    keys = tuple(x.shape[-1] for x in bias) if bias else k.shape[1:2]
    name = choice.choose(choice.Problem(q.dtype.name, q.shape[-1], keys), backend)
    return sharding.per_device(choice.load(name))(q, k, v, bias)


def relative_bias(
    q: Float[Array, "b n heads d"],
    row_table: Float[Array, "row_offsets d"],
    col_table: Float[Array, "col_offsets d"],
) -> Bias:
    """Each query's dot product with the table entry for its offset to every row and column."""

    def by_offset(table: Float[Array, "offsets d"]) -> Float[Array, "query key d"]:
        index = np.arange((len(table) + 1) // 2)
        return table[index[:, None] - index + index[-1]].astype(q.dtype)

    rows, cols = by_offset(row_table), by_offset(col_table)
    grid = q.reshape(len(q), len(rows), len(cols), *q.shape[2:])
    # As for any product on a CPU, a float32 result is the fast one.
    wide = jnp.float32 if target_platform() == "cpu" else None
    einsum = functools.partial(
        jnp.einsum, precision=precision_for(q.dtype), preferred_element_type=wide
    )
    return Bias(
        einsum("byxhd,ykd->byxhk", grid, rows).reshape(*q.shape[:3], -1),
        einsum("byxhd,xkd->byxhk", grid, cols).reshape(*q.shape[:3], -1),
    )
