"""A data set as random access to triplets."""

import abc
import io
import itertools
from collections.abc import Callable, Sequence

from PIL import Image

from context_jax.config import Label, LabelFormat
from context_jax.data.mask_checks import describe_values
from context_jax.data.records import Notes, Record, decode, derived_mask, digest_of, open_picture
from context_jax.imaging.images import (
    TEXT,
    Triplet,
    open_header,
    open_image,
    orientation,
    turn_upright,
)
from context_jax.parallel import hosts
from context_jax.utils import progress
from context_jax.utils.errors import InputError, listing
from context_jax.utils.threads import in_threads


class Source(abc.ABC):
    """`labels` are those that any example has. If it fits in `cache_bytes`, it is decoded once."""

    task = ""  # That of every example, if they all have the same.

    def __init__(self, name: str, labels: frozenset[Label], cache_bytes: int = 2**30) -> None:
        self.name = name
        self.labels = labels
        self._cache: dict[int, Triplet] = {}
        self._cache_bytes, self._cached_bytes = cache_bytes, 0

    @abc.abstractmethod
    def __len__(self) -> int: ...

    @abc.abstractmethod
    def read(self, index: int) -> Triplet: ...

    @abc.abstractmethod
    def example_name(self, index: int) -> str: ...

    def notes(self, index: int) -> Notes:
        return Notes(task=self.task)

    def partner(self, index: int) -> int | None:
        """The one example that shows this one's task, if not just any does."""
        return None

    def original(self, index: int, example: Triplet) -> Image.Image:
        """The upright image of `example` in its own pixel mode, as `predict` would be given it."""
        return example.image

    def __getitem__(self, index: int) -> Triplet:
        if not 0 <= index < len(self):
            raise IndexError(index)
        if (triplet := self._cache.get(index)) is None:
            triplet = self.read(index)
            # Another thread may have read it meanwhile, and it must be counted once.
            if self.has_room_for(triplet) and self._cache.setdefault(index, triplet) is triplet:
                self._cached_bytes += _bytes(triplet)
        return triplet

    def has_room_for(self, triplet: Triplet) -> bool:
        """Judged by the mean so far, so that a set far too large keeps next to nothing."""
        mean = (self._cached_bytes + _bytes(triplet)) / (len(self._cache) + 1)
        return mean * len(self) <= self._cache_bytes


def _bytes(triplet: Triplet) -> int:
    return sum(x.width * x.height * (1 if x.mode == "L" else 4) for x in triplet if x)


class StoredSource(Source):
    """A data set of encoded files."""

    def __init__(self, name: str, labels: frozenset[Label], label_format: LabelFormat) -> None:
        super().__init__(name, labels)
        self.label_format = label_format
        self._derives_masks, self._digest = False, ""

    @abc.abstractmethod
    def record(self, index: int) -> Record: ...

    def read(self, index: int) -> Triplet:
        example = decode(self.record(index), self.label_format)
        return example._replace(mask=derived_mask(example)) if self._derives_masks else example

    def derive_masks(self) -> None:
        """Gives masks to a set that has only erased labels."""
        self._derives_masks, self.labels = True, self.labels | {"mask"}
        self._cache, self._cached_bytes = {}, 0

    def fingerprint(self) -> str:
        """Tells other content from a copy. It is free, since `check` has read every file."""
        return self._digest

    def example_name(self, index: int) -> str:
        return self.record(index).name

    def notes(self, index: int) -> Notes:
        return self.record(index).notes

    def original(self, index: int, example: Triplet) -> Image.Image:
        file = self.record(index).image
        header = open_header(io.BytesIO(file.content), file.name)
        if header.mode == "RGB" and not header.has_transparency_data:
            return example.image
        stored = open_picture(file)
        return turn_upright(stored, orientation(stored))

    def check(self, problems: Sequence[str] = ()) -> None:
        found: dict[int, tuple[str, bool | None]] = {}

        def read(index: int) -> None:
            mask = decode(record := self.record(index), self.label_format, check=True).mask
            found[index] = record.digest(), mask.histogram()[TEXT] > 0 if mask else None

        check_each(self.name, read, range(len(self)), problems)
        found = {index: facts for part in hosts.gather(found) for index, facts in part.items()}
        self._digest = digest_of([found[index][0] for index in range(len(self))])
        has_text = {index: has for index, (_, has) in found.items() if has is not None}
        if has_text and not any(has_text.values()) and (file := self.record(min(has_text)).mask):
            raise InputError(
                f"No mask of {self.name} has any text with --config.data.labels.text="
                f"{self.label_format.text}. {file.name} has "
                f"{describe_values(open_image(file.content, file.name))}."
            )


def check_each[Item](
    name: str, read: Callable[[Item], object], items: Sequence[Item], known: Sequence[str] = ()
) -> None:
    """Reads every item, and raises one error for all that fail and the `known` problems."""

    def problem(item: Item) -> str | None:
        try:
            read(item)
        except InputError as error:
            return str(error)
        return None

    mine = hosts.share(items)
    results = progress.passing(f"Checking {name}", len(mine), in_threads(problem, mine))
    problems = [*known, *itertools.chain(*hosts.gather(list(filter(None, results))))]
    if len(problems) == 1:
        raise InputError(problems[0])
    if problems:
        raise InputError(f"{name} has {len(problems)} problems:{listing(problems)}")
