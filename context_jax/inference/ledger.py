"""Remembers what each file in an output folder was made from.

That tells a result that is still good from one that is stale, and both from the user's own files.
"""

import contextlib
import hashlib
import json
import os
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path

import filelock

from context_jax.utils.errors import InputError
from context_jax.utils.files import read_bytes, replacing, writing

NAME = ".made-from.jsonl"


def has_written(folder: Path) -> bool:
    """Whether `folder` is one of those in an output folder, such as its erased/."""
    record = folder.with_name(NAME)
    return record.is_file() and f'["{folder.name}/'.encode() in read_bytes(record)


class Ledger:
    """A `stamp` is any text that changes whenever the result would."""

    def __init__(self, folder: Path, overwrite: bool) -> None:
        self._folder, self._overwrite = folder, overwrite
        self._path, self._bytes_read = folder / NAME, 0
        self._locks = threading.Lock(), filelock.FileLock(folder / ".made-from.lock")
        self._stamps: dict[tuple[str, ...], set[str]] = {}

    def is_current(self, output: Path, source: Path, stamp: str) -> bool:
        """Raises if writing `output` would replace anything but an earlier result for `source`."""
        if self._overwrite or not os.path.lexists(path := self._folder / output):
            return False
        if (stamps := self._stamps_of(output, source)) is None:
            raise InputError(
                f"{path} exists and was not made from {source}, or has been edited since. "
                "Choose another --output, or pass --overwrite."
            )
        return stamp in stamps

    def write(self, contents: Mapping[Path, bytes], source: Path, stamp: str) -> None:
        for output, content in contents.items():
            # Noted first, so that a crash never leaves a result that we do not know as ours.
            line = "\n" + json.dumps([*self._key(output, source, content), stamp])
            with self._turn():
                with self._path.open("a") as file:
                    file.write(line)
                with replacing(self._folder / output) as partial:
                    partial.write_bytes(content)

    def withdraw(self, output: Path, source: Path) -> None:
        """Deletes `output` if it is an unedited result for `source`."""
        path = self._folder / output
        if path.is_file() and self._stamps_of(output, source):
            path.unlink(missing_ok=True)

    def _stamps_of(self, output: Path, source: Path) -> set[str] | None:
        """Another run may be writing to this folder, so what it has added is read first."""
        key = self._key(output, source, read_bytes(self._folder / output))
        with writing(self._path), self._turn(), self._path.open("ab+") as file:
            file.seek(self._bytes_read)
            for line in file:
                with contextlib.suppress(ValueError):  # A line cut short by a crash.
                    *known, stamp = json.loads(line)
                    self._stamps.setdefault(tuple(known), set()).add(stamp)
            self._bytes_read = file.tell()
        return self._stamps.get(key)

    @contextlib.contextmanager
    def _turn(self) -> Iterator[None]:
        """Threads queue first, since waiting for a file's lock means polling it."""
        with self._locks[0], self._locks[1]:
            yield

    def _key(self, output: Path, source: Path, content: bytes) -> tuple[str, ...]:
        # Relative, so that inputs and results can be moved together.
        origin = os.path.relpath(os.path.realpath(source), os.path.realpath(self._folder))
        return output.as_posix(), origin, hashlib.sha256(content).hexdigest()[:16]
