"""Runs a predictor from one tar to the tars of its results."""

import contextlib
import itertools
import tarfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import IO, NamedTuple

from context_jax.imaging import images
from context_jax.imaging.album import Album
from context_jax.inference import archives, journal
from context_jax.inference.archives import Member
from context_jax.inference.predictor import Predictor
from context_jax.inference.query import Prediction, Query
from context_jax.utils.errors import InputError
from context_jax.utils.threads import in_threads, with_groups


class _Sample(NamedTuple):
    members: list[Member]
    albums: dict[int, Album]  # By the member's place.
    queries: list[Query]
    error: InputError | None = None


def clean(
    predictor: Predictor,
    path: Path,
    name: str,
    outputs: Mapping[str, IO[bytes]],
    keep_metadata: bool,
    warn: Callable[[str], None],
) -> Iterator[journal.Row]:
    """Writes "erased" and "mask", if they are among `outputs`. Gives a row for each picture.

    A sample that fails is left out whole: its picture has text, and a loader expects all its parts.
    """

    def load(members: list[Member]) -> _Sample:
        try:
            for member in members:
                member.check()
            albums = {
                place: Album.of(member.content, f"{path}/{member.header.name}")
                for place, member in enumerate(members)
                if member.is_picture
            }
            pages = [page.upright for album in albums.values() for page in album.pages]
            return _Sample(members, albums, [predictor.query(page) for page in pages])
        except InputError as error:
            return _Sample(members, {}, [], error)

    def refused(sample: _Sample, error: InputError) -> list[journal.Row]:
        named = [x for x in sample.members if x.is_picture] or sample.members[:1]
        return [journal.failed(f"{name}/{x.header.name}", error) for x in named]

    def encode(
        sample: _Sample, results: list[Prediction]
    ) -> tuple[dict[str, list[Member]], list[journal.Row]]:
        if sample.error:
            return {}, refused(sample, sample.error)
        erased, masks, rows, rest = list(sample.members), [], [], iter(results)
        for place, album in sample.albums.items():
            member, pages = sample.members[place], list(itertools.islice(rest, len(album.pages)))
            rows.append(journal.done(f"{name}/{member.header.name}", pages, "erased" in outputs))
            if "erased" in outputs:
                try:
                    pictures = [page.erased for page in pages if page.erased]
                    (content,), losses = album.encode(pictures, keep_metadata=keep_metadata)
                except images.DAMAGE as error:
                    message = f"{path}/{member.header.name} cannot be written: {error}"
                    return {}, refused(sample, InputError(message))
                erased[place] = member.holding(content)
                for loss in losses:
                    warn(f"{path}/{member.header.name} is {loss}")
            for number, page in enumerate(pages if "mask" in outputs else (), 1):
                assert page.mask
                suffix = f".{number:04}.png" if len(pages) > 1 else ".png"
                content = images.encode(page.mask, "PNG")
                masks.append(member.holding(content, member.header.name + suffix))
        return {"erased": erased, "mask": masks}, rows

    def pixels(sample: _Sample) -> int:
        return sum(query.pixels for query in sample.queries)

    predicted = with_groups(
        predictor.run, in_threads(load, archives.samples(path)), lambda x: x.queries
    )
    with contextlib.ExitStack() as stack:
        tars = {
            kind: stack.enter_context(tarfile.open(fileobj=file, mode="w"))
            for kind, file in outputs.items()
        }
        for members, rows in in_threads(
            lambda x: encode(*x), predicted, pixels=lambda x: pixels(x[0])
        ):
            for kind, tar in tars.items():
                for member in members.get(kind, ()):
                    member.add_to(tar)
            yield from rows
