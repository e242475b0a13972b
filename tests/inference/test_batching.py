"""Threads that share the devices."""

import concurrent.futures
import time

import numpy as np
import pytest

from context_jax.inference.small.batching import Batcher
from context_jax.parallel import sharding

pytestmark = pytest.mark.usefixtures("one_device")


def test_threads_fill_each_others_batches_and_get_their_own_answers():
    batcher, calls = Batcher(sharding.local_mesh(), 8), []

    def program(batch):
        calls.append(batch.shape)
        time.sleep(0.05)
        return -np.asarray(batch)

    def ask(number):
        return batcher.map(program, [(np.full(1 + number % 2, number),)])[0].tolist()

    with concurrent.futures.ThreadPoolExecutor(32) as pool:
        assert list(pool.map(ask, range(32))) == [[-x] * (1 + x % 2) for x in range(32)]
    assert set(calls) == {(8, 1), (8, 2)} and len(calls) <= 16


def test_a_failure_reaches_every_thread_that_waits():
    batcher = Batcher(sharding.local_mesh(), 4)

    def program(_):
        time.sleep(0.02)
        raise MemoryError

    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        asked = [pool.submit(batcher.map, program, [(np.zeros(1),)] * 3) for _ in range(8)]
        assert all(isinstance(x.exception(60), MemoryError) for x in asked)
