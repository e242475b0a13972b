"""Between our parameters and PyTorch's tensors. One table serves both directions."""

import dataclasses
import logging
import math
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import einops
import numpy as np
from flax import traverse_util

from context_jax.config import LABELS, ModelConfig
from context_jax.model.network import param_shapes
from context_jax.utils.errors import InputError, listing
from context_jax.weights import Weights

_log = logging.getLogger(__name__)

_NATIVE = "For one .safetensors file in this project's own layout, add --native."

Tensors = Mapping[str, np.ndarray]

# Our module or parameter, and its name in the official ConText, SegGPT and Painter files.
_NAMES = {
    "embed.patches": "patch_embed.proj",
    "embed.positions": "pos_embed",
    "embed.hidden_token": "mask_token",
    "embed.type_token": "type_token_cls",
    "embed.image_token": "segment_token_x",
    "embed.erased_token": "segment_token_r",
    "embed.mask_token": "segment_token_y",
    "blocks.attention_norm": "blocks.{}.norm1",
    "blocks.attention.qkv": "blocks.{}.attn.qkv",
    "blocks.attention.out": "blocks.{}.attn.proj",
    "blocks.attention.row_table": "blocks.{}.attn.rel_pos_h",
    "blocks.attention.col_table": "blocks.{}.attn.rel_pos_w",
    "blocks.mlp_norm": "blocks.{}.norm2",
    "blocks.mlp.up": "blocks.{}.mlp.fc1",
    "blocks.mlp.down": "blocks.{}.mlp.fc2",
    "fuse.aggregation.query_norm": "contextformer.norm_context",  # Not a slip: these two are
    "fuse.aggregation.context_norm": "contextformer.norm",  # named the other way round there.
    "fuse.aggregation.query": "contextformer.wq",
    "fuse.aggregation.key": "contextformer.wk",
    "fuse.aggregation.value": "contextformer.wv",
    "fuse.aggregation.out": "contextformer.proj",
    "fuse.aggregation.mlp_norm": "contextformer.norm2",
    "fuse.aggregation.mlp.up": "contextformer.mlp.fc1",
    "fuse.aggregation.mlp.down": "contextformer.mlp.fc2",
    "features.norm": "norm",
    "features.expand": "decoder_embed",
    "color_head.mix": "decoder_pred.0",
    "color_head.norm": "decoder_pred.1",
    "color_head.project": "decoder_pred.3",
    "class_head.mix": "decoder_mask.0",
    "class_head.norm": "decoder_mask.1",
    "class_head.project": "decoder_mask.3",
}
_LEAVES = {"kernel": "weight", "scale": "weight", "bias": "bias"}

# Rewrites, applied in order, from the names of transformers' SegGPT to the official ones.
_FROM_TRANSFORMERS = {
    r"^model\.embeddings\.patch_embeddings\.projection": "patch_embed.proj",
    r"^model\.embeddings\.position_embeddings": "pos_embed",
    r"^model\.embeddings\.mask_token": "mask_token",
    r"^model\.embeddings\.segment_token_input": "segment_token_x",
    r"^model\.embeddings\.segment_token_prompt": "segment_token_y",
    r"^model\.embeddings\.type_token_semantic": "type_token_cls",
    r"^model\.embeddings\.type_token_instance": "type_token_ins",
    r"^model\.encoder\.layernorm": "norm",
    r"^model\.encoder\.layers": "blocks",
    r"\.attention\.": ".attn.",
    r"\.layernorm_before\.": ".norm1.",
    r"\.layernorm_after\.": ".norm2.",
    r"\.mlp\.lin": ".mlp.fc",
    r"^decoder\.decoder_embed": "decoder_embed",
    r"^decoder\.decoder_pred\.conv": "decoder_pred.0",
    r"^decoder\.decoder_pred\.layernorm": "decoder_pred.1",
    r"^decoder\.decoder_pred\.head": "decoder_pred.3",
}


