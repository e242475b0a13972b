"""ConText: embed, encode, fuse, encode, decode. The paper's variants are settings of it."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float, UInt8

from context_jax.config import Label, ModelConfig
from context_jax.model import Params
from context_jax.model.decoder import PixelFeatures, PixelHead
from context_jax.model.embedding import Embedding
from context_jax.model.encoder import Encoder
from context_jax.model.fusion import FUSIONS
from context_jax.model.layers import ExampleKeys, fold_in
from context_jax.model.small.chain import SmallConText
from context_jax.parallel import sharding


class Reconstruction(NamedTuple):
    """Both rows of each output, in normalised RGB."""

    panels: dict[Label, Float[Array, "b height width 3"]]
    text_logits: Float[Array, "b height width 2"] | None


class ConText(nnx.Module):
    """Fills in the hidden label positions of a grid, at any panel size that the patch divides."""

    def __init__(self, cfg: ModelConfig, *, rngs: nnx.Rngs) -> None:
        self.cfg = cfg
        self.embed = Embedding(cfg, rngs=rngs)
        self.early = Encoder(cfg, cfg.early_blocks, rngs=rngs)
        self.fuse = FUSIONS[cfg.fusion](cfg, rngs=rngs)
        self.late = Encoder(cfg, cfg.late_blocks, rngs=rngs)
        self.features = PixelFeatures(cfg, rngs=rngs)
        self.color_head = PixelHead(cfg, 3, rngs=rngs)
        if cfg.pixel_head:
            self.class_head = PixelHead(cfg, 2, rngs=rngs)

    def __call__(
        self,
        grid: UInt8[Array, "b height width 3"],
        hidden: Bool[Array, "b labels rows cols"],
        keys: ExampleKeys = None,
    ) -> Reconstruction:
        """The training pass."""

        def heads(band: Float[Array, "b outputs rows width c"]) -> Reconstruction:
            has_classes = self.cfg.pixel_head and "mask" in self.cfg.outputs
            logits = self.class_head(band[:, -1]) if has_classes else None
            return Reconstruction(self._panels(band), logits)

        return self.features(heads, self.encode(grid, hidden, keys), cols=hidden.shape[3])

    def predict(
        self,
        grids: UInt8[Array, "b shots height width 3"],
        hidden: Bool[Array, "b shots labels rows cols"],
    ) -> dict[Label, Float[Array, "b size size 3"]]:
        """The query row of each output, given one grid for each demonstration of each query."""
        shots, cols = grids.shape[1], hidden.shape[4]
        grids, hidden = (jax.lax.collapse(x, 0, 2) for x in (grids, hidden))
        demonstration, query = jnp.split(self.encode(grids, hidden, shots=shots)[:, ::shots], 2, 3)
        # Of the demonstration, the 3x3 convolution reads only the pixel row next to the query.
        return self.features(self._panels, query, cols, demonstration[:, :, :, -cols:])

    def encode(
        self,
        grid: UInt8[Array, "b height width 3"],
        hidden: Bool[Array, "b labels rows cols"],
        keys: ExampleKeys = None,
        shots: int = 1,
    ) -> Float[Array, "taps b outputs n d"]:
        """The outputs of the blocks that the decoder reads."""
        streams = sharding.by_example(self.embed(grid, hidden))
        (streams,) = self.early(streams, [self.cfg.fuse_after], keys, shots)
        fused = self.fuse(streams, fold_in(keys, self.cfg.depth), shots)
        return self.late(sharding.by_example(fused), self.cfg.taps, keys, shots)

    def _panels(
        self, band: Float[Array, "b outputs rows width c"]
    ) -> dict[Label, Float[Array, "b height width 3"]]:
        colors = self.color_head(band).swapaxes(0, 1)
        # The baseline's one stream stands for whichever task its demonstration shows.
        return {label: colors[i % len(colors)] for i, label in enumerate(self.cfg.outputs)}


_NETWORKS: dict[str, Any] = {"paper": ConText, "small": SmallConText}


def init_params(cfg: ModelConfig, seed: int = 0) -> Params:
    return nnx.to_pure_dict(nnx.state(_NETWORKS[cfg.network](cfg, rngs=nnx.Rngs(seed))))


def param_shapes(cfg: ModelConfig) -> Params:
    return jax.eval_shape(lambda: init_params(cfg))


def bind(cfg: ModelConfig, params: Params) -> Any:
    """The network with these parameters. It allocates nothing, so it is free under `jax.jit`."""
    graph, state = nnx.split(nnx.eval_shape(lambda: _NETWORKS[cfg.network](cfg, rngs=nnx.Rngs(0))))
    nnx.replace_by_pure_dict(state, params)
    return nnx.merge(graph, state)
