"""The trainer's loop, with its real input and its logs, beside its bare step on one batch."""

import concurrent.futures
import contextlib
import dataclasses
import functools
import socket
import tempfile
import time
from typing import Any, NamedTuple

import jax
import numpy as np

from context_jax.benchmark.measure import isolated
from context_jax.config import Config
from context_jax.config.options import HostsConfig
from context_jax.data.batch import Batch
from context_jax.parallel import compilation, hosts, sharding
from context_jax.training import loop, trainer
from context_jax.training.feeder import TrainStep
from context_jax.training.step import TrainState, init_state
from context_jax.utils.files import absolute

_WARM_UP, _TIMED = 5, 30  # Steps.


class Times(NamedTuple):
    """Seconds a step."""

    bare: float
    whole: float


class _Enough(hosts.SharedError):
    """Ends the run without its last save and validation."""


def compare(cfg: Config, stand_in: float | None) -> Times:
    """With `stand_in`, on two hosts whose devices idle for so many seconds in each step."""
    with tempfile.TemporaryDirectory() as folder:
        if stand_in is None:
            return isolated(_measure, cfg, folder, HostsConfig(), None)
        with socket.create_server(("127.0.0.1", 0)) as free:
            address = f"127.0.0.1:{free.getsockname()[1]}"

        def host(index: int) -> Times:
            return isolated(_measure, cfg, folder, HostsConfig(address, 2, index), stand_in)

        with concurrent.futures.ThreadPoolExecutor() as threads:
            return max(threads.map(host, range(2)))


def _measure(cfg: Config, folder: str, place: HostsConfig, stand_in: float | None) -> Times:
    report = dataclasses.replace(cfg.report, validate_every=0, checkpoint_every=0)
    schedule = dataclasses.replace(cfg.schedule, steps=2 * (_WARM_UP + _TIMED))
    cfg = dataclasses.replace(cfg, report=report, schedule=schedule)
    with hosts.joined(place), contextlib.ExitStack() as stack:
        compilation.use_cache()
        run, _, _ = trainer.prepare(cfg, absolute(folder), stack)
        step = loop.train_step_of(run)
        step = step if stand_in is None else _delayed(step, stand_in)
        starts: list[float] = []
        kept: list[Any] = []

        def watched(state: TrainState, batch: Batch) -> Any:
            starts.append(time.perf_counter())
            if len(starts) > _WARM_UP + _TIMED:
                kept.extend(jax.block_until_ready((state, batch)))
                raise _Enough
            return step(state, batch)

        with contextlib.suppress(_Enough):
            loop.take_steps(run, watched, init_state(run.cfg, run.mesh, run.inputs.pretrained))
        (state, batch), began = kept, time.perf_counter()
        with jax.set_mesh(run.mesh):
            for _ in range(_TIMED):
                state, _ = step(state, batch)
        jax.block_until_ready(state)
        return Times(
            (time.perf_counter() - began) / _TIMED, (starts[-1] - starts[_WARM_UP]) / _TIMED
        )


def _delayed(step: TrainStep, seconds: float) -> TrainStep:
    """The wait is in the device's queue, as a real step's time is, and leaves the cores free."""

    def idle(position: np.ndarray) -> np.ndarray:
        time.sleep(seconds)
        return position

    @functools.partial(jax.jit, out_shardings=sharding.BY_EXAMPLE)
    def wait(position: jax.Array) -> jax.Array:
        return sharding.per_device(lambda x: jax.pure_callback(idle, x, x))(position)

    return lambda state, batch: step(state, batch._replace(position=wait(batch.position)))
