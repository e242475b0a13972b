"""Finds all the text in a picture, and describes its style. It needs no demonstration."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, UInt8

from context_jax.config import ModelConfig
from context_jax.model.small import resnet
from context_jax.model.small.resample import blur, local_contrast, shrink
from context_jax.model.small.unet import Conv, UNet, unfold, unit_rms

PRIOR = np.float32(-2)  # Added to logits, since most pixels are not text.
_EIGHTH, _SIXTEENTH = 2, 3  # Among the U-Net's levels.


class Found(NamedTuple):
    # Of the strokes, and of the area that the text touches: outline, shadow, glow and ringing too.
    logits: Float[Array, "b h w 2"]
    styles: Float[Array, "b rows cols d"]  # Of unit length.
    coarse: tuple[Float[Array, "b _ _ 1"], ...]  # For training: the area at 1/8 and 1/16.


class Finder(nnx.Module):
    def __init__(self, cfg: ModelConfig, *, rngs: nnx.Rngs) -> None:
        conv = functools.partial(Conv, dtype=cfg.dtype, rngs=rngs)
        widths, style = cfg.small.finder_widths, cfg.small.style_width
        self.dtype = jnp.dtype(cfg.dtype)
        given = resnet.WIDTHS if cfg.small.backbone else ()
        self.adapt = nnx.List(conv(x, widths[i + 1], 1) for i, x in enumerate(given))
        self.unet = UNet(3, widths, cfg.small.finder_depths, cfg.dtype, rngs=rngs)
        self.text_head = conv(widths[0], 4 * 2, 3, gain=0.1)
        self.coarse_head = nnx.List(conv(widths[i], 1, 1, gain=0.1) for i in (_EIGHTH, _SIXTEENTH))
        self.describe = conv(widths[_SIXTEENTH] + 6, 2 * style, 1)
        self.style_head = conv(2 * style, style, 1)

    def __call__(self, image: UInt8[Array, "b h w 3"], layers: resnet.Backbone) -> Found:
        features = resnet.features(layers, image, self.dtype) if self.adapt else []
        added = [adapt(unit_rms(x)) for adapt, x in zip(self.adapt, features, strict=True)]
        pixels = image / 64.0 - 2
        detail, contrast = local_contrast(pixels)
        # Faint text then looks like any other, and the colour around it is still there.
        decoded = self.unet(detail / (contrast + 0.1) + (pixels - detail) / 2, added)
        logits = unfold(self.text_head(decoded[0])).astype(jnp.float32) + PRIOR
        coarse = zip(self.coarse_head, (decoded[_EIGHTH], decoded[_SIXTEENTH]), strict=True)
        styles = self._styles(pixels, logits, decoded[_SIXTEENTH])
        return Found(logits, styles, tuple(head(unit_rms(x)) + PRIOR for head, x in coarse))

    def _styles(
        self,
        pixels: Float[Array, "b h w 3"],
        logits: Float[Array, "b h w 2"],
        deep: Float[Array, "b rows cols c"],
    ) -> Float[Array, "b rows cols d"]:
        """From deep features, which know shapes, and the colours of the ink and of its rim."""
        chances = jax.nn.sigmoid(jax.lax.stop_gradient(logits[:, ::2, ::2]))
        strokes, area = chances[..., :1], chances[..., 1:]
        colors = []
        for weight in (strokes**2, area * (1 - strokes)):
            weighted = jnp.concatenate([pixels[:, ::2, ::2] * weight, weight], axis=-1)
            sums = blur(shrink(weighted, 2**_SIXTEENTH))
            colors.append(3 * sums[..., :3] / (sums[..., 3:] + 1e-4))
        described = self.describe(jnp.concatenate([unit_rms(deep), *colors], axis=-1))
        styles = blur(self.style_head(jax.nn.relu(described)).astype(jnp.float32))
        return unit_rms(styles) / styles.shape[-1] ** 0.5
