"""Runs the code on standard input on a Ray that stays on loopback. One worker dies in a batch."""

import os
import signal
import sys
import tempfile
from pathlib import Path

os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")
os.environ.update(RAY_worker_niceness="0")  # Or other tests would starve its workers.

import ray
from ray._private.node import Node

import context_jax

CHECKPOINT, WORKERS = sys.argv[1], Path("workers").absolute()


class Mortal(context_jax.TableEraser):
    def __init__(self, column):
        super().__init__(column, checkpoint=CHECKPOINT, batch_size=1)
        self.batches = 0

    def __call__(self, table):
        result = super().__call__(table)
        (WORKERS / str(os.getpid())).write_text(os.environ["CUDA_VISIBLE_DEVICES"])
        self.batches += 1
        if self.batches == 2 and not (mark := WORKERS.with_name("killed")).exists():
            mark.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return result


# Even without a dashboard or statistics, this process would ask each cloud's metadata address.
assert Node.start_api_server
Node.start_api_server = lambda *_, **__: None
WORKERS.mkdir()
context_jax.TableEraser = Mortal
with tempfile.TemporaryDirectory() as scratch:
    # The GPUs are only numbers. Stating the TPUs keeps Ray from asking Google's about them.
    devices = {"num_cpus": 4, "num_gpus": 2, "resources": {"TPU": 0}}
    with ray.init(
        "local", include_dashboard=False, object_store_memory=2**28, _temp_dir=scratch, **devices
    ):
        exec(sys.stdin.read())
