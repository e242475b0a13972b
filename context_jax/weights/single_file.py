"""A model as one safetensors file, which is easy to publish and is read without Orbax."""

import dataclasses
import functools
import json
import zlib
from pathlib import Path

import numpy as np

from context_jax.weights import Weights, tensor_files
from context_jax.weights.description import (
    DamagedError,
    by_name,
    check_shapes,
    check_version,
    describe,
    model_of,
)

_KEY = "context_jax"  # Of the description, in the file's metadata.
# Some files of format 1 hold these in place of "steer", and so have yet to be taught to steer.
_REPLACED = "aggregate.", "find.describe.", "find.style_head."


def holds_ours(path: Path) -> bool:
    return _KEY in tensor_files.read_metadata(path)


def save(weights: Weights, path: Path) -> None:
    # The small network ships in the package, where size counts.
    dtype = np.float16 if weights.config.network == "small" else np.float32
    tensors = {name: np.asarray(x, dtype) for name, x in by_name(weights.params).items()}
    description = describe(weights.config, {"params": _checksum(tensors)})
    tensor_files.write_tensors(tensors, path, metadata={_KEY: json.dumps(description)})


def load(path: Path, aggregation: str | type = "") -> Weights:
    description = json.loads(tensor_files.read_metadata(path)[_KEY])
    check_version(description, path)
    cfg = model_of(description, path, aggregation)
    tensors = tensor_files.read_tensors(path)
    if _checksum(tensors) != description["checksums"]["params"]:
        raise DamagedError(f"The checkpoint {path} is damaged: its numbers have changed.")
    params: dict = {}  # Not by Flax's `unflatten_dict`, since Flax is slow to import.
    for name, array in tensors.items():
        if name.startswith(_REPLACED):
            continue
        *modules, leaf = (int(key) if key.isdigit() else key for key in name.split("."))
        module = functools.reduce(lambda outer, key: outer.setdefault(key, {}), modules, params)
        module[leaf] = array.astype(np.float32, copy=False)
    if "hint_head" in params.get("scout", ()):  # A scout that only saved time. The finder remains.
        del params["scout"]
        small = dataclasses.replace(cfg.small, scout_widths=(), scout_depths=())
        cfg = dataclasses.replace(cfg, small=small)
    if cfg.network == "paper":
        check_shapes(cfg, params, path)
    return Weights(cfg, params)


def _checksum(tensors: dict[str, np.ndarray]) -> int:
    checksum = 0
    for name in sorted(tensors):
        checksum = zlib.crc32(tensors[name].tobytes(), zlib.crc32(name.encode(), checksum))
    return checksum
