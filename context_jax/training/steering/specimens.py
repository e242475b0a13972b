"""Samples of text, as the finder sees them. Finding costs a thousand times more than steering."""

import functools
from collections.abc import Iterable
from typing import NamedTuple

import cv2
import jax
import numpy as np
from jaxtyping import Array, Bool, Float, UInt8

from context_jax.config import ModelConfig
from context_jax.data.scenes import styles
from context_jax.data.scenes.chance import Dice
from context_jax.data.scenes.photo_set import PhotoSource
from context_jax.data.scenes.scene import Scene
from context_jax.inference.small.planes import grown
from context_jax.model import Params
from context_jax.model.network import bind
from context_jax.model.small.looks import CELL, looks_of
from context_jax.model.small.resample import shrink
from context_jax.model.small.resnet import Backbone
from context_jax.utils.errors import InputError
from context_jax.weights import Weights, backbone

_SIDE = 224
_ZOOMS = 1, 1, 1, 1, 0.6, 0.75, 1.75  # Prediction sees each word at several scales.
_OVERLAYS = 0.8
_CELLS = 16  # In a sample.
_LEAST_INK, _LEAST_CELLS = 0.03, 3


class Samples(NamedTuple):
    """Each is some cells of one scene."""

    styled: Float[np.ndarray, "styles 2 cells f"]  # Each style, in two scenes.
    is_overlay: Bool[np.ndarray, " styles"]
    scenery: Float[np.ndarray, "scenes cells f"]  # The other text of those scenes.


def gather(weights: Weights, source: PhotoSource, numbers: Iterable[int]) -> Samples:
    """One style for each number, less those that the finder misses."""
    layers = jax.device_put(backbone.load(weights.config.small.backbone))
    see = functools.partial(_see, weights.config, jax.device_put(weights.params), layers)
    styled, is_overlay, scenery = [], [], []
    for number in numbers:
        dice = Dice(f"{source.name} style {number}")
        style = (styles.overlay if dice.chance(_OVERLAYS) else styles.painted)(source.library, dice)
        side, pair = round(_SIDE / dice.choice(_ZOOMS)), []
        for _ in range(2):
            scene = Scene(side, source.library, source.grounds, dice)
            image, _, mask = map(np.asarray, scene.render([style, styles.Style(is_erased=False)]))
            how = cv2.INTER_AREA if side > _SIDE else cv2.INTER_CUBIC
            seen = (
                cv2.resize(x, (_SIDE, _SIDE), interpolation=how) for x in (image, grown(mask, 3))
            )
            features, ink, share = jax.device_get(see(*seen))
            pair += _sample(features, ink * (share > 0.8), dice)
            scenery += _sample(features, ink * (share < 0.1), dice)
        if len(pair) == 2:
            styled.append(pair)
            is_overlay.append(style.is_overlay)
    if len(set(is_overlay)) < 2 or not scenery:
        raise InputError("The model finds too little text. Raise --styles, or train it for longer.")
    return Samples._make(map(np.array, (styled, is_overlay, scenery)))


@functools.partial(jax.jit, static_argnums=0)
def _see(
    cfg: ModelConfig,
    params: Params,
    layers: Backbone,
    image: UInt8[Array, "h w 3"],
    styled: UInt8[Array, "h w"],
) -> tuple[Float[Array, "n f"], Float[Array, " n"], Float[Array, " n"]]:
    """Each cell's features, its ink, and the share of that ink which is `styled`."""
    found = bind(cfg, params).find(image[None], layers)
    features, ink = looks_of(image[None], found.logits, found.backbone)
    own = shrink(jax.nn.sigmoid(found.logits[..., :1]) * (styled[..., None] > 127), CELL)
    return features.reshape(ink.size, -1), ink.ravel(), own.ravel() / (ink.ravel() + 1e-6)


def _sample(
    features: Float[np.ndarray, "n f"], ink: Float[np.ndarray, " n"], dice: Dice
) -> list[Float[np.ndarray, "cells f"]]:
    """One sample, or none if there is too little text."""
    cells = dice.arrays().permutation(np.flatnonzero(ink > _LEAST_INK))
    return [features[np.resize(cells, _CELLS)].astype(np.float16)] * (len(cells) >= _LEAST_CELLS)
