"""Remembers what each file in an output folder was made from.

That tells a result that is still good from one that is stale, and both from the user's own files.
"""

import contextlib
import json
import threading
from collections.abc import Mapping
from pathlib import Path

from context_jax.errors import InputError
from context_jax.files import replacing


class Ledger:
    """A `stamp` is any text that changes whenever the result would."""

    def __init__(self, folder: Path, overwrite: bool) -> None:
        self._folder, self._overwrite = folder, overwrite
        self._path, self._lock = folder / ".made-from.jsonl", threading.Lock()
        self._entries: dict[str, tuple[str, str | None]] = {}
        for line in self._path.read_text().splitlines() if self._path.exists() else ():
            with contextlib.suppress(ValueError):  # A line cut short by a crash.
                output, source, stamp = json.loads(line)
                self._entries[output] = source, stamp

    def is_current(self, output: Path, source: Path, stamp: str) -> bool:
        """Raises if writing `output` would replace a file that was not made from `source`."""
        if self._overwrite or not (self._folder / output).exists():
            return False
        made_from, made_with = self._entries.get(output.as_posix(), (None, None))
        if made_from != str(source.resolve()):
            raise InputError(
                f"{self._folder / output} exists and was not made from {source}. "
                "Choose another --output, or pass --overwrite."
            )
        return made_with == stamp

    def write(self, contents: Mapping[Path, bytes], source: Path, stamp: str) -> None:
        for output, content in contents.items():
            self._record(output, source, None)  # Claimed first, in case we die once it is written.
            with replacing(self._folder / output) as partial:
                partial.write_bytes(content)
            self._record(output, source, stamp)

    def _record(self, output: Path, source: Path, stamp: str | None) -> None:
        line = json.dumps([output.as_posix(), str(source.resolve()), stamp])
        with self._lock, self._path.open("a") as file:
            file.write(f"\n{line}")
