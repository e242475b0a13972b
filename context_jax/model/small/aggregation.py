"""How the demonstration steers: the query's text takes the labels of text that looks like it."""

import functools

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from context_jax.config import ModelConfig
from context_jax.kernels.common import product
from context_jax.model.small import looks, resnet
from context_jax.model.small.looks import Context
from context_jax.model.small.unet import Conv, unit_rms

_SHARPNESS = 12  # Of the attention, by which a cosine is multiplied.
_TINY = 1e-12


class Aggregation(nnx.Module):
    """Attention from the query's cells to the demonstration's, with its labels as values.

    Text may be like none of those. So the demonstration as a whole gives two more keys, its
    guesses at what else goes and what else stays.
    """

    def __init__(self, cfg: ModelConfig, *, rngs: nnx.Rngs) -> None:
        dense = functools.partial(Conv, side=1, dtype="float32", rngs=rngs)
        features = looks.MEASURES + sum(resnet.WIDTHS) * bool(cfg.small.backbone)
        style, hidden = cfg.small.style_width, 4 * cfg.small.style_width
        self.embed, self.mix = dense(features, hidden), dense(hidden, hidden, gain=2**0.5)
        self.style_head = dense(hidden, style)
        self.summarize = dense(2 * (style + 1), hidden, gain=4.0)
        self.guess_head = dense(hidden, 2 * (style + 1), gain=0.0)

    def describe(self, features: Float[Array, "*cells f"]) -> Float[Array, "*cells d"]:
        """Styles, of unit length."""
        hidden = self.embed(features)
        styles = self.style_head(jax.nn.gelu(hidden + self.mix(jax.nn.gelu(unit_rms(hidden)))))
        return unit_rms(styles) / styles.shape[-1] ** 0.5

    def __call__(self, styles: Float[Array, "b q d"], context: Context) -> Float[Array, "b q"]:
        """The logit that each cell's text is to go."""
        shown, shares = map(jnp.asarray, context)
        # Each label weighs the same, however much text has it.
        weights = shares / (shares.sum(axis=1, keepdims=True) + _TINY)
        likeness = jnp.exp(_SHARPNESS * (product("bqd,bnd->bqn", styles, shown) - 1))
        votes = product("bqn,bnc->bqc", likeness, weights)

        # The mean of one style is long, and that of many is short.
        means = product("bnc,bnd->bcd", weights, shown)
        summary = jnp.concatenate([means, (means**2).sum(axis=-1, keepdims=True)], axis=-1)
        guesses = self.guess_head(jax.nn.gelu(self.summarize(jax.lax.collapse(summary, 1))))
        keys, biases = jnp.split(guesses.reshape(summary.shape), [-1], axis=-1)
        guessed = product("bqd,bcd->bqc", styles, keys) + biases.mT - _SHARPNESS / 2

        goes, stays = jnp.unstack(jnp.logaddexp(jnp.log(votes + _TINY), guessed), axis=-1)
        return goes - stays
