"""The CPU's own forms of products and convolutions, against JAX's."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import assert_close

from context_jax.kernels import products, winograd


def plain_conv(x, kernel):
    layout = "NHWC", "HWIO", "NHWC"
    return jax.lax.conv_general_dilated(
        x, kernel, (1, 1), [(0, 0), (1, 1)], dimension_numbers=layout
    )


@pytest.mark.parametrize(
    "ours, plain, shapes, dtype, tolerance",
    [
        (products.conv3x3, plain_conv, [(2, 7, 6, 4), (3, 3, 4, 5)], jnp.float32, 1e-6),
        (products.conv3x3, plain_conv, [(2, 7, 6, 4), (3, 3, 4, 5)], jnp.bfloat16, 1e-6),
        (products.matmul, jnp.matmul, [(2, 3, 7, 4), (4, 5)], jnp.bfloat16, 1e-6),
        (products.matmul, jnp.matmul, [(3, 7, 256), (256, 512)], jnp.bfloat16, 1e-6),
        (products.matmul, jnp.matmul, [(3, 7, 256), (256, 512)], jnp.float32, 1e-6),
    ],
)
def test_outputs_and_gradients(ours, plain, shapes, dtype, tolerance):
    """The inputs are exact in `dtype`, so nothing may be lost."""
    rng = np.random.default_rng(0)
    inputs = [jnp.asarray(rng.normal(size=shape), dtype).astype(jnp.float32) for shape in shapes]
    got, pullback = jax.vjp(lambda *xs: ours(*xs, dtype), *inputs)
    want, plain_pullback = jax.vjp(plain, *inputs)
    cotangent = jnp.asarray(rng.normal(size=want.shape), dtype).astype(jnp.float32)
    expected = want, *plain_pullback(cotangent)
    for actual, wanted in zip((got, *pullback(cotangent)), expected, strict=True):
        assert_close(actual, wanted, tolerance)


@pytest.mark.parametrize("height, width", [(8, 12), (7, 1), (2, 13)])
def test_winograd_has_the_gradients_of_a_convolution(height, width):
    rng = np.random.default_rng(0)
    shapes = (2, height, width, 5), (3, 3, 5, 4), (2, height, width, 4)
    x, kernel, cotangent = (rng.normal(size=shape).astype(np.float32) for shape in shapes)

    def all_of(conv):
        y, pullback = jax.vjp(conv, x, kernel)
        return y, *pullback(cotangent)

    got = jax.jit(lambda: all_of(winograd.trainable))()
    want = all_of(
        lambda x, kernel: plain_conv(jnp.pad(x, [(0, 0), (1, 1), (0, 0), (0, 0)]), kernel)
    )
    for actual, wanted in zip(got, want, strict=True):
        assert abs(actual - wanted).max() < 1e-5 * abs(wanted).max()


@pytest.mark.parametrize("height, width", [(8, 12), (7, 1), (2, 13)])
def test_winograd_is_a_convolution(height, width):
    rng = np.random.default_rng(0)
    x, kernel = (
        rng.normal(size=s).astype(np.float32) for s in ((2, height, width, 5), (3, 3, 5, 4))
    )
    patches = np.lib.stride_tricks.sliding_window_view(
        np.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)]), (3, 3), axis=(1, 2)
    )
    want = np.einsum("bhwcij,ijco->bhwo", patches.astype(float), kernel)
    got = jax.jit(winograd.convolve)(x, winograd.transformed(kernel))
    assert abs(got - want).max() < 1e-5 * abs(want).max()
