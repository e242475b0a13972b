"""A run's results and their records, here or in a bucket: what is done, and what is stale."""

import contextlib
import hashlib
import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import IO, Any

from context_jax.config.options import EXTRAS
from context_jax.inference import journal
from context_jax.inference.bucket_records import BucketJournal, BucketLedger
from context_jax.inference.ledger import Ledger, Stamp
from context_jax.inference.naming import Job
from context_jax.utils.errors import InputError
from context_jax.utils.files import digest, is_url, make_folder, signature, writing


class OutputFolder:
    """A job's `sources` are its settings and its files' signatures from before they were read."""

    def __init__(
        self, path: Any, kinds: Sequence[str], overwrite: bool, shard: tuple[int, int]
    ) -> None:
        """`kinds` are those of the results that the run may write."""
        make_folder(path)
        self._path, self._kinds, self._overwrite = path, kinds, overwrite
        report = path / ("report.jsonl" if kinds else "report-found.jsonl")
        self._ledger = (BucketLedger if is_url(path) else Ledger)(path, overwrite)
        self._journal: journal.Journal
        if is_url(path):
            self._journal = BucketJournal(report, shard, overwrite)
        else:
            turn = self._ledger.turn
            journal.share_out(report, shard[1], turn, overwrite)
            self._journal = journal.Journal(journal.part_of(report, *shard), turn, overwrite)

    def has_rows(self, job: Job) -> bool:
        return not self._overwrite and job.name in self._journal.earlier

    def untouched(self, job: Job, sources: object) -> journal.Entry | None:
        """Its rows, if none of its files has been touched since. This opens none of them."""
        entry = self._journal.earlier[job.name]
        return entry if entry.signature == self._signature(job, sources) else None

    def current(
        self, job: Job, outputs: Iterable[str], stamp: Stamp, sources: object
    ) -> journal.Entry | None:
        """Its rows, if they and the `outputs` were made from `stamp`, judged by content."""
        are_current = [self._ledger.is_current(x, job.source, stamp) for x in outputs]
        entry = self._journal.earlier[job.name] if self.has_rows(job) else None
        if not (entry and entry.stamp == str(stamp) and all(are_current)):
            return None
        self._journal.renew(job.name, self._signature(job, sources))
        return entry

    def add(
        self,
        job: Job,
        files: Mapping[str, IO[bytes]],
        rows: Sequence[journal.Row],
        stamp: Stamp,
        sources: object,
    ) -> None:
        with writing(f"The results of {job.source}"):
            self._ledger.write(files, job.source, stamp)
            # These would pass for another image's, for a page that is gone, or for these results.
            kinds = {name.partition("/")[0] for name in files}
            earlier = self._journal.earlier.get(job.name)
            if files and earlier and earlier.stamp != str(stamp):
                kinds.update(EXTRAS)
            for output in self._earlier(job, kinds) - set(files):
                self._ledger.withdraw(output, job.source)
        archive = job.name if job.is_archive else ""
        self._journal.add(rows, str(stamp), self._signature(job, sources), archive)

    def fail(self, job: Job, row: journal.Row) -> None:
        """Results of what the input used to hold go. One that cannot be read keeps its own."""
        with contextlib.suppress(InputError, OSError):
            now = digest(job.source)
            for output in self._earlier(job, {*self._kinds, *EXTRAS} if self._kinds else ()):
                self._ledger.withdraw(output, job.source, unless_from=now)
        self._journal.add([row])

    def close(self) -> None:
        self._journal.close()

    def _earlier(self, job: Job, kinds: Iterable[str]) -> set[str]:
        return set(itertools.chain(*(job.earlier(kind, self._path) for kind in kinds)))

    def _signature(self, job: Job, sources: object) -> str:
        names = [x for kind in self._kinds for x in job.outputs(kind)]
        facts = sources, names, [signature(f"{self._path}/{name}") for name in names]
        return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]
