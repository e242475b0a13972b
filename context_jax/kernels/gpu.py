"""Fused attention on Ampere and later GPUs: flash attention in Pallas Triton, bias added per tile.

The key grid is cut into vertical strips, and a tile of keys is a few rows of one strip. A
query's column bias is then the same for every tile of a strip, and its row bias is one number for
each row of the tile, so the bias costs no matrix product. Padding is hidden by a very low bias.
"""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import einops
import jax
import jax.numpy as jnp
from jax.ad_checkpoint import checkpoint_name
from jax.experimental import pallas as pl
from jax.experimental.pallas import triton
from jaxtyping import Array, Float

from context_jax.kernels import card
from context_jax.kernels.common import SAVED, Bias, pad_to_multiple, precision_for

_HIDDEN = -1e30  # Finite, so that differences of hidden logits are not NaN.
_LOG2_E = math.log2(math.e)  # Logits are kept in base 2, the GPU's native exponential.

Ref = Any  # A Pallas reference to one head's part of an array.
Tile = Float[Array, "tile tile"]


class _TiledBias(NamedTuple):
    by_row: Float[Array, "b heads rows n"]
    by_col: Float[Array, "b heads strips n tile"]  # Repeated for each row of a tile.


@dataclasses.dataclass(frozen=True)
class _Layout:
    scale: float
    tile: int  # Queries, and keys, in a tile of scores.
    keys: int  # Without padding.
    strips: int
    tiles_per_strip: int
    rows_per_tile: int
    interpret: bool


def attend(
    q: Float[Array, "b n heads d"],
    k: Float[Array, "b m heads d"],
    v: Float[Array, "b m heads d"],
    bias: Bias | None,
    interpret: bool = False,
) -> Float[Array, "b n heads d"]:
    (_, queries, _, depth), keys = q.shape, k.shape[1]
    rows, cols = (bias.by_row.shape[-1], bias.by_col.shape[-1]) if bias else (keys, 1)
    # With tiles of 64, the backward pass of wide float32 heads takes 160 KB of shared memory.
    is_wide = depth * q.dtype.itemsize > 256
    tile = 32 if is_wide and not card.has_large_shared_memory() else 64
    # The widest strip among those that need the least padding.
    strip = min((tile, 32, 16), key=lambda width: -cols % width) if bias else 1
    tile_rows = tile // strip
    layout = _Layout(
        depth**-0.5,
        tile,
        keys,
        pl.cdiv(cols, strip),
        pl.cdiv(rows, tile_rows),
        tile_rows,
        interpret,
    )

    def in_strips(x: Float[Array, "b m heads d"]) -> Float[Array, "b padded_m heads d"]:
        x = einops.rearrange(x, "b (y x) h d -> b y x h d", x=cols)
        x = pad_to_multiple(pad_to_multiple(x, tile_rows, axis=1), strip, axis=2)
        return einops.rearrange(x, "b y (strips x) h d -> b (strips y x) h d", x=strip)

    q, bias = jax.tree.map(lambda x: pad_to_multiple(x, tile, axis=1), (q, bias))
    tiled_bias = None
    if bias is not None:
        by_row = pad_to_multiple(bias.by_row, tile_rows, axis=3, value=_HIDDEN)
        by_col = pad_to_multiple(bias.by_col, strip, axis=3, value=_HIDDEN)
        tiled_bias = _TiledBias(
            einops.rearrange(by_row, "b n h y -> b h y n"),
            einops.repeat(by_col, "b n h (strips x) -> b h strips n (y x)", x=strip, y=tile_rows),
        )
    # Triton's arrays have power-of-two sizes, and its matrix products at least 16 a side.
    channels = max(pl.next_power_of_2(depth), 16)
    q, k, v = (pad_to_multiple(x, channels, axis=3) for x in (q, in_strips(k), in_strips(v)))
    return _flash(layout, q, k, v, tiled_bias)[:, :queries, :, :depth]


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _flash(layout: _Layout, q: Array, k: Array, v: Array, bias: _TiledBias | None) -> Array:
    return _forward(layout, q, k, v, bias)[0]


def _forward(
    layout: _Layout, q: Array, k: Array, v: Array, bias: _TiledBias | None
) -> tuple[Array, tuple]:
    batch, queries, heads, _ = q.shape
    log_sum = jax.ShapeDtypeStruct((batch, heads, queries), jnp.float32)

    @jax.jit  # Rematerialisation drops an unused jitted call, but never a bare kernel.
    def run(q: Array, k: Array, v: Array, bias: _TiledBias | None) -> tuple[Array, ...]:
        return _launch(_forward_kernel, layout, queries, ((q, k, v), (bias,)), ((q,), (log_sum,)))

    out, log_sum = checkpoint_name(run(q, k, v, bias), SAVED)
    return out, (q, k, v, bias, out, log_sum)


