"""Says where the finder might find text, at a tenth of its cost. Most of a picture has none."""

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, UInt8

from context_jax.config import ModelConfig
from context_jax.model.small.finder import PRIOR
from context_jax.model.small.unet import Conv, UNet, fold, unit_rms


class Scout(nnx.Module):
    """A U-Net that starts at 1/4, and is decoded only to 1/8."""

    def __init__(self, cfg: ModelConfig, *, rngs: nnx.Rngs) -> None:
        widths = cfg.small.scout_widths
        self.unet = UNet(6, widths, cfg.small.scout_depths, cfg.dtype, rngs=rngs)
        self.hint_head = Conv(widths[1], 1, 1, cfg.dtype, 0.1, rngs=rngs)

    def __call__(self, image: UInt8[Array, "b h w 3"]) -> Float[Array, "b h//8 w//8 1"]:
        """Logits."""
        quads = fold(image / 64.0 - 2)
        # As in a JPEG, the detail is in one channel and the colour is at half the size.
        seen = jnp.concatenate([quads[..., 1::3], quads[..., :1], quads[..., -1:]], axis=-1)
        return self.hint_head(unit_rms(self.unet(seen)[1])) + PRIOR
