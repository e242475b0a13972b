"""Weights in the form in which a CPU runs them fastest, in float32."""

from typing import Any

import jax
import numpy as np

from context_jax.kernels import winograd

_BLOCK_LAYERS = "first", "last"  # Those of a U-Net, whose kernels are kept as matrices.


def for_cpu[Tree](weights: Tree) -> Tree:
    """Of a U-Net or the backbone. Each 3 x 3 layer that keeps its width has a stride of 1."""

    def transformed(path: tuple, array: Any) -> Any:
        width = array.shape[-1]
        is_in_block = len(path) > 1 and getattr(path[-2], "key", "") in _BLOCK_LAYERS
        shape = (9 * width, width) if is_in_block else (3, 3, width, width)
        if array.shape != shape or width < winograd.LEAST_WIDTH:
            return array
        return winograd.transformed(np.asarray(array).reshape(3, 3, width, width))

    return jax.tree.map_with_path(transformed, weights)
