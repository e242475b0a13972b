"""What XLA needs to run well on a CPU. None of it changes what is computed.

Products and their gradients give float32: XLA uses its bfloat16 instructions only then, and would
widen a narrow result again to move it.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import einops
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from context_jax.kernels.common import (
    BAND_PADDING,
    convolve,
    largest_divisor,
    product,
    target_platform,
)
from context_jax.parallel import sharding

_CACHED_FEATURES = 2**22  # Past this, a CPU's products lose up to a third of their rate.
_STRIP = 128


def tokenwise[Module](method: Callable[[Module, Array], Array]) -> Callable[[Module, Array], Array]:
    """For a method that treats each token alone: a CPU takes as many as its cache holds."""

    @functools.wraps(method)
    def in_parts(module: Module, x: Float[Array, "*tokens d"]) -> Float[Array, "*tokens out"]:
        tokens, widest = math.prod(x.shape[:-1]), max(p.shape[-1] for p in jax.tree.leaves(module))
        rows = largest_divisor(tokens, _CACHED_FEATURES // widest)
        if target_platform() != "cpu" or rows == tokens or sharding.is_sharded():
            return method(module, x)
        parts = jax.lax.map(lambda part: method(module, part), x.reshape(-1, rows, x.shape[-1]))
        return parts.reshape(*x.shape[:-1], -1)

    return in_parts


def scan_layers[Carry](step: Callable[..., Carry], carry: Carry, *stacks: Any) -> Carry:
    """Repeats `carry = step(carry, *layers)`, with one layer of each stack at a time."""

    def view(tree: Any, old: Any, new: Any) -> Any:
        return jax.tree.map(lambda x: x.view(new) if x.dtype == old else x, tree)

    def run(carry: Carry, layers: tuple) -> tuple[Carry, None]:
        return step(carry, *view(layers, jnp.uint16, jnp.bfloat16)), None

    if target_platform() == "cpu":  # It would widen a whole stack of bfloat16 to take one layer.
        stacks = view(stacks, jnp.bfloat16, jnp.uint16)
    return jax.lax.scan(run, carry, stacks)[0]


# Autodiff would multiply the float32 cotangent, and transpose slowly.
@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def matmul(dtype: jnp.dtype, x: Float[Array, "n d"], kernel: Float[Array, "d out"]) -> Array:
    return product("nd,do->no", x.astype(dtype), kernel.astype(dtype))


def _matmul_gradients(dtype: jnp.dtype, inputs: tuple[Array, Array], dy: Array) -> tuple:
    x, kernel, dy = (array.astype(dtype) for array in (*inputs, dy))
    return _typed_like(inputs, product("no,do->nd", dy, kernel), _sum_of_outer_products(x, dy))


matmul.defvjp(lambda dtype, *inputs: (matmul(dtype, *inputs), inputs), _matmul_gradients)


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
def band_conv(dtype: jnp.dtype, x: Float[Array, "b h w c"], kernel: Array) -> Array:
    return convolve(x, kernel, BAND_PADDING, dtype, jnp.float32)


def _conv_gradients(dtype: jnp.dtype, inputs: tuple[Array, Array], dy: Array) -> tuple:
    x, kernel = inputs
    # The barrier keeps XLA from folding the transpose back into the convolution.
    turned = jax.lax.optimization_barrier(kernel[::-1, ::-1].swapaxes(2, 3))
    dx = convolve(dy, turned, ((2, 2), (1, 1)), dtype, jnp.float32)
    # Three shifts of x across and three of dy down give all nine taps in one product.
    padded = jnp.pad(x, ((0, 0), (0, 0), (1, 1), (0, 0)))
    across = jnp.concatenate([padded[:, :, j : j + x.shape[2]] for j in range(3)], axis=-1)
    down = jnp.concatenate(
        [jnp.pad(dy, ((0, 0), (i, 2 - i), (0, 0), (0, 0))) for i in range(3)], -1
    )
    taps = product("bhwc,bhwo->co", across.astype(dtype), down.astype(dtype))
    return _typed_like(inputs, dx, einops.rearrange(taps, "(x c) (y o) -> y x c o", x=3, y=3))


band_conv.defvjp(lambda dtype, *inputs: (band_conv(dtype, *inputs), inputs), _conv_gradients)


def _typed_like(inputs: tuple[Array, ...], *gradients: Array) -> tuple[Array, ...]:
    return tuple(d.astype(x.dtype) for x, d in zip(inputs, gradients, strict=True))
