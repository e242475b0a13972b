"""Gathers what several threads ask of the devices into full batches."""

import collections
import operator
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from context_jax.parallel import sharding

Arrays = tuple[np.ndarray, ...]
_Queue = collections.deque[tuple[Arrays, Future[Any]]]


class Batcher:
    """Whichever thread finds the devices free runs what is waiting, its own or not."""

    def __init__(self, mesh: Mesh, size: int) -> None:
        self._mesh, self._size = mesh, size
        self._waiting: dict[object, _Queue] = {}
        self._turns = threading.Semaphore(2)  # One batch is made ready while another runs.
        self._starting = threading.Lock()  # Or else each thread would compile for itself.

    def map(self, program: Callable[..., Any], inputs: Iterable[Arrays]) -> list[Any]:
        """`program` takes and gives batches. Each new shape costs a compilation."""
        asked: list[tuple[_Queue, Future[Any]]] = []
        for arrays in inputs:
            key = program, *(x.shape for x in arrays)
            asked.append((self._waiting.setdefault(key, collections.deque()), Future()))
            asked[-1][0].append((arrays, asked[-1][1]))
        for queue, answer in asked:
            while not (answer.running() or answer.done()):
                with self._turns:
                    self._run(program, queue)
        return [answer.result() for _, answer in asked]

    def _run(self, program: Callable[..., Any], queue: _Queue) -> None:
        batch: list[tuple[Arrays, Future[Any]]] = []
        try:
            with self._starting, jax.set_mesh(self._mesh):
                while queue and len(batch) < self._size:
                    batch.append(queue.popleft())
                    batch[-1][1].set_running_or_notify_cancel()
                if not batch:
                    return
                padded = [arrays for arrays, _ in batch + batch[-1:] * (self._size - len(batch))]
                stacked = [np.stack(x) for x in zip(*padded, strict=True)]
                running = program(*sharding.global_batch(stacked, self._mesh))
            results = jax.device_get(running)
        except BaseException as error:  # Other threads wait for these.
            for _, answer in batch:
                answer.set_exception(error)
            raise
        for i, (_, answer) in enumerate(batch):
            answer.set_result(jax.tree.map(operator.itemgetter(i), results))
