"""Data echoing: which examples a step gets, and that a resumed run gets the same."""

import collections
import itertools

import numpy as np
import pytest

from context_jax.parallel import sharding
from context_jax.training import echo

ECHOES, NEW, STEPS = 3, 8, 30


@pytest.fixture(autouse=True)
def short_gap(monkeypatch):
    monkeypatch.setattr(echo, "GAP", 4)


def batches(start):
    """Each example is its own number."""
    mesh = sharding.make_mesh()
    steps = range(echo.first_needed(start, ECHOES), STEPS)
    parts = (sharding.global_batch(np.arange(NEW) + NEW * step, mesh) for step in steps)
    return [np.asarray(batch).tolist() for batch in echo.echoed(parts, start, ECHOES, mesh)]


def test_an_example_comes_back_at_each_gap_and_never_early():
    seen = collections.defaultdict(list)
    for step, batch in enumerate(batches(0)):
        assert len(batch) == ECHOES * NEW and max(batch) < NEW * (step + 1)
        for example in batch:
            seen[example].append(step)
    for step, place in itertools.product(range(8, STEPS - 8), range(NEW)):
        assert seen[NEW * step + place] == [step, step + 4, step + 8]


@pytest.mark.parametrize("start", [1, 7, 8, 9, 21])
def test_a_resumed_run_gets_the_same_batches(start):
    assert batches(start) == batches(0)[start:]
