"""A predictor as StableHLO programs, in one file that runs without this package.

The weights are the programs' arguments and lie beside them. As constants, ViT-L's would be over
the 2 GB that a serialised program may have.
"""

import dataclasses
import functools
import inspect
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AbstractDevice, AbstractMesh
from jaxtyping import Array, Bool, Shaped, UInt8
from PIL import Image

from context_jax.config import Label, ModelConfig
from context_jax.config.options import ExportConfig
from context_jax.imaging import panel_grid
from context_jax.imaging.images import Triplet
from context_jax.inference import runner
from context_jax.inference.predictor import Predictor
from context_jax.inference.small import inpainting, programs
from context_jax.model.small.looks import CELL
from context_jax.model.small.resample import blur, enlarge
from context_jax.utils.errors import InputError
from context_jax.utils.files import replacing, writing
from context_jax.weights import backbone

Images = UInt8[Array, "b h w 3"]
Marks = Bool[Array, "b h w"]
# By name: a function of the weights and some arrays of bytes, and the shapes of those arrays.
Functions = dict[str, tuple[Callable[..., Any], list[tuple[int, ...]]]]


def export(predictor: Predictor, cfg: ExportConfig, path: Path) -> None:
    """Writes the NumPy archive that docs/serving.md describes."""
    model = dataclasses.replace(predictor.config, attention="xla")  # Kernels are no StableHLO.
    if (
        model.flat_field
        or model.given
        or (model.network == "paper" and "mask" not in model.outputs)
    ):
        raise InputError(
            "A model with a flat field, a given label or no mask output cannot be written as "
            "StableHLO. Serve it with context_jax.Predictor."
        )
    width, height = cfg.width_and_height or (predictor.size, predictor.size)
    shape = predictor.options.batch_size or 1, height, width, 3
    build = _small if model.network == "small" else _paneled
    state, functions = build(predictor, model, shape)
    leaves, tree = jax.tree.flatten(jax.device_get(state))
    if not all(np.isfinite(x).all() for x in leaves):  # It would pass for "no text".
        raise InputError("Some of the model's weights are not numbers: they are damaged.")
    # NumPy's files have no bfloat16.
    weights = [x.view(np.uint16) if x.dtype == jnp.bfloat16 else x for x in leaves]

    def lower(function: Callable[..., Any], shapes: list[tuple[int, ...]]) -> jax.export.Exported:
        def program(weights: list[Array], *inputs: Array) -> Any:
            typed = (x.view(like.dtype) for x, like in zip(weights, leaves, strict=True))
            return function(jax.tree.unflatten(tree, typed), *inputs)

        # With the unused ones kept, every program takes the same weights.
        traced = jax.export.export(jax.jit(program, keep_unused=True), platforms=[cfg.platform])
        # The model chooses its products by the mesh's platform, which need not be this machine's.
        device = AbstractDevice(cfg.platform, None, cfg.platform)
        with jax.sharding.use_abstract_mesh(AbstractMesh((), (), abstract_device=device)):
            return traced(weights, *(jax.ShapeDtypeStruct(x, np.uint8) for x in shapes))

    entries: dict[str, Any] = {}
    for name, function in functions.items():
        exported = lower(*function)
        entries[name] = np.frombuffer(exported.serialize(), np.uint8)
        entries[f"{name}_stablehlo"] = np.frombuffer(exported.mlir_module_serialized, np.uint8)
    with writing(path), replacing(path) as partial, partial.open("wb") as file:
        np.savez(file, *weights, **entries)


