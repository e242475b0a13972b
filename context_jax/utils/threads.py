"""Threads and batches for pipelines whose stages read ahead of what they have returned."""

import collections
import concurrent.futures
import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence

THREADS = min(os.cpu_count() or 1, 16)
PIXELS_IN_FLIGHT = 2**26  # In one stage of a pipeline, at some 12 to 30 bytes a pixel.


def batches[Item](items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    """The last may be shorter."""
    rest = iter(items)
    return iter(lambda: list(itertools.islice(rest, size)), [])


def with_results[Item, Result](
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


def with_groups[Item, Part, Result](
    stage: Callable[[Iterator[Part]], Iterable[Result]],
    items: Iterable[Item],
    parts: Callable[[Item], Sequence[Part]],
) -> Iterator[tuple[Item, list[Result]]]:
    """Pairs each item with the results that `stage` gives for its parts, if it has any."""

    def run(alike: Iterator[Item]) -> Iterator[tuple[Item, list[Result]]]:
        pairs = ((item, part) for item in alike for part in parts(item))
        results = with_results(lambda xs: stage(part for _, part in xs), pairs)
        for (item, _), first in results:
            rest = itertools.islice(results, len(parts(item)) - 1)
            yield item, [first, *(result for _, result in rest)]

    def without(alike: Iterator[Item]) -> Iterator[tuple[Item, list[Result]]]:
        return ((item, []) for item in alike)

    # The stage is emptied at an item without parts, or many such could pile up behind it.
    for has_parts, alike in itertools.groupby(items, lambda item: bool(parts(item))):
        yield from (run if has_parts else without)(alike)


def in_threads[Item, Result](
    work: Callable[[Item], Result],
    items: Iterable[Item],
    threads: int = THREADS,
    pixels: Callable[[Item], int] = lambda _: 0,
) -> Iterator[Result]:
    """Like `map`, in order, with about `threads` items in memory, or fewer of many `pixels`."""
    pending: collections.deque[tuple[concurrent.futures.Future[Result], int]] = collections.deque()

    def is_full() -> bool:
        return len(pending) > threads or sum(size for _, size in pending) > PIXELS_IN_FLIGHT

    with concurrent.futures.ThreadPoolExecutor(threads) as pool:
        for item in items:
            pending.append((pool.submit(work, item), pixels(item)))
            while pending and (pending[0][0].done() or is_full()):
                yield pending.popleft()[0].result()
        while pending:
            yield pending.popleft()[0].result()
