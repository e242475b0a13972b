"""The commands that measure a device, at toy size."""

import json
import os
import subprocess
import sys

from support import QUICK_COMPILING, ROOT, TINY, needs, start_command
from toy_runs import finish, logged

DEMO = "--config=configs/demo.py"


def test_the_script_for_a_gpu_runs_on_a_cpu(tmp_path):
    needs("transformers", "benchmark")
    flags = DEMO, *TINY, "--config.data.workers=0"
    environment = (
        os.environ | QUICK_COMPILING | {"PYTHON": sys.executable, "JAX_NUM_CPU_DEVICES": "1"}
    )
    environment["BENCHMARK"] = "--seconds=0 --dtypes=float32 --tasks=inference"
    subprocess.run(["launch/measure.sh", tmp_path, *flags], cwd=ROOT, env=environment, check=True)
    speed = json.loads((tmp_path / "speed.json").read_text())
    assert speed["float32"]["kernels"]["blocks"][1] < 1e-5
    assert {case["code"] for case in speed["cases"]} == {"ours", "PyTorch, eager"}
    assert speed["loop"]["whole"] > 0 and speed["photos"] > 0
    assert len(logged(tmp_path / "run")) == 12
    assert len(list(tmp_path.glob("run/tensorboard/plugins/profile/*/*.xplane.pb"))) == 1
    assert "% waiting for data" in (tmp_path / "log.txt").read_text()


def test_the_loop_is_timed_on_two_hosts_with_a_stand_in(tmp_path):
    flags = "--parts=loop", "--stand-in=0.02", f"--output={tmp_path / 'speed.json'}"
    finish([start_command("benchmark", DEMO, *TINY, *flags)])
    assert min(json.loads((tmp_path / "speed.json").read_text())["loop"].values()) > 0.019
