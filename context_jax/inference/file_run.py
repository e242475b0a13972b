"""Runs a predictor from files to files, reading and writing in threads while the device works."""

import hashlib
import itertools
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tqdm import tqdm

from context_jax.config import LABELS
from context_jax.data.masks import looks_inverted
from context_jax.imaging import images
from context_jax.imaging.album import Album
from context_jax.imaging.contents import Contents
from context_jax.inference import extras
from context_jax.inference.area_files import AreaFiles
from context_jax.inference.ledger import Ledger
from context_jax.inference.naming import Job
from context_jax.inference.predictor import Predictor
from context_jax.inference.query import Prediction, Query
from context_jax.utils import progress
from context_jax.utils.errors import InputError
from context_jax.utils.files import digest, make_folder
from context_jax.utils.threads import PIXELS_IN_FLIGHT, THREADS, in_threads, with_results


class _Loaded(NamedTuple):
    job: Job
    stamp: str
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
    ) -> None:
        make_folder(output)
        self._output, self._ledger = output, Ledger(output, overwrite)
        self._areas, self._extras, self._keep_metadata = areas, extras, keep_metadata
        self._threads = THREADS
        self._pages: dict[Job, int] = {}
        self.failed: list[InputError] = []
        self.skipped: list[Job] = []
        self.written: list[Job] = []

    def screen(self, jobs: Iterable[Job]) -> list[Job]:
        """The jobs whose headers are sound. This needs no model, so bad files are named at once."""

        def check(job: Job) -> tuple[Job, int]:
            _, self._pages[job], pixels = Contents.of(job.source)
            self._areas_of(job)
            return job, pixels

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

        def load(job: Job) -> _Loaded | None:
            areas = self._areas_of(job)
            inputs = [settings, job.as_png, self._keep_metadata, digest(job.source)]
            inputs += [(role, digest(path)) for page in areas for role, path in page.items()]
            stamp = hashlib.sha256(repr(inputs).encode()).hexdigest()[:16]
            outputs = [x for kind in kinds for x in job.outputs(kind, len(areas))]
            if all([self._ledger.is_current(output, job.source, stamp) for output in outputs]):
                self.skipped.append(job)
                return None
            album = Album.read(job.source)
            pages = zip(album.pages, areas, strict=True)
            queries = [predictor.query(page.upright, **own) for page, own in pages]  # type: ignore[arg-type]
            masks = [query.mask > 0 for query in queries if query.mask is not None]
            if masks and not any(mask.any() for mask in masks):
                _warn(f"the mask {areas[0]['mask']} is empty, so nothing is erased")
            elif any(map(looks_inverted, masks)):
                _warn(f"the mask of {job.source} is mostly white, and white is what is erased")
            return _Loaded(job, stamp, album, queries)

        def predicted(items: Iterable[_Loaded]) -> Iterator[tuple[_Loaded, list[Prediction]]]:
            pages = ((item, query) for item in items for query in item.queries)
            results = with_results(lambda xs: predictor.run(query for _, query in xs), pages)
            for (item, _), first in results:
                rest = itertools.islice(results, len(item.queries) - 1)
                yield item, [first, *(result for _, result in rest)]

        results = predicted(filter(None, self._attempt_each(load, jobs)))
        failed_before = len(self.failed)
        with progress.bar("Predicting", len(jobs), unit="image") as bar:
            for job in self._attempt_each(lambda pair: self._save(kinds, *pair), results):
                self.written.append(job)
                done = len(self.written) + len(self.skipped) + len(self.failed) - failed_before
                bar.update(done - bar.n)
            bar.update(len(jobs) - bar.n)

    def summary(self) -> str:
        counts = len(self.written), len(self.skipped), len(self.failed)
        states = zip(counts, ("written", "already there", "failed"), strict=True)
        return ", ".join(f"{count} {state}" for count, state in states if count)

    def _save(self, kinds: Sequence[str], item: _Loaded, results: list[Prediction[Any]]) -> Job:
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
            files: dict[Path, bytes] = {}
            for kind in kinds:
                files.update(zip(job.outputs(kind, len(results)), encoded(kind), strict=True))
            self._ledger.write(files, job.source, stamp)
            for kind in kinds:  # These would pass for another image's, or for a page that is gone.
                for output in set(job.earlier(kind, self._output)) - set(files):
                    self._ledger.withdraw(output, job.source)
        except images.DAMAGE as error:  # Metadata is parsed only now.
            raise InputError(f"The results of {job.source} cannot be written: {error}") from error
        return job

    def _areas_of(self, job: Job) -> list[dict[str, Path]]:
        """For each page, the keywords of its query."""
        pages = range(count) if (count := self._pages[job]) > 1 else [None]
        return [{files.role: files.of(job, page) for files in self._areas} for page in pages]

    def _attempt_each[Item, Result](
        self, work: Callable[[Item], Result], items: Iterable[Item]
    ) -> Iterator[Result]:
        """The results of the items that succeed."""

        def attempt(item: Item) -> list[Result]:
            try:
                return [work(item)]
            except InputError as error:
                self.failed.append(error)
                tqdm.write(f"error: {error}", sys.stderr)
                return []

        return itertools.chain.from_iterable(in_threads(attempt, items, self._threads))


def _warn(message: str) -> None:
    tqdm.write(f"warning: {message}.", sys.stderr)
