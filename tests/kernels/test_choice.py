"""Which kernel and which type each device gets, and what happens when a kernel fails."""

import functools
import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import abstract_mesh, assert_close

from context_jax.kernels import card, choice, dense, gpu
from context_jax.kernels.attention import attention
from context_jax.kernels.choice import Problem

BLOCKS, LARGE, AGGREGATION = (
    Problem("bfloat16", *x) for x in ((64, (64, 32)), (64, (192, 96)), (128, (3072,)))
)


@pytest.mark.parametrize(
    "capability, problem, kernels, dtype",
    [
        ("7.0", BLOCKS, "xla", "float32"),
        ("7.5", AGGREGATION, "xla", "float32"),
        ("8.0", BLOCKS, "gpu xla", "bfloat16"),
        ("8.6", AGGREGATION, "cudnn gpu xla", "bfloat16"),
        ("9.0", BLOCKS, "gpu cudnn xla", "bfloat16"),
        ("9.0", LARGE, "gpu xla", "bfloat16"),
        ("9.0", AGGREGATION._replace(dtype="float32"), "gpu xla", "bfloat16"),
        ("12.0", BLOCKS, "gpu xla", "bfloat16"),
        ("gfx942", BLOCKS, "xla", "bfloat16"),
    ],
)
def test_what_each_card_gets(monkeypatch, capability, problem, kernels, dtype):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    device = types.SimpleNamespace(compute_capability=capability)
    monkeypatch.setattr(jax, "local_devices", lambda: [device])
    assert (choice.candidates(problem), card.default_dtype()) == (kernels.split(), dtype)


def test_float32_on_tpu_keeps_its_precision():
    with jax.sharding.use_abstract_mesh(abstract_mesh("TPU v4", "tpu")):
        assert choice.choose(BLOCKS) == "tpu"
        assert choice.choose(BLOCKS._replace(dtype="float32")) == "xla"


def wrong_gradient(q, k, v, bias):
    return dense.attend(q, k, (v + jax.lax.stop_gradient(v)) / 2, bias)


@pytest.fixture
def attend(tmp_path, monkeypatch, caplog):
    """Attends as a new process would, from inside a trace, and checks the result."""
    monkeypatch.setattr(choice._log, "handlers", [caplog.handler])
    monkeypatch.setattr(choice._log, "propagate", False)
    monkeypatch.setattr(choice.compilation, "location", lambda _: tmp_path)
    q, k, v = jnp.asarray(np.random.default_rng(0).normal(size=(3, 1, 16, 1, 8)), jnp.float32)

    def run(backend="gpu"):
        choice._first_that_works.cache_clear()
        twice = jax.jit(lambda q: [attention(q, k, v, backend=backend) for _ in range(2)])
        assert_close(twice(q)[1], jax.nn.dot_product_attention(q, k, v), 1e-5)

    yield run
    choice._first_that_works.cache_clear()


@pytest.mark.parametrize(
    "backend, kernel, reason",
    [
        ("gpu", None, "interpret mode"),
        ("cudnn", None, "cuDNN"),
        ("gpu", wrong_gradient, "off by 5.0e-01"),
        ("gpu", lambda q, *_: q * jnp.nan, "off by nan"),
    ],
)
def test_a_kernel_that_fails_gives_way_in_one_line(
    attend, monkeypatch, caplog, tmp_path, backend, kernel, reason
):
    if kernel:
        monkeypatch.setattr(gpu, "attend", kernel)
    attend(backend)
    (line,) = caplog.messages
    assert line.startswith(f"The {backend} attention kernel fails here, so xla runs: ")
    assert reason in line and "\n" not in line
    assert not list(tmp_path.iterdir())


def test_a_kernel_that_passes_runs_and_is_not_checked_again(attend, monkeypatch, caplog):
    queries = []

    def kernel(q, *rest, real=functools.partial(gpu.attend, interpret=True)):  # noqa: B008
        queries.append(q.shape[1])
        return real(q, *rest)

    monkeypatch.setattr(gpu, "attend", kernel)
    attend()
    attend()
    assert queries == [128, 16, 16, 16, 16] and not caplog.messages
