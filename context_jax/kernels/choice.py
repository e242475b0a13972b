"""Which kernel attends. A fused one is first tried on this device, so that none strands a user."""

import concurrent.futures
import functools
import importlib
import logging
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from context_jax.kernels import card
from context_jax.kernels.common import Bias, target_platform
from context_jax.parallel import compilation

_log = logging.getLogger(__name__)

# The largest error that a right kernel makes, as a share of the largest value.
TOLERANCE = {"float32": 1e-5, "bfloat16": 3e-2}
_PLAIN = ("xla", "dense")  # Ordinary JAX, which runs anywhere.
_QUERIES = 128


class Problem(NamedTuple):
    """All that a kernel's code depends on."""

    dtype: str
    depth: int
    keys: tuple[int, ...]  # Their number; or with a bias, their rows and columns.


def load(name: str) -> Callable[..., Array]:
    """On demand, since Pallas is slow to import and a CPU never needs it."""
    return importlib.import_module(f"context_jax.kernels.{name}").attend


def choose(problem: Problem, wanted: str = "auto") -> str:
    if wanted in _PLAIN:
        return wanted
    names = [name for name in dict.fromkeys([wanted, *candidates(problem)]) if name != "auto"]
    if card.is_absent():
        return names[0]
    return _first_that_works(tuple(names), problem)


def candidates(problem: Problem) -> list[str]:
    """The best first."""
    is_narrow, has_bias = problem.dtype != "float32", len(problem.keys) == 2
    if target_platform() == "tpu":
        # Splash attention offers no control of precision, and float32 is chosen for exactness.
        return ["tpu", "xla"] if is_narrow else ["xla"]
    if card.capability() < 8:
        return ["xla"]
    width = problem.depth + has_bias * sum(problem.keys)
    # JAX cannot even lower a call to cuDNN without the card.
    if not is_narrow or card.is_absent() or width > (256 if card.capability() == 9 else 128):
        return ["gpu", "xla"]
    # The folded bias more than doubles cuDNN's products.
    return ["gpu", "cudnn", "xla"] if has_bias else ["cudnn", "gpu", "xla"]


def error(name: str, problem: Problem) -> float:
    """The kernel's worst, in its output or any gradient, against dense attention in float32."""
    rng = np.random.default_rng(0)
    shapes = [(2, n, 2, problem.depth) for n in (_QUERIES, math.prod(problem.keys)) for _ in "12"]
    shapes += [(2, _QUERIES, 2, n) for n in problem.keys if len(problem.keys) == 2]
    inputs = [rng.normal(size=shape).astype(jnp.dtype(problem.dtype)) for shape in shapes]

    def run(name: str, inputs: list[np.ndarray]) -> list[np.ndarray]:
        def attend(q: Array, k: Array, v: Array, *bias: Array) -> Array:
            return load(name)(q, k, v, Bias(*bias) if bias else None)

        @jax.jit
        def with_gradients(cotangent: Array, *inputs: Array) -> list[Array]:
            out, pullback = jax.vjp(attend, *inputs)
            return [out, *pullback(cotangent)]

        return [np.asarray(x, np.float32) for x in with_gradients(*inputs)]

    # On the host, since XLA's maximum may pass over a NaN.
    pairs = zip(run(name, inputs), run("dense", [x.astype("float32") for x in inputs]), strict=True)
    return float(np.max([abs(a - b).max() / abs(b).max() for a, b in pairs]))


@functools.cache
def _first_that_works(names: tuple[str, ...], problem: Problem) -> str:
    if names[0] in _PLAIN or not (fault := _fault(names[0], problem)):
        return names[0]
    other = _first_that_works(names[1:], problem)
    _log.warning("The %s attention kernel fails here, so %s runs: %s", names[0], other, fault)
    return other


def _fault(name: str, problem: Problem) -> str:
    """Only a pass is kept on disk. A failure may be a passing one, such as a full device."""
    device = jax.local_devices()[0]
    passed = compilation.Note(name, problem, device.device_kind, device.client.platform_version)
    if passed.read():
        return ""
    try:
        # Traces and meshes belong to their thread, so another can run while the model is traced.
        with concurrent.futures.ThreadPoolExecutor(1) as thread:
            found = thread.submit(error, name, problem).result()
    except Exception as failure:  # Each stage of each compiler has its own types.
        return f"{failure!s:.200}".strip().partition("\n")[0] or repr(failure)
    if not found <= TOLERANCE[problem.dtype]:
        return f"its results are off by {found:.1e} of their size."
    passed.write(b"passed")
    return ""