class _Layout(NamedTuple):
    """How PyTorch stores one of our arrays."""

    to_torch: Callable[[np.ndarray], np.ndarray]
    from_torch: Callable[[np.ndarray], np.ndarray]


def from_pytorch(tensors: dict[str, np.ndarray], **settings: Any) -> tuple[Weights, list[str]]:
    """The model that `tensors` hold, and the names of those that it has no use for.

    This empties `tensors`, so that each is freed once it has been copied. `settings` are fields
    of `ModelConfig` that the tensors cannot tell.
    """
    found_as = {_official_name(name): name for name in tensors}
    official = {name: tensors.pop(original) for name, original in found_as.items()}
    cfg = _infer_config(official, **settings)
    if cfg.one_label and not any(name.startswith("type_token") for name in official):
        # Painter, whose demonstration sets the task.
        cfg = dataclasses.replace(cfg, outputs=LABELS)
        official["type_token_cls"] = np.zeros((1, 1, 1, cfg.width), np.float32)

    shapes = traverse_util.flatten_dict(param_shapes(cfg), sep=".")
    problems = []
    for path, shape in shapes.items():
        names = _tensor_names(cfg, path)
        one = np.broadcast_to(np.float32(0), shape.shape[_is_stacked(path) :])
        expected = _layout(cfg, path).to_torch(one).shape
        for name in names:
            if name not in official:
                problems.append(f"{name} is missing")
            elif official[name].shape != expected:
                problems.append(
                    f"{found_as[name]} has shape {official[name].shape}, not {expected}"
                )
    if problems:
        raise InputError(f"The checkpoint does not hold a whole model:{listing(problems)}")

    params = {}
    for path, shape in shapes.items():
        params[path] = np.empty(shape.shape, np.float32)
        slots = params[path] if _is_stacked(path) else [params[path]]
        for slot, name in zip(slots, _tensor_names(cfg, path), strict=True):
            slot[...] = _layout(cfg, path).from_torch(official.pop(name))
    unused = sorted(found_as[name] for name in official)
    return Weights(cfg, traverse_util.unflatten_dict(params, sep=".")), unused


def to_pytorch(weights: Weights) -> dict[str, np.ndarray]:
    """The official layout, as views of the parameters where that is possible. It has no alphas."""
    tensors = {}
    for path, array in traverse_util.flatten_dict(weights.params, sep=".").items():
        if path != "fuse.alphas":
            slots = np.asarray(array) if _is_stacked(path) else [np.asarray(array)]
            for slot, name in zip(slots, _tensor_names(weights.config, path), strict=True):
                tensors[name] = _layout(weights.config, path).to_torch(slot)
    return tensors


def export(weights: Weights) -> dict[str, np.ndarray]:
    """The official layout, provided that the official code would compute the same model with it."""
    if (cfg := weights.config).aggregation:
        raise InputError(f"The official layout has no place for {cfg.aggregation_name}. {_NATIVE}")
    tensors = to_pytorch(weights)
    official = _infer_config(tensors)
    settings = ["fusion", "given", "flat_field", "fuse_after", "taps", "ensemble_from"]
    settings += ["context_heads"] * cfg.has_aggregation
    found = [
        f"{name} {getattr(cfg, name)!r}, where it has {getattr(official, name)!r}"
        for name in settings
        if getattr(cfg, name) != getattr(official, name)
    ]
    if np.any(weights.params.get("fuse", {}).get("alphas", 0)):
        found.append("alphas that are not zero; train with --config.model.learn_alphas=false")
    if found:
        raise InputError(
            f"The official layout cannot describe a model with:{listing(found)}\n{_NATIVE}"
        )
    if cfg.one_label and cfg.outputs == LABELS and not tensors["type_token_cls"].any():
        del tensors["type_token_cls"]  # Painter has none.
    elif (cfg.outputs, cfg.pixel_scale) != (official.outputs, official.pixel_scale):
        _log.warning("The exported file does not record model.outputs or model.pixel_scale.")
    return tensors


