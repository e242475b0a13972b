"""Finds the input files, and gives each one outputs that no other shares."""

import codecs
import collections
import functools
import hashlib
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from context_jax.config import LABELS
from context_jax.config.options import EXTRAS
from context_jax.inference import ledger
from context_jax.utils.errors import InputError
from context_jax.utils.files import is_sidecar, is_url, list_names, location, read_bytes


class Job(NamedTuple):
    """Names are text, with slashes: as paths, they would take most of a rerun's time."""

    source: Path
    name: str  # Relative to the folder that the user named.
    png: str  # That name as a PNG's, which no other job shares.
    as_png: bool

    @property
    def is_archive(self) -> bool:
        return self.name.lower().endswith(".tar")

    def outputs(self, kind: str, pages: int = 1) -> list[str]:
        """Relative to the output folder. The pages of a file get a folder."""
        if self.is_archive or (kind == "erased" and not self.as_png):
            return [f"{kind}/{self.name}"]
        names = [self.png] if pages == 1 else [page_name(self, page) for page in range(pages)]
        suffix = ".json" if kind == "boxes" else ".png"
        return [f"{kind}/{name.removesuffix('.png')}{suffix}" for name in names]

    def earlier(self, kind: str, folder: Path) -> list[str]:
        """Where it may have results in `folder`, from when it had other pages or no namesake.

        The mask of a.jpg is a.png only until a.png joins the inputs.
        """
        inner = f"{kind}/{os.path.dirname(page_name(self, 0))}"
        pages = list_names(place, with_sidecars=True) if (place := folder / inner).is_dir() else []
        alone = self._replace(png=_as_png(self.name))
        return [*self.outputs(kind), *alone.outputs(kind), *(f"{inner}/{x}" for x in pages)]


def page_name(job: Job, page: int) -> str:
    return f"{job.name}-pages/{page + 1:04}.png"


def plan_jobs(
    paths: Sequence[Path],
    output: Path,
    as_png: bool,
    extras: Sequence[str] = (),
    listed: Sequence[Path] = (),
) -> list[Job]:
    """What is `listed` is named by its whole path, and so alike in every list that has it."""
    real = functools.cache(lambda x: x if is_url(x) else os.path.realpath(x))
    written = tuple(f"{real(str(output / kind))}/" for kind in (*LABELS, *extras))

    def is_output(path: str) -> bool:
        folder, name = os.path.split(path)
        is_plain = name != ".." and not os.path.islink(path)
        return f"{f'{real(folder)}/{name}' if is_plain else real(path)}/".startswith(written)

    def inputs_in(folder: Path) -> Iterator[tuple[Path, str]]:
        """Results inside the tree, this run's or an earlier one's, are not inputs."""

        @functools.cache
        def holds_results(inner: str) -> bool:
            parent, name = os.path.split(inner)
            is_ours = name in (*LABELS, *EXTRAS) and ledger.has_written(folder / inner)
            return is_ours or bool(parent and holds_results(parent))

        for name in list_names(folder):
            if not (holds_results(name.rpartition("/")[0]) or is_output(f"{folder}/{name}")):
                yield folder / name, name

    found: dict[str, tuple[Path, str]] = {}
    for path, is_listed in [*((x, False) for x in paths), *((x, True) for x in listed)]:
        if is_output(str(path)):
            raise InputError(f"{path} is where the results would go. Choose another --output.")
        is_folder = not (is_listed and is_url(path)) and path.is_dir()  # Spares a request a line.
        if not (files := list(inputs_in(path)) if is_folder else [(path, path.name)]):
            raise InputError(f"{path} holds no images.")
        for file, name in files:
            place = os.path.abspath(str(file).removeprefix("gs:/"))
            if is_listed:
                name = (place if is_url(file) or ".." in file.parts else str(file)).lstrip("/")
            found.setdefault(place, (file, name))
    # A shell's `*` takes those in too. By themselves they are a mistake, which should be named.
    found = {place: x for place, x in found.items() if not is_sidecar(place)} or found

    names = [name for _, name in found.values()]
    if _shared(names):  # From different folders, which the names must then include.
        common = os.path.commonpath({os.path.dirname(place) for place in found})
        names = [place.removeprefix(common).lstrip("/") for place in found]
    return [
        Job(file, name, png, as_png)
        for (file, _), name, png in zip(found.values(), names, _png_names(names), strict=True)
    ]


def read_list(name: str) -> list[Path]:
    """One path on each line of a file, or with "-" of standard input."""
    content = sys.stdin.buffer.read() if name == "-" else read_bytes(location(name))
    lines = [os.fsdecode(x.strip()) for x in content.removeprefix(codecs.BOM_UTF8).splitlines()]
    if b"\0" in content or not any(lines):
        raise InputError(f"--list={name} must be UTF-8 text, with a path on each line.")
    return [location(line) for line in lines if line]


def shard_of(name: str, count: int) -> int:
    """A job's name stays the same when its folder moves, or more files are put in it."""
    return int.from_bytes(hashlib.sha256(os.fsencode(name)).digest()) % count


def protect_inputs(
    jobs: Sequence[Job], output: Path, inputs: Iterable[Path], extras: Sequence[str] = ()
) -> None:
    """Refuses a run that would replace a file that it reads, whatever that is called."""

    def identity(path: str | Path, follow: bool) -> tuple[int, int] | None:
        try:
            status = os.stat(path, follow_symlinks=follow)
        except OSError:
            return None
        return status.st_dev, status.st_ino

    if is_url(output):  # A bucket has no links, and planning has left out its results.
        return
    names = {x for job in jobs for kind in (*LABELS, *extras) for x in job.earlier(kind, output)}
    at_risk = {identity(f"{output}/{name}", follow=False) for name in names} - {None}
    for path in inputs if at_risk else ():
        if not at_risk.isdisjoint(identity(path, follow) for follow in (True, False)):
            raise InputError(f"{path} is where a result would go. Choose another --output.")


def _as_png(name: str) -> str:
    return f"{os.path.splitext(name)[0]}.png"


def _png_names(names: Sequence[str]) -> list[str]:
    """a.jpg gives a.png; or a.jpg.png, where a.png would be shared."""
    longer, chosen = [f"{name}.png" for name in names], list(map(_as_png, names))
    while clashes := [index for index in _shared(chosen) if chosen[index] != longer[index]]:
        for index in clashes:
            chosen[index] = longer[index]
    return chosen


def _shared(names: Sequence[str]) -> list[int]:
    """Which names are not unique, on a file system that ignores case."""
    keys = [name.casefold() for name in names]
    counts = collections.Counter(keys)
    return [index for index, key in enumerate(keys) if counts[key] > 1]
