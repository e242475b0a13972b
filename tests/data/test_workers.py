"""Data workers, and what their deaths leave behind."""

import contextlib
import multiprocessing
import os
import signal
import time

import numpy as np
import psutil
import pytest
from support import tiny_config

from context_jax import InputError
from context_jax.data import catalog, pipeline


def stream_of(examples=None, steps=1000):
    cfg = tiny_config("--config.data.workers=1", size=128)
    source = catalog.open_source("synthetic", cfg.data, 16)
    examples = examples or (lambda x: x)
    batches = pipeline.batches(cfg, examples(pipeline.examples(cfg, [([source], steps)])))
    return contextlib.closing(iter(batches))


def test_a_worker_shares_no_lock_or_memory_and_may_die_in_the_middle_of_a_message():
    with stream_of() as stream:
        np.testing.assert_array_equal(next(stream).position, range(8))
        (worker,) = multiprocessing.active_children()
        if psutil.LINUX:  # Where both would show.
            maps = psutil.Process(worker.pid).memory_maps()
            assert not [x.path for x in maps if x.path.startswith("/dev/shm")]
        time.sleep(0.5)  # A message is larger than a socket's buffer, so it now waits within one.
        os.kill(worker.pid, signal.SIGKILL)
        with pytest.raises(InputError, match="A data worker has died"):
            list(stream)
    assert not multiprocessing.active_children()


def test_a_fault_in_a_worker_is_not_taken_for_its_death():
    def fail(example):
        raise RuntimeError("A slip in a worker's code.")

    with stream_of(lambda x: x.map(fail)) as stream, pytest.raises(RuntimeError, match="slip") as e:
        next(stream)
    assert "in fail" in "".join(e.value.__notes__)
    assert not multiprocessing.active_children()
