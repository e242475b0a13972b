"""Small layers, and the precision policy: products in `cfg.dtype`, all else in float32."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jax.ad_checkpoint import checkpoint_name
from jaxtyping import Array, Float, Key

from context_jax.config import ModelConfig
from context_jax.kernels import cpu, products
from context_jax.kernels.common import SAVED

# One random key for each example, so that its dropout does not depend on how a batch is split.
# None turns dropout off.
ExampleKeys = Key[Array, " b"] | None

# The name of those results of matrix products that the backward pass reads.
PRODUCT = "product"

small_normal = nnx.initializers.truncated_normal(0.02)


def linear(
    cfg: ModelConfig, inputs: int, outputs: int, *, use_bias: bool = True, rngs: nnx.Rngs
) -> nnx.Linear:
    options = products.linear_options(jnp.dtype(cfg.dtype)) | _one_key(small_normal, rngs)
    return nnx.Linear(inputs, outputs, use_bias=use_bias, **options)


def conv3x3(cfg: ModelConfig, width: int, *, rngs: nnx.Rngs) -> nnx.Conv:
    """Pads left and right only: a band comes with the rows above and below it."""
    start = _one_key(nnx.initializers.lecun_normal(), rngs)
    return nnx.Conv(width, width, (3, 3), **products.conv3x3_options(jnp.dtype(cfg.dtype)), **start)


def _one_key(init: nnx.Initializer, rngs: nnx.Rngs) -> dict[str, Any]:
    """Flax would draw a second key for the zero bias, which would change what a seed gives."""
    key = rngs.params()
    return {"kernel_init": lambda _, shape, dtype: init(key, shape, dtype), "rngs": nnx.Rngs(0)}


def recomputed(layers: Callable[..., Array], cfg: ModelConfig) -> Callable[..., Array]:
    """The backward pass redoes the cheap steps of `layers`, and with `cfg.remat` their products."""
    kept = [SAVED] if cfg.remat else [SAVED, PRODUCT]
    policy = jax.checkpoint_policies.save_only_these_names(*kept)
    return jax.checkpoint(layers, policy=policy, prevent_cse=False)


def layer_norm(width: int, epsilon: float = 1e-6, *, rngs: nnx.Rngs) -> nnx.LayerNorm:
    # With Flax's one-pass variance: XLA's GPU compiler spends minutes on two passes over pixels.
    return nnx.LayerNorm(width, epsilon=epsilon, dtype=jnp.float32, rngs=rngs)


def gelu(x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    # The published weights expect the erf form; JAX defaults to tanh.
    return jax.nn.gelu(x.astype(jnp.float32), approximate=False).astype(x.dtype)


class Mlp(nnx.Module):
    def __init__(self, cfg: ModelConfig, *, rngs: nnx.Rngs) -> None:
        self.up = linear(cfg, cfg.width, cfg.mlp_ratio * cfg.width, rngs=rngs)
        self.down = linear(cfg, cfg.mlp_ratio * cfg.width, cfg.width, rngs=rngs)

    @cpu.tokenwise
    def __call__(self, x: Float[Array, "*tokens d"]) -> Float[Array, "*tokens d"]:
        return self.down(gelu(checkpoint_name(self.up(x), PRODUCT)))


def fold_in(keys: ExampleKeys, data: int | Array) -> ExampleKeys:
    return None if keys is None else jax.vmap(jax.random.fold_in, (0, None))(keys, data)


def dropout(
    x: Float[Array, "b *shape"], rate: float | Array, keys: ExampleKeys, shape: tuple[int, ...]
) -> Float[Array, "b *shape"]:
    """Zeroes parts of `x` and scales up the rest; `shape` is that of one example's draw."""
    if keys is None:
        return x
    kept = jax.vmap(lambda key: jax.random.bernoulli(key, 1 - rate, shape))(keys)
    return x.astype(jnp.float32) * (kept / (1 - rate))


def drop_path(
    update: Float[Array, "b streams n d"], rate: float | Array, keys: ExampleKeys
) -> Float[Array, "b streams n d"]:
    """Drops a residual update for whole streams."""
    return dropout(update, rate, keys, (update.shape[1], 1, 1))
