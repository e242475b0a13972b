"""Runs a predictor from files to files, reading and writing in threads while the device works."""

import collections
import contextlib
import hashlib
import io
import itertools
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tqdm import tqdm

from context_jax.config import LABELS
from context_jax.data.masks import looks_inverted
from context_jax.imaging.contents import Contents
from context_jax.inference import archive_run, journal
from context_jax.inference.area_files import AreaFiles
from context_jax.inference.cleaning import Decoded, warn
from context_jax.inference.ledger import Stamp
from context_jax.inference.naming import Job
from context_jax.inference.output_folder import OutputFolder
from context_jax.inference.predictor import Predictor
from context_jax.inference.query import Prediction
from context_jax.utils import progress
from context_jax.utils.errors import InputError
from context_jax.utils.files import digest, is_url, read_bytes, signature, writing
from context_jax.utils.threads import PIXELS_IN_FLIGHT, THREADS, in_threads, with_groups

_REQUESTS = 32  # At once, to a bucket.


class Screened(NamedTuple):
    job: Job
    signature: object  # From before its header was read.
    header: Contents


class _Loaded(NamedTuple):
    job: Job
    stamp: Stamp
    sources: object
    decoded: Decoded


class FileRun:
    """A file that fails is named on standard error and counted, and the others go on.

    `settings` is text that differs whenever the results would.
    """

    def __init__(
        self,
        output: Path,
        overwrite: bool = False,
        keep_metadata: bool = False,
        areas: Sequence[AreaFiles] = (),
        extras: Sequence[str] = (),
        find_only: bool = False,
        shard: tuple[int, int] = (0, 1),
    ) -> None:
        self._folder = OutputFolder(
            output, [] if find_only else [*LABELS, *extras], overwrite, shard
        )
        self._output, self._threads, self._find_only = output, THREADS, find_only
        self._areas, self._extras, self._keep_metadata = areas, extras, keep_metadata
        self.counts = collections.Counter[str]()  # Of images. Only the calling thread adds to it.

    def unfinished(self, jobs: Sequence[Job], settings: Callable[[], str]) -> list[Job]:
        """Less the jobs that are plainly done. A first run does not ask for the `settings`."""

        def rows(job: Job) -> journal.Entry | None:
            if self._folder.has_rows(job):
                with contextlib.suppress(InputError):
                    return self._folder.untouched(
                        job, self._sources(job, known, self._areas_of(job))
                    )
            return None

        known, left = settings() if any(map(self._folder.has_rows, jobs)) else "", []
        is_remote = is_url(self._output) or any(is_url(job.source) for job in jobs)
        entries = in_threads(rows, jobs, _REQUESTS) if is_remote else map(rows, jobs)
        for job, entry in zip(jobs, entries, strict=True):
            if entry:
                self._count_earlier(entry)
            else:
                left.append(job)
        return left

    def screen(self, jobs: Iterable[Job]) -> list[Screened]:
        """The jobs whose headers are sound. This needs no model, so bad files are named at once."""
        sound = list(self._attempt_each(self._screen, jobs, lambda job: job))
        largest = max((item.header.pixels for item in sound), default=1)
        self._threads = max(min(self._threads, PIXELS_IN_FLIGHT // largest), 1)
        return sound

    def run(self, predictor: Predictor, jobs: Sequence[Screened], settings: str) -> None:
        has_mask = any(files.role == "mask" for files in self._areas)
        kinds = [*(LABELS if has_mask else predictor.config.outputs), *self._extras]
        if self._extras and "erased" not in kinds:
            raise InputError("--also needs a model that erases, and this one gives only masks.")
        if self._find_only:
            predictor, kinds = predictor.finding_only(), []

        def new(items: Iterable[_Loaded | journal.Entry]) -> Iterator[_Loaded]:
            for item in items:
                if isinstance(item, _Loaded):
                    yield item
                else:
                    self._count_earlier(item)

        files = [item for item in jobs if not item.job.is_archive]
        tars = [item.job for item in jobs if item.job.is_archive]
        loaded = self._attempt_each(
            lambda x: self._load(predictor, x, kinds, settings), files, lambda x: x.job
        )
        results = with_groups(predictor.run, new(loaded), lambda x: x.decoded.queries)
        saved = self._attempt_each(lambda x: self._save(kinds, *x), results, lambda x: x[0].job)
        rows = itertools.chain(saved, *(self._clean(predictor, x, kinds, settings) for x in tars))
        before = self.counts.total()
        with progress.bar("Predicting", 0 if tars else len(files), unit="image") as bar:
            for row in rows:
                self._count(row)
                bar.update(self.counts.total() - before - bar.n)
            bar.update(self.counts.total() - before - bar.n)

    def finish(self) -> str:
        """Leaves one row for each input in the report, and sums up."""
        self._folder.close()
        states = "erased", "with text", "unchanged", "already there", "failed"
        return ", ".join(f"{self.counts[x]} {x}" for x in states if self.counts[x]) or "no images"

    def _screen(self, job: Job) -> Screened:
        if not job.is_archive:
            item = Screened(job, signature(job.source), Contents.of(job.source))
            self._areas_of(job, item.header.pages)
            return item
        if self._areas or self._extras or job.as_png:
            raise InputError(
                f"{job.source} is a tar, which takes none of --mask, --keep, --region, --also "
                "and --format."
            )
        return Screened(job, None, Contents("tar", pages=1, pixels=1))

    def _load(
        self, predictor: Predictor, item: Screened, kinds: Sequence[str], settings: str
    ) -> _Loaded | journal.Entry:
        job, header = item.job, item.header
        if signature(job.source) != item.signature:  # It may have been screened hours ago.
            header = self._screen(job).header
        areas = self._areas_of(job, header.pages)
        sources, content = self._sources(job, settings, areas), read_bytes(job.source)
        stamp = self._stamp(job, hashlib.sha256(content).hexdigest(), settings, areas)
        outputs = [x for kind in kinds for x in job.outputs(kind, header.pages)]
        if entry := self._folder.current(job, outputs, stamp, sources):
            return entry
        decoded = Decoded.of(predictor, job.source, content, header, areas)
        masks = [query.mask > 0 for query in decoded.queries if query.mask is not None]
        if masks and not any(mask.any() for mask in masks):
            warn(f"the mask {areas[0]['mask']} is empty, so nothing is erased")
        elif any(map(looks_inverted, masks)):
            warn(f"the mask of {job.source} is mostly white, and white is what is erased")
        return _Loaded(job, stamp, sources, decoded)

    def _save(self, kinds: Sequence[str], item: _Loaded, pages: list[Prediction]) -> journal.Row:
        job, stamp, sources, decoded = item
        encoded = decoded.encode(pages, kinds, self._keep_metadata, job.as_png).files
        files = {
            name: io.BytesIO(content)
            for kind in kinds
            for name, content in zip(job.outputs(kind, len(pages)), encoded[kind], strict=True)
        }
        row = journal.done(job.name, pages, "erased" in kinds)
        self._folder.add(job, files, [row], stamp, sources)
        return row

    def _clean(
        self, predictor: Predictor, job: Job, kinds: Sequence[str], settings: str
    ) -> Iterator[journal.Row]:
        """A tar's results appear only once they are whole."""
        outputs, rows = [x for kind in kinds for x in job.outputs(kind)], []
        scratch = None if is_url(self._output) else self._output
        try:
            sources = self._sources(job, settings)
            stamp = self._stamp(job, digest(job.source), settings)
            if entry := self._folder.current(job, outputs, stamp, sources):
                self._count_earlier(entry)
                return
            with contextlib.ExitStack() as stack, writing(f"The results of {job.source}"):
                files = {x: stack.enter_context(tempfile.TemporaryFile(dir=scratch)) for x in kinds}
                options = job.name, files, self._keep_metadata
                for row in archive_run.clean(predictor, job.source, *options):
                    rows.append(row)
                    yield row
                if not rows:
                    raise InputError(f"{job.source} holds no images.")
                named = dict(zip(outputs, files.values(), strict=True))
                self._folder.add(job, named, rows, stamp, sources)
        except InputError as error:
            self.counts -= collections.Counter(map(self._state, rows))
            self._fail(job, error)

    def _stamp(
        self, job: Job, source: str, settings: str, areas: Sequence[dict[str, Path]] = ()
    ) -> Stamp:
        inputs: list[Any] = [settings, job.as_png, self._keep_metadata]
        inputs += [(role, digest(path)) for page in areas for role, path in page.items()]
        return Stamp(source, hashlib.sha256(repr(inputs).encode()).hexdigest())

    def _sources(self, job: Job, settings: str, areas: Sequence[dict[str, Path]] = ()) -> object:
        """As a stamp, but without reading. Several pages never match a rerun's guess of one."""
        files = [(role, signature(path)) for page in areas for role, path in page.items()]
        options = settings, job.as_png, self._keep_metadata
        return options, signature(job.source), files, len(areas) > 1

    def _state(self, row: journal.Row) -> str:
        has_text = row["status"] == "unchanged" and row["text_share"]
        return "with text" if has_text else row["status"]

    def _count(self, row: journal.Row) -> None:
        self.counts[self._state(row)] += 1
        if row["error"]:
            tqdm.write(f"error: {row['error']}", sys.stderr)

    def _count_earlier(self, entry: journal.Entry) -> None:
        self.counts["already there"] += entry.rows - entry.failed
        self.counts["failed"] += entry.failed  # In a tar.

    def _fail(self, job: Job, error: InputError) -> None:
        self._count(row := journal.failed(job.name, error))
        self._folder.fail(job, row)

    def _areas_of(self, job: Job, count: int = 1) -> list[dict[str, Path]]:
        """For each of `count` pages, the keywords of its query."""
        pages = range(count) if count > 1 else [None]
        return [{files.role: files.of(job, page) for files in self._areas} for page in pages]

    def _attempt_each[Item, Result](
        self, work: Callable[[Item], Result], items: Iterable[Item], job_of: Callable[[Item], Job]
    ) -> Iterator[Result]:
        """The results of the items that succeed."""

        def attempt(item: Item) -> tuple[Job, Result | InputError]:
            try:
                return job_of(item), work(item)
            except InputError as error:
                return job_of(item), error

        for job, result in in_threads(attempt, items, self._threads):
            if isinstance(result, InputError):
                self._fail(job, result)
            else:
                yield result
