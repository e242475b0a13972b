"""Remembers what each file in an output folder was made from.

That tells a result that is still good from one that is stale, and both from the user's own files.
"""

import contextlib
import hashlib
import json
import os
import threading
from collections.abc import Mapping
from pathlib import Path

from context_jax.errors import InputError
from context_jax.files import read_bytes, replacing

NAME = ".made-from.jsonl"


class Ledger:
    """A `stamp` is any text that changes whenever the result would."""

    def __init__(self, folder: Path, overwrite: bool) -> None:
        self._folder, self._overwrite = folder, overwrite
        self._path, self._lock = folder / NAME, threading.Lock()
        self._stamps: dict[tuple[str, ...], set[str]] = {}
        for line in read_bytes(self._path).splitlines() if os.path.exists(self._path) else ():
            with contextlib.suppress(ValueError):  # A line cut short by a crash.
                *key, stamp = json.loads(line)
                self._stamps.setdefault(tuple(key), set()).add(stamp)

    def is_current(self, output: Path, source: Path, stamp: str) -> bool:
        """Raises if writing `output` would replace anything but an earlier result for `source`."""
        if self._overwrite or not os.path.lexists(path := self._folder / output):
            return False
        if (stamps := self._stamps.get(self._key(output, source, read_bytes(path)))) is None:
            raise InputError(
                f"{path} exists and was not made from {source}, or has been edited since. "
                "Choose another --output, or pass --overwrite."
            )
        return stamp in stamps

    def write(self, contents: Mapping[Path, bytes], source: Path, stamp: str) -> None:
        for output, content in contents.items():
            # Noted first, so that a crash never leaves a result that we do not know as ours.
            with self._lock, self._path.open("a") as file:
                file.write("\n" + json.dumps([*self._key(output, source, content), stamp]))
            with replacing(self._folder / output) as partial:
                partial.write_bytes(content)

    def withdraw(self, output: Path, source: Path) -> None:
        """Deletes `output` if it is an unedited result for `source`."""
        path = self._folder / output
        if path.is_file() and self._key(output, source, read_bytes(path)) in self._stamps:
            path.unlink()

    def _key(self, output: Path, source: Path, content: bytes) -> tuple[str, ...]:
        # Relative, so that inputs and results can be moved together.
        origin = os.path.relpath(os.path.realpath(source), os.path.realpath(self._folder))
        return output.as_posix(), origin, hashlib.sha256(content).hexdigest()[:16]
