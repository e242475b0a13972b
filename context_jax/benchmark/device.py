"""The device: what it is, its rate in a bare matrix product, and whether its kernel is right."""

import functools
import math
import platform
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import psutil
from jaxtyping import Array

from context_jax.benchmark.measure import fastest
from context_jax.kernels.attention import attention, choose_backend, relative_bias
from context_jax.kernels.common import product

# The largest error that a right kernel makes, as a share of the largest value.
TOLERANCE = {"float32": 1e-5, "bfloat16": 3e-2}


class Device(NamedTuple):
    platform: str
    description: str


def describe() -> Device:
    device = jax.devices()[0]
    name = device.device_kind
    if device.platform == "cpu":
        name = f"{psutil.cpu_count()} {platform.machine()} CPU cores"
    return Device(device.platform, f"{name}, JAX {jax.__version__}")


def matrix_rate(dtype: str) -> float:
    """FLOPs a second in the square product that suits the device best."""
    on_cpu = jax.default_backend() == "cpu"
    # As the model's products: with a float32 result on a CPU, and in their own type elsewhere.
    result_type = "float32" if on_cpu else dtype
    multiply = jax.jit(lambda a, b: product("ik,kj->ij", a, b).astype(result_type))

    def rate(side: int) -> float:
        a, b = jax.random.normal(jax.random.key(0), (2, side, side), dtype)
        return 2 * side**3 / fastest(lambda: multiply(a, b).block_until_ready(), seconds=0.5)

    return max(map(rate, (1024, 2048) if on_cpu else (4096, 8192, 16384)))


def kernel_error(kernel: str, dtype: str, grids: list[tuple[int, int]]) -> tuple[str, float]:
    """The kernel's name, and its worst error in any output or gradient, against dense float32."""

    @functools.partial(jax.jit, static_argnums=0)
    def run(backend: str, cotangent: Array, *inputs: Array) -> list[Array]:
        def attend(q: Array, k: Array, v: Array, *tables: Array) -> Array:
            return attention(
                q, k, v, relative_bias(q, *tables) if tables else None, backend=backend
            )

        out, pullback = jax.vjp(attend, *inputs)
        return [x.astype(jnp.float32) for x in (out, *pullback(cotangent))]

    def errors(shapes: Sequence[tuple[int, ...]], scales: list[float]) -> list[Array]:
        keys = jax.random.split(jax.random.key(0), len(shapes))
        drawn = zip(keys, shapes, scales, strict=True)
        inputs = [scale * jax.random.normal(key, shape, dtype) for key, shape, scale in drawn]
        found, expected = run(kernel, *inputs), run("dense", *(x.astype("float32") for x in inputs))
        return [abs(a - b).max() / abs(b).max() for a, b in zip(found, expected, strict=True)]

    worst = errors([(2, 256, 2, 128)] * 2 + [(2, 384, 2, 128)] * 2, [1] * 4)  # The aggregation's.
    for grid in grids:
        shapes = [(1, math.prod(grid), 2, 64)] * 4 + [(2 * n - 1, 64) for n in grid]
        worst += errors(shapes, [1] * 4 + [0.1] * 2)
    name = choose_backend(jnp.dtype(dtype)) if kernel == "auto" else kernel
    return name, float(jnp.stack(worst).max())
