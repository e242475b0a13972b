"""The device: what it is, its rate in a bare matrix product, and whether its kernel is right."""

import math
import platform
from typing import NamedTuple

import jax
import psutil

from context_jax.benchmark.measure import fastest
from context_jax.config import ModelConfig
from context_jax.kernels import choice
from context_jax.kernels.common import product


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


def kernel_errors(cfg: ModelConfig) -> dict[str, tuple[str, float]]:
    """For the blocks and the aggregation: the kernel that is chosen, and its error."""
    problems = {
        "blocks": choice.Problem(cfg.dtype, cfg.width // cfg.heads, cfg.grid),
        "aggregation": choice.Problem(cfg.dtype, 128, (3 * math.prod(cfg.grid),)),
    }
    names = {part: choice.choose(problem, cfg.attention) for part, problem in problems.items()}
    return {part: (name, choice.error(name, problems[part])) for part, name in names.items()}
