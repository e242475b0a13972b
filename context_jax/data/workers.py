"""Makes the elements of a data set in other processes, any of which may be killed at any time.

Grain's workers share locks and memory with their parent, so one that dies can leave it waiting for
ever. These share only a socket each, which the system closes when either end dies.
"""

import collections
import concurrent.futures
import contextlib
import multiprocessing
import multiprocessing.util
import pickle
import signal
import socket
import traceback
from collections.abc import Sequence
from multiprocessing.process import BaseProcess
from typing import Any

import cloudpickle
import cv2
import grain
import numpy as np

from context_jax.utils.errors import InputError


class InWorkers(grain.IterDataset):
    """The elements of `dataset`, in order. The workers take turns."""

    def __init__(self, dataset: grain.MapDataset, workers: int) -> None:
        super().__init__()
        self._shares = [dataset[first::workers] for first in range(min(workers, len(dataset)))]
        self._length = len(dataset)

    def __iter__(self) -> grain.DatasetIterator:
        return _Collector(self._shares, self._length)


class _Collector(grain.DatasetIterator):
    def __init__(self, shares: Sequence[grain.MapDataset], length: int) -> None:
        super().__init__()
        self._left = length
        self._readers = concurrent.futures.ThreadPoolExecutor(max(len(shares), 1))
        self._turns: collections.deque = collections.deque()
        workers: list[BaseProcess] = []
        # Also at exit, where multiprocessing would wait for the workers of an unclosed iterator.
        self._stop = multiprocessing.util.Finalize(self, _kill, (workers,), exitpriority=0)
        for share in shares:
            ours, theirs = socket.socketpair()
            with theirs:
                worker = multiprocessing.get_context("spawn").Process(target=_work, args=(theirs,))
                worker.start()
            workers.append(worker)
            self._turns.append((ours, self._readers.submit(_begin, ours, cloudpickle.dumps(share))))

    def __next__(self) -> Any:
        if not self._left:
            raise StopIteration
        channel, coming = self._turns[0]
        try:
            element = coming.result()
        except ConnectionError as error:
            raise InputError(
                "A data worker has died. If memory ran out, lower data.workers."
            ) from error
        if isinstance(element, Exception):
            raise element
        self._turns.popleft()
        self._turns.append((channel, self._readers.submit(_receive, channel)))
        self._left -= 1
        return element

    def close(self) -> None:
        self._stop()
        self._readers.shutdown()
        for channel, _ in self._turns:
            channel.close()

    def get_state(self) -> dict[str, Any]:
        return {}

    def set_state(self, state: dict[str, Any]) -> None:
        raise NotImplementedError("Slice the data set instead.")


def _kill(workers: list[BaseProcess]) -> None:
    for worker in workers:
        worker.kill()
    for worker in workers:
        worker.join()


def _begin(channel: socket.socket, share: bytes) -> Any:
    _send(channel, share)
    return _receive(channel)


def _work(channel: socket.socket) -> None:
    # Schedulers and Ctrl-C signal every process, but the trainer has a step to finish.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    cv2.setNumThreads(0)  # The other cores have workers of their own.
    with contextlib.suppress(ConnectionError):  # The trainer has gone.
        share = pickle.loads(_receive(channel))
        try:
            for element in share.to_iter_dataset(grain.ReadOptions(1, prefetch_buffer_size=2)):
                _send(channel, element)
        except Exception as error:
            error.add_note(f"In a data worker:\n{traceback.format_exc()}")
            _send(channel, error)


def _send(channel: socket.socket, value: Any) -> None:
    """Arrays go apart from the pickle, so that neither side copies them while holding the GIL."""
    arrays: list[pickle.PickleBuffer] = []
    pickled = pickle.dumps(value, 5, buffer_callback=arrays.append)
    parts = [memoryview(pickled), *(x.raw() for x in arrays)]
    for part in (np.array([len(parts), *map(len, parts)], np.int64).data, *parts):
        channel.sendall(part)


def _receive(channel: socket.socket) -> Any:
    def read(count: int, dtype: type) -> np.ndarray:
        array: np.ndarray = np.empty(count, dtype)
        rest = array.data.cast("B")
        while rest:
            if not (received := channel.recv_into(rest, 0, socket.MSG_WAITALL)):
                raise ConnectionResetError
            rest = rest[received:]
        return array

    sizes = read(read(1, np.int64)[0], np.int64)
    pickled, *arrays = (read(size, np.uint8).data for size in sizes)
    return pickle.loads(pickled, buffers=arrays)
