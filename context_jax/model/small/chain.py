"""The small ConText: find the text, choose by the demonstration what goes, and fill that."""

from flax import nnx

from context_jax.config import ModelConfig
from context_jax.model.small.aggregation import Aggregation
from context_jax.model.small.fill import Fill
from context_jax.model.small.finder import Finder
from context_jax.model.small.scout import Scout


class SmallConText(nnx.Module):
    """Each part works on what the one before gives. `inference.small` joins them."""

    def __init__(self, cfg: ModelConfig, *, rngs: nnx.Rngs) -> None:
        self.scout = Scout(cfg, rngs=rngs) if cfg.small.scout_widths else None
        self.find = Finder(cfg, rngs=rngs)
        self.steer = Aggregation(cfg, rngs=rngs)
        self.fill = Fill(cfg, rngs=rngs)