def _paneled(
    predictor: Predictor, model: ModelConfig, shape: tuple[int, int, int, int]
) -> tuple[Any, Functions]:
    """What `PanelEraser` does with an image that it squashes into one panel."""
    (batch, height, width, _), size, options = shape, predictor.size, predictor.options
    blank = Image.new("RGB", (size, size))
    prompt = runner.Prompt(predictor.query(blank).demonstrations, Triplet(blank))
    passes = dict.fromkeys(panel_grid.label_columns(model, task) for task in model.outputs)
    prompts = {columns: runner.compose_grids(model, [prompt], columns) for columns in passes}

    def erase(state: Any, images: Images) -> dict[str, Array]:
        params, prompts = state
        seen = _resized(images, size, size, Image.Resampling.LANCZOS)
        panels: dict[Label, Array] = {}
        for columns, prompt in prompts.items():
            grids, hidden = (x.repeat(batch, axis=0) for x in prompt)
            grids = grids.at[:, :, size:, :size].set(seen[:, None])
            outputs = runner.predict_panels(model, params, grids, hidden)
            panels |= {label: panel for label, panel in outputs.items() if label in columns}
        level = _resized(panels["mask"], height, width, Image.Resampling.BILINEAR)
        text = level[..., 0] > 255 * options.threshold
        if "erased" not in panels:
            return {"mask": text * np.uint8(255)}
        fill = panels["erased"].round().astype(np.uint8)
        fill = _resized(fill, height, width, Image.Resampling.BILINEAR)
        area = _grown(text, *(math.ceil(options.dilation * (x / size)) for x in (height, width)))
        return {"erased": jnp.where(area[..., None], fill, images), "mask": text * np.uint8(255)}

    return (predictor.weights.params, prompts), {"erase": (erase, [shape])}


def _small(
    predictor: Predictor, model: ModelConfig, shape: tuple[int, int, int, int]
) -> tuple[Any, Functions]:
    """The finder at the picture's scale and one fill; and the networks that `Programs` runs."""
    options, side = predictor.options, predictor.size
    # Without their caches, which hold programs for this machine's platform.
    scout, find, describe, steer, fill = (
        functools.partial(inspect.unwrap(getattr(programs, name)), model)
        for name in ("scout", "find", "describe", "steer", "fill")
    )
    batch, height, width, _ = shape

    def chosen(state: Any, images: Images) -> UInt8[Array, "b h w 2"]:
        params, layers, context = state
        if context is None:
            return find(params, layers, images)
        chances, ink, styles = describe(params, layers, images)
        logits = steer(params, styles.reshape(1, ink.size, -1), *(x[None] for x in context))
        return chances * (enlarge(blur((ink * logits.reshape(ink.shape))[..., None]), CELL) > 0)

    def erase(state: Any, images: Images) -> dict[str, Array]:
        spare = (0, 0), (0, -height % model.patch), (0, -width % model.patch), (0, 0)
        padded = jnp.pad(images, spare, mode="edge")
        is_text = chosen(state, padded) > 255 * options.threshold
        margin = max(options.dilation - 1, 0)  # The area has one pixel of margin already.
        filled = fill(state[0], padded, _grown(is_text.any(axis=-1), margin, margin))
        pictures = {"erased": filled, "mask": is_text[..., 0] * np.uint8(255)}
        return {label: pictures[label][:, :height, :width] for label in model.outputs}

    sheets, holes = (batch, side, side, 3), (batch, inpainting.SIDE, inpainting.SIDE)
    # Beside a scout, the finder sees only crops, on smaller sheets.
    crop_side = programs.small_side(side, model) if model.small.scout_widths else side
    functions: Functions = {
        "erase": (erase, [shape]),
        "find": (lambda state, x: find(*state[:2], x), [(batch, crop_side, crop_side, 3)]),
        "fill": (lambda state, *xs: fill(state[0], *xs), [(*holes, 3), holes]),
    }
    if model.small.scout_widths:
        functions["scout"] = lambda state, x: scout(state[0], x), [sheets]
    context = predictor.context
    return (predictor.weights.params, backbone.load(model.small.backbone), context), functions


def _resized(
    pictures: Shaped[Array, "b y x c"], height: int, width: int, resample: Image.Resampling
) -> Shaped[Array, "b h w c"]:
    """As Pillow does it: with its weights, across and then down, and bytes rounded in between."""
    for axis, extent in ((2, width), (1, height)):
        if (old := pictures.shape[axis]) != extent:
            weights = Image.fromarray(np.eye(old, dtype=np.float32)).resize((extent, old), resample)
            mixed = jnp.tensordot(pictures, np.asarray(weights), (axis, 0), precision="highest")
            if pictures.dtype == np.uint8:
                mixed = (mixed + 0.5).clip(0, 255).astype(np.uint8)
            pictures = jnp.moveaxis(mixed, -1, axis)
    return pictures


def _grown(marks: Marks, down: int, across: int) -> Marks:
    for window in ((1, 2 * down + 1, 1), (1, 1, 2 * across + 1)):
        marks = jax.lax.reduce_window(marks, False, jax.lax.max, window, (1, 1, 1), "SAME")
    return marks
