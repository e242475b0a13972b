"""An aggregation of the user's own. Only the user names its code; a checkpoint never does."""

import functools
import importlib.util
import sys
import zlib
from pathlib import Path
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from context_jax.config import ModelConfig
from context_jax.utils.errors import InputError, listing


def find(code: str | type) -> type:
    """The class itself, or the one that "FILE.py:Class" names."""
    found: Any = code
    if isinstance(code, str):
        file, _, name = code.rpartition(":")
        if not file.endswith(".py") or not name.isidentifier():
            raise InputError(f"The aggregation {code!r} must have the form FILE.py:Class.")
        if not (path := Path(file).expanduser().resolve()).is_file():
            raise InputError(f"The aggregation's file {file} does not exist.")
        found = getattr(_run(path), name, None)
    if not (isinstance(found, type) and issubclass(found, nnx.Module)):
        raise InputError(f"The aggregation {code} is not a subclass of nnx.Module.")
    return found


def build(cfg: ModelConfig, *, rngs: nnx.Rngs) -> Any:
    module = find(cfg.aggregation)(cfg, rngs=rngs)
    # The optimizer would train anything else too, and a checkpoint holds only float32.
    if others := [
        ".".join(map(str, path))
        for path, x in nnx.to_flat_state(nnx.state(module))
        if not isinstance(x, nnx.Param) or x.dtype != jnp.float32
    ]:
        raise InputError(
            "An aggregation may hold only float32 nnx.Param, and takes its randomness from "
            f"`keys`. {type(module).__name__} also holds:{listing(others)}"
        )
    return module


def same_shape(result: Any, f: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    if (found := jax.tree.map(jnp.shape, result)) != f.shape:
        raise InputError(f"The aggregation must return the shape {f.shape}, not {found}.")
    return result.astype(f.dtype)


@functools.cache
def _run(path: Path) -> ModuleType:
    """Once, like an import, so that the class stays the same. Its errors keep their traceback."""
    name = f"_aggregation_{zlib.crc32(bytes(path)):08x}"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
