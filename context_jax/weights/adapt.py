"""Starts one model from another's weights, above all ConText from SegGPT."""

import einops
import jax.numpy as jnp
import numpy as np
from flax import traverse_util

from context_jax.config import ModelConfig
from context_jax.model import Params
from context_jax.model.network import param_shapes
from context_jax.model.resize import resize_linear
from context_jax.utils.errors import InputError
from context_jax.weights import Weights

_AGGREGATION = "fuse.aggregation"
_MUST_AGREE = ("width", "depth", "heads", "mlp_ratio", "decoder_width", "position_grid")


def adapt(weights: Weights, cfg: ModelConfig) -> tuple[Params, list[str]]:
    """The parameters of `cfg` that `weights` can supply, and the names of theirs left unused."""
    source = weights.config
    if "small" in (source.network, cfg.network):
        _check_same_network(source, cfg)
        return weights.params, []
    _check_compatible(source, cfg)
    params = _flat(weights.params)
    # Another class starts fresh, even where its parameters have the same names.
    is_other = source.aggregation_name != cfg.aggregation_name
    replaced = [_AGGREGATION] if is_other and params.pop(_AGGREGATION, None) else []

    if (zoom := cfg.patch // source.patch) > 1:
        # The new kernel sees what the old one would in the image shrunk by averaging.
        sizes = {"y": source.patch, "x": source.patch, "i": zoom, "j": zoom}
        embed, expand = "embed.patches.kernel", "features.expand"
        params[embed] = (
            einops.repeat(params[embed], "(y x c) d -> (y i x j c) d", **sizes) / zoom**2
        )
        for path in (f"{expand}.kernel", f"{expand}.bias"):
            params[path] = einops.repeat(params[path], "... (y x c) -> ... (y i x j c)", **sizes)

    if source.fuse_after != cfg.fuse_after:
        for early in [path for path in params if path.startswith("early.")]:
            late = early.replace("early", "late", 1)
            blocks = np.concatenate([params[early], params[late]])
            params[early], params[late] = np.split(blocks, [len(cfg.early_blocks)])

    shapes = _flat(param_shapes(cfg))
    for path, shape in shapes.items():
        if path.endswith("_table"):
            params[path] = np.asarray(resize_linear(jnp.asarray(params[path]), shape.shape[-2]))
    if "embed.erased_token" in shapes:
        params.setdefault("embed.erased_token", params["embed.mask_token"])

    supplied = {path: array for path, array in params.items() if path in shapes}
    unused = sorted([*replaced, *params.keys() - shapes.keys()])
    return traverse_util.unflatten_dict(supplied, sep="."), unused


def _flat(params: Params) -> Params:
    """By dotted name. The aggregation stays whole, since a user's may have any structure."""
    return traverse_util.flatten_dict(
        params, is_leaf=lambda path, _: ".".join(path) == _AGGREGATION, sep="."
    )


def _check_same_network(source: ModelConfig, cfg: ModelConfig) -> None:
    if source.network != cfg.network:
        recipe = "small" if source.network == "small" else "context"
        raise InputError(f"The starting weights are of the network in configs/{recipe}.py.")
    if source.small != cfg.small:
        raise InputError(f"The starting weights are of another size. They need {source.small}.")


def _check_compatible(source: ModelConfig, cfg: ModelConfig) -> None:
    names = [name for name in _MUST_AGREE if getattr(source, name) != getattr(cfg, name)]
    if cfg.patch % source.patch:
        names.append("patch")
    is_kept = source.fusion == cfg.fusion and source.aggregation_name == cfg.aggregation_name
    if is_kept and cfg.has_aggregation and source.context_heads != cfg.context_heads:
        names.append("context_heads")
    needed = [f"--config.model.{name}={getattr(source, name)}" for name in names]
    if len(source.taps) != len(cfg.taps):
        needed.append(f"--config.model.tap_blocks={','.join(map(str, source.taps))}")
    if needed:
        raise InputError(f"The starting weights are of another size. They need {' '.join(needed)}.")
