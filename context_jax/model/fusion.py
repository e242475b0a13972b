"""Fusion: the image stream is merged into the label streams, which alone go on."""

import einops
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from context_jax.config import LABELS, ModelConfig
from context_jax.kernels.attention import attention
from context_jax.model.encoder import share_query
from context_jax.model.layers import (
    ExampleKeys,
    Linear,
    Mlp,
    drop_path,
    dropout,
    fold_in,
    layer_norm,
)

_EPSILON = 1e-5  # PyTorch's default, which the aggregation alone was left with.


class Aggregation(nnx.Module):
    """Context-aware aggregation: each row attends to the other row of all three streams."""

    def __init__(self, cfg: ModelConfig, *, rngs: nnx.Rngs) -> None:
        self.cfg = cfg
        self.query_norm = layer_norm(cfg.width, _EPSILON, rngs=rngs)
        self.context_norm = layer_norm(cfg.width, _EPSILON, rngs=rngs)
        self.query = Linear(cfg, cfg.width, cfg.width, use_bias=False, rngs=rngs)
        self.key = Linear(cfg, cfg.width, cfg.width, use_bias=False, rngs=rngs)
        self.value = Linear(cfg, cfg.width, cfg.width, use_bias=False, rngs=rngs)
        self.out = Linear(cfg, cfg.width, cfg.width, rngs=rngs)
        self.mlp_norm = layer_norm(cfg.width, _EPSILON, rngs=rngs)
        self.mlp = Mlp(cfg, rngs=rngs)

    def __call__(
        self,
        fused: Float[Array, "b outputs n d"],
        streams: Float[Array, "b 3 n d"],
        keys: ExampleKeys,
    ) -> Float[Array, "b outputs n d"]:
        cfg = self.cfg

        # With rows as batch entries, one unmasked attention serves both rows and all outputs.
        def by_row(x: Float[Array, "b s n d"]) -> Float[Array, "rows tokens heads c"]:
            pattern = "b s (row t) (h c) -> (b row) (s t) h c"
            return einops.rearrange(x, pattern, row=2, h=cfg.context_heads).astype(cfg.dtype)

        context = jnp.roll(self.context_norm(streams), streams.shape[2] // 2, axis=2)
        q, k, v = self.query(self.query_norm(fused)), self.key(context), self.value(context)
        attended = einops.rearrange(
            attention(by_row(q), by_row(k), by_row(v), backend=cfg.attention),
            "(b row) (s t) h c -> b s (row t) (h c)",
            row=2,
            s=fused.shape[1],
        )
        update = dropout(self.out(attended), cfg.context_dropout, fold_in(keys, 0), fused.shape[1:])
        x = fused + drop_path(update, cfg.context_drop_path, fold_in(keys, 1))
        x += drop_path(self.mlp(self.mlp_norm(x)), cfg.context_drop_path, fold_in(keys, 2))
        return fused + x  # `fused` counts twice: twice it is the paper's F1.


class Fusion(nnx.Module):
    """Gives one stream for each of `cfg.outputs`, or the baseline's only one."""

    def __init__(self, cfg: ModelConfig, *, rngs: nnx.Rngs) -> None:
        self.cfg = cfg
        if cfg.fusion != "baseline" and cfg.learn_alphas:
            # How much of the erased and of the mask stream goes into the other label's stream.
            self.alphas = nnx.Param(jnp.zeros(len(LABELS)))
        if cfg.fusion == "aggregation":
            self.aggregation = Aggregation(cfg, rngs=rngs)

    def __call__(
        self, streams: Float[Array, "b streams n d"], keys: ExampleKeys = None, shots: int = 1
    ) -> Float[Array, "b outputs n d"]:
        cfg = self.cfg
        image, labels = streams[:, :1], streams[:, 1:]
        if cfg.fusion == "baseline":
            return (image + labels) / 2
        if cfg.learn_alphas:
            labels += (self.alphas[...][:, None, None] * labels)[:, ::-1]
        kept = jnp.stack([labels[:, LABELS.index(label)] for label in cfg.outputs], axis=1)
        x = (image + kept) / 2
        if cfg.fusion == "aggregation":
            x = self.aggregation(x, streams, keys)
        if shots > 1 and "mask" in cfg.outputs:
            x = x.at[:, -1].set(share_query(x[:, -1], shots))
        return x
