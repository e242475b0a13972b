"""Small layers, and the precision policy: products in `cfg.dtype`, all else in float32."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from flax import nnx
from jax.ad_checkpoint import checkpoint_name
from jaxtyping import Array, Float, Key

from context_jax.config import ModelConfig
from context_jax.kernels import products
from context_jax.kernels.common import SAVED

# One random key for each example, so that its dropout does not depend on how a batch is split.
# None turns dropout off.
ExampleKeys = Key[Array, " b"] | None

# The name of those results of matrix products that the backward pass reads.
PRODUCT = "product"

small_normal = nnx.initializers.truncated_normal(0.02)


class Linear(nnx.Module):
    def __init__(
        self, cfg: ModelConfig, inputs: int, outputs: int, *, use_bias: bool = True, rngs: nnx.Rngs
    ) -> None:
        self.dtype, self.outputs = jnp.dtype(cfg.dtype), outputs
        self.kernel = nnx.Param(small_normal(rngs.params(), (inputs, outputs)))
        self.bias = nnx.Param(jnp.zeros(outputs)) if use_bias else None

    def __call__(self, x: Float[Array, "*tokens d"]) -> Float[Array, "*tokens out"]:
        y = products.matmul(x, self.kernel[...], self.dtype)
        return y if self.bias is None else y + self.bias[...].astype(y.dtype)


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
        self.up = Linear(cfg, cfg.width, cfg.mlp_ratio * cfg.width, rngs=rngs)
        self.down = Linear(cfg, cfg.mlp_ratio * cfg.width, cfg.width, rngs=rngs)

    def __call__(self, x: Float[Array, "*tokens d"]) -> Float[Array, "*tokens d"]:
        def layers(x: Array) -> Array:
            return self.down(gelu(checkpoint_name(self.up(x), PRODUCT)))

        return products.by_tokens(layers, x, widest=self.up.outputs)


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
