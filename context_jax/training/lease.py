"""A lock for a bucket, which has none: a file that its holder keeps rewriting.

Each write names the generation of the file that it replaces, and the bucket refuses it if another
has come between. No two machines' clocks are ever compared.
"""

import contextlib
import threading
import time
import uuid
from typing import Self

import fsspec
from gcsfs.retry import GenerationMismatchError

from context_jax.utils.errors import InputError, is_storage_failure
from context_jax.utils.files import writing

_BEAT = 5.0  # Seconds. A bucket allows one write a second to the same name.
_MISSED = 4  # Beats after which the holder counts as dead.


class Lease:
    """Entering raises BlockingIOError if another process holds it."""

    def __init__(self, url: str) -> None:
        self._url, self._files = url, fsspec.filesystem("gcs")
        self._object = "b/{}/o/{}", *self._files.split_path(url)[:2]
        self._holder, self._generation = uuid.uuid4().hex.encode(), 0
        self._renewed, self._is_lost = 0.0, False
        self._turn, self._released = threading.Lock(), threading.Event()
        self._renewing = threading.Thread(target=self._keep, daemon=True)

    def __enter__(self) -> Self:
        self._generation = self._look()
        for _ in range(_MISSED if self._generation else 0):
            time.sleep(_BEAT)
            if (found := self._look()) not in (self._generation, 0):
                raise BlockingIOError
            self._generation = found
        self._renew()
        if self._is_lost:
            raise BlockingIOError
        self._renewing.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._released.set()
        self._renewing.join()
        with contextlib.suppress(OSError):  # As when it is another's by now.
            self._files.call("DELETE", *self._object, ifGenerationMatch=str(self._generation))

    def check(self, is_writing: bool = True) -> None:
        """Raises if it is lost. Before a write, also makes sure that it is not about to be."""
        # The wall clock, since it alone runs on while a machine is suspended.
        if is_writing and abs(time.time() - self._renewed) > _BEAT:
            with writing(self._url):
                self._renew()
        if self._is_lost:
            raise InputError(
                f"Another run has taken over {self._url.rpartition('/')[0]}, or its lock was "
                "deleted. This one has stopped, and writes no more there."
            )

    def _keep(self) -> None:
        while not self._released.wait(_BEAT):
            try:
                self._renew()
            except Exception as error:  # An outage may pass, and `check` tries again.
                if not is_storage_failure(error):
                    raise

    def _renew(self) -> None:
        with self._turn:
            while not self._is_lost:
                began = time.time()
                try:
                    written = self._files.pipe_file(
                        self._url, self._holder, if_generation_match=self._generation
                    )
                except GenerationMismatchError, FileExistsError:
                    # A write of ours may have arrived although its answer did not.
                    found = self._look()
                    is_new = found not in (self._generation, 0)
                    if is_new and self._files.cat_file(self._url) == self._holder:
                        self._generation = found
                    else:
                        self._is_lost = True
                else:
                    self._generation, self._renewed = int(written["generation"]), began
                    return

    def _look(self) -> int:
        """The file's generation, or 0 if there is none. gcsfs's `info` may answer from a cache."""
        try:
            return int(self._files.call("GET", *self._object, json_out=True)["generation"])
        except FileNotFoundError:
            return 0
