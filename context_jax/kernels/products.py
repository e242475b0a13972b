"""Matrix products and convolutions for Flax layers, in the forms that XLA runs well on a CPU.

On other platforms they are JAX's own.
"""

from typing import Any

import einops
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from context_jax.kernels.common import precision_for, target_platform

PADDING = ((0, 0), (1, 1))  # The rows above and below come with each band of an image.


def dense(
    x: Float[Array, "*b d"], kernel: Float[Array, "d out"], *args: Any, **kwargs: Any
) -> Array:
    """A `dot_general` for `nnx.Linear`."""
    if target_platform() == "cpu" and x.dtype == jnp.bfloat16:
        return _cpu_dense(x, kernel)
    return jax.lax.dot_general(x, kernel, *args, **kwargs)


def conv3x3(
    x: Float[Array, "b h w c"], kernel: Float[Array, "3 3 c out"], *args: Any, **kwargs: Any
) -> Array:
    """A `conv_general_dilated` for a 3x3 `nnx.Conv` with `PADDING`."""
    if target_platform() == "cpu":
        return _cpu_conv(x, kernel)
    return jax.lax.conv_general_dilated(x, kernel, *args, **kwargs)


def _product(subscripts: str, a: Array, b: Array) -> Array:
    # XLA uses a CPU's bfloat16 instructions only if the result is float32.
    options = {"precision": precision_for(a.dtype), "preferred_element_type": jnp.float32}
    return jnp.einsum(subscripts, a, b, **options).astype(a.dtype)


@jax.custom_vjp  # Autodiff would multiply the float32 cotangent of such a result.
def _cpu_dense(x: Float[Array, "*b d"], kernel: Float[Array, "d out"]) -> Float[Array, "*b out"]:
    return _product("...d,do->...o", x, kernel)


def _dense_gradients(inputs: tuple[Array, Array], dy: Array) -> tuple[Array, Array]:
    x, kernel = inputs
    return _product("...o,do->...d", dy, kernel), _product("...d,...o->do", x, dy)


_cpu_dense.defvjp(lambda *inputs: (_cpu_dense(*inputs), inputs), _dense_gradients)


@jax.custom_vjp  # Inside a loop, autodiff's convolutions run up to 25 times slower than these.
def _cpu_conv(x: Float[Array, "b h w c"], kernel: Float[Array, "3 3 c out"]) -> Array:
    return _convolve(x, kernel, PADDING)


def _convolve(x: Array, kernel: Array, padding: tuple[tuple[int, int], ...]) -> Array:
    layout, precision = ("NHWC", "HWIO", "NHWC"), precision_for(x.dtype)
    return jax.lax.conv_general_dilated(
        x, kernel, (1, 1), padding, dimension_numbers=layout, precision=precision
    )


def _conv_gradients(inputs: tuple[Array, Array], dy: Array) -> tuple[Array, Array]:
    x, kernel = inputs
    # The barrier keeps XLA from folding the transpose back into the convolution.
    turned = jax.lax.optimization_barrier(kernel[::-1, ::-1].swapaxes(2, 3))
    dx = _convolve(dy, turned, ((2, 2), (1, 1)))
    # Three shifts of x across and three of dy down give all nine taps in one product.
    padded = jnp.pad(x, ((0, 0), (0, 0), (1, 1), (0, 0)))
    across = jnp.concatenate([padded[:, :, j : j + x.shape[2]] for j in range(3)], axis=-1)
    down = jnp.concatenate(
        [jnp.pad(dy, ((0, 0), (i, 2 - i), (0, 0), (0, 0))) for i in range(3)], -1
    )
    taps = _product("bhwc,bhwo->co", across, down)
    return dx, einops.rearrange(taps, "(x c) (y out) -> y x c out", x=3, y=3)


_cpu_conv.defvjp(lambda *inputs: (_cpu_conv(*inputs), inputs), _conv_gradients)
