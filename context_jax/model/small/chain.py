"""The small ConText: find the text, aggregate the demonstration's labels, and fill what goes."""

import jax
from flax import nnx
from jaxtyping import Array, Float

from context_jax.config import ModelConfig
from context_jax.model.small.aggregation import Aggregation
from context_jax.model.small.context import Context
from context_jax.model.small.fill import Fill
from context_jax.model.small.finder import Finder, Found
from context_jax.model.small.scout import Scout


class SmallConText(nnx.Module):
    """Its outputs are chained: `fill` makes the erased image from the area that `select` gives."""

    def __init__(self, cfg: ModelConfig, *, rngs: nnx.Rngs) -> None:
        self.scout = Scout(cfg, rngs=rngs) if cfg.small.scout_widths else None
        self.find = Finder(cfg, rngs=rngs)
        self.aggregate = Aggregation()
        self.fill = Fill(cfg, rngs=rngs)

    def select(self, found: Found, context: Context | None) -> Float[Array, "b h w 2"]:
        """For each pixel, the chance that it is in a stroke, and in the area, of text to erase.

        No `context` is the same as that of a demonstration that labels all its text.
        """
        chances = jax.nn.sigmoid(found.logits)
        return chances if context is None else chances * self.aggregate(found, context)
