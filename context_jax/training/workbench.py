"""The paper's network as a Flax module, for research. docs/python.md shows each function."""

import dataclasses
import os
from pathlib import Path
from typing import Literal, NamedTuple

import einops
import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from context_jax.config import LABELS, Label, LossConfig, ModelConfig
from context_jax.data.batch import Batch
from context_jax.data.masks import decode_region
from context_jax.imaging import modes, panel_grid
from context_jax.imaging.flat_field import as_seen
from context_jax.imaging.images import Triplet
from context_jax.inference.arguments import ImageLike, to_upright
from context_jax.kernels import dense
from context_jax.model.fusion import AggregatedFusion
from context_jax.model.layers import ExampleKeys
from context_jax.model.network import ConText, bind
from context_jax.training.loss import Scalars, count_pixels, loss_terms, total_loss
from context_jax.utils.errors import InputError
from context_jax.utils.files import is_url, unused
from context_jax.weights import Weights, single_file, store
from context_jax.weights.loading import load_weights

Row = (
    ImageLike | tuple[ImageLike, *tuple[ImageLike | None, ...]]
)  # An image, or (image, erased, mask).
Tokens = Float[Array, "b streams n d"]


def load_model(
    checkpoint: str | os.PathLike[str],
    *,
    aggregation: str | type | None = None,
    dtype: Literal["bfloat16", "float32"] = "float32",
) -> ConText:
    """`dtype` is that of matrix products; the parameters are float32."""
    cfg, params = load_weights(checkpoint, aggregation)
    if cfg.network == "small":
        raise InputError(
            f"{checkpoint} holds the small network, which reads no grid. Use it through Predictor, "
            'or load the paper\'s, such as "contextv".'
        )
    return bind(dataclasses.replace(cfg, dtype=dtype), jax.device_put(params))


def save_model(model: ConText, path: str | os.PathLike[str]) -> None:
    """Writes a new checkpoint: one file if `path` ends in .safetensors, and else a folder."""
    weights = Weights(model.cfg, jax.device_get(nnx.to_pure_dict(nnx.state(model, nnx.Param))))
    if Path(path).suffix.lower() != ".safetensors":
        store.save(weights, path)
    elif is_url(path):
        raise InputError(
            f"Write {Path(path).name} on this machine, and then copy it to the bucket."
        )
    else:
        single_file.save(weights, Path(unused(path)))


def make_grid(cfg: ModelConfig, demonstration: Row, query: Row, task: Label | None = None) -> Batch:
    """A batch of one grid. The query's labels are hidden, and are there only for the loss.

    `task` picks the label of a two-column model that has both outputs.
    """
    if task not in (None, *cfg.outputs):
        raise InputError(f"task must be {' or '.join(cfg.outputs)}, not {task!r}.")
    rows = [as_seen(_triplet(row), cfg, (cfg.size, cfg.size))[0] for row in (demonstration, query)]
    columns = panel_grid.label_columns(cfg, task or cfg.outputs[0])
    grid, filled = panel_grid.compose(cfg, rows, columns)
    visible, scored = filled.copy(), np.zeros((len(LABELS), len(rows)), bool)
    for column, label in enumerate(columns):
        if label in cfg.outputs:
            visible[column, 1], scored[LABELS.index(label)] = False, filled[column]
    hidden, ignored = panel_grid.hide_unfilled(visible, cfg.grid[1]), (2 * cfg.size, cfg.size)
    example = Batch(grid, hidden, scored, np.zeros(ignored, bool), np.int32(0))
    return jax.tree.map(lambda x: jnp.asarray(x)[None], example)


def _triplet(row: Row) -> Triplet:
    image, *labels = row if isinstance(row, tuple | list) and row else [row]
    if len(labels) > len(LABELS):
        raise InputError("A row of a grid is an image, or (image, erased, mask).")
    erased, mask, *_ = *(None if x is None else to_upright(x) for x in labels), None, None
    return Triplet(
        modes.to_rgb(to_upright(image)),
        erased and modes.to_rgb(erased),
        mask and decode_region(mask),
    )


def loss(
    model: ConText,
    batch: Batch,
    keys: ExampleKeys = None,
    cfg: LossConfig = LossConfig(),  # noqa: B008
) -> tuple[Float[Array, ""], Scalars]:
    """The training loss and its unweighted terms. `keys`, one for each grid, turn dropout on."""
    output = model(batch.grid, batch.hidden, keys)
    terms = loss_terms(model.cfg, cfg.beta, output, batch, count_pixels(model.cfg, batch))
    return total_loss(cfg, terms), terms


class HiddenStates(NamedTuple):
    """Tokens in row-major order, the demonstration's first."""

    embedded: Tokens
    fused: Tokens
    blocks: list[Tokens]  # The output of each block.


def hidden_states(model: ConText, batch: Batch) -> HiddenStates:
    embedded = model.embed(batch.grid, batch.hidden)
    early = model.early(embedded, model.cfg.early_blocks)
    fused = model.fuse(early[-1])
    return HiddenStates(embedded, fused, [*early, *model.late(fused, model.cfg.late_blocks)])


def attention_map(
    model: ConText, states: HiddenStates, block: int
) -> Float[Array, "b streams heads n n"]:
    """How much each token of a stream attends to each token of the same stream, in `block`."""
    if block not in range(model.cfg.depth):
        raise InputError(f"block must be from 0 to {model.cfg.depth - 1}, not {block!r}.")
    stage = model.early if block in model.early.indices else model.late
    layer = jax.tree.map(lambda stack: stack[stage.indices.index(block)], stage.blocks)
    is_first_late = block == model.late.indices[0]
    x = states.fused if is_first_late else [states.embedded, *states.blocks][block]
    q, k, _, bias = layer.attention.operands(layer.attention_norm(x))
    return einops.rearrange(dense.weights(q, k, bias), "(b s) h n m -> b s h n m", b=len(x))


def aggregation_map(
    model: ConText, states: HiddenStates
) -> Float[Array, "b outputs heads n 3 half_n"]:
    """How much each token attends to the other row of the image, erased and mask streams."""
    fuse, streams = model.fuse, states.blocks[model.cfg.fuse_after]
    if not (isinstance(fuse, AggregatedFusion) and hasattr(fuse.aggregation, "operands")):
        raise InputError("This model does not have the paper's aggregation, or a subclass of it.")
    q, k, _ = fuse.aggregation.operands(fuse.f(streams), streams)
    pattern = "(b row) h (o t) (s m) -> b o h (row t) s m"
    return einops.rearrange(dense.weights(q, k), pattern, row=2, o=len(model.cfg.outputs), s=3)
