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
import jax.numpy as jnp
import numpy as np

from context_jax.benchmark.measure import isolated
from context_jax.config import Config
from context_jax.config.options import HostsConfig
from context_jax.data.batch import Batch
from context_jax.parallel import compilation, hosts, sharding
from context_jax.training import loop, trainer
from context_jax.training.feeder import TrainStep
from context_jax.training.loss import Scalars
from context_jax.training.step import TrainState, init_state
from context_jax.utils.files import absolute

_WARM_UP, _TIMED = 5, 30  # Steps.


class Times(NamedTuple):
    """Seconds a step."""

    bare: float
    whole: float


class _Enough(hosts.SharedError):
    """Ends the run without its last save and validation."""


def compare(cfg: Config, device_batch: int, stand_in: float | None) -> Times:
    """With `stand_in`, on two hosts whose step does nothing for so many seconds."""
    with tempfile.TemporaryDirectory() as folder:
        if stand_in is None:
            return isolated(_measure, cfg, device_batch, folder, HostsConfig(), None)
        with socket.create_server(("127.0.0.1", 0)) as free:
            address = f"127.0.0.1:{free.getsockname()[1]}"

        def host(index: int) -> Times:
            return isolated(
                _measure, cfg, device_batch, folder, HostsConfig(address, 2, index), stand_in
            )

        with concurrent.futures.ThreadPoolExecutor() as threads:
            return max(threads.map(host, range(2)))


def _measure(
    cfg: Config, device_batch: int, folder: str, place: HostsConfig, stand_in: float | None
) -> Times:
    report = dataclasses.replace(cfg.report, validate_every=0, checkpoint_every=0)
    schedule = dataclasses.replace(cfg.schedule, steps=2 * (_WARM_UP + _TIMED))
    cfg = dataclasses.replace(cfg, report=report, schedule=schedule)
    with hosts.joined(place), contextlib.ExitStack() as stack:
        compilation.use_cache()
        cfg = dataclasses.replace(cfg, batch_size=device_batch * jax.device_count())
        run, _, _ = trainer.prepare(cfg, absolute(folder), stack)
        step = loop.train_step_of(run) if stand_in is None else _idle_step(stand_in)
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


def _idle_step(seconds: float) -> TrainStep:
    """It waits in the device's queue and meets the other hosts there, but leaves the cores free."""

    def idle(position: np.ndarray) -> np.ndarray:
        time.sleep(seconds)
        return position

    @functools.partial(jax.jit, donate_argnums=0)
    def step(state: TrainState, batch: Batch) -> tuple[TrainState, Scalars]:
        position = sharding.per_device(lambda x: jax.pure_callback(idle, x, x))(batch.position)
        metrics = {"loss": position.mean(), "halted": (position < 0).any()}
        return state._replace(step=state.step + 1), metrics

    @jax.jit
    def brief_work(number: jax.Array) -> jax.Array:
        square = jnp.sin(jnp.arange(2**20) + number).reshape(1024, 1024)
        return jnp.where((square @ square).sum() > jnp.finfo("float32").max, 0, number)

    def queued(state: TrainState, batch: Batch) -> tuple[TrainState, Scalars]:
        # XLA runs a callback in the caller's thread, unless it has to wait for an input.
        if state.step.is_ready():  # type: ignore[attr-defined]
            state = state._replace(step=brief_work(state.step))
        return step(state, batch)

    return queued
