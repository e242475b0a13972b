"""How XLA compiles our programs, and where it keeps them."""

import os

import jax

from context_jax.files import cache_folder


def use_cache() -> None:
    """Makes a command compile each program only once. JAX's own variables take precedence."""
    # Only the first host writes a cache, and GPUs compile together, so all must skip or none.
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ and not jax.distributed.is_initialized():
        jax.config.update("jax_compilation_cache_dir", str(cache_folder() / "compiled"))


def training_options(platform: str) -> dict[str, bool]:
    # Without it, a CPU copies both of Adam's moments in each step before it updates them.
    return {"xla_cpu_copy_insertion_use_region_analysis": True} if platform == "cpu" else {}
