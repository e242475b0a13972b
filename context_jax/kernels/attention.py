"""One attention function for the whole model, and the choice of its back end."""

import functools
import importlib

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from context_jax.kernels.common import Bias, precision_for, target_platform
from context_jax.parallel import sharding


def attention(
    q: Float[Array, "b n heads d"],
    k: Float[Array, "b m heads d"],
    v: Float[Array, "b m heads d"],
    bias: Bias | None = None,
    *,
    backend: str = "auto",
    **options: bool | int,
) -> Float[Array, "b n heads d"]:
    """softmax(q.k / sqrt(d) + bias) v, with a float32 softmax and memory linear in the tokens.

    With a bias, the keys are a grid in row-major order. `backend` is "auto" or the name of a
    module here, and `options` go to that module's `attend`.
    """
    if backend == "auto":
        backend = choose_backend(q.dtype)
    # Imported on demand, since Pallas is slow to load and a CPU never needs it.
    attend = importlib.import_module(f"context_jax.kernels.{backend}").attend
    return sharding.per_device(functools.partial(attend, **options))(q, k, v, bias)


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


def choose_backend(dtype: DTypeLike) -> str:
    """The fused kernel of the platform being compiled for, where that kernel applies."""
    platform = target_platform()
    if platform == "tpu":
        # Splash attention offers no control of precision, and float32 is chosen for exactness.
        return "xla" if dtype == jnp.float32 else "tpu"
    if platform in ("gpu", "cuda"):
        # Triton needs Ampere or later. An ahead-of-time target has no device to ask, and an AMD
        # GPU answers with a name such as "gfx942".
        capability = getattr(jax.devices()[0], "compute_capability", "8.0")
        major = capability.partition(".")[0]
        return "gpu" if major.isdigit() and int(major) >= 8 else "xla"
    return "xla"
