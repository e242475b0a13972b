"""Plumbing for pipelines whose stages read ahead of what they have returned."""

import collections
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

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
