"""PyTorch's interpolation, which the published position tables rely on, as constant matrices.

It has half-pixel centres, clamped indices and no antialiasing; `jax.image.resize` differs.
"""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float


def resize_linear(table: Float[Array, "*stack old d"], rows: int) -> Float[Array, "*stack new d"]:
    if table.shape[-2] == rows:
        return table
    matrix = _matrix(table.shape[-2], rows, _triangle)
    return jnp.einsum("no,...od->...nd", matrix, table, precision="highest")


def resize_bicubic(
    table: Float[Array, "old_rows old_cols d"], rows: int, cols: int
) -> Float[Array, "rows cols d"]:
    by_row, by_col = _matrix(table.shape[0], rows, _cubic), _matrix(table.shape[1], cols, _cubic)
    return jnp.einsum("yi,xj,ijd->yxd", by_row, by_col, table, precision="highest")


def _matrix(
    old: int, new: int, kernel: Callable[[np.ndarray], np.ndarray]
) -> Float[np.ndarray, "new old"]:
    centres = (np.arange(new)[:, None] + 0.5) * old / new - 0.5
    taps = np.floor(centres).astype(int) + np.arange(-1, 3)
    matrix = np.zeros((new, old), np.float32)
    np.add.at(matrix, (np.arange(new)[:, None], taps.clip(0, old - 1)), kernel(abs(taps - centres)))
    return matrix


def _triangle(distance: Float[np.ndarray, "new 4"]) -> Float[np.ndarray, "new 4"]:
    return np.maximum(1 - distance, 0)


def _cubic(distance: Float[np.ndarray, "new 4"], a: float = -0.75) -> Float[np.ndarray, "new 4"]:
    near = ((a + 2) * distance - (a + 3)) * distance**2 + 1
    far = a * (((distance - 5) * distance + 8) * distance - 4)
    return np.where(distance <= 1, near, far)
