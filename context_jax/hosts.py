"""Several hosts at work on one command, through JAX's distributed runtime."""

import pickle
from typing import TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils

from context_jax.errors import InputError

Value = TypeVar("Value")


def join(coordinator: str | None, hosts: int, index: int) -> None:
    """One host alone opens no connection."""
    if not 0 <= index < hosts or (hosts > 1) != bool(coordinator):
        raise InputError(
            "For several hosts, give each the same --coordinator=HOST:PORT and --hosts=N, and its "
            "own --host-index from 0 to N - 1."
        )
    if coordinator:
        jax.distributed.initialize(
            coordinator,
            hosts,
            index,
            cluster_detection_method="deactivate",
            coordinator_bind_address=coordinator,
        )


def gather(value: Value) -> list[Value]:
    """Every host's value, on every host."""
    if jax.process_count() == 1:
        return [value]
    content = np.frombuffer(pickle.dumps(value), np.uint8)
    longest = multihost_utils.process_allgather(np.int32(len(content))).max()
    padded = multihost_utils.process_allgather(np.pad(content, (0, longest - len(content))))
    return [pickle.loads(row.tobytes()) for row in padded]  # A pickle ends by itself.
