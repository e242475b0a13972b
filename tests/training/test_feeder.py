"""The order in which steps are queued, read and given up."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import tiny_config

from context_jax import InputError
from context_jax.parallel import hosts, sharding
from context_jax.training.feeder import Feeder

pytestmark = pytest.mark.usefixtures("one_device")


@jax.jit
def count(state, batch):
    halted = (getattr(batch, "position", batch) < 0).any()
    return state + ~halted, {"loss": 2.0 * state, "halted": halted}


def feed(numbers, batches, record=lambda _: None, signals=()):
    events = []

    def train_step(state, batch):
        events.append("queue")
        return count(state, batch)

    feeder = Feeder(tiny_config(), sharding.local_mesh(), train_step, iter(batches), signals)
    start = jnp.int32(0)
    with jax.transfer_guard("disallow"):
        state, last = feeder.run(start, numbers, lambda x: events.append(x.number), record)
    return int(state), last, events, feeder


def test_a_step_is_queued_before_the_one_before_it_is_read_and_hosts_meet_once(monkeypatch):
    meetings, recorded = [], []
    monkeypatch.setattr(hosts, "gather", meetings.append)
    state, last, events, _ = feed(range(1, 5), [jnp.int32(0)] * 9, recorded.append)
    assert events == ["queue", "queue", 1, "queue", 2, "queue", 3, 4]
    assert [x[:2] for x in [*recorded, last]] == [(n + 1, {"loss": 2 * n}) for n in range(4)]
    assert state == 4 and len(meetings) == 1


@pytest.mark.parametrize("host_count", [1, 2])
@pytest.mark.parametrize("cause", ["signal", "data"])
def test_a_halt_leaves_each_step_that_was_taken_recorded(monkeypatch, cause, host_count):
    monkeypatch.setattr(hosts, "count", lambda: host_count)
    monkeypatch.setattr(hosts, "gather", lambda value: [value])
    signals, recorded, batch = [], [], jnp.int32(0)

    def batches():
        yield from [batch] * 2
        signals.extend([15] * (cause == "signal"))
        yield batch
        raise InputError("damaged")

    state, last, _, feeder = feed(range(1, 9), batches(), recorded.append, signals)
    assert (state, last, [x.number for x in recorded]) == (3, None, [1, 2, 3])
    assert bool(feeder.bad_data) == (cause == "data")


def test_a_step_that_cannot_be_recorded_ends_the_run():
    def record(step):
        tried.append(step.number)
        raise InputError("The disk is full.")

    tried = []
    with pytest.raises(InputError, match="full"):
        feed(range(1, 99), [jnp.int32(0)] * 99, record)
    np.testing.assert_equal(tried, [1])
