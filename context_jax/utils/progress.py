"""Progress bars that suit a terminal and a batch job's log alike."""

import sys
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm

_LOG_INTERVAL = 60  # Seconds. A log keeps every state of a bar, and a run may last for days.


def bar(title: str, total: int, items: Iterable | None = None, **options: Any) -> tqdm:
    interval = 0.25 if sys.stderr.isatty() else _LOG_INTERVAL
    return tqdm(
        items, title, total, mininterval=interval, miniters=1, dynamic_ncols=True, **options
    )


def passing(title: str, total: int, items: Iterable, **options: Any) -> tqdm:
    """Shown only for work that takes a while, and only until that is done."""
    return bar(title, total, items, leave=False, delay=2, **options)
