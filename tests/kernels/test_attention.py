"""Every back end against a dense oracle, and its lowering for the hardware it is meant for."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import abstract_mesh, assert_close

from context_jax.kernels import choice, gpu
from context_jax.kernels.attention import attention, relative_bias
from context_jax.parallel import sharding

BACKENDS = {
    "xla": {"backend": "xla"},
    "xla-small-chunks": {"backend": "xla", "chunk": 1000},
    "dense": {"backend": "dense"},
    "gpu": {"backend": "gpu", "interpret": True},
    "cudnn": {"backend": "cudnn", "implementation": "xla"},  # The fold, without cuDNN itself.
    "tpu": {"backend": "tpu", "interpret": True},
}


def dense(q, k, v, row_table=None, col_table=None):
    logits = jnp.einsum("bnhd,bmhd->bhnm", q, k) / math.sqrt(q.shape[-1])
    if row_table is not None:
        rows, cols = (len(row_table) + 1) // 2, (len(col_table) + 1) // 2
        y, x = np.divmod(np.arange(rows * cols), cols)
        for table, place, extent in ((row_table, y, rows), (col_table, x, cols)):
            per_offset = jnp.einsum("bnhd,od->bhno", q, table)
            offset = place[:, None] - place[None, :] + extent - 1
            logits += per_offset[:, :, np.arange(len(place))[:, None], offset]
    return jnp.einsum("bhnm,bmhd->bnhd", jax.nn.softmax(logits), v)


def ours(q, k, v, *tables, backend=None, **options):
    """A named kernel runs unchecked, so that no other can pass in its place."""
    attend = backend and sharding.per_device(functools.partial(choice.load(backend), **options))
    return (attend or attention)(q, k, v, relative_bias(q, *tables) if tables else None)


def inputs(queries, keys, depth, grid=(), batch=2, heads=3):
    rng = np.random.default_rng(0)
    shapes = [(batch, tokens, heads, depth) for tokens in (queries, keys, keys)]
    tables = [0.3 * rng.normal(size=(2 * n - 1, depth)) for n in grid]
    return [jnp.asarray(x, jnp.float32) for x in [*(rng.normal(size=s) for s in shapes), *tables]]


def output_and_gradients(function, arguments):
    @jax.jit
    def run(*arguments):
        out, pullback = jax.vjp(function, *arguments)
        cotangent = jnp.cos(jnp.arange(out.size, dtype=jnp.float32)).reshape(out.shape)
        return out, *pullback(cotangent.astype(out.dtype))

    return run(*arguments)


def assert_matches_dense(options, arguments, dtype=jnp.float32, tolerance=1e-5):
    arguments = [x.astype(dtype) for x in arguments]
    want = output_and_gradients(dense, [x.astype(jnp.float32) for x in arguments])
    got = output_and_gradients(functools.partial(ours, **options), arguments)
    assert got[0].dtype == dtype
    for actual, expected in zip(got, want, strict=True):
        assert_close(actual, expected, tolerance)


def test_relative_bias_matches_its_definition():
    rows, cols, depth = 4, 3, 5
    q, _, _, by_row, by_col = map(np.asarray, inputs(12, 12, depth, (rows, cols), 1, 1))
    bias = relative_bias(jnp.asarray(q), jnp.asarray(by_row), jnp.asarray(by_col))
    for y, x, key_y, key_x in np.ndindex(rows, cols, rows, cols):
        n = y * cols + x
        want = q[0, n, 0] @ (by_row[y - key_y + rows - 1] + by_col[x - key_x + cols - 1])
        got = bias.by_row[0, n, 0, key_y] + bias.by_col[0, n, 0, key_x]
        assert got == pytest.approx(want, abs=1e-5)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    "grid, depth",
    # Whole tiles; padding everywhere; three strips; one row to a tile; less than a tile.
    [((8, 32), 16), ((14, 7), 24), ((5, 40), 8), ((3, 64), 16), ((3, 2), 4)],
)
def test_biased_attention_and_gradients(quick_compiling, backend, grid, depth):
    tokens = math.prod(grid)
    assert_matches_dense(BACKENDS[backend], inputs(tokens, tokens, depth, grid))


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("queries, keys, depth", [(98, 147, 12), (128, 384, 128)])
def test_cross_attention_and_gradients(quick_compiling, backend, queries, keys, depth):
    assert_matches_dense(BACKENDS[backend], inputs(queries, keys, depth))


@pytest.mark.parametrize("backend", ["xla", "gpu", "tpu"])
@pytest.mark.parametrize("dtype, tolerance", [(jnp.float32, 1e-5), (jnp.bfloat16, 3e-2)])
@pytest.mark.slow
def test_seggpt_grid(backend, dtype, tolerance):
    arguments = inputs(1568, 1568, 64, (56, 28), batch=1, heads=1)
    assert_matches_dense(BACKENDS[backend], arguments, dtype, tolerance)


@pytest.mark.parametrize("backend", ["xla", "gpu", "tpu"])
def test_large_logits_neither_overflow_nor_let_padding_in(quick_compiling, backend):
    q, k, v, *tables = inputs(98, 98, 16, (14, 7))
    arguments = -jnp.abs(q) * 8, jnp.abs(k) * 8, v, *tables  # Every logit is far below zero.
    assert_close(ours(*arguments, **BACKENDS[backend]), dense(*arguments), 1e-4)


@pytest.mark.parametrize("backend", ["xla", "gpu", "tpu"])
def test_sharded_over_eight_devices(quick_compiling, backend):
    with jax.set_mesh(sharding.make_mesh(fsdp=2)):
        assert_matches_dense(BACKENDS[backend], inputs(32, 32, 8, (8, 4), batch=8))


def gradient_of_sum(*arguments):
    return jax.grad(lambda args: ours(*args).astype(jnp.float32).sum())(arguments)


def shapes(grid, batch, dtype):
    qkv = jax.ShapeDtypeStruct((batch, math.prod(grid), 16, 64), dtype)
    return [qkv] * 3 + [jax.ShapeDtypeStruct((2 * n - 1, 64), jnp.float32) for n in grid]


def test_memory_grows_linearly_with_tokens():
    def scratch_bytes(grid):
        compiled = jax.jit(gradient_of_sum).lower(*shapes(grid, 1, jnp.float32)).compile()
        return compiled.memory_analysis().temp_size_in_bytes

    small, large = scratch_bytes((64, 32)), scratch_bytes((128, 64))
    assert large < 6 * small  # Four times the tokens; dense scores would take sixteen times.
    assert large < 16 * 8192**2 * 4 / 8


@pytest.mark.parametrize("grid", [(64, 32), (56, 28), (128, 64)])
@pytest.mark.parametrize(
    "device, platform, kernel",
    [
        ("NVIDIA A100", "cuda", "triton"),
        ("NVIDIA H100", "cuda", "triton"),
        ("TPU v4", "tpu", "tpu_custom_call"),
        ("TPU v5 lite", "tpu", "tpu_custom_call"),
        ("TPU v6 lite", "tpu", "tpu_custom_call"),
    ],
)
def test_the_fused_kernel_is_chosen_and_lowers(device, platform, kernel, grid):
    with jax.sharding.use_abstract_mesh(abstract_mesh(device, platform)):
        traced = jax.jit(gradient_of_sum).trace(*shapes(grid, 8, jnp.bfloat16))
        text = traced.lower(lowering_platforms=(platform,)).as_text()
    calls = [line for line in text.splitlines() if "stablehlo.custom_call" in line]
    assert sum(kernel in line.split("(")[0] for line in calls) == 3  # Forward, queries, keys.


@pytest.mark.parametrize("device, platform", [("NVIDIA A100", "cuda"), ("TPU v5 lite", "tpu")])
def test_the_xla_path_lowers_everywhere_without_dense_scores(device, platform):
    def gradient(*arguments):
        return jax.grad(lambda args: ours(*args, backend="xla").sum())(arguments)

    with jax.sharding.use_abstract_mesh(abstract_mesh(device, platform)):
        traced = jax.jit(gradient).trace(*shapes((64, 32), 8, jnp.float32))
        text = traced.lower(lowering_platforms=(platform,)).as_text()
    assert "tensor<4x2048x2048xf32>" in text
    assert "16x2048x2048" not in text


def test_a_card_with_little_shared_memory_gets_smaller_tiles_that_are_as_right(monkeypatch):
    tiles = []
    launch = gpu._launch
    monkeypatch.setattr(gpu, "_launch", lambda *x: tiles.append(x[1].tile) or launch(*x))
    assert_matches_dense(BACKENDS["gpu"], inputs(120, 120, 128, (3, 40), batch=1, heads=1))
    assert set(tiles) == {32}