def _official_name(name: str) -> str:
    name = name.removeprefix("module.")  # Left by data-parallel training.
    for pattern, replacement in _FROM_TRANSFORMERS.items():
        name = re.sub(pattern, replacement, name)
    return name


def _is_stacked(path: str) -> bool:
    return ".blocks." in path


def _tensor_names(cfg: ModelConfig, path: str) -> list[str]:
    """The tensors behind one parameter: one for each block if it is stacked."""
    stage, _, rest = path.partition(".")
    path = rest if _is_stacked(path) else path
    module, _, leaf = path.rpartition(".")
    name = _NAMES.get(path) or f"{_NAMES[module]}.{_LEAVES[leaf]}"
    blocks = {"early": cfg.early_blocks, "late": cfg.late_blocks}.get(stage, [None])
    return [name.format(index) for index in blocks]


def _layout(cfg: ModelConfig, path: str) -> _Layout:
    def rearranged(ours: str, theirs: str, **sizes: int) -> _Layout:
        return _Layout(
            lambda x: einops.rearrange(x, f"{ours} -> {theirs}", **sizes),
            lambda x: einops.rearrange(x, f"{theirs} -> {ours}", **sizes),
        )

    if path == "embed.positions":  # PyTorch keeps a first row, for a class token, that it skips.
        return _Layout(
            lambda x: np.pad(x.reshape(1, -1, cfg.width), ((0, 0), (1, 0), (0, 0))),
            lambda x: x[0, 1:].reshape(cfg.position_grid, cfg.position_grid, cfg.width),
        )
    if path == "embed.patches.kernel":
        return rearranged("(y x c) out", "out c y x", y=cfg.patch, x=cfg.patch)
    if path.endswith("_token"):
        return rearranged("d", "1 1 1 d")
    if path.endswith("mix.kernel"):
        return rearranged("y x c out", "out c y x")
    if path.endswith("project.kernel"):
        return rearranged("c out", "out c 1 1")
    if path.endswith("kernel"):
        return rearranged("c out", "out c")
    return rearranged("...", "...")


def _infer_config(tensors: Tensors, **settings: Any) -> ModelConfig:
    """Every size but the number of context heads follows from the tensors' shapes."""

    def shape(name: str, rank: int) -> tuple[int, ...]:
        if name not in tensors:
            raise InputError(f"The checkpoint has no {name}: is it ConText, SegGPT or Painter?")
        require(tensors[name].ndim == rank and tensors[name].size > 0, name)
        return tensors[name].shape

    def has(prefix: str) -> bool:
        return any(name.startswith(prefix) for name in tensors)

    def require(holds: bool, name: str) -> None:
        if not holds:
            raise InputError(f"The checkpoint's {name} has the wrong shape, {tensors[name].shape}.")

    width, _, patch, _ = shape("patch_embed.proj.weight", 4)
    col_offsets, head_width = shape("blocks.0.attn.rel_pos_w", 2)
    hidden, positions = shape("blocks.0.mlp.fc1.weight", 2)[0], shape("pos_embed", 3)[1] - 1
    require(width % head_width == 0, "blocks.0.attn.rel_pos_w")
    require(hidden % width == 0, "blocks.0.mlp.fc1.weight")
    require(positions > 0, "pos_embed")
    blocks = (re.match(r"blocks\.([0-9]{1,3})\.", name) for name in tensors)
    three_columns = has("contextformer.") or has("segment_token_r")
    return ModelConfig(
        size=(col_offsets + 1) // 2 * patch,
        patch=patch,
        width=width,
        depth=1 + max(int(match[1]) for match in blocks if match),
        heads=width // head_width,
        mlp_ratio=hidden // width,
        decoder_width=shape("decoder_pred.0.weight", 4)[0],
        position_grid=math.isqrt(positions),
        fusion="aggregation" if three_columns else "baseline",
        outputs=LABELS if three_columns else ("mask",),
        learn_alphas=False,
        pixel_head=has("decoder_mask."),
        **settings,
    )
