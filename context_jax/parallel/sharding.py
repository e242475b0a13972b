"""The (data, fsdp) mesh. Batches are split over both axes, large parameters over `fsdp` alone."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
import psutil
from jax.experimental import mesh_utils
from jax.sharding import AbstractMesh, Mesh, NamedSharding, PartitionSpec

from context_jax.utils.errors import InputError

AXES = ("data", "fsdp")
BY_EXAMPLE = PartitionSpec(AXES)


def make_mesh(fsdp: int = 0) -> Mesh:
    """A mesh of all devices. By default `fsdp` is as large as one host."""
    shape = mesh_shape(jax.device_count(), fsdp or jax.local_device_count())
    # `jax.make_mesh` refuses this shape on an 8 x 8 v6e, and any on the GPUs of several hosts.
    if jax.default_backend() == "tpu":  # Laid out along the chips' links.
        return Mesh(mesh_utils.create_device_mesh(shape, allow_split_physical_axes=True), AXES)
    return Mesh(np.reshape(sorted(jax.devices(), key=lambda d: d.process_index), shape), AXES)


def mesh_shape(devices: int, fsdp: int) -> tuple[int, int]:
    if devices % fsdp:
        raise InputError(f"mesh.fsdp must divide the number of devices ({devices}), not {fsdp}.")
    return devices // fsdp, fsdp


def local_mesh() -> Mesh:
    """This host's devices, side by side. In prediction, hosts share only the list of work."""
    return Mesh(np.reshape(jax.local_devices(), (-1, 1)), AXES)


def platform(mesh: Mesh | AbstractMesh) -> str:
    return mesh.abstract_mesh.abstract_device.platform


def state_shardings(state: Any, mesh: Mesh | AbstractMesh, min_size: int) -> Any:
    """Splits each array of at least `min_size` elements along its longest divisible axis."""

    def sharding(array: jax.ShapeDtypeStruct) -> NamedSharding:
        axes = [axis for axis, n in enumerate(array.shape) if n % mesh.shape["fsdp"] == 0]
        if array.size < min_size or not axes:
            return NamedSharding(mesh, PartitionSpec())
        longest = max(axes, key=lambda axis: array.shape[axis])
        return NamedSharding(mesh, PartitionSpec(*[None] * longest, "fsdp"))

    return jax.tree.map(sharding, state)


def default_device_batch(mesh: Mesh | AbstractMesh, tokens: int) -> int:
    """Grids for one device and one pass: two of the paper's 2048 `tokens`, or more if smaller.

    A CPU takes half as many. It gains nothing from more, and holds even bfloat16 in 32 bits.
    """
    return max((2048 if platform(mesh) == "cpu" else 4096) // tokens, 1)


def crowds_the_host(state: Any) -> bool:
    """Whether a training state on CPUs leaves no room for a copy, or for keeping activations."""
    size = sum(array.size * array.dtype.itemsize for array in jax.tree.leaves(state))
    return jax.default_backend() == "cpu" and size > psutil.virtual_memory().total / 8


def global_batch[Tree](local: Tree, mesh: Mesh) -> Tree:
    """Puts this host's examples on its devices, as its part of one global batch."""
    return jax.make_array_from_process_local_data(NamedSharding(mesh, BY_EXAMPLE), local)


def copy_to_each_host[Tree](tree: Tree, mesh: Mesh) -> Tree:
    """Whole copies of arrays that are spread over `mesh`, on each device of the `local_mesh`."""
    whole = jax.jit(_identity, out_shardings=NamedSharding(mesh, PartitionSpec()))(tree)
    local = NamedSharding(local_mesh(), PartitionSpec())

    def as_local(array: jax.Array) -> jax.Array:
        copies = [shard.data for shard in array.addressable_shards]
        return jax.make_array_from_single_device_arrays(array.shape, local, copies)

    return jax.tree.map(as_local, whole)


def _identity[Tree](tree: Tree) -> Tree:
    return tree


@contextlib.contextmanager
def explain_out_of_memory(remedy: str) -> Iterator[None]:
    try:
        yield
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        if "RESOURCE_EXHAUSTED" not in str(error) and "Out of memory" not in str(error):
            raise
        raise InputError(f"The device ran out of memory. {remedy}") from error


def is_sharded() -> bool:
    mesh = jax.sharding.get_abstract_mesh()
    return mesh.axis_names == AXES and mesh.size > 1


def by_example[Tree](activations: Tree, axis: int = 0) -> Tree:
    """Keeps activations split by example, so that XLA moves the weights to them."""
    if not is_sharded():
        return activations
    return jax.lax.with_sharding_constraint(activations, PartitionSpec(*[None] * axis, AXES))


def per_device[Tree](function: Callable[..., Tree]) -> Callable[..., Tree]:
    """Runs `function` on each device's own examples: XLA cannot partition kernels or loops."""
    if not is_sharded():
        return function
    return jax.shard_map(function, in_specs=BY_EXAMPLE, out_specs=BY_EXAMPLE, check_vma=False)
