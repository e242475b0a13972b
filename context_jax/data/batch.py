"""What the input pipeline hands to the training step."""

from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Int, UInt8

from context_jax.config import ModelConfig


class Batch(NamedTuple):
    """Training grids: NumPy arrays on the host, JAX arrays once sharded. One example has no `b`."""

    grid: UInt8[Any, "*b height grid_width 3"]
    # The token positions of each label column that the model may not see.
    hidden: Bool[Any, "*b labels rows cols"]
    # Whether the erased and the mask loss apply to the demonstration and to the query row.
    scored: Bool[Any, "*b 2 2"]
    # Pixels of the mask column whose class is unknown.
    ignored: Bool[Any, "*b height width"]
    # The example's place in the run, which seeds its dropout.
    position: Int[Any, "*b"]


def batch_shapes(cfg: ModelConfig, examples: int) -> Batch:
    def shape(dtype: type, *extents: int) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct((examples, *extents), dtype)

    return Batch(
        grid=shape(np.uint8, 2 * cfg.size, cfg.columns * cfg.size, 3),
        hidden=shape(bool, cfg.columns - 1, *cfg.grid),
        scored=shape(bool, 2, 2),
        ignored=shape(bool, 2 * cfg.size, cfg.size),
        position=shape(np.int32),
    )
