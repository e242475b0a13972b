"""How XLA compiles our programs, and where it keeps them."""

import contextlib
import functools
import hashlib
import os
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any

import jax

from context_jax.utils.errors import InputError
from context_jax.utils.files import PACKAGE, cache_folder, location, write_file


def use_cache() -> None:
    """Makes a command compile each program only once. JAX's own variables take precedence."""
    # Only the first host writes a cache, and GPUs compile together, so all must skip or none.
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ and not jax.distributed.is_initialized():
        jax.config.update("jax_compilation_cache_dir", str(cache_folder() / "compiled"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)


class Note:
    """Bytes kept beside JAX's cache, if it has one, while JAX and our code stay the same."""

    def __init__(self, name: str, *key: object) -> None:
        digest = hashlib.sha256(repr((jax.__version__, _source_digest(), key)).encode()).hexdigest()
        folder = jax.config.values["jax_compilation_cache_dir"]
        self._path = location(folder) / f"{name}-{digest}-note" if folder else None

    def read(self) -> bytes:
        """Empty if it is absent or damaged."""
        with contextlib.suppress(OSError):
            stored = self._path.read_bytes() if self._path else b""
            if stored[:32] == hashlib.sha256(stored[32:]).digest():
                return stored[32:]
        return b""

    def write(self, content: bytes) -> None:
        with contextlib.suppress(InputError):  # A cache that cannot be written is only slow.
            if self._path:
                write_file(self._path, hashlib.sha256(content).digest() + content)


def traced_once[Result](function: Callable[..., Result]) -> Callable[..., Result]:
    """`jax.jit` with a static first argument, which keeps its traces beside JAX's cache.

    That cache is looked up by a program's text, so it spares neither tracing nor importing Flax.
    For one picture on a CPU, those take longer than all the rest.
    """
    jitted = jax.jit(function, static_argnums=0)

    @functools.cache
    def kept(folder: str, static: Hashable, tree: Any, shapes: tuple) -> Callable[..., Result]:
        note = Note(function.__name__, static, tree, shapes)
        if not (content := note.read()):
            flat = jax.jit(lambda *leaves: function(static, *jax.tree.unflatten(tree, leaves)))
            traced = jax.export.export(flat)(*(jax.ShapeDtypeStruct(*x) for x in shapes))
            note.write(content := bytes(traced.serialize()))
        return jax.jit(jax.export.deserialize(bytearray(content)).call)

    @functools.wraps(function)
    def call(static: Hashable, *arguments: Any) -> Result:
        folder = jax.config.values["jax_compilation_cache_dir"]
        if not folder or jax.default_backend() != "cpu" or jax.device_count() > 1:
            return jitted(static, *arguments)
        leaves, tree = jax.tree.flatten(arguments)
        return kept(folder, static, tree, tuple((x.shape, x.dtype) for x in leaves))(*leaves)

    return call


@functools.cache
def _source_digest() -> str:
    paths = sorted(PACKAGE.rglob("*.py"))
    return hashlib.sha256(b"".join(map(Path.read_bytes, paths))).hexdigest()


def training_options(platform: str) -> dict[str, bool]:
    # Without it, a CPU copies both of Adam's moments in each step before it updates them.
    return {"xla_cpu_copy_insertion_use_region_analysis": True} if platform == "cpu" else {}
