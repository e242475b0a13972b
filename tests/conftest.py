"""Keeps the tests, and the commands they start, on the CPU and off the network."""

import gc
import os
import tempfile

import hypothesis
import jaxtyping
import numpy as np
import pytest

os.environ.update(
    JAX_PLATFORMS="cpu",
    JAX_NUM_CPU_DEVICES="8",
    TPU_SKIP_MDS_QUERY="1",
    NO_GCE_CHECK="true",
    HF_HUB_OFFLINE="1",
    HF_HUB_DISABLE_TELEMETRY="1",
    HF_HUB_ETAG_TIMEOUT="10",  # Its default. A machine's own may be more than `select` takes.
    # Most of the tests' time is the compiler's, and its older emitters take a third as long.
    XLA_FLAGS="--xla_backend_extra_options=xla_cpu_disable_new_fusion_emitters=true",
)
# One cache for all the processes of this session, so that each program compiles once.
_cache = tempfile.TemporaryDirectory()
if "PYTEST_XDIST_WORKER" not in os.environ:
    os.environ["JAX_COMPILATION_CACHE_DIR"] = _cache.name

# Tracing makes millions of objects, and by default Python looks for cycles after every 700.
gc.set_threshold(50_000)

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")

# The shapes in these modules' annotations are checked on every call that the tests make.
jaxtyping.install_import_hook(
    ["context_jax.model", "context_jax.kernels.attention", "context_jax.training.loss"],
    "beartype.beartype",
)


def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.parent.name == "e2e":
            item.add_marker(pytest.mark.slow)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """A skip gives its remedy. CI has everything, so there a skip would hide a test."""
    report = yield
    if report.skipped and not hasattr(report, "wasxfail") and "CI" in os.environ:
        report.outcome, report.longrepr = "failed", f"No test may skip in CI. {report.longrepr[2]}"
    return report


@pytest.fixture
def quick_compiling():
    """For tests of our own logic, whose time is nearly all the compiler's."""
    import jax

    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)


@pytest.fixture
def one_device(monkeypatch):
    """As on a laptop. Eight simulated devices would each work on a padded copy of a picture."""
    import jax

    first = jax.local_devices()[:1]
    monkeypatch.setattr(jax, "local_devices", lambda: first)


@pytest.fixture
def ideal_model(monkeypatch):
    """Swaps the network for a rule: what is light in the query is text, and is erased to grey 60.

    Everything around the network stays real. Gives the list of the batches of grids that it saw.
    """
    from context_jax.inference import channels, runner

    seen = []

    def predict(cfg, params, grids, hidden):
        seen.append(grids := np.asarray(grids))
        size = grids.shape[2] // 2
        query = grids[:, 0, size:, :size].astype(np.float32)
        level = ((query.min(axis=-1, keepdims=True) - 165) * 4 + 127.5).clip(0, 255)
        outputs = {"erased": np.full_like(query, 60), "mask": level}
        return {label: outputs[label] for label in cfg.outputs}

    monkeypatch.setattr(runner, "predict_panels", predict)
    monkeypatch.setattr(channels, "_BEHIND_CUT_OUT", "grey")  # This rule takes white for text.
    return seen


@pytest.fixture(scope="session")
def prepared(tmp_path_factory):
    """The root of all the paper's data sets, prepared from miniatures of their downloads."""
    import miniatures

    return miniatures.prepare_all(tmp_path_factory.mktemp("sets"))
