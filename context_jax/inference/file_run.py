"""Runs a predictor from files to files, reading and writing in threads while the device works."""

import hashlib
import itertools
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from tqdm import tqdm

from context_jax.imaging import photo
from context_jax.imaging.photo import Photo
from context_jax.inference.ledger import Ledger
from context_jax.inference.naming import Job
from context_jax.inference.predictor import Predictor
from context_jax.inference.query import Prediction, Query
from context_jax.utils import progress
from context_jax.utils.errors import InputError
from context_jax.utils.files import digest, make_folder, refuse_stream
from context_jax.utils.threads import PIXELS_IN_FLIGHT, THREADS, in_threads, with_results


class _Loaded(NamedTuple):
    job: Job
    stamp: str
    photo: Photo
    query: Query


class FileRun:
    """A file that fails is named on standard error and counted, and the others go on."""

    def __init__(
        self,
        output: Path,
        as_png: bool,
        regions: Path | None,
        overwrite: bool,
        keep_metadata: bool = False,
    ) -> None:
        if regions and not regions.exists():
            raise InputError(f"The region {regions} does not exist.")
        make_folder(output)
        self._ledger = Ledger(output, overwrite)
        self._as_png, self._regions, self._keep_metadata = as_png, regions, keep_metadata
        self._threads = THREADS
        self.failed: list[InputError] = []
        self.skipped: list[Job] = []
        self.written: list[Job] = []

    def screen(self, jobs: Iterable[Job]) -> list[Job]:
        """The jobs whose headers are sound. This needs no model, so bad files are named at once."""

        def check(job: Job) -> tuple[Job, int]:
            self._region_of(job)
            refuse_stream(job.source)
            return job, photo.check_header(job.source)

        sound = list(self._attempt_each(check, jobs))
        largest = max((pixels for _, pixels in sound), default=1)
        self._threads = max(min(self._threads, PIXELS_IN_FLIGHT // largest), 1)
        return [job for job, _ in sound]

    def run(self, predictor: Predictor, jobs: Sequence[Job], settings: str) -> None:
        """`settings` is text that differs whenever the predictor's results would."""

        def load(job: Job) -> _Loaded | None:
            region = self._region_of(job)
            inputs = [settings, self._as_png, self._keep_metadata]
            inputs += [digest(path) for path in (job.source, region) if path]
            stamp = hashlib.sha256(repr(inputs).encode()).hexdigest()[:16]
            outputs = [job.outputs[label] for label in predictor.config.outputs]
            if all([self._ledger.is_current(output, job.source, stamp) for output in outputs]):
                self.skipped.append(job)
                return None
            source = Photo.read(job.source)
            return _Loaded(job, stamp, source, predictor.query(source.upright, region))

        loaded = filter(None, self._attempt_each(load, jobs))
        results = with_results(lambda items: predictor.run(item.query for item in items), loaded)
        failed_before = len(self.failed)
        with progress.bar("Predicting", len(jobs), unit="image") as bar:
            for job in self._attempt_each(self._save, results):
                self.written.append(job)
                done = len(self.written) + len(self.skipped) + len(self.failed) - failed_before
                bar.update(done - bar.n)
            bar.update(len(jobs) - bar.n)

    def summary(self) -> str:
        counts = len(self.written), len(self.skipped), len(self.failed)
        states = zip(counts, ("written", "already there", "failed"), strict=True)
        return ", ".join(f"{count} {state}" for count, state in states if count)

    def _save(self, result: tuple[_Loaded, Prediction]) -> Job:
        (job, stamp, source, _), prediction = result
        try:
            files, losses = source.encode(*prediction, self._as_png, self._keep_metadata)
            for loss in losses:
                tqdm.write(f"warning: {job.source} is {loss}.", sys.stderr)
            self._ledger.write({job.outputs[x]: files[x] for x in files}, job.source, stamp)
            for output in job.superseded(files):  # It would pass for the other image's.
                self._ledger.withdraw(output, job.source)
        except (OSError, ValueError) as error:
            raise InputError(f"The results of {job.source} cannot be written: {error}") from error
        return job

    def _region_of(self, job: Job) -> Path | None:
        """One file for all images, or the file in a folder that has this image's name."""
        if not self._regions or not self._regions.is_dir():
            return self._regions
        named_as_mask = self._regions / job.outputs["mask"].relative_to("mask")
        for path in (named_as_mask, self._regions / job.name):
            if path.is_file():
                return path
        raise InputError(f"{job.source} has no region: {named_as_mask} does not exist.")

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
