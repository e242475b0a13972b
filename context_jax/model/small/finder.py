"""Finds all the text in a picture. It needs no demonstration."""

import functools
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, UInt8

from context_jax.config import ModelConfig
from context_jax.model.small import resnet
from context_jax.model.small.resample import local_contrast
from context_jax.model.small.unet import Conv, UNet, fold, unfold, unit_rms

PRIOR = np.float32(-2)  # Added to logits, since most pixels are not text.
_EIGHTH, _SIXTEENTH = 2, 3  # Among the U-Net's levels.


class Found(NamedTuple):
    # Of the strokes, and of the area that the text touches: outline, shadow, glow and ringing too.
    logits: Float[Array, "b h w 2"]
    backbone: list[Float[Array, "b _ _ _"]]
    coarse: tuple[Float[Array, "b _ _ 1"], ...]  # For training: the area at 1/8 and 1/16.


class Finder(nnx.Module):
    def __init__(self, cfg: ModelConfig, *, rngs: nnx.Rngs) -> None:
        conv = functools.partial(Conv, dtype=cfg.dtype, rngs=rngs)
        widths = cfg.small.finder_widths
        self.dtype = jnp.dtype(cfg.dtype)
        given = resnet.WIDTHS if cfg.small.backbone else ()
        self.adapt = nnx.List(conv(x, widths[i + 1], 1) for i, x in enumerate(given))
        self.unet = UNet(4 * 3, widths, cfg.small.finder_depths, cfg.dtype, rngs=rngs)
        self.text_head = conv(widths[0], 4 * 2, 3, gain=0.1)
        self.coarse_head = nnx.List(conv(widths[i], 1, 1, gain=0.1) for i in (_EIGHTH, _SIXTEENTH))

    def __call__(self, image: UInt8[Array, "b h w 3"], layers: resnet.Backbone) -> Found:
        features = resnet.features(layers, image, self.dtype) if self.adapt else []
        added = [adapt(unit_rms(x)) for adapt, x in zip(self.adapt, features, strict=True)]
        pixels = image / 64.0 - 2
        detail, contrast = local_contrast(pixels)
        # Faint text then looks like any other, and the colour around it is still there.
        decoded = self.unet(fold(detail / (contrast + 0.1) + (pixels - detail) / 2), added)
        logits = unfold(self.text_head(decoded[0])).astype(jnp.float32) + PRIOR
        coarse = zip(self.coarse_head, (decoded[_EIGHTH], decoded[_SIXTEENTH]), strict=True)
        return Found(logits, features, tuple(head(unit_rms(x)) + PRIOR for head, x in coarse))
