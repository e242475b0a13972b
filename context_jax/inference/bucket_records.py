"""The ledger and the report in a bucket, which has no locks and cannot append."""

import json
import os
import tempfile
import threading
import time
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

from context_jax.inference.journal import Journal, part_of, shard_count
from context_jax.inference.ledger import Ledger, Stamp
from context_jax.utils import buckets
from context_jax.utils.errors import InputError
from context_jax.utils.files import is_url, read_bytes, writing

_NOTE = "made-from"
_INTERVAL = 10.0  # Seconds between uploads of a report, at least.


class BucketLedger(Ledger):
    """Each result has its record in its metadata, so the two appear and are replaced together."""

    def write(self, contents: Mapping[str, IO[bytes]], source: Path, stamp: Stamp) -> None:
        for output, content in contents.items():
            note = json.dumps([self._origin(source), buckets.checksum(content), str(stamp)])
            buckets.upload(self._folder / output, content, metadata={_NOTE: note})

    def _has(self, output: str) -> bool:
        with writing(url := self._folder / output):
            return bool(buckets.describe(url))

    def _records(self, output: str, stamp: Stamp | None) -> list[tuple[str, str]]:
        with writing(url := self._folder / output):
            facts = buckets.describe(url)
        if not (note := facts.get("metadata", {}).get(_NOTE)):
            return []
        origin, made, known = json.loads(note)
        return [(origin, known)] if made == facts["crc32c"] else []  # An edit may keep the note.

    def _delete(self, output: str) -> None:
        buckets.delete(self._folder / output)

    def _origin(self, source: Path) -> str:
        return str(source) if is_url(source) else os.path.realpath(source)


class BucketJournal(Journal):
    """A shard's own report, kept on this machine and uploaded from time to time."""

    def __init__(self, report: Any, shard: tuple[int, int], overwrite: bool) -> None:
        self._url = part_of(report, *shard)
        with writing(self._url):
            for name in buckets.names_below(report.parent, report.stem):
                if (other := shard_count(report, name)) not in (None, shard[1]):
                    raise InputError(
                        f"{report.parent} was begun with --shard=I/{other}. Keep to that, or "
                        "choose another --output."
                    )
            self._generation = int(buckets.describe(self._url).get("generation", 0))
        self._scratch = tempfile.TemporaryDirectory()
        copy = Path(self._scratch.name, self._url.name)
        copy.write_bytes(read_bytes(self._url) if self._generation else b"")
        lock, self._due = threading.Lock(), 0.0
        super().__init__(copy, lambda: lock, overwrite, name=self._url)

    def _publish(self, is_final: bool) -> None:
        from gcsfs.retry import GenerationMismatchError  # Slow to import.

        if (start := time.monotonic()) < self._due and not is_final:
            return
        with writing(self._url), self._path.open("rb") as file:
            try:
                buckets.upload(self._url, file, if_generation_match=self._generation)
            except (GenerationMismatchError, FileExistsError) as error:
                raise InputError(
                    f"Another run has written {self._url}. Give each worker its own --shard."
                ) from error
            self._generation = int(buckets.describe(self._url)["generation"])
        # A long report waits longer, so that uploads take a twentieth of the time at most.
        self._due = start + max(_INTERVAL, 20 * (time.monotonic() - start))
