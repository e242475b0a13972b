"""Trains the aggregation on episodes."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from jaxtyping import Array, Float

from context_jax.config import ModelConfig, OptimizerConfig
from context_jax.model import Params
from context_jax.model.small.aggregation import Aggregation
from context_jax.model.small.looks import MEASURES, Context
from context_jax.training.optimizer import make_optimizer
from context_jax.training.steering import episodes
from context_jax.training.steering.episodes import Episodes
from context_jax.training.steering.specimens import Samples
from context_jax.utils import progress

_BATCH, _RATE = 32, 3e-3
_OPTIMIZER = OptimizerConfig(kind="muon", beta2=0.98, weight_decay=0.3, clip_norm=1.0)
_DROPPED = 0.2  # Of the backbone's features, by which the samples could be learnt by heart.


def fit(
    model: Aggregation, samples: Samples, steps: int, seed: int = 0, self_prompt: float = 0.0
) -> Params:
    """The parameters that `model` then has."""
    graph, state = nnx.split(model)
    params, optimizer = nnx.to_pure_dict(state), make_optimizer(_OPTIMIZER, ModelConfig())
    schedule = optax.linear_onecycle_schedule(steps, _RATE, pct_start=0.05, pct_final=0.98)

    def loss(params: Params, batch: Episodes, key: Array) -> Float[Array, ""]:
        is_kept = jax.random.uniform(key, (_BATCH, 1, batch.shown.shape[-1])) > _DROPPED
        logits = answers(
            nnx.merge(graph, params), batch, (is_kept / (1 - _DROPPED)).at[..., :MEASURES].set(1)
        )
        errors = optax.sigmoid_binary_cross_entropy(logits, batch.goes)
        return jnp.average(errors, weights=batch.weights)

    @jax.jit(donate_argnums=(0, 1))
    def advance(
        params: Params, moments: optax.OptState, batch: Episodes, step: int
    ) -> tuple[Params, optax.OptState]:
        gradients = jax.grad(loss)(params, batch, jax.random.fold_in(jax.random.key(seed), step))
        updates, moments = optimizer.update(gradients, moments, params)
        return optax.tree.add_scale(params, -schedule(step), updates), moments

    rng, moments = np.random.default_rng(seed), optimizer.init(params)
    for step in progress.bar("Steering", steps, range(steps), unit="step"):
        batch = episodes.draw(samples, _BATCH, rng)
        if self_prompt:
            batch = episodes.self_prompted(batch, rng.random(_BATCH) < self_prompt)
        params, moments = advance(params, moments, batch, step)
    nnx.update(model, params)
    return params


def answers(
    model: Aggregation, batch: Episodes, factors: Float[Array, "b 1 f"] | float = 1.0
) -> Float[Array, "b q"]:
    shown, asked = (
        model.describe(jnp.asarray(x, jnp.float32) * factors) for x in (batch.shown, batch.asked)
    )
    return model(asked, Context(shown, batch.shares))


def accuracy(model: Aggregation, batch: Episodes, pooled: int = 1) -> float:
    """The percentage of cells that get the right label, weighted as in the loss.

    `pooled` neighbours vote together, as the cells of a patch of text do in prediction.
    """
    logits = np.asarray(nnx.jit(answers)(model, batch))
    goes = (logits.reshape(len(logits), -1, pooled).mean(axis=-1) > 0).repeat(pooled, axis=1)
    return 100 * float(np.average(goes == batch.goes, weights=batch.weights))
