"""Hardware that is not here, described well enough to compile or lower a step for it."""

import importlib.metadata
import re
from typing import NamedTuple, Self

import jax
import numpy as np
from jax.experimental import topologies
from jax.sharding import AbstractDevice, AbstractMesh, AxisType, Mesh

from context_jax.parallel import sharding
from context_jax.utils.errors import InputError


class Chip(NamedTuple):
    kind: str  # As JAX names it.
    platform: str
    memory: float  # In bytes, for a JAX program.
    per_host: int
    cores: int = 1  # The names of some TPU slices count cores.
    # For XLA's GPU compiler: compute capability, multiprocessors, and bytes of shared memory.
    gpu: tuple[float, int, int] = (0, 0, 0)


_GPU_GIB = 0.75 * 2**30  # JAX takes three quarters of a GPU's memory unless told otherwise.
CHIPS = {
    "a100": Chip("NVIDIA A100-SXM4-40GB", "cuda", 40 * _GPU_GIB, 8, gpu=(8, 108, 166912)),
    "a100-80gb": Chip("NVIDIA A100-SXM4-80GB", "cuda", 80 * _GPU_GIB, 8, gpu=(8, 108, 166912)),
    "h100": Chip("NVIDIA H100 80GB HBM3", "cuda", 80 * _GPU_GIB, 8, gpu=(9, 132, 232448)),
    "t4": Chip("Tesla T4", "cuda", 15 * _GPU_GIB, 4, gpu=(7.5, 40, 65536)),
    "a10": Chip("NVIDIA A10", "cuda", 22 * _GPU_GIB, 8, gpu=(8.6, 72, 101376)),
    "l4": Chip("NVIDIA L4", "cuda", 22 * _GPU_GIB, 8, gpu=(8.9, 58, 101376)),
    "rtx-pro-6000": Chip("NVIDIA RTX PRO 6000", "cuda", 95 * _GPU_GIB, 8, gpu=(12, 188, 101376)),
    "v4": Chip("TPU v4", "tpu", 32e9, 4, cores=2),
    "v5e": Chip("TPU v5 lite", "tpu", 16e9, 4),
    "v5p": Chip("TPU v5", "tpu", 95e9, 4, cores=2),
    "v6e": Chip("TPU v6 lite", "tpu", 32e9, 4),
}
_MOST_CHIPS = 16384

# The figures that are not filled in steer only the compiler's choices for speed.
_GPU_TARGET = """
platform_name: "CUDA" device_description_str: "{0}" dnn_version_info {{ major: 9 minor: 12 }}
gpu_device_info {{
  cuda_compute_capability {{ {1} }} core_count: {2} shared_memory_per_block_optin: {3}
  shared_memory_per_core: {4} shared_memory_per_block: 49152 device_memory_size: {5}
  threads_per_block_limit: 1024 threads_per_warp: 32 threads_per_core_limit: 2048
  registers_per_core_limit: 65536 registers_per_block_limit: 65536
  block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
  fpus_per_core: 64 clock_rate_ghz: 1.41 l2_cache_size: 41943040 memory_bandwidth: 2039040000000
}}"""


class Topology(NamedTuple):
    chip: Chip
    chips: int

    @classmethod
    def parse(cls, name: str) -> Self:
        """Reads a name such as a100-16 or v5p-32."""
        match = re.fullmatch(r"(.+)-([1-9][0-9]{0,5})", name.lower().replace("v5litepod", "v5e"))
        if not match or match[1] not in CHIPS:
            kinds = ", ".join(f"{kind}-N" for kind in CHIPS)
            raise InputError(f"The topology must be one of {kinds}, not {name}.")
        chip = CHIPS[match[1]]
        chips, odd = divmod(int(match[2]), chip.cores)
        if odd or chips > _MOST_CHIPS or chips % min(chips, chip.per_host):
            raise InputError(
                f"{name} is not a number of whole hosts, each of {chip.per_host} chips."
            )
        return cls(chip, chips)

    @property
    def per_host(self) -> int:
        is_one_host = self.chips <= 8 and self.chip.cores == 1
        return self.chips if is_one_host else min(self.chip.per_host, self.chips)

    def abstract_mesh(self, fsdp: int) -> AbstractMesh:
        """Enough to lower a program, which needs no compiler."""
        return AbstractMesh(
            sharding.mesh_shape(self.chips, fsdp or self.per_host),
            sharding.AXES,
            axis_types=(AxisType.Auto,) * 2,
            abstract_device=AbstractDevice(self.chip.kind, self.chip.cores, self.chip.platform),
        )

    def compiler_mesh(self, fsdp: int) -> Mesh | None:
        """A mesh that XLA can compile for: one of GPUs, if JAX's CUDA plug-in is installed."""
        plugins = importlib.metadata.entry_points(group="jax_plugins").names
        if self.chip.platform != "cuda" or not any("cuda" in name for name in plugins):
            return None
        jax.devices()  # Loads the plug-in.
        capability, cores, shared = self.chip.gpu
        version = "major: {} minor: {}".format(*f"{capability:.1f}".split("."))
        target = _GPU_TARGET.format(
            self.chip.kind, version, cores, shared, shared + 1024, int(self.chip.memory)
        )
        layout = f"1x{self.chips // self.per_host}x{self.per_host}"
        absent = topologies.get_topology_desc("gpu", "cuda", target_config=target, topology=layout)
        return Mesh(np.reshape(absent.devices, self.abstract_mesh(fsdp).axis_sizes), sharding.AXES)
