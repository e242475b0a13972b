"""The three loss terms, each a mean over the hidden pixels of a whole batch.

Counts are taken first, over the whole batch. Each part of it then contributes its sum over those
counts, so the parts' losses and gradients add up to the whole's, however the batch is split.
"""

import einops
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float

from context_jax.config import LABELS, Label, LossConfig, ModelConfig
from context_jax.data.batch import Batch
from context_jax.imaging import panel_grid
from context_jax.model.network import Reconstruction

Scalars = dict[str, Float[Array, ""]]


def scored_pixels(cfg: ModelConfig, batch: Batch, label: Label) -> Bool[Array, "b height width"]:
    """The pixels that count towards the terms of `label`."""
    hidden = batch.hidden[:, panel_grid.label_columns(cfg, label).index(label)]
    scored = batch.scored[:, LABELS.index(label)].repeat(hidden.shape[2], axis=1)
    positions = hidden & scored[..., None]
    pixels = einops.repeat(positions, "b y x -> b (y p) (x q)", p=cfg.patch, q=cfg.patch)
    return pixels & ~batch.ignored if label == "mask" else pixels


def count_pixels(cfg: ModelConfig, batch: Batch) -> Scalars:
    """The denominator for each output: at least 1, so that a term with no pixels is 0."""
    counts = {label: scored_pixels(cfg, batch, label).sum(axis=(1, 2)) for label in cfg.outputs}
    # An example's count is exact in 32 bits; a pod's batch would overflow them.
    return {label: jnp.maximum(n.astype(jnp.float32).sum(), 1) for label, n in counts.items()}


def loss_terms(
    cfg: ModelConfig, beta: float, output: Reconstruction, batch: Batch, counts: Scalars
) -> Scalars:
    """The unweighted "erased", "mask" and "pixel" terms, as far as the model has them."""
    columns = einops.rearrange(batch.grid, "b y (s x) c -> s b y x c", x=batch.ignored.shape[2])

    def mean(per_pixel: Float[Array, "b height width"], label: Label) -> Float[Array, ""]:
        return per_pixel.sum(where=scored_pixels(cfg, batch, label)) / counts[label]

    terms: Scalars = {}
    for label, panel in output.panels.items():
        target = panel_grid.normalize(
            columns[1 + panel_grid.label_columns(cfg, label).index(label)]
        )
        smooth_l1 = optax.huber_loss(panel, target, delta=beta) / beta
        terms[label] = mean(smooth_l1.mean(axis=-1), label)
    if output.text_logits is not None:
        # The cross-entropy of two classes depends only on the difference of their logits.
        margin = output.text_logits[..., 1] - output.text_logits[..., 0]
        is_text = columns[-1, ..., 0] > 127
        terms["pixel"] = mean(optax.sigmoid_binary_cross_entropy(margin, is_text), "mask")
    return terms


def total_loss(cfg: LossConfig, terms: Scalars) -> Float[Array, ""]:
    return jnp.stack([getattr(cfg, f"{name}_weight") * term for name, term in terms.items()]).sum()
