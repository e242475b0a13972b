"""The model's side of prediction: panels in, panels out, in batches of one fixed shape."""

import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, Bool, Float, UInt8

from context_jax import canvas, sharding
from context_jax.config import Label, ModelConfig
from context_jax.images import Triplet
from context_jax.model.network import Params, bind
from context_jax.weights.store import Weights


class Prompt(NamedTuple):
    """Panels of one size. The query has no labels, except the one that a pilot model is given."""

    demonstrations: Sequence[Triplet]
    query: Triplet


# For each output of the model, in [0, 255]: the erased image, or the mask's grey level.
Panels = dict[Label, Float[np.ndarray, "size size channels"]]


def run_prompts(
    weights: Weights, mesh: Mesh, prompts: Iterable[Prompt], batch_size: int
) -> Iterator[Panels]:
    """The device works on each batch while the caller consumes the one before."""
    prompts, pending = iter(prompts), None
    while batch := list(itertools.islice(prompts, batch_size)):
        started = len(batch), _start(weights, mesh, batch + batch[-1:] * (batch_size - len(batch)))
        if pending:
            yield from _collect(*pending)
        pending = started
    if pending:
        yield from _collect(*pending)


def _start(weights: Weights, mesh: Mesh, prompts: Sequence[Prompt]) -> dict[Label, Array]:
    cfg, outputs = weights.config, {}
    # One pass gives all outputs, except in the baseline, which takes one pass for each.
    for columns in dict.fromkeys(canvas.label_columns(cfg, task) for task in cfg.outputs):
        grids, hidden = (
            np.stack(x) for x in zip(*(_grids(cfg, p, columns) for p in prompts), strict=True)
        )
        with jax.set_mesh(mesh):
            panels = _predict(cfg, weights.params, *sharding.global_batch((grids, hidden), mesh))
        outputs |= {label: panel for label, panel in panels.items() if label in columns}
    return outputs


def _collect(count: int, outputs: dict[Label, Array]) -> Iterator[Panels]:
    on_host = jax.device_get(outputs)
    return ({label: panels[i] for label, panels in on_host.items()} for i in range(count))


def _grids(
    cfg: ModelConfig, prompt: Prompt, columns: Sequence[Label]
) -> tuple[UInt8[np.ndarray, "shots h w 3"], Bool[np.ndarray, "shots labels rows cols"]]:
    side = prompt.query.image.width // cfg.patch
    shots = [canvas.compose(cfg, (shown, prompt.query), columns) for shown in prompt.demonstrations]
    hidden = [canvas.hide_unfilled(filled, side) for _, filled in shots]
    return np.stack([grid for grid, _ in shots]), np.stack(hidden)


@functools.partial(jax.jit, static_argnums=0)
def _predict(
    cfg: ModelConfig,
    params: Params,
    grids: UInt8[Array, "b shots h w 3"],
    hidden: Bool[Array, "b shots labels rows cols"],
) -> dict[Label, Float[Array, "b size size channels"]]:
    panels = jax.tree.map(canvas.denormalize, bind(cfg, params).predict(grids, hidden))
    if "mask" in panels:
        panels["mask"] = jnp.mean(panels["mask"], axis=-1, keepdims=True)
    return panels
