"""From an image file's bytes to its results' bytes, be it in a folder, a tar or a table."""

import io
import itertools
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self

from tqdm import tqdm

from context_jax.imaging import images
from context_jax.imaging.album import Album
from context_jax.imaging.contents import Contents
from context_jax.inference import extras
from context_jax.inference.predictor import Predictor
from context_jax.inference.query import Prediction, Query
from context_jax.utils.errors import InputError
from context_jax.utils.threads import in_threads, with_groups


class Cleaned(NamedTuple):
    pages: list[Prediction]
    files: dict[str, list[bytes]]  # For each kind of result, one file, or one for each page.


class Decoded(NamedTuple):
    name: images.Name
    album: Album
    queries: list[Query]  # One for each page.

    @classmethod
    def of(
        cls,
        predictor: Predictor,
        name: images.Name,
        content: bytes,
        header: Contents,
        areas: Sequence[Mapping[str, Any]] = (),
    ) -> Self:
        """`areas` has the keywords of each page's query."""
        album = Album.of(content, name, header)
        pages = zip(album.pages, areas or [{}] * len(album.pages), strict=True)
        return cls(name, album, [predictor.query(page.upright, **own) for page, own in pages])

    def encode(
        self, results: list[Any], kinds: Sequence[str], keep_metadata: bool, as_png: bool = False
    ) -> Cleaned:
        def files(kind: str) -> list[bytes]:
            if kind == "mask":
                return [images.encode(result.mask, "PNG") for result in results]
            if kind != "erased":
                pages = zip(self.album.pages, results, strict=True)
                return [extras.encode(kind, page.upright, result) for page, result in pages]
            erased = [result.erased for result in results]
            contents, losses = self.album.encode(erased, as_png, keep_metadata)
            for loss in losses:
                warn(f"{self.name} is {loss}")
            return contents

        try:
            return Cleaned(results, {kind: files(kind) for kind in kinds})
        except images.DAMAGE as error:  # Metadata is parsed only now.
            raise InputError(f"The results of {self.name} cannot be written: {error}") from error


def clean_groups[Group](
    predictor: Predictor,
    groups: Iterable[Group],
    files_in: Callable[[Group], Iterable[tuple[str, bytes]]],
    kinds: Sequence[str],
    keep_metadata: bool,
) -> Iterator[tuple[Group, list[Cleaned] | InputError]]:
    """Each group of named files, with their results, or with the error that any of them gave."""

    def measure(group: Group) -> _Passing[Group]:
        try:
            files = [(name, x, Contents.within(io.BytesIO(x), name)) for name, x in files_in(group)]
        except InputError as error:
            return _Passing(group, [], error=error)
        return _Passing(group, files, sum(header.pixels for *_, header in files))

    def decode(item: _Passing[Group]) -> _Passing[Group]:
        item = item.after(lambda file: Decoded.of(predictor, *file))
        return item._replace(pixels=sum(query.pixels for query in queries(item)))

    def queries(item: _Passing[Group]) -> list[Query]:
        return [query for file in item.files for query in file.queries]

    def encode(item: _Passing[Group], results: Iterator[Prediction]) -> _Passing[Group]:
        return item.after(
            lambda x: x.encode([*itertools.islice(results, len(x.queries))], kinds, keep_metadata)
        )

    decoded = in_threads(decode, map(measure, groups), pixels=lambda x: x.pixels)
    predicted = with_groups(predictor.run, decoded, queries)
    encoded = in_threads(
        lambda x: encode(x[0], iter(x[1])), predicted, pixels=lambda x: x[0].pixels
    )
    return ((item.group, item.error or item.files) for item in encoded)


def warn(message: str) -> None:
    tqdm.write(f"warning: {message}.", sys.stderr)


class _Passing[Group](NamedTuple):
    """A group between two stages. One that has failed goes on without files, to keep its turn."""

    group: Group
    files: list[Any]
    pixels: int = 0
    error: InputError | None = None

    def after(self, work: Callable[[Any], Any]) -> _Passing[Group]:
        try:
            return self._replace(files=[work(file) for file in self.files])
        except InputError as error:
            return _Passing(self.group, [], error=error)
