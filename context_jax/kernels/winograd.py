"""3 x 3 convolutions by Winograd's F(4, 3) (Lavin and Gray, 2016): a quarter of the products.

XLA's own convolution is close to a CPU's peak, so only less arithmetic is faster. The barriers keep
XLA from working out each sum again for each one that it is part of.
"""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from context_jax.kernels import common

Tiles = Float[Array, "6 6 b rows cols _"]

LEAST_WIDTH = 32  # Channels. With fewer, moving the tiles costs more than their products.
_TILE = 4
# A polynomial is evaluated at 0, 1, -1, 2, -2 and infinity, and interpolated again.
_POINTS = np.array([0, 1, -1, 2, -2])
_OUTPUTS, _KERNELS, _VALUES = (
    np.vstack([np.vander(_POINTS, terms, increasing=True), np.eye(terms)[-1]])
    for terms in (4, 3, 6)
)
_SCALES = np.array([4, -6, -6, 24, 24, 1])[:, None]  # They make the inputs' factors whole numbers.
_INPUTS = (_SCALES * np.linalg.inv(_VALUES).T).round()
_TAPS = np.kron(_KERNELS / _SCALES, _KERNELS / _SCALES).astype(np.float32)


def transformed[Kernel: (np.ndarray, Array)](kernel: Kernel) -> Kernel:
    """From (3, 3, c, out) to (6, 6, c, out). For one picture, that costs more than it saves."""
    return (_TAPS @ kernel.reshape(9, -1)).reshape(6, 6, *kernel.shape[2:])


def convolve(
    x: Float[Array, "b h w c"], kernel: Float[Array, "6 6 c out"]
) -> Float[Array, "b h w out"]:
    """With zero padding."""
    return _interpolated(_evaluated(x), kernel)[:, : x.shape[1], : x.shape[2]]


@jax.custom_vjp
def trainable(
    x: Float[Array, "b h w c"], kernel: Float[Array, "3 3 c out"]
) -> Float[Array, "b h w out"]:
    """Winograd's when it is differentiated, where a batch repays the kernel's transform.

    It has no forward mode, and a mesh's axes must be automatic.
    """
    return common.convolve(x, kernel, ((1, 1), (1, 1)), x.dtype)


def _forward(x: Array, kernel: Array) -> tuple[Array, tuple[Tiles, Array]]:
    tiles = _evaluated(x)
    y = _interpolated(tiles, transformed(kernel))[:, : x.shape[1], : x.shape[2]]
    return y, (tiles, kernel)


def _backward(kept: tuple[Tiles, Array], dy: Array) -> tuple[Array, Array]:
    """Autodiff would add up the overlapping tiles, which is slower than a second convolution."""
    tiles, kernel = kept
    turned = jax.lax.optimization_barrier(kernel[::-1, ::-1].swapaxes(2, 3))
    spread = _tiled(dy, _OUTPUTS, reach=0)
    products = _flat(tiles).mT @ _flat(spread)
    taps = _TAPS.T @ products.reshape(36, -1)
    return convolve(dy, transformed(turned)), taps.reshape(kernel.shape)


trainable.defvjp(_forward, _backward)


def _evaluated(x: Float[Array, "b h w c"]) -> Tiles:
    return _tiled(x, _INPUTS, reach=1)


def _tiled(x: Float[Array, "b h w c"], matrix: np.ndarray, reach: int) -> Tiles:
    """`matrix` times each tile and `reach` pixels around it, down and across."""
    down, across = (-(-extent // _TILE) * _TILE for extent in x.shape[1:3])
    ends = (reach, reach + down - x.shape[1]), (reach, reach + across - x.shape[2])
    padded = jax.lax.optimization_barrier(jnp.pad(x, ((0, 0), *ends, (0, 0))))
    starts = range(_TILE + 2 * reach)
    rows = _mix(matrix, [padded[:, i : i + down - 3 : _TILE] for i in starts], axis=0)
    rows = jax.lax.optimization_barrier(rows)
    return _mix(matrix, [rows[..., i : i + across - 3 : _TILE, :] for i in starts], axis=1)


def _interpolated(tiles: Tiles, kernel: Float[Array, "6 6 c out"]) -> Float[Array, "b h w out"]:
    products = (_flat(tiles) @ jax.lax.collapse(kernel, 0, 2)).reshape(*tiles.shape[:-1], -1)
    rows = jax.lax.optimization_barrier(_mix(_OUTPUTS.T, jnp.unstack(products, axis=1), axis=4))
    batch, down, across = tiles.shape[2:5]
    whole = _mix(_OUTPUTS.T, jnp.unstack(rows), axis=2)
    return whole.reshape(batch, _TILE * down, _TILE * across, -1)


def _flat(tiles: Tiles) -> Float[Array, "36 n _"]:
    return tiles.reshape(36, -1, tiles.shape[-1])


def _mix(matrix: np.ndarray, parts: Sequence[Array], axis: int) -> Array:
    """As a product with `matrix`, which is sparse."""
    sums = [
        sum(factor * part for factor, part in zip(row, parts, strict=True) if factor)
        for row in matrix.tolist()
    ]
    return jnp.stack(sums, axis)
