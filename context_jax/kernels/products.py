"""Matrix products and convolutions in a given type: JAX's own, or on a CPU those of `cpu`."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from context_jax.kernels import cpu, winograd
from context_jax.kernels.common import BAND_PADDING, convolve, precision_for, target_platform


def matmul(
    x: Float[Array, "*b d"], kernel: Float[Array, "d out"], dtype: jnp.dtype
) -> Float[Array, "*b out"]:
    if target_platform() == "cpu":
        return cpu.matmul(dtype, jax.lax.collapse(x, 0, -1), kernel).reshape(*x.shape[:-1], -1)
    return jnp.dot(x.astype(dtype), kernel.astype(dtype), precision=precision_for(dtype))


def conv3x3(
    x: Float[Array, "b rows w c"], kernel: Float[Array, "3 3 c out"], dtype: jnp.dtype
) -> Float[Array, "b rows-2 w out"]:
    if target_platform() == "cpu":
        return cpu.band_conv(dtype, x, kernel)
    return convolve(x, kernel, BAND_PADDING, dtype)


def centred_conv(
    x: Float[Array, "b h w c"], kernel: Float[Array, "k k c out"], dtype: jnp.dtype, stride: int = 1
) -> Float[Array, "b _ _ out"]:
    """A CPU trains wide layers by Winograd's method. The others have autodiff's gradients."""
    if len(kernel) == 6:  # From `winograd.transformed`.
        return winograd.convolve(x, kernel)
    is_wide = len(kernel) == 3 and stride == 1 and min(kernel.shape[2:]) >= winograd.LEAST_WIDTH
    if is_wide and (target_platform(), dtype) == ("cpu", jnp.float32):
        return winograd.trainable(x.astype(dtype), kernel.astype(dtype))
    reach = len(kernel) // 2
    return convolve(x, kernel, ((reach, reach),) * 2, dtype, stride=stride)


@functools.cache  # The same functions each time, so that equal layers share a compilation.
def linear_options(dtype: jnp.dtype) -> dict[str, Any]:
    """The keywords that make `nnx.Linear` use `matmul`."""

    def promote(operands: tuple, dtype: jnp.dtype) -> tuple:
        x, kernel, bias = operands  # `matmul` narrows its own, to keep their gradients wide.
        result = jnp.float32 if target_platform() == "cpu" else dtype
        return x, kernel, None if bias is None else bias.astype(result)

    return {
        "dtype": dtype,
        "promote_dtype": promote,
        "dot_general": lambda x, kernel, *_, **__: matmul(x, kernel, dtype),
    }


@functools.cache
def conv3x3_options(dtype: jnp.dtype) -> dict[str, Any]:
    """The keywords that make `nnx.Conv` use `conv3x3`."""
    return {
        "padding": BAND_PADDING,
        "promote_dtype": lambda operands, dtype: operands,
        "conv_general_dilated": lambda x, kernel, *_, **__: conv3x3(x, kernel, dtype),
    }
