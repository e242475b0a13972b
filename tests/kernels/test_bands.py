"""The banded decoder, against the whole image at once."""

import einops
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from support import assert_close

from context_jax.kernels import bands


@pytest.mark.parametrize("band", [1, 2**21])
@pytest.mark.parametrize("first_row", [0, 2])
def test_outputs_and_gradients(quick_compiling, monkeypatch, band, first_row):
    monkeypatch.setattr(bands, "_CPU_BAND", band)
    expand = nnx.Linear(14, 12, dtype=jnp.float32, bias_init=jax.random.normal, rngs=nnx.Rngs(0))
    tokens = jnp.asarray(np.random.default_rng(0).normal(size=(2, 1, 2, 20, 7)), jnp.float32)

    def heads(x):  # Reads the rows above and below.
        return jnp.sin(x[:, 0, :-2] + 2 * x[:, 1, 1:-1] + 3 * x[:, 0, 2:])

    def whole(expand, tokens):
        patches = expand(einops.rearrange(tokens, "taps b s n d -> b s n (taps d)"))
        image = einops.rearrange(patches, "b s (y x) (p q c) -> b s (y p) (x q) c", x=4, p=2, q=2)
        return heads(jnp.pad(image, [(0, 0), (0, 0), (1, 1), (0, 0), (0, 0)]))[:, 2 * first_row :]

    def banded(expand, tokens):
        above, rest = jnp.split(tokens, [4 * first_row], axis=3)
        return bands.map_pixels(
            heads, expand, rest, above[..., -4:, :] if first_row else None, 4, 2
        )

    def results(function):
        output, pullback = jax.vjp(function, expand, tokens)
        return jax.tree.leaves((output, pullback(output)))

    got, want = jax.jit(lambda: (results(banded), results(whole)))()
    for actual, wanted in zip(got, want, strict=True):
        assert_close(actual, wanted, 1e-5)
