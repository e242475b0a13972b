"""The small network's loss, on both rows of each grid. `training.steering` teaches it to steer.

Each term is a mean over the rows of a whole batch, however that is split.
"""

import functools
from collections.abc import Sequence

import einops
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, UInt8

from context_jax.data.batch import Batch
from context_jax.model.small.chain import SmallConText
from context_jax.model.small.resample import Map, blur, neighbours, shrink
from context_jax.model.small.resnet import Backbone
from context_jax.model.small.scout import PATCH
from context_jax.model.small.unet import fold
from context_jax.training.loss import Scalars

_TOUCHED = 12  # Levels by which text must change a pixel for it to count as part of its area.
_DICE_SLACK = 200  # Pixels. It keeps a row without text from being all or nothing.
_DICE_WEIGHT = 0.25
_MISS_WEIGHT = 4  # Of the scout's hints: a miss loses a word, and a false alarm only time.
_TINY = 1e-6


def count_rows(batch: Batch) -> Scalars:
    """The rows with a mask, those with either label, and the queries with an erased image."""
    erased, mask = batch.scored[:, 0], batch.scored[:, 1]
    rows = {"mask": mask, "area": erased | mask, "erased": erased[:, 1]}
    return {name: jnp.maximum(x.sum(), 1).astype(jnp.float32) for name, x in rows.items()}


def loss_terms(model: SmallConText, layers: Backbone, batch: Batch, counts: Scalars) -> Scalars:
    """The unweighted "mask", "area", "coarse", "scout" and "erased" terms."""
    image, erased, mask = einops.rearrange(batch.grid, "b (r y) (s x) c -> s (b r) y x c", r=2, s=3)
    has_erased, has_mask = einops.rearrange(batch.scored, "b label r -> label (b r) 1 1 1")
    has_area = has_erased | has_mask
    is_known = ~einops.rearrange(batch.ignored, "b (r y) x -> (b r) y x 1", r=2) & has_area
    strokes = (mask[..., :1] > 127) & has_mask
    area = touched_area(image, jnp.where(has_erased, erased, image), strokes)

    def finding(
        stroke_logits: Map, area_logits: Map, coarse: Sequence[Array], patch: int, miss: int
    ) -> Scalars:
        def error(logits: Map, *labels: Bool[Array, "b h w 1"]) -> Float[Array, " b"]:
            return _segmentation(jax.nn.sigmoid(logits), *(fold(x, patch) for x in labels))

        return {
            "mask": error(stroke_logits, strokes, is_known & has_mask) / counts["mask"],
            "area": error(area_logits, area, is_known) / counts["area"],
            "coarse": sum(_coarse_error(x, area, is_known, miss) for x in coarse) / counts["area"],
        }

    found = model.find(image, layers)
    terms = finding(found.logits[..., :1], found.logits[..., 1:], found.coarse, patch=1, miss=1)
    if model.scout:
        own = finding(*model.scout(image), patch=PATCH, miss=_MISS_WEIGHT)
        terms["scout"] = own["mask"] + own["area"] + own["coarse"]

    # The demonstration's area adds holes where there is no text, and so more kinds of ground.
    hole = dilate(area[1::2], 2) | dilate(area[::2], 4)
    errors = _fill_error(model.fill(image[1::2], hole), erased[1::2], hole)
    terms["erased"] = errors * has_erased[1::2, 0, 0, 0] / counts["erased"]
    return jax.tree.map(jnp.sum, terms)


def touched_area(
    image: UInt8[Array, "b h w 3"], erased: UInt8[Array, "b h w 3"], strokes: Bool[Array, "b h w 1"]
) -> Bool[Array, "b h w 1"]:
    change = (jnp.maximum(image, erased) - jnp.minimum(image, erased)).max(axis=-1, keepdims=True)
    return dilate(strokes, 1) | (blur(jnp.minimum(change, 2.5 * _TOUCHED)) > _TOUCHED)


def dilate(area: Bool[Array, "b h w 1"], reach: int) -> Bool[Array, "b h w 1"]:
    for axis in (1, 2):
        # Without the barrier, XLA would work out each pixel again for each of its neighbours.
        shifted = neighbours(jax.lax.optimization_barrier(area), axis, reach)
        area = functools.reduce(jnp.logical_or, shifted)
    return area


def _segmentation(
    chance: Float[Array, "b y x n"], label: Bool[Array, "b y x n"], is_known: Bool[Array, "b y x n"]
) -> Float[Array, " b"]:
    """Cross-entropy, and Dice, which makes a row's one small word count."""
    chance, label = chance * is_known, label & is_known
    entropy = -jnp.log(jnp.where(label, chance, 1 - chance) + _TINY).mean(axis=(1, 2, 3))
    wrong, total = (x.sum(axis=(1, 2, 3)) for x in (abs(chance - label), chance + label))
    return entropy + _DICE_WEIGHT * wrong / (total + _DICE_SLACK)


def _coarse_error(
    logits: Float[Array, "b y x 1"],
    area: Bool[Array, "b h w 1"],
    is_known: Bool[Array, "b h w 1"],
    miss: int,
) -> Float[Array, " b"]:
    """Gives the deep layers a gradient that has not passed through the whole decoder."""
    share, known = (shrink(1.0 * x, area.shape[1] // logits.shape[1]) for x in (area, is_known))
    label = jnp.minimum(2 * share, 1)
    errors = miss * label * jax.nn.softplus(-logits) + (1 - label) * jax.nn.softplus(logits)
    return (known * errors).mean(axis=(1, 2, 3)) / 2


def _fill_error(
    painted: Float[Array, "b h w 3"], erased: UInt8[Array, "b h w 3"], hole: Bool[Array, "b h w 1"]
) -> Float[Array, " b"]:
    """The logarithm of the mean error, since a few levels show as much on a plain ground."""
    error = (abs(painted - erased) * hole).sum(axis=(1, 2, 3))
    return jnp.log1p(error / (6 * hole.sum(axis=(1, 2, 3)) + 1))
