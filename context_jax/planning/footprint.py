"""What one training step takes of each device: memory, and traffic to the other devices."""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.sharding import AbstractMesh

from context_jax.config import Config
from context_jax.data.batch import batch_shapes
from context_jax.model.network import param_shapes
from context_jax.planning.topology import Topology
from context_jax.training.step import (
    abstract_state,
    accumulation_steps,
    count,
    loss_of_part,
    make_train_step,
)


class Footprint(NamedTuple):
    """Sizes are in bytes, for one device."""

    mesh: tuple[int, ...]
    device_batch: int
    passes: int
    state: int
    memory: int
    is_compiled: bool  # Otherwise the step was only lowered, and `memory` is an estimate.
    fsdp_traffic: float  # Sent in each step, along each axis of the mesh.
    data_traffic: float


def measure(cfg: Config, topology: Topology, may_compile: bool) -> Footprint:
    real = topology.compiler_mesh(cfg.mesh.fsdp) if may_compile else None
    mesh = real.abstract_mesh if real else topology.abstract_mesh(cfg.mesh.fsdp)
    passes, state = accumulation_steps(cfg, mesh), abstract_state(cfg, real or mesh)
    with jax.sharding.use_abstract_mesh(mesh):
        step = make_train_step(cfg, lambda _: cfg.optimizer.learning_rate, real or mesh)
        traced = step.trace(state, batch_shapes(cfg.model, cfg.batch_size))
        lowered = traced.lower(lowering_platforms=None if real else (topology.chip.platform,))
        sizes: Any = lowered.compile().memory_analysis() if real else None
    device_batch = cfg.batch_size // mesh.size // passes
    if sizes:
        memory = sizes.argument_size_in_bytes + sizes.temp_size_in_bytes
    else:
        gradients = _bytes(state.params) * min(passes, 2)  # Of one pass, and their sum.
        inputs = _bytes(batch_shapes(cfg.model, device_batch * passes))
        memory = _bytes(state) + gradients + inputs + _activations(cfg, mesh, device_batch)

    # In each pass, weights are gathered for both directions and their gradients are scattered;
    # then each shard's gradient is summed along the data axis. All of it is in `model.dtype`.
    data, fsdp = mesh.axis_sizes
    count = sum(array.size for array in jax.tree.leaves(state.params))
    weights = passes * count * jnp.dtype(cfg.model.dtype).itemsize
    traffic = 3 * weights * (fsdp - 1) / fsdp, 2 * weights / fsdp * (data - 1) / data
    return Footprint(
        (data, fsdp), device_batch, passes, _bytes(state), memory, bool(real), *traffic
    )


def _activations(cfg: Config, mesh: AbstractMesh, examples: int) -> int:
    """What the real forward pass keeps for the backward one, and the start of that."""
    params = param_shapes(cfg.model)

    def kept(params: Any, batch: Any) -> Any:
        loss = functools.partial(loss_of_part, cfg, count(cfg, batch), part=batch)
        return jax.tree.leaves(jax.vjp(loss, params, has_aux=True)[1])

    one_device = AbstractMesh((1, 1), mesh.axis_names, abstract_device=mesh.abstract_device)
    with jax.sharding.use_abstract_mesh(one_device):
        arrays = jax.eval_shape(kept, params, batch_shapes(cfg.model, examples))
    parameters = {(x.shape, x.dtype) for x in jax.tree.leaves(params)}
    sizes = sorted(_bytes(x) for x in arrays if (x.shape, x.dtype) not in parameters)
    return sum(sizes) + sum(sizes[-1:])  # The gradient of the largest exists beside them all.


def _bytes(tree: Any) -> int:
    def size(x: jax.ShapeDtypeStruct) -> int:
        is_spread = isinstance(x.sharding, jax.NamedSharding)
        return (
            math.prod(x.sharding.shard_shape(x.shape) if is_spread else x.shape) * x.dtype.itemsize
        )

    return sum(map(size, jax.tree.leaves(tree)))
