"""The training state, and the one sharded, jitted function that advances it."""

import functools
import math
from typing import NamedTuple

import einops
import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import traverse_util
from jax.sharding import AbstractMesh, Mesh, NamedSharding
from jaxtyping import Array, Int

from context_jax.config import Config
from context_jax.data.batch import Batch, batch_shapes
from context_jax.model import Params
from context_jax.model.network import bind, init_params, param_shapes
from context_jax.parallel import compilation, hosts, sharding
from context_jax.training import small_loss
from context_jax.training.loss import Scalars, count_pixels, loss_terms, total_loss
from context_jax.training.optimizer import make_optimizer
from context_jax.utils.errors import InputError
from context_jax.weights import backbone

MEMORY_REMEDY = "Lower mesh.device_batch, raise mesh.fsdp, or set model.remat."
_HALT = -1  # The place in the run of no example.


class TrainState(NamedTuple):
    step: Int[Array, ""]  # The number of steps taken.
    params: Params
    optimizer: optax.OptState


def abstract_state(cfg: Config, mesh: Mesh | AbstractMesh) -> TrainState:
    """The state's shapes and shardings."""
    shapes = jax.eval_shape(functools.partial(_start, cfg), param_shapes(cfg.model))
    return jax.tree.map(
        lambda x, sharding: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding),
        shapes,
        sharding.state_shardings(shapes, mesh, cfg.mesh.min_sharded_size),
    )


def init_state(cfg: Config, mesh: Mesh, pretrained: Params) -> TrainState:
    """A new state, made in place on each device. Parameters not in `pretrained` start fresh."""
    shardings = _shardings(cfg, mesh)
    given = traverse_util.flatten_dict(pretrained)
    places = traverse_util.flatten_dict(shardings.params)
    # Unlike `device_put`, this does not send a copy of everything between hosts to compare them.
    given = {
        path: jax.make_array_from_callback(array.shape, places[path], array.__getitem__)
        for path, array in given.items()
    }

    @functools.partial(jax.jit, out_shardings=shardings, donate_argnums=0)
    def start(given: dict[tuple[str, ...], Array]) -> TrainState:
        fresh = traverse_util.flatten_dict(init_params(cfg.model, cfg.seed))
        return _start(cfg, traverse_util.unflatten_dict(fresh | given))

    return start(given)


