"""The GPU that a program is being traced for, which may be absent."""

from typing import Literal

import jax

from context_jax.kernels.common import target_platform


def capability() -> float:
    """NVIDIA's compute capability, such as 8.6; or 0 for any other device."""
    if target_platform() not in ("gpu", "cuda"):
        return 0
    if is_absent():  # JAX has a table of names, and Triton compiles by it.
        from jax._src.pallas.triton.gpu_info import get_gpu_info

        return get_gpu_info().compute_capability / 10
    name = jax.local_devices()[0].compute_capability
    return 0 if name.startswith("gfx") else float(name)


def is_absent() -> bool:
    device = jax.sharding.get_abstract_mesh().abstract_device
    return device is not None and device.device_kind != jax.local_devices()[0].device_kind


def has_large_shared_memory() -> bool:
    """163 KB or more for a block, as from the A100 on in data centres. Other cards have 99."""
    return capability() in (8.0, 9.0, 10.0, 10.3)


def default_dtype() -> Literal["bfloat16", "float32"]:
    """Before Ampere, a GPU multiplies bfloat16 as float32, so it would only lose digits."""
    is_slower = target_platform() == "cpu" or 0 < capability() < 8
    return "float32" if is_slower else "bfloat16"
