"""Plumbing for pipelines whose stages read ahead of what they have returned."""

import collections
import concurrent.futures
import os
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

THREADS = min(os.cpu_count() or 1, 16)

Item = TypeVar("Item")
Result = TypeVar("Result")


def with_results(
    stage: Callable[[Iterator[Item]], Iterable[Result]], items: Iterable[Item]
) -> Iterator[tuple[Item, Result]]:
    """Pairs each item with the one result that `stage` gives for it.

    `itertools.tee` would do, but it frees items only in blocks of 57, and these are whole images.
    """
    waiting: collections.deque[Item] = collections.deque()

    def noted() -> Iterator[Item]:
        for item in items:
            waiting.append(item)
            yield item

    for result in stage(noted()):
        yield waiting.popleft(), result


def in_threads(
    work: Callable[[Item], Result], items: Iterable[Item], threads: int = THREADS
) -> Iterator[Result]:
    """Like `map`, in order, with only about `threads` items in memory at a time."""
    pending: collections.deque[concurrent.futures.Future[Result]] = collections.deque()
    with concurrent.futures.ThreadPoolExecutor(threads) as pool:
        for item in items:
            pending.append(pool.submit(work, item))
            while pending and (pending[0].done() or len(pending) > threads):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
