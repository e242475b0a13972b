"""The model's side of prediction: panels in, panels out, in batches of one fixed shape."""

import dataclasses
import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jaxtyping import Array, Bool, Float, UInt8

from context_jax.config import Label, ModelConfig
from context_jax.imaging import panel_grid
from context_jax.imaging.images import Triplet
from context_jax.model import Params
from context_jax.parallel import sharding
from context_jax.utils.errors import InputError
from context_jax.utils.threads import batches, in_threads
from context_jax.weights import Weights


class Prompt(NamedTuple):
    """Panels of one size. The query has no labels, except the one that a pilot model is given."""

    demonstrations: Sequence[Triplet]
    query: Triplet


# For each output of the model, in [0, 255]: the erased image, or the mask's grey level.
Panels = dict[Label, Float[np.ndarray, "size size channels"]]
Columns = tuple[Label, ...]


@dataclasses.dataclass(frozen=True)
class Runner:
    weights: Weights
    mesh: Mesh
    batch_size: int

    def __call__(self, prompts: Iterable[Prompt]) -> Iterator[Panels]:
        """The device works on each batch while the caller consumes the one before."""
        cfg = self.weights.config
        # One pass gives all outputs, except in the baseline, which takes one pass for each.
        passes = list(dict.fromkeys(panel_grid.label_columns(cfg, task) for task in cfg.outputs))
        pending = None

        def compose(batch: list[Prompt]) -> tuple[int, dict[Columns, tuple]]:
            padded = batch + batch[-1:] * (self.batch_size - len(batch))
            return len(batch), {columns: compose_grids(cfg, padded, columns) for columns in passes}

        def pixels(batch: list[Prompt]) -> int:
            return len(batch) * len(batch[0].demonstrations) * batch[0].query.image.width ** 2 * 2

        for count, inputs in in_threads(compose, batches(prompts, self.batch_size), pixels=pixels):
            started = count, self._start(inputs)
            if pending:
                yield from _collect(*pending)
            pending = started
        if pending:
            yield from _collect(*pending)

    def _start(self, inputs: dict[Columns, tuple]) -> dict[Label, Array]:
        outputs: dict[Label, Array] = {}
        for columns, grids in inputs.items():
            with jax.set_mesh(self.mesh):
                panels = predict_panels(*self.weights, *sharding.global_batch(grids, self.mesh))
            outputs |= {label: panel for label, panel in panels.items() if label in columns}
        return outputs


def stored_type(cfg: ModelConfig, path: tuple) -> jnp.dtype:
    """For inference, the matrices are kept in the type that they are used in."""
    return jnp.dtype(cfg.dtype if path[-1].key == "kernel" else "float32")


def place_on_devices(weights: Weights, mesh: Mesh) -> Weights:
    """Copies weights to every device."""
    cfg, params = weights

    def place(path: tuple, array: np.ndarray) -> Array:
        array = array.astype(stored_type(cfg, path), copy=False)
        return jax.device_put(array, NamedSharding(mesh, jax.P()))

    with sharding.explain_out_of_memory("The weights alone do not fit. Try --dtype=bfloat16."):
        return Weights(cfg, jax.tree.map_with_path(place, params))


def _collect(count: int, outputs: dict[Label, Array]) -> Iterator[Panels]:
    on_host = jax.device_get(outputs)
    if any(np.isnan(panels.max()) for panels in on_host.values()):  # It would pass for "no text".
        raise InputError("The model's output is not a number: its weights are damaged.")
    return ({label: panels[i] for label, panels in on_host.items()} for i in range(count))


def compose_grids(
    cfg: ModelConfig, prompts: Sequence[Prompt], columns: Columns
) -> tuple[UInt8[np.ndarray, "b shots h w 3"], Bool[np.ndarray, "b shots labels rows cols"]]:
    side = prompts[0].query.image.width // cfg.patch
    composed = [
        [panel_grid.compose(cfg, (shown, prompt.query), columns) for shown in prompt.demonstrations]
        for prompt in prompts
    ]
    hidden = [[panel_grid.hide_unfilled(filled, side) for _, filled in shots] for shots in composed]
    return np.array([[grid for grid, _ in shots] for shots in composed]), np.array(hidden)


@functools.partial(jax.jit, static_argnums=0)
def predict_panels(
    cfg: ModelConfig,
    params: Params,
    grids: UInt8[Array, "b shots h w 3"],
    hidden: Bool[Array, "b shots labels rows cols"],
) -> dict[Label, Float[Array, "b size size channels"]]:
    from context_jax.model.network import bind  # Flax, which the small network starts without.

    panels = jax.tree.map(panel_grid.denormalize, bind(cfg, params).predict(grids, hidden))
    if "mask" in panels:
        panels["mask"] = jnp.mean(panels["mask"], axis=-1, keepdims=True)
    return panels
