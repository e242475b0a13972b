"""Remembers what each file in an output folder was made from.

That tells a result that is still good from one that is stale, and both from the user's own files.
"""

import contextlib
import hashlib
import json
import os
import shutil
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, NamedTuple

import filelock

from context_jax.utils.errors import InputError
from context_jax.utils.files import digest, read_bytes, replacing, writing

NAME = ".made-from.jsonl"


def has_written(folder: Path) -> bool:
    """Whether `folder` is one of those in an output folder, such as its erased/."""
    record = folder.with_name(NAME)
    return record.is_file() and f'["{folder.name}/'.encode() in read_bytes(record)


class Stamp(NamedTuple):
    """Digests of all that a result depends on."""

    source: str
    settings: str

    def __str__(self) -> str:
        return f"{self.source[:16]}-{self.settings[:16]}"


class Ledger:
    """A result is an input's if it was made from a file in that place, or with that content."""

    def __init__(self, folder: Path, overwrite: bool) -> None:
        self._folder, self._overwrite = folder, overwrite
        self._path, self._bytes_read = folder / NAME, 0
        self._locks = threading.Lock(), filelock.FileLock(folder / ".made-from.lock")
        self._made_from: dict[tuple[str, str], list[tuple[str, str]]] = {}

    def is_current(self, output: Path, source: Path, stamp: Stamp) -> bool:
        """Raises if writing `output` would replace anything but an earlier result for `source`."""
        if self._overwrite or not os.path.lexists(path := self._folder / output):
            return False
        if not (stamps := self._stamps_of(output, source, stamp)):
            raise InputError(
                f"{path} exists and was not made from {source}, or has been edited since. "
                "Choose another --output, or pass --overwrite."
            )
        return str(stamp) in stamps

    def write(self, contents: Mapping[Path, IO[bytes]], source: Path, stamp: Stamp) -> None:
        for output, content in contents.items():
            content.seek(0)
            made = hashlib.file_digest(content, "sha256").hexdigest()[:16]  # type: ignore[call-overload]
            content.seek(0)
            # Noted first, so that a crash never leaves a result that we do not know as ours.
            line = "\n" + json.dumps([output.as_posix(), self._origin(source), made, str(stamp)])
            with self.turn():
                with self._path.open("a") as file:
                    file.write(line)
                with replacing(self._folder / output) as partial, partial.open("wb") as copy:
                    shutil.copyfileobj(content, copy)

    def withdraw(self, output: Path, source: Path) -> None:
        """Deletes `output` if it is an unedited result for `source`."""
        path = self._folder / output
        # By its place alone: a namesake with the same content has results of its own.
        if path.is_file() and self._stamps_of(output, source, Stamp("", "")):
            path.unlink(missing_ok=True)

    def _stamps_of(self, output: Path, source: Path, stamp: Stamp) -> list[str]:
        key = output.as_posix(), digest(self._folder / output)[:16]
        if str(stamp) in (known for _, known in self._made_from.get(key, ())):
            return [str(stamp)]
        # Another run may be writing to this folder, so what it has added is read first.
        with writing(self._path), self.turn(), self._path.open("ab+") as file:
            file.seek(self._bytes_read)
            for line in file:
                with contextlib.suppress(ValueError):  # A line cut short by a crash.
                    name, origin, made, known = json.loads(line)
                    self._made_from.setdefault((name, made), []).append((origin, known))
            self._bytes_read = file.tell()
        return [
            known
            for origin, known in self._made_from.get(key, ())
            if known.startswith(f"{stamp.source[:16]}-") or origin == self._origin(source)
        ]

    @contextlib.contextmanager
    def turn(self) -> Iterator[None]:
        """Threads queue first, since waiting for a file's lock means polling it."""
        with self._locks[0], self._locks[1]:
            yield

    def _origin(self, source: Path) -> str:
        """Relative, so that inputs and results can be moved together."""
        return os.path.relpath(os.path.realpath(source), os.path.realpath(self._folder))
