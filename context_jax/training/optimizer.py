"""AdamW as Painter sets it up, or Muon; less the learning rate, which the step applies."""

from collections.abc import Mapping

import jax
import numpy as np
import optax
from flax import traverse_util

from context_jax.config import ModelConfig, OptimizerConfig
from context_jax.model import Params

# Chosen by name, since stacking the blocks makes even a bias two-dimensional.
_NOT_DECAYED = ("bias", "scale", "alphas", "positions")


def make_optimizer(
    cfg: OptimizerConfig, model: ModelConfig, idle: tuple[str, ...] = ()
) -> optax.GradientTransformation:
    """`idle` names the modules that get no gradient, which decay alone would wear away."""

    def is_decayed(params: Params) -> Mapping:
        return traverse_util.path_aware_map(
            lambda path, _: path[-1] not in _NOT_DECAYED and path[0] not in idle, params
        )

    def slow_lower_layers(path: tuple, update: jax.Array) -> jax.Array:
        # The embedding is layer 0, block i is layer i + 1, and what starts fresh is on top.
        blocks = {"embed": [-1], "early": model.early_blocks, "late": model.late_blocks}
        below_top = model.depth - np.array(blocks.get(path[0], [model.depth]))
        factors = (cfg.layer_decay**below_top).astype(np.float32)
        return update * factors.reshape(-1, *[1] * (update.ndim - 1))

    return optax.chain(
        optax.clip_by_global_norm(cfg.clip_norm),
        _muon(cfg) if cfg.kind == "muon" else optax.scale_by_adam(cfg.beta1, cfg.beta2),
        optax.add_decayed_weights(cfg.weight_decay, is_decayed),
        optax.stateless(
            lambda updates, _: traverse_util.path_aware_map(slow_lower_layers, updates)
        ),
    )


def _muon(cfg: OptimizerConfig) -> optax.GradientTransformation:
    """Orthogonal steps of Adam's size for the large matrices, and Adam for the rest."""

    def axes(path: tuple, array: jax.Array) -> optax.contrib.MuonDimensionNumbers | None:
        if path[-1] != "kernel" or any(str(name).endswith("_head") for name in path):
            return None
        return optax.contrib.MuonDimensionNumbers(array.ndim - 2, array.ndim - 1)

    return optax.contrib.muon(
        learning_rate=-1.0,  # Which leaves the direction's sign and size as they are.
        adam_b1=cfg.beta1,
        adam_b2=cfg.beta2,
        consistent_rms=0.2,
        muon_weight_dimension_numbers=lambda params: traverse_util.path_aware_map(axes, params),
    )
