"""How XLA compiles our programs, and where it keeps them."""

import contextlib
import functools
import hashlib
import os
import pickle
import uuid
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any

import jax
from jax.experimental import serialize_executable
from jaxlib import xla_client

from context_jax.utils.errors import InputError
from context_jax.utils.files import PACKAGE, cache_folder, location, write_file

_COMPILER_OPTIONS = (
    "jax_default_matmul_precision",
    "jax_disable_most_optimizations",
    "jax_enable_x64",
    "jax_optimization_level",
)


def use_cache() -> None:
    """Makes a command compile each program only once. JAX's own variables take precedence."""
    # Only the first host writes a cache, and GPUs compile together, so all must skip or none.
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ and not jax.distributed.is_initialized():
        jax.config.update("jax_compilation_cache_dir", _own_folder())
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)


class Note:
    """Bytes kept while JAX and our code stay the same: in `folder`, or else in JAX's cache."""

    def __init__(self, name: str, *key: object, folder: str = "") -> None:
        digest = hashlib.sha256(repr((jax.__version__, _source_digest(), key)).encode()).hexdigest()
        folder = folder or jax.config.values["jax_compilation_cache_dir"]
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


def compiled_once[Result](function: Callable[..., Result]) -> Callable[..., Result]:
    """`jax.jit` with a static first argument, which on one CPU device keeps its machine code.

    JAX's cache is off in a user's program, and is looked up by a program's text, so it spares
    neither tracing nor importing Flax. For one picture, those take longer than all the rest.
    """
    jitted = jax.jit(function, static_argnums=0)

    @functools.cache
    def kept(
        folder: str, settings: tuple, static: Hashable, tree: Any, shapes: tuple
    ) -> Callable[..., Result]:
        # Machines that share a home folder may differ in their instructions and their cores.
        processor = xla_client.get_topology_for_devices(jax.devices()).fingerprint()
        machine = processor, os.process_cpu_count(), os.environ.get("XLA_FLAGS")
        note = Note(function.__name__, machine, settings, static, tree, shapes, folder=folder)
        if content := note.read():
            return serialize_executable.deserialize_and_load(*pickle.loads(content))

        def flat(*leaves: jax.Array) -> Result:
            return function(static, *jax.tree.unflatten(tree, leaves))

        # A new name misses JAX's cache, whose programs are serialized without their kernels.
        flat.__name__ = f"{function.__name__}_{uuid.uuid4().hex}"
        compiled = jax.jit(flat).lower(*(jax.ShapeDtypeStruct(*x) for x in shapes)).compile()
        note.write(pickle.dumps(serialize_executable.serialize(compiled)))
        return compiled

    @functools.wraps(function)
    def call(static: Hashable, *arguments: Any) -> Result:
        options = jax.config.values
        is_wanted = options["jax_enable_compilation_cache"] and not options["jax_disable_jit"]
        given = options["jax_compilation_cache_dir"]
        folder = _own_folder() if given is None else given
        if not (is_wanted and folder) or jax.default_backend() != "cpu" or jax.device_count() > 1:
            return jitted(static, *arguments)
        leaves, tree = jax.tree.flatten(arguments)
        settings = tuple(options[name] for name in _COMPILER_OPTIONS)
        shapes = tuple((x.shape, x.dtype) for x in leaves)
        return kept(folder, settings, static, tree, shapes)(*leaves)

    return call


def _own_folder() -> str:
    with contextlib.suppress(RuntimeError):  # A container's user may have no home.
        return str(cache_folder() / "compiled")
    return ""


@functools.cache
def _source_digest() -> str:
    paths = sorted(PACKAGE.rglob("*.py"))
    return hashlib.sha256(b"".join(map(Path.read_bytes, paths))).hexdigest()


def training_options(platform: str) -> dict[str, bool]:
    # Without it, a CPU copies both of Adam's moments in each step before it updates them.
    return {"xla_cpu_copy_insertion_use_region_analysis": True} if platform == "cpu" else {}
