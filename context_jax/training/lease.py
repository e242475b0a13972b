"""A lock for a bucket, which has none: a file that its holder keeps rewriting."""

import contextlib
import itertools
import threading
import time
import uuid
from collections.abc import Iterator

import fsspec

_BEAT = 5.0  # Seconds. A bucket allows one write a second to the same name.
_MISSED = 4  # Beats after which the holder counts as dead.


@contextlib.contextmanager
def lease(url: str) -> Iterator[None]:
    """Raises BlockingIOError if another process holds it. No two clocks are ever compared."""
    bucket, path = fsspec.url_to_fs(url)
    holder, released = uuid.uuid4().hex.encode(), threading.Event()

    def read() -> bytes:
        try:
            return bucket.cat_file(path)
        except FileNotFoundError:
            return b""

    def require_unchanged(content: bytes, beats: int) -> None:
        for _ in range(beats):
            time.sleep(_BEAT)
            if read() not in (content, b""):
                raise BlockingIOError

    def renew() -> None:
        for beat in itertools.count():
            with contextlib.suppress(Exception):  # One missed beat is harmless.
                bucket.pipe_file(path, b"%s %d" % (holder, beat))
            if released.wait(_BEAT):
                return

    if found := read():
        require_unchanged(found, _MISSED)
    bucket.pipe_file(path, holder)
    require_unchanged(holder, beats=1)  # Of two that start at once, the later write wins.
    renewing = threading.Thread(target=renew, daemon=True)
    renewing.start()
    try:
        yield
    finally:
        released.set()
        renewing.join()
        with contextlib.suppress(OSError):
            bucket.rm_file(path)
