"""Fusion: the image stream is merged into the label streams, which alone go on.

With I, O and Y the image, erased and mask streams, the paper's linear fusion is

    F1 = [I + O + alpha_y Y,  I + alpha_o O + Y]

and its aggregation adds F2, which each row gathers from the other row. As in the released weights,
the layers read f = F1 / 2.
"""

import einops
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from context_jax.config import LABELS, ModelConfig
from context_jax.kernels.attention import attention
from context_jax.model import custom
from context_jax.model.encoder import share_query
from context_jax.model.layers import (
    ExampleKeys,
    Mlp,
    drop_path,
    dropout,
    fold_in,
    layer_norm,
    linear,
)

Streams = Float[Array, "b streams n d"]
Fused = Float[Array, "b outputs n d"]
Context = Float[Array, "rows context heads c"]

_EPSILON = 1e-5  # PyTorch's default, which the aggregation alone was left with.


class Aggregation(nnx.Module):
    """Context-aware aggregation: each row attends to the other row of all three streams."""

    def __init__(self, cfg: ModelConfig, *, rngs: nnx.Rngs) -> None:
        self.cfg = cfg
        self.query_norm = layer_norm(cfg.width, _EPSILON, rngs=rngs)
        self.context_norm = layer_norm(cfg.width, _EPSILON, rngs=rngs)
        self.query = linear(cfg, cfg.width, cfg.width, use_bias=False, rngs=rngs)
        self.key = linear(cfg, cfg.width, cfg.width, use_bias=False, rngs=rngs)
        self.value = linear(cfg, cfg.width, cfg.width, use_bias=False, rngs=rngs)
        self.out = linear(cfg, cfg.width, cfg.width, rngs=rngs)
        self.mlp_norm = layer_norm(cfg.width, _EPSILON, rngs=rngs)
        self.mlp = Mlp(cfg, rngs=rngs)

    def __call__(self, f: Fused, streams: Streams, keys: ExampleKeys) -> Fused:
        cfg = self.cfg
        attended = einops.rearrange(
            attention(*self.operands(f, streams), backend=cfg.attention),
            "(b row) (s t) h c -> b s (row t) (h c)",
            row=2,
            s=f.shape[1],
        )
        update = dropout(self.out(attended), cfg.context_dropout, fold_in(keys, 0), f.shape[1:])
        g = f + drop_path(update, cfg.context_drop_path, fold_in(keys, 1))
        g += drop_path(self.mlp(self.mlp_norm(g)), cfg.context_drop_path, fold_in(keys, 2))
        return f + g  # F1 + F2, since g is f plus the two updates.

    def operands(
        self, f: Fused, streams: Streams
    ) -> tuple[Float[Array, "rows queries heads c"], Context, Context]:
        """Queries, keys and values. With rows as batch entries, no attention mask is needed."""

        def by_row(x: Array) -> Array:
            pattern, cfg = "b s (row t) (h c) -> (b row) (s t) h c", self.cfg
            return einops.rearrange(x, pattern, row=2, h=cfg.context_heads).astype(cfg.dtype)

        other_row = jnp.roll(self.context_norm(streams), streams.shape[2] // 2, axis=2)
        q, k, v = self.query(self.query_norm(f)), self.key(other_row), self.value(other_row)
        return by_row(q), by_row(k), by_row(v)


class MeanFusion(nnx.Module):
    """The baseline's: the mean of the image stream and its one label stream."""

    def __init__(self, cfg: ModelConfig, *, rngs: nnx.Rngs) -> None:
        self.cfg = cfg

    def __call__(self, streams: Streams, keys: ExampleKeys = None, shots: int = 1) -> Fused:
        return (streams[:, :1] + streams[:, 1:]) / 2


class LinearFusion(nnx.Module):
    """Gives f, with one stream for each of `cfg.outputs`."""

    def __init__(self, cfg: ModelConfig, *, rngs: nnx.Rngs) -> None:
        self.cfg = cfg
        if cfg.learn_alphas:
            self.alphas = nnx.Param(jnp.zeros(len(LABELS)))  # alpha_o and alpha_y

    def __call__(self, streams: Streams, keys: ExampleKeys = None, shots: int = 1) -> Fused:
        x = self.merge(streams, keys)
        if shots > 1 and "mask" in self.cfg.outputs:
            x = x.at[:, -1].set(share_query(x[:, -1], shots))
        return x

    def merge(self, streams: Streams, keys: ExampleKeys) -> Fused:
        return self.f(streams)

    def f(self, streams: Streams) -> Fused:
        image, labels = streams[:, :1], streams[:, 1:]
        if self.cfg.learn_alphas:
            labels += (self.alphas[...][:, None, None] * labels)[:, ::-1]
        kept = jnp.stack([labels[:, LABELS.index(label)] for label in self.cfg.outputs], axis=1)
        return (image + kept) / 2


class AggregatedFusion(LinearFusion):
    """ConText's: linear fusion, then the paper's aggregation or the user's."""

    def __init__(self, cfg: ModelConfig, *, rngs: nnx.Rngs) -> None:
        super().__init__(cfg, rngs=rngs)
        self.aggregation = (custom.build if cfg.aggregation else Aggregation)(cfg, rngs=rngs)

    def merge(self, streams: Streams, keys: ExampleKeys) -> Fused:
        f = self.f(streams)
        return custom.same_shape(self.aggregation(f, streams, keys), f)


FUSIONS = {"baseline": MeanFusion, "linear": LinearFusion, "aggregation": AggregatedFusion}
