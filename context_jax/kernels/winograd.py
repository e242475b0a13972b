"""3 x 3 convolutions by Winograd's F(4, 3) (Lavin and Gray, 2016): a quarter of the products.

XLA's own convolution is close to a CPU's peak, so only less arithmetic is faster.
"""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

_TILE = 4
# A polynomial is evaluated at 0, 1, -1, 2, -2 and infinity, and interpolated again.
_POINTS = np.array([0, 1, -1, 2, -2])
_OUTPUTS, _KERNELS, _VALUES = (
    np.vstack([np.vander(_POINTS, terms, increasing=True), np.eye(terms)[-1]])
    for terms in (4, 3, 6)
)
_SCALES = np.array([4, -6, -6, 24, 24, 1])[:, None]  # They make the inputs' factors whole numbers.
_INPUTS = (_SCALES * np.linalg.inv(_VALUES).T).round()


def transformed(kernel: Float[np.ndarray, "3 3 c out"]) -> Float[np.ndarray, "6 6 c out"]:
    """This costs more than a convolution saves, so it is for kernels that stay the same."""
    factors = (_KERNELS / _SCALES).astype(np.float32)
    return (np.kron(factors, factors) @ kernel.reshape(9, -1)).reshape(6, 6, *kernel.shape[2:])


def convolve(
    x: Float[Array, "b h w c"], kernel: Float[Array, "6 6 c out"]
) -> Float[Array, "b h w out"]:
    """With zero padding."""
    batch, height, width, channels = x.shape
    down, across = (-(-extent // _TILE) * _TILE for extent in (height, width))
    padding = (0, 0), (1, 1 + down - height), (1, 1 + across - width), (0, 0)
    # Without the barriers, XLA would work out each sum again for each one that it is part of.
    padded = jax.lax.optimization_barrier(jnp.pad(x, padding))
    rows = _mix(_INPUTS, [padded[:, i : i + down - 3 : _TILE] for i in range(6)], axis=0)
    rows = jax.lax.optimization_barrier(rows)
    tiles = _mix(_INPUTS, [rows[..., i : i + across - 3 : _TILE, :] for i in range(6)], axis=1)

    products = tiles.reshape(36, -1, channels) @ kernel.reshape(36, channels, -1)
    products = products.reshape(*tiles.shape[:-1], -1)

    rows = jax.lax.optimization_barrier(_mix(_OUTPUTS.T, jnp.unstack(products, axis=1), axis=4))
    whole = _mix(_OUTPUTS.T, jnp.unstack(rows), axis=2).reshape(batch, down, across, -1)
    return whole[:, :height, :width]


def _mix(matrix: np.ndarray, parts: Sequence[Array], axis: int) -> Array:
    """As a product with `matrix`, which is sparse."""
    sums = [
        sum(factor * part for factor, part in zip(row, parts, strict=True) if factor)
        for row in matrix.tolist()
    ]
    return jnp.stack(sums, axis)
