"""Machine code that is kept between processes."""

import os
import subprocess
import sys

import pytest

SCRIPT = """
import jax, numpy as np
from context_jax.parallel.compilation import compiled_once

traces = []

@compiled_once
def scaled(factor, x):
    traces.append(x)
    return {"y": factor * jax.numpy.tanh(x)}

x = np.arange(4, dtype=np.float32)
np.testing.assert_allclose(scaled(3, x)["y"], 3 * np.tanh(x), rtol=1e-6)
print(len(traces), jax.config.jax_compilation_cache_dir)
"""


@pytest.fixture
def run(tmp_path):
    def run(prelude="", **variables):
        environment = {k: x for k, x in os.environ.items() if k != "JAX_COMPILATION_CACHE_DIR"}
        environment |= {"JAX_NUM_CPU_DEVICES": "1", "XDG_CACHE_HOME": str(tmp_path)} | variables
        command = [sys.executable, "-c", prelude + SCRIPT]
        return subprocess.check_output(command, env=environment, text=True, cwd=tmp_path).strip()

    return run


def test_a_users_program_traces_once_for_each_setting_and_jaxs_own_cache_stays_off(run):
    assert run(JAX_DISABLE_MOST_OPTIMIZATIONS="1") == "1 None"
    assert run("import os; os.process_cpu_count = lambda: 999") == "1 None"
    assert [run(), run()] == ["1 None", "0 None"]


@pytest.mark.parametrize(
    "variables",
    [
        {"JAX_DISABLE_JIT": "1"},
        {"JAX_ENABLE_COMPILATION_CACHE": "false"},
        {"XDG_CACHE_HOME": "~a-user-without-a-home"},
    ],
)
def test_it_works_and_writes_nothing_where_it_may_not_keep_code(run, tmp_path, variables):
    assert run(**variables) == "1 None"
    assert not list(tmp_path.iterdir())
