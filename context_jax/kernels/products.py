"""Matrix products and convolutions in a given type, in the forms that XLA runs well on a CPU.

On other platforms they are JAX's own. On a CPU their results and gradients are float32: XLA uses
its bfloat16 instructions only then, and would widen a narrow result again to move it.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import einops
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from context_jax.kernels.common import largest_divisor, precision_for, product, target_platform
from context_jax.parallel import sharding

_PADDING = ((0, 0), (1, 1))  # The rows above and below come with each band of an image.
_CACHED_FEATURES = 2**22  # Past this, a CPU's products lose up to a third of their rate.
_STRIP = 128


def matmul(
    x: Float[Array, "*b d"], kernel: Float[Array, "d out"], dtype: jnp.dtype
) -> Float[Array, "*b out"]:
    if target_platform() == "cpu":
        return _cpu_matmul(dtype, jax.lax.collapse(x, 0, -1), kernel).reshape(*x.shape[:-1], -1)
    return jnp.dot(x.astype(dtype), kernel.astype(dtype), precision=precision_for(dtype))


def conv3x3(
    x: Float[Array, "b rows w c"], kernel: Float[Array, "3 3 c out"], dtype: jnp.dtype
) -> Float[Array, "b rows-2 w out"]:
    if target_platform() == "cpu":
        return _cpu_conv(dtype, x, kernel)
    return _convolve(x, kernel, _PADDING, dtype)


def centred_conv(
    x: Float[Array, "b h w c"], kernel: Float[Array, "k k c out"], dtype: jnp.dtype, stride: int = 1
) -> Float[Array, "b _ _ out"]:
    """With autodiff's gradients, which outside a loop are a fifth faster than `conv3x3`'s."""
    reach = len(kernel) // 2
    return _convolve(x, kernel, ((reach, reach),) * 2, dtype, stride=stride)


def by_tokens(
    layers: Callable[[Array], Array], x: Float[Array, "*tokens d"], widest: int
) -> Float[Array, "*tokens out"]:
    """Applies `layers` to each token: on a CPU, to as many at a time as its cache holds."""
    tokens = math.prod(x.shape[:-1])
    rows = largest_divisor(tokens, _CACHED_FEATURES // widest)
    if target_platform() != "cpu" or rows == tokens or sharding.is_sharded():
        return layers(x)
    return jax.lax.map(layers, x.reshape(-1, rows, x.shape[-1])).reshape(*x.shape[:-1], -1)


def as_bits[Tree](params: Tree) -> Tree:
    """Hides bfloat16 from a CPU, which would widen a whole stack of it to take out one layer."""
    return _view(params, jnp.bfloat16, jnp.uint16) if target_platform() == "cpu" else params


def from_bits[Tree](params: Tree) -> Tree:
    return _view(params, jnp.uint16, jnp.bfloat16)


def _view[Tree](tree: Tree, old: Any, new: Any) -> Tree:
    return jax.tree.map(lambda x: x.view(new) if x.dtype == old else x, tree)


# Autodiff would multiply the float32 cotangent, and transpose slowly.
@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _cpu_matmul(dtype: jnp.dtype, x: Float[Array, "n d"], kernel: Float[Array, "d out"]) -> Array:
    return product("nd,do->no", x.astype(dtype), kernel.astype(dtype))


def _matmul_gradients(dtype: jnp.dtype, inputs: tuple[Array, Array], dy: Array) -> tuple:
    x, kernel, dy = (array.astype(dtype) for array in (*inputs, dy))
    return _typed_like(inputs, product("no,do->nd", dy, kernel), _sum_of_outer_products(x, dy))


_cpu_matmul.defvjp(lambda dtype, *inputs: (_cpu_matmul(dtype, *inputs), inputs), _matmul_gradients)


def _sum_of_outer_products(a: Float[Array, "n i"], b: Float[Array, "n j"]) -> Float[Array, "i j"]:
    if b.shape[1] < 4 * _STRIP or a.shape[1] % _STRIP:
        return product("ni,nj->ij", a, b)
    # XLA's fast kernels take only their right operand transposed, and they transpose it faster
    # than a copy does. So strips of `a` go through a product with the identity first.
    identity, strips = jnp.eye(_STRIP, dtype=a.dtype), jnp.split(a, a.shape[1] // _STRIP, axis=1)
    turned = jnp.concatenate([product("ik,nk->in", identity, strip) for strip in strips])
    return product("in,nj->ij", turned.astype(a.dtype), b)


# Inside a loop, autodiff's convolutions run up to 25 times slower than these.
@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _cpu_conv(dtype: jnp.dtype, x: Float[Array, "b h w c"], kernel: Array) -> Array:
    return _convolve(x, kernel, _PADDING, dtype, jnp.float32)


def _convolve(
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


def _conv_gradients(dtype: jnp.dtype, inputs: tuple[Array, Array], dy: Array) -> tuple:
    x, kernel = inputs
    # The barrier keeps XLA from folding the transpose back into the convolution.
    turned = jax.lax.optimization_barrier(kernel[::-1, ::-1].swapaxes(2, 3))
    dx = _convolve(dy, turned, ((2, 2), (1, 1)), dtype, jnp.float32)
    # Three shifts of x across and three of dy down give all nine taps in one product.
    padded = jnp.pad(x, ((0, 0), (0, 0), (1, 1), (0, 0)))
    across = jnp.concatenate([padded[:, :, j : j + x.shape[2]] for j in range(3)], axis=-1)
    down = jnp.concatenate(
        [jnp.pad(dy, ((0, 0), (i, 2 - i), (0, 0), (0, 0))) for i in range(3)], -1
    )
    taps = product("bhwc,bhwo->co", across.astype(dtype), down.astype(dtype))
    return _typed_like(inputs, dx, einops.rearrange(taps, "(x c) (y o) -> y x c o", x=3, y=3))


_cpu_conv.defvjp(lambda dtype, *inputs: (_cpu_conv(dtype, *inputs), inputs), _conv_gradients)


def _typed_like(inputs: tuple[Array, ...], *gradients: Array) -> tuple[Array, ...]:
    return tuple(d.astype(x.dtype) for x, d in zip(inputs, gradients, strict=True))