def _backward(layout: _Layout, saved: tuple, d_out: Array) -> tuple:
    q, k, v, bias, out, log_sum = saved
    delta = (out.astype(jnp.float32) * d_out).sum(-1).swapaxes(1, 2)
    inputs = (q, k, v, d_out), (bias, log_sum, delta)
    # Two kernels, one for each side of the scores, need no atomics and so are deterministic.
    dk, dv = _launch(_key_gradient_kernel, layout, k.shape[1], inputs, ((k, v), ()))
    if bias is None:
        (dq,) = _launch(_query_gradient_kernel, layout, q.shape[1], inputs, ((q,), ()))
        return dq, dk, dv, None
    batch, heads, rows, queries = bias.by_row.shape
    per_strip = jax.ShapeDtypeStruct((batch, heads, layout.strips, rows, queries), jnp.float32)
    outputs = (q,), (per_strip, bias.by_col)
    dq, d_row, d_col = _launch(_query_gradient_kernel, layout, queries, inputs, outputs)
    return dq, dk, dv, _TiledBias(d_row.sum(2).astype(bias.by_row.dtype), d_col)


_flash.defvjp(_forward, _backward)


def _launch(
    kernel: Callable[..., None],
    layout: _Layout,
    tokens: int,
    inputs: tuple[tuple, tuple],
    outputs: tuple[tuple, tuple],
) -> tuple[Array, ...]:
    """Runs `kernel` for each tile of `tokens` in each head, showing it all of that head's data.

    `inputs` and `outputs` each list the arrays shaped (b, tokens, heads, d), then those shaped
    (b, heads, ...).
    """

    def tokens_first(x: Array) -> pl.BlockSpec:
        return pl.BlockSpec((None, x.shape[1], None, x.shape[3]), lambda _, h, b: (b, 0, h, 0))

    def heads_first(x: Array) -> pl.BlockSpec:
        return pl.BlockSpec((None, None, *x.shape[2:]), lambda _, h, b: (b, h, *[0] * (x.ndim - 2)))

    def specs(arrays: tuple[tuple, tuple]) -> tuple:
        return (*jax.tree.map(tokens_first, arrays[0]), *jax.tree.map(heads_first, arrays[1]))

    q = inputs[0][0]
    return pl.pallas_call(
        functools.partial(kernel, layout),
        grid=(tokens // layout.tile, q.shape[2], q.shape[0]),
        in_specs=specs(inputs),
        out_specs=specs(outputs),
        out_shape=tuple(jax.ShapeDtypeStruct(x.shape, x.dtype) for x in sum(outputs, ())),
        compiler_params=triton.CompilerParams(
            num_warps=4, num_stages=1 if q.dtype == jnp.float32 else 2
        ),
        interpret=layout.interpret,
        name=f"attention{kernel.__name__}",
    )(*sum(inputs, ()))


def _span(layout: _Layout, tile: Array | int) -> Any:
    return pl.ds(tile * layout.tile, layout.tile)


def _dot(a: Array, b: Array) -> Array:
    a = a.astype(b.dtype)
    return jnp.dot(a, b, precision=precision_for(b.dtype), preferred_element_type=jnp.float32)


def _row_in_tile(layout: _Layout) -> Array:
    """The row that each key of a tile belongs to, shaped (1, tile)."""
    keys = jax.lax.broadcasted_iota(jnp.int32, (1, layout.tile), 1)
    return jax.lax.div(keys, layout.tile // layout.rows_per_tile)


def _logits(
    layout: _Layout, q: Array, k: Array, bias_ref: Ref, queries: Any, strip: Any, tile: Any
) -> Tile:
    """Base-2 logits of the span `queries` for the keys of one tile of a strip."""
    logits = _dot(q, k.T) * (layout.scale * _LOG2_E)
    if bias_ref is None:
        if layout.keys % layout.tile:
            logits = jnp.where(
                tile * layout.tile + _row_in_tile(layout) < layout.keys, logits, _HIDDEN
            )
        return logits
    first = tile * layout.rows_per_tile
    by_row = bias_ref.by_row[first, queries].astype(jnp.float32)[:, None]
    for row in range(1, layout.rows_per_tile):
        this_row = bias_ref.by_row[first + row, queries].astype(jnp.float32)[:, None]
        by_row = jnp.where(_row_in_tile(layout) == row, this_row, by_row)
    return logits + (by_row + bias_ref.by_col[strip, queries, :].astype(jnp.float32)) * _LOG2_E


def _forward_kernel(
    layout: _Layout, q_ref: Ref, k_ref: Ref, v_ref: Ref, bias_ref: Ref, out_ref: Ref, log_ref: Ref
) -> None:
    queries = _span(layout, pl.program_id(0))
    q = q_ref[queries, :]

    def add_tile(strip: Array, tile: Array, carry: tuple) -> tuple:
        out, peak, total = carry
        keys = _span(layout, strip * layout.tiles_per_strip + tile)
        logits = _logits(layout, q, k_ref[keys, :], bias_ref, queries, strip, tile)
        new_peak = jnp.maximum(peak, logits.max(axis=1))
        weights, shrink = jnp.exp2(logits - new_peak[:, None]), jnp.exp2(peak - new_peak)
        out = out * shrink[:, None] + _dot(weights, v_ref[keys, :])
        return out, new_peak, total * shrink + weights.sum(axis=1)

    def add_strip(strip: Array, carry: tuple) -> tuple:
        add = functools.partial(add_tile, strip)
        return jax.lax.fori_loop(0, layout.tiles_per_strip, add, carry)

    zeros = jnp.zeros(layout.tile, jnp.float32)
    start = jnp.zeros(q.shape, jnp.float32), zeros + _HIDDEN, zeros
    out, peak, total = jax.lax.fori_loop(0, layout.strips, add_strip, start)
    out_ref[queries, :] = (out / total[:, None]).astype(out_ref.dtype)
    log_ref[queries] = peak + jnp.log2(total)


def _softmax_backward(
    logits: Tile, v: Array, d_out: Array, log_sum: Array, delta: Array
) -> tuple[Tile, Tile]:
    """The attention weights of a tile, and the gradient of its natural logits."""
    weights = jnp.exp2(logits - log_sum[:, None])
    return weights, weights * (_dot(d_out, v.T) - delta[:, None])


def _query_gradient_kernel(layout: _Layout, *refs: Ref) -> None:
    q_ref, k_ref, v_ref, d_out_ref, bias_ref, log_ref, delta_ref, dq_ref, *d_bias_refs = refs
    queries = _span(layout, pl.program_id(0))
    q, d_out = q_ref[queries, :], d_out_ref[queries, :]
    log_sum, delta = log_ref[queries], delta_ref[queries]

    def add_tile(strip: Array, tile: Array, carry: tuple) -> tuple:
        dq, d_col = carry
        keys = _span(layout, strip * layout.tiles_per_strip + tile)
        k = k_ref[keys, :]
        logits = _logits(layout, q, k, bias_ref, queries, strip, tile)
        _, d_logits = _softmax_backward(logits, v_ref[keys, :], d_out, log_sum, delta)
        if d_bias_refs:
            d_col += d_logits
            for row in range(layout.rows_per_tile):
                d_row = jnp.where(_row_in_tile(layout) == row, d_logits, 0).sum(axis=1)
                d_bias_refs[0][strip, tile * layout.rows_per_tile + row, queries] = d_row
        return dq + _dot(d_logits, k), d_col

    def add_strip(strip: Array, dq: Array) -> Array:
        add, d_col = (
            functools.partial(add_tile, strip),
            jnp.zeros((layout.tile, layout.tile), jnp.float32),
        )
        dq, d_col = jax.lax.fori_loop(0, layout.tiles_per_strip, add, (dq, d_col))
        if d_bias_refs:
            d_bias_refs[1][strip, queries, :] = d_col.astype(d_bias_refs[1].dtype)
        return dq

    dq = jax.lax.fori_loop(0, layout.strips, add_strip, jnp.zeros(q.shape, jnp.float32))
    dq_ref[queries, :] = (dq * layout.scale).astype(dq_ref.dtype)


def _key_gradient_kernel(layout: _Layout, *refs: Ref) -> None:
    q_ref, k_ref, v_ref, d_out_ref, bias_ref, log_ref, delta_ref, dk_ref, dv_ref = refs
    keys = _span(layout, pl.program_id(0))
    strip = jax.lax.div(pl.program_id(0), layout.tiles_per_strip)
    tile = jax.lax.rem(pl.program_id(0), layout.tiles_per_strip)
    k, v = k_ref[keys, :], v_ref[keys, :]

    def add_queries(index: Array, carry: tuple) -> tuple:
        dk, dv = carry
        queries = _span(layout, index)
        q, d_out = q_ref[queries, :], d_out_ref[queries, :]
        logits = _logits(layout, q, k, bias_ref, queries, strip, tile)
        gradients = _softmax_backward(logits, v, d_out, log_ref[queries], delta_ref[queries])
        weights, d_logits = (x.astype(q.dtype).T for x in gradients)
        return dk + _dot(d_logits, q), dv + _dot(weights, d_out)

    zeros = jnp.zeros(k.shape, jnp.float32)
    dk, dv = jax.lax.fori_loop(0, q_ref.shape[0] // layout.tile, add_queries, (zeros, zeros))
    dk_ref[keys, :] = (dk * layout.scale).astype(dk_ref.dtype)
    dv_ref[keys, :] = dv.astype(dv_ref.dtype)
