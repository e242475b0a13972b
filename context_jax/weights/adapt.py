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

_MUST_AGREE = ("width", "depth", "heads", "mlp_ratio", "decoder_width", "position_grid")


def adapt(weights: Weights, cfg: ModelConfig) -> tuple[Params, list[str]]:
    """The parameters of `cfg` that `weights` can supply, and the names of theirs left unused."""
    source = weights.config
    if "small" in (source.network, cfg.network):
        _check_same_network(source, cfg)
        return weights.params, []
    _check_compatible(source, cfg)
    params = traverse_util.flatten_dict(weights.params, sep=".")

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

    shapes = traverse_util.flatten_dict(param_shapes(cfg), sep=".")
    for path, shape in shapes.items():
        if path.endswith("_table"):
            params[path] = np.asarray(resize_linear(jnp.asarray(params[path]), shape.shape[-2]))
    if "embed.erased_token" in shapes:
        params.setdefault("embed.erased_token", params["embed.mask_token"])

    supplied = {path: array for path, array in params.items() if path in shapes}
    return traverse_util.unflatten_dict(supplied, sep="."), sorted(params.keys() - shapes.keys())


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
    if source.fusion == cfg.fusion == "aggregation" and source.context_heads != cfg.context_heads:
        names.append("context_heads")
    needed = [f"--config.model.{name}={getattr(source, name)}" for name in names]
    if len(source.taps) != len(cfg.taps):
        needed.append(f"--config.model.tap_blocks={','.join(map(str, source.taps))}")
    if needed:
        raise InputError(f"The starting weights are of another size. They need {' '.join(needed)}.")
