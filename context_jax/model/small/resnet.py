"""ResNet-18 down to 1/16, frozen. It has seen ImageNet, and so knows much that is not text."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float, UInt8

from context_jax.kernels import products
from context_jax.model.small.resample import Map

WIDTHS = 64, 128, 256  # Of its features at 1/4, 1/8 and 1/16.
_MEAN, _DEVIATION = 255 * np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], np.float32)


class Layer(NamedTuple):
    """A convolution, with its batch norm folded in."""

    kernel: Float[ArrayLike, "side side inputs outputs"]
    bias: Float[ArrayLike, " outputs"]


Backbone = dict[str, Layer]  # Named as in timm. Empty for a network that has none.


def features(
    layers: Backbone, image: UInt8[Array, "b h w 3"], dtype: jnp.dtype
) -> list[Float[Array, "b _ _ _"]]:
    def conv(name: str, x: Map, stride: int = 1) -> Float[Array, "b _ _ _"]:
        kernel, bias = map(jnp.asarray, layers[name])
        return products.centred_conv(x, kernel, dtype, stride) + bias

    def block(name: str, x: Map) -> Float[Array, "b _ _ _"]:
        stride = 2 if f"{name}.downsample.0" in layers else 1
        change = conv(f"{name}.conv2", jax.nn.relu(conv(f"{name}.conv1", x, stride)))
        return jax.nn.relu(change + (conv(f"{name}.downsample.0", x, 2) if stride > 1 else x))

    # Fused with what is before or after it, this takes a CPU half as long again.
    kernel, bias = map(jnp.asarray, layers["conv1"])
    pixels = jax.lax.optimization_barrier((image - _MEAN) / _DEVIATION)
    first = jax.lax.optimization_barrier(products.centred_conv(pixels, kernel, dtype, 2))
    stages = [jax.nn.relu(_max_pool(first) + bias)]
    for stage in ("layer1", "layer2", "layer3"):
        stages.append(block(f"{stage}.1", block(f"{stage}.0", stages[-1])))
    return stages[1:]


def _max_pool(x: Map) -> Float[Array, "b y//2 x//2 c"]:
    """3 x 3 with a stride of 2. On a CPU, `reduce_window` takes several times as long."""
    for axis in (1, 2):
        part = functools.partial(jax.lax.slice_in_dim, axis=axis)
        even, odd = (part(x, first, None, 2) for first in (0, 1))
        before = jnp.concatenate([part(odd, 0, 1), part(odd, 0, -1)], axis)
        x = jnp.maximum(before, jnp.maximum(even, odd))
    return x
