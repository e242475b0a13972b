"""A convolutional encoder, and a decoder with skips. Each part of the network has one."""

from collections.abc import Sequence

import einops
import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Shaped

from context_jax.kernels import products
from context_jax.model.small.resample import Map


class Conv(nnx.Module):
    """1 x 1, or 3 x 3 with zero padding. The kernel is kept as a matrix, which Muon needs."""

    def __init__(
        self, inputs: int, outputs: int, side: int, dtype: str, gain: float = 1.0, *, rngs: nnx.Rngs
    ) -> None:
        self.side, self.dtype = side, jnp.dtype(dtype)
        start = nnx.initializers.variance_scaling(gain**2, "fan_in", "normal")
        self.kernel = nnx.Param(start(rngs.params(), (side * side * inputs, outputs)))
        self.bias = nnx.Param(jnp.zeros(outputs))

    def __call__(self, x: Float[Array, "*b c"]) -> Float[Array, "*b out"]:
        if self.side == 1:
            y = products.matmul(x, self.kernel[...], self.dtype)
        else:
            kernel = self.kernel[...]
            if kernel.ndim == 2:  # Or else `for_cpu` has transformed it.
                kernel = kernel.reshape(3, 3, x.shape[-1], -1)
            y = products.centred_conv(x, kernel, self.dtype)
        return y + self.bias[...].astype(y.dtype)


class Block(nnx.Module):
    def __init__(self, width: int, last_side: int, dtype: str, *, rngs: nnx.Rngs) -> None:
        self.first = Conv(width, width, 3, dtype, 2**0.5, rngs=rngs)
        self.last = Conv(width, width, last_side, dtype, 0.2, rngs=rngs)

    def __call__(self, x: Map) -> Map:
        return x + self.last(jax.nn.relu(self.first(unit_rms(x))))


class Level(nnx.Module):
    """One resolution below the first: the way down to it, and the way back up."""

    def __init__(self, finer: int, width: int, depth: int, dtype: str, *, rngs: nnx.Rngs) -> None:
        self.down = Conv(4 * finer, width, 1, dtype, rngs=rngs)
        self.encode = nnx.Sequential(*(Block(width, 3, dtype, rngs=rngs) for _ in range(depth)))
        self.decode = Block(width, 1, dtype, rngs=rngs)
        self.up = Conv(width, 4 * finer, 1, dtype, 0.5, rngs=rngs)


class UNet(nnx.Module):
    """Each level is half the size of the last. Decoded, each has seen all the coarser ones."""

    def __init__(
        self,
        inputs: int,
        widths: Sequence[int],
        depths: Sequence[int],
        dtype: str,
        *,
        rngs: nnx.Rngs,
    ) -> None:
        self.stem = Conv(inputs, widths[0], 3, dtype, 2.0, rngs=rngs)
        self.refine = nnx.Sequential(
            *(Block(widths[0], 1, dtype, rngs=rngs) for _ in range(depths[0]))
        )
        self.levels = nnx.List(
            Level(*sizes, dtype, rngs=rngs)
            for sizes in zip(widths, widths[1:], depths[1:], strict=False)
        )

    def __call__(
        self, patches: Map, added: Sequence[Float[Array, "b _ _ _"]] = ()
    ) -> list[Float[Array, "b _ _ _"]]:
        """`added` joins the encoder from its second level on."""
        skips = [jax.nn.relu(self.stem(patches))]
        for i, level in enumerate(self.levels):
            skips.append(level.encode(sum(added[i : i + 1], level.down(fold(skips[-1])))))
        x, decoded = skips.pop(), []
        for level in reversed(self.levels):
            decoded.append(level.decode(x))
            x = skips.pop() + unfold(level.up(decoded[-1]))
        return [jax.nn.relu(self.refine(x)), *decoded[::-1]]


def unit_rms(x: Float[Array, "*b c"]) -> Float[Array, "*b c"]:
    """Each position on its own, so that no result depends on the tile around it or on a batch."""
    wide = x.astype(jnp.float32)
    return (wide * jax.lax.rsqrt(jnp.mean(wide**2, axis=-1, keepdims=True) + 1e-3)).astype(x.dtype)


def fold(x: Shaped[Array, "b y x c"], side: int = 2) -> Shaped[Array, "b _ _ _"]:
    """Each square of pixels becomes one, with all their channels."""
    return einops.rearrange(x, "b (y p) (x q) c -> b y x (p q c)", p=side, q=side)


def unfold(x: Shaped[Array, "b y x c"], side: int = 2) -> Shaped[Array, "b _ _ _"]:
    return einops.rearrange(x, "b y x (p q c) -> b (y p) (x q) c", p=side, q=side)
