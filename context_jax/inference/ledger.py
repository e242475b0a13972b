"""Remembers what each file in an output folder was made from.

That tells a result that is still good from one that is stale, and both from the user's own files.
"""

import contextlib
import errno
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
from context_jax.utils.files import digest, is_url, read_bytes, replacing, writing

NAME = ".made-from.jsonl"


def has_written(folder: Path) -> bool:
    """Whether `folder` is one of those in an output folder, such as its erased/."""
    record = folder.with_name(NAME)
    return os.path.isfile(record) and f'["{folder.name}/'.encode() in read_bytes(record)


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
        self._threads_turn = threading.Lock()
        self._made_from: dict[tuple[str, str], list[tuple[str, str]]] = {}

    def is_current(self, output: str, source: Path, stamp: Stamp) -> bool:
        """Raises if writing `output` would replace anything but an earlier result for `source`."""
        if self._overwrite or not self._has(output):
            return False
        records = self._records(output, stamp)
        if any(known == str(stamp) for _, known in records):
            return True
        if not any(_is_from(x, stamp.source) or at == self._origin(source) for at, x in records):
            raise InputError(
                f"{self._folder / output} exists and was not made from {source}, or has been "
                "edited since. Choose another --output, or pass --overwrite."
            )
        return False

    def write(self, contents: Mapping[str, IO[bytes]], source: Path, stamp: Stamp) -> None:
        if not contents:
            return
        origin, lines = self._origin(source), ""
        for output, content in contents.items():
            content.seek(0)
            made = hashlib.file_digest(content, "sha256").hexdigest()[:16]  # type: ignore[call-overload]
            content.seek(0)
            lines += "\n" + json.dumps([output, origin, made, str(stamp)])
        with self.turn():
            # Noted first, so that a crash never leaves a result that we do not know as ours.
            with self._path.open("ab") as file:
                file.write(lines.encode())
            for output, content in contents.items():
                with replacing(self._folder / output) as partial, partial.open("wb") as copy:
                    shutil.copyfileobj(content, copy)

    def withdraw(self, output: str, source: Path, unless_from: str = "") -> None:
        """Deletes `output` if it is an unedited result for `source`, and not of that digest."""
        records = []
        with contextlib.suppress(InputError):  # A folder or a broken link is no result.
            records = self._records(output, None) if self._has(output) else []
        # By its place alone: a namesake with the same content has results of its own.
        is_its_own = any(origin == self._origin(source) for origin, _ in records)
        if is_its_own and not any(_is_from(known, unless_from) for _, known in records):
            self._delete(output)

    @contextlib.contextmanager
    def turn(self) -> Iterator[None]:
        """Threads queue first, since waiting for a file's lock means polling it."""
        with self._threads_turn, open(f"{self._folder}/.made-from.lock", "ab") as file:
            try:
                filelock.lock_descriptor(file.fileno())  # A FileLock takes ten times as long.
            except OSError as error:  # One worker can do without, where there are no locks.
                if error.errno not in (errno.ENOSYS, errno.EOPNOTSUPP):
                    raise
            yield

    def _has(self, output: str) -> bool:
        return os.path.lexists(f"{self._folder}/{output}")

    def _records(self, output: str, stamp: Stamp | None) -> list[tuple[str, str]]:
        """The origins and stamps of what `output` holds. The search may end at `stamp`."""
        key = output, digest(self._folder / output)[:16]
        if str(stamp) not in (known for _, known in self._made_from.get(key, ())):
            # Another run may be writing to this folder, so what it has added is read first.
            with writing(self._path), self.turn(), self._path.open("ab+") as file:
                file.seek(self._bytes_read)
                for line in file:
                    with contextlib.suppress(ValueError):  # A line cut short by a crash.
                        name, origin, made, known = json.loads(line)
                        self._made_from.setdefault((name, made), []).append((origin, known))
                self._bytes_read = file.tell()
        return list(self._made_from.get(key, ()))

    def _delete(self, output: str) -> None:
        (self._folder / output).unlink(missing_ok=True)

    def _origin(self, source: Path) -> str:
        """Relative, so that inputs and results can be moved together."""
        if is_url(source):
            return str(source)
        return os.path.relpath(os.path.realpath(source), os.path.realpath(self._folder))


def _is_from(stamp: str, source_digest: str) -> bool:
    return stamp.startswith(f"{source_digest[:16]}-")
