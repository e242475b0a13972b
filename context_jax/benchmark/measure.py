"""What is measured, and how: each case in a process of its own, so that its memory is its own."""

import concurrent.futures
import multiprocessing
import resource
import sys
import time
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from context_jax.config import ModelConfig


class Case(NamedTuple):
    task: Literal["inference", "training"]
    model: ModelConfig
    batch: int
    seconds: float  # Runs are repeated for at least this long.


class Measurement(NamedTuple):
    seconds: float  # For the whole batch.
    peak_bytes: int


def fastest(run: Callable[[], object], seconds: float) -> float:
    """The shortest of the runs that follow one for warming up. `run` must wait for its device."""
    run()
    times: list[float] = []
    while not times or sum(times) < seconds:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return min(times)


def peak_resident_bytes() -> int:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else peak * 1024


def isolated[Result](function: Callable[..., Result], *arguments: Any) -> Result:
    spawn = multiprocessing.get_context("spawn")
    with concurrent.futures.ProcessPoolExecutor(1, spawn) as pool:
        return pool.submit(function, *arguments).result()
