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
from context_jax.imaging import images
from context_jax.imaging.album import Album
from context_jax.imaging.contents import Contents
from context_jax.inference import archive_run, archives, extras, journal
from context_jax.inference.area_files import AreaFiles
from context_jax.inference.ledger import Ledger, Stamp
from context_jax.inference.naming import Job
from context_jax.inference.predictor import Predictor
from context_jax.inference.query import Prediction, Query
from context_jax.utils import progress
from context_jax.utils.errors import InputError
from context_jax.utils.files import digest, make_folder, writing
from context_jax.utils.threads import PIXELS_IN_FLIGHT, THREADS, in_threads, with_groups


class _Loaded(NamedTuple):
    job: Job
    stamp: Stamp
    album: Album
    queries: list[Query]  # One for each page.


class FileRun:
    """A file that fails is named on standard error and counted, and the others go on."""

    def __init__(
        self,
        output: Path,
        overwrite: bool = False,
        keep_metadata: bool = False,
        areas: Sequence[AreaFiles] = (),
        extras: Sequence[str] = (),
        find_only: bool = False,
    ) -> None:
        make_folder(output)
        self._output, self._ledger = output, Ledger(output, overwrite)
        self._areas, self._extras, self._keep_metadata = areas, extras, keep_metadata
        report = output / ("report-found.jsonl" if find_only else "report.jsonl")
        self._journal = journal.Journal(report, self._ledger, overwrite)
        self._threads, self._find_only, self._overwrite = THREADS, find_only, overwrite
        self._pages: dict[Job, int] = {}
        self.counts = collections.Counter[str]()  # Of images. Only the calling thread adds to it.

    def screen(self, jobs: Iterable[Job]) -> list[Job]:
        """The jobs whose headers are sound. This needs no model, so bad files are named at once."""

        def check(job: Job) -> tuple[Job, int]:
            if not archives.is_archive(job.source):
                _, self._pages[job], pixels = Contents.of(job.source)
                self._areas_of(job)
                return job, pixels
            if self._areas or self._extras or job.as_png:
                raise InputError(
                    f"{job.source} is a tar, which takes none of --mask, --keep, --region, --also "
                    "and --format."
                )
            return job, 1

        sound = list(self._attempt_each(check, jobs))
        largest = max((pixels for _, pixels in sound), default=1)
        self._threads = max(min(self._threads, PIXELS_IN_FLIGHT // largest), 1)
        return [job for job, _ in sound]

    def run(self, predictor: Predictor, jobs: Sequence[Job], settings: str) -> None:
        """For screened jobs. `settings` is text that differs whenever the results would."""
        has_mask = any(files.role == "mask" for files in self._areas)
        kinds = [*(LABELS if has_mask else predictor.config.outputs), *self._extras]
        if self._extras and "erased" not in kinds:
            raise InputError("--also needs a model that erases, and this one gives only masks.")
        if self._find_only:
            predictor, kinds = predictor.finding_only(), []

        def load(job: Job) -> _Loaded | collections.Counter[str]:
            areas = self._areas_of(job)
            stamp = self._stamp(job, settings, areas)
            outputs = [x for kind in kinds for x in job.outputs(kind, len(areas))]
            if counts := self._already_there(job, outputs, stamp):
                return counts
            album = Album.read(job.source)
            pages = zip(album.pages, areas, strict=True)
            queries = [predictor.query(page.upright, **own) for page, own in pages]  # type: ignore[arg-type]
            masks = [query.mask > 0 for query in queries if query.mask is not None]
            if masks and not any(mask.any() for mask in masks):
                _warn(f"the mask {areas[0]['mask']} is empty, so nothing is erased")
            elif any(map(looks_inverted, masks)):
                _warn(f"the mask of {job.source} is mostly white, and white is what is erased")
            return _Loaded(job, stamp, album, queries)

        def new(items: Iterable[_Loaded | collections.Counter[str]]) -> Iterator[_Loaded]:
            for item in items:
                if isinstance(item, _Loaded):
                    yield item
                else:
                    self.counts += item

        files = [job for job in jobs if job in self._pages]
        tars = [job for job in jobs if job not in self._pages]
        results = with_groups(
            predictor.run, new(self._attempt_each(load, files)), lambda x: x.queries
        )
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
        self._journal.tidy()
        states = "erased", "with text", "unchanged", "already there", "failed"
        return ", ".join(f"{self.counts[x]} {x}" for x in states if self.counts[x]) or "no images"

    def _stamp(self, job: Job, settings: str, areas: Sequence[dict[str, Path]] = ()) -> Stamp:
        inputs: list[Any] = [settings, job.as_png, self._keep_metadata]
        inputs += [(role, digest(path)) for page in areas for role, path in page.items()]
        return Stamp(digest(job.source), hashlib.sha256(repr(inputs).encode()).hexdigest())

    def _already_there(
        self, job: Job, outputs: Sequence[Path], stamp: Stamp
    ) -> collections.Counter[str] | None:
        is_current = all([self._ledger.is_current(x, job.source, stamp) for x in outputs])
        rows = self._journal.earlier(job.name.as_posix(), str(stamp))
        if self._overwrite or not (is_current and rows):
            return None
        failed = rows["failed"]  # In a tar.
        return collections.Counter({"already there": rows.total() - failed, "failed": failed})

    def _save(
        self, kinds: Sequence[str], item: _Loaded, results: list[Prediction[Any]]
    ) -> journal.Row:
        job, stamp, album, _ = item

        def encoded(kind: str) -> list[bytes]:
            if kind == "mask":
                return [images.encode(result.mask, "PNG") for result in results]  # type: ignore[arg-type]
            if kind != "erased":
                pages = zip(album.pages, results, strict=True)
                return [extras.encode(kind, page.upright, result) for page, result in pages]
            erased: list[Any] = [result.erased for result in results]
            contents, losses = album.encode(erased, job.as_png, self._keep_metadata)
            for loss in losses:
                _warn(f"{job.source} is {loss}")
            return contents

        try:
            files: dict[Path, io.BytesIO] = {}
            for kind in kinds:
                contents = map(io.BytesIO, encoded(kind))
                files.update(zip(job.outputs(kind, len(results)), contents, strict=True))
            self._ledger.write(files, job.source, stamp)
            for kind in kinds:  # These would pass for another image's, or for a page that is gone.
                for output in set(job.earlier(kind, self._output)) - set(files):
                    self._ledger.withdraw(output, job.source)
        except images.DAMAGE as error:  # Metadata is parsed only now.
            raise InputError(f"The results of {job.source} cannot be written: {error}") from error
        row = journal.done(job.name.as_posix(), results, "erased" in kinds)
        self._journal.add([row], str(stamp))
        return row

    def _clean(
        self, predictor: Predictor, job: Job, kinds: Sequence[str], settings: str
    ) -> Iterator[journal.Row]:
        """A tar's results appear only once they are whole."""
        name, outputs, rows = job.name.as_posix(), [kind / job.name for kind in kinds], []
        try:
            if counts := self._already_there(job, outputs, stamp := self._stamp(job, settings)):
                self.counts += counts
                return
            with contextlib.ExitStack() as stack, writing(f"The results of {job.source}"):
                files = {
                    kind: stack.enter_context(tempfile.TemporaryFile(dir=self._output))
                    for kind in kinds
                }
                options = files, self._keep_metadata, _warn
                for row in archive_run.clean(predictor, job.source, name, *options):
                    rows.append(row)
                    yield row
                if not rows:
                    raise InputError(f"{job.source} holds no images.")
                self._ledger.write(
                    dict(zip(outputs, files.values(), strict=True)), job.source, stamp
                )
            self._journal.add(rows, str(stamp), archive=name)
        except InputError as error:
            self.counts -= collections.Counter(map(self._state, rows))
            self._fail(job, error)

    def _state(self, row: journal.Row) -> str:
        has_text = row["status"] == "unchanged" and row["text_share"]
        return "with text" if has_text else row["status"]

    def _count(self, row: journal.Row) -> None:
        self.counts[self._state(row)] += 1
        if row["error"]:
            tqdm.write(f"error: {row['error']}", sys.stderr)

    def _fail(self, job: Job, error: InputError) -> None:
        self._count(row := journal.failed(job.name.as_posix(), error))
        self._journal.add([row], stamp="")

    def _areas_of(self, job: Job) -> list[dict[str, Path]]:
        """For each page, the keywords of its query."""
        pages = range(count) if (count := self._pages[job]) > 1 else [None]
        return [{files.role: files.of(job, page) for files in self._areas} for page in pages]

    def _attempt_each[Item, Result](
        self,
        work: Callable[[Item], Result],
        items: Iterable[Item],
        job_of: Callable[[Any], Job] = lambda job: job,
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


def _warn(message: str) -> None:
    tqdm.write(f"warning: {message}.", sys.stderr)