def accumulation_steps(cfg: Config, mesh: Mesh | AbstractMesh) -> int:
    """The fewest equal passes that keep each device within its batch."""
    devices = mesh.size
    if cfg.batch_size % (devices * (echoes := cfg.data.echoes)):
        times = f" times data.echoes ({echoes})" * (echoes > 1)
        raise InputError(
            f"batch_size must be a multiple of the number of devices ({devices}){times}, "
            f"not {cfg.batch_size}."
        )
    share = cfg.batch_size // devices
    most = cfg.mesh.device_batch or sharding.default_device_batch(mesh, math.prod(cfg.model.grid))
    return next(n for n in range(-(-share // most), share + 1) if share % n == 0)


def make_train_step(
    cfg: Config, schedule: optax.Schedule, mesh: Mesh | AbstractMesh
) -> jax.stages.Wrapped:
    """The step donates its state. Call it with `mesh` set as the current mesh.

    If any host gives it a `halting_batch`, it changes nothing, and every host sees "halted".
    """
    optimizer, shardings = optimizer_of(cfg), _shardings(cfg, mesh)

    def train_step(state: TrainState, batch: Batch) -> tuple[TrainState, Scalars]:
        gradients, terms = compute_gradients(cfg, mesh, state.params, batch)
        loss, norm = total_loss(cfg.loss, terms), optax.tree.norm(gradients)
        rate = jnp.asarray(schedule(state.step))
        updates, moments = optimizer.update(gradients, state.optimizer, state.params)
        updated = optax.tree.add_scale(state.params, -rate, updates), moments
        # One bad batch must not reach the weights, and through them the checkpoints.
        is_finite = jnp.isfinite(jnp.stack([loss, norm, rate])).all()
        halted = (batch.position == _HALT).any()
        unchanged = state.params, state.optimizer
        params, moments = optax.tree.where(is_finite & ~halted, updated, unchanged)
        metrics = {f"loss_{name}": term for name, term in terms.items()}
        metrics |= {"loss": loss, "gradient_norm": norm, "learning_rate": rate, "halted": halted}
        return TrainState(state.step + ~halted, params, moments), metrics

    return jax.jit(
        train_step,
        in_shardings=(shardings, NamedSharding(mesh, sharding.BY_EXAMPLE)),
        out_shardings=(shardings, NamedSharding(mesh, jax.P())),
        donate_argnums=0,
        compiler_options=compilation.training_options(sharding.platform(mesh)),
    )


def halting_batch(cfg: Config, mesh: Mesh) -> Batch:
    """How a host that cannot go on tells the others, who are already waiting inside the step."""
    shapes = batch_shapes(cfg.model, cfg.batch_size // hosts.count())
    blank = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes)
    return sharding.global_batch(blank._replace(position=blank.position + _HALT), mesh)


def compute_gradients(
    cfg: Config, mesh: Mesh | AbstractMesh, params: Params, batch: Batch
) -> tuple[Params, Scalars]:
    """The gradient and the loss terms of a whole batch, summed over its passes."""
    loss = functools.partial(loss_of_part, cfg, count(cfg, batch))
    places = _shardings(cfg, mesh).params

    def one_pass(part: Batch) -> tuple[Params, Scalars]:
        gradients, terms = jax.grad(loss, has_aux=True)(params, sharding.by_example(part))
        return jax.lax.with_sharding_constraint(gradients, places), terms

    passes = accumulation_steps(cfg, mesh)
    if passes == 1:
        return one_pass(batch)
    # Each pass takes every n-th example, which leaves all examples on their devices.
    parts = jax.tree.map(lambda x: einops.rearrange(x, "(b n) ... -> n b ...", n=passes), batch)
    one_pass = jax.jit(one_pass)  # Traced once, for its shapes and for the scan.
    zeros = optax.tree.zeros_like(jax.eval_shape(one_pass, jax.tree.map(lambda x: x[0], parts)))
    total, _ = jax.lax.scan(lambda sums, x: (optax.tree.add(sums, one_pass(x)), None), zeros, parts)
    return total


def count(cfg: Config, batch: Batch) -> Scalars:
    """What the terms of the loss are divided by."""
    is_small = cfg.model.network == "small"
    return small_loss.count_rows(batch) if is_small else count_pixels(cfg.model, batch)


def loss_of_part(
    cfg: Config, counts: Scalars, params: Params, part: Batch
) -> tuple[Array, Scalars]:
    """What some examples add to the loss, and to each of its terms, of a batch with `counts`."""
    model = bind(cfg.model, params)
    if cfg.model.network == "small":
        terms = small_loss.loss_terms(model, backbone.load(cfg.model.small.backbone), part, counts)
    else:
        key = jax.random.fold_in(jax.random.key(cfg.seed), 2**31)  # Apart from the weights'.
        keys = jax.vmap(jax.random.fold_in, (None, 0))(key, part.position)
        output = model(part.grid, part.hidden, keys)
        terms = loss_terms(cfg.model, cfg.loss.beta, output, part, counts)
    return total_loss(cfg.loss, terms), terms


def optimizer_of(cfg: Config) -> optax.GradientTransformation:
    """The small network's steering stays as it is; and without the erased term, its fill too."""
    idle = ("steer",) if cfg.loss.erased_weight else ("steer", "fill")
    return make_optimizer(cfg.optimizer, cfg.model, idle)


def _start(cfg: Config, params: Params) -> TrainState:
    return TrainState(jnp.zeros((), jnp.int32), params, optimizer_of(cfg).init(params))


def _shardings(cfg: Config, mesh: Mesh | AbstractMesh) -> TrainState:
    return jax.tree.map(lambda x: x.sharding, abstract_state(cfg, mesh))
