"""What the kernels share."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Shaped

# Back ends give this name to what their backward pass needs of the forward one, so that
# rematerialisation can keep it rather than attend twice.
SAVED = "attention"

BAND_PADDING = ((0, 0), (1, 1))  # The rows above and below come with each band of an image.


class Bias(NamedTuple):
    """The bias of query n for the key at (y, x) is `by_row[n, y] + by_col[n, x]`."""

    by_row: Float[Array, "b n heads rows"]
    by_col: Float[Array, "b n heads cols"]


def fold_bias(
    q: Float[Array, "b n heads d"], k: Float[Array, "b m heads d"], bias: Bias, gain: float = 1.0
) -> tuple[Float[Array, "b n heads wider"], Float[Array, "b m heads wider"]]:
    """[q, by_row, by_col] and [k, onehot(row), onehot(col)], whose product has the bias in it.

    `gain` multiplies the bias. Autodiff carries the gradient of the wider q back to it.
    """
    rows, cols = bias.by_row.shape[-1], bias.by_col.shape[-1]
    row, col = np.divmod(np.arange(rows * cols), cols)
    place = jnp.concatenate([jax.nn.one_hot(row, rows), jax.nn.one_hot(col, cols)], axis=-1)
    place = jnp.broadcast_to(gain * place[:, None], (*k.shape[:3], rows + cols))
    return (
        jnp.concatenate([q, *bias], axis=-1, dtype=q.dtype),
        jnp.concatenate([k, place], axis=-1, dtype=k.dtype),
    )


def target_platform() -> str:
    """The platform of the current mesh, which may be absent hardware; else the default one."""
    device = jax.sharding.get_abstract_mesh().abstract_device
    return device.platform if device else jax.default_backend()


def precision_for(dtype: DTypeLike) -> jax.lax.Precision:
    """Float32 has to be asked for: by default, GPUs and TPUs multiply it with fewer bits."""
    return jax.lax.Precision.HIGHEST if dtype == jnp.float32 else jax.lax.Precision.DEFAULT


def product(subscripts: str, a: Array, b: Array) -> Array:
    """An einsum in the type of its operands, with a float32 result."""
    options = {"precision": precision_for(a.dtype), "preferred_element_type": jnp.float32}
    return jnp.einsum(subscripts, a, b, **options)


def convolve(
    x: Array, kernel: Array, padding: tuple, dtype: jnp.dtype, result: Any = None, stride: int = 1
) -> Array:
    return jax.lax.conv_general_dilated(
        x.astype(dtype),
        kernel.astype(dtype),
        window_strides=(stride, stride),
        padding=padding,
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
        precision=precision_for(dtype),
        preferred_element_type=result,
    )


def largest_divisor(n: int, most: int) -> int:
    return next(d for d in range(max(min(most, n), 1), 0, -1) if n % d == 0)


def pad_to_multiple(
    x: Shaped[Array, "..."], multiple: int, axis: int, value: float = 0
) -> Shaped[Array, "..."]:
    widths = [(0, 0)] * x.ndim
    widths[axis] = (0, -x.shape[axis] % multiple)
    return jnp.pad(x, widths, constant_values=value)
