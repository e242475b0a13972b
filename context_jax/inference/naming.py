"""Finds the input files, and gives each one outputs that no other shares."""

import codecs
import collections
import hashlib
import os
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from context_jax.config import LABELS
from context_jax.config.options import EXTRAS
from context_jax.inference import ledger
from context_jax.utils.errors import InputError
from context_jax.utils.files import is_sidecar, is_url, list_files, location, read_bytes


class Job(NamedTuple):
    source: Path
    name: Path  # Relative to the folder that the user named.
    png: Path  # That name as a PNG's, which no other job shares.
    as_png: bool

    def outputs(self, kind: str, pages: int = 1) -> list[Path]:
        """Relative to the output folder. The pages of a file get a folder."""
        if kind == "erased" and not self.as_png:
            return [kind / self.name]
        names = [self.png] if pages == 1 else [page_name(self, page) for page in range(pages)]
        return [kind / name.with_suffix(".json" if kind == "boxes" else ".png") for name in names]

    def earlier(self, kind: str, folder: Path) -> list[Path]:
        """Where it may have results in `folder`, from when it had other pages or no namesake.

        The mask of a.jpg is a.png only until a.png joins the inputs.
        """
        pages = (folder / kind / page_name(self, 0)).parent.glob("[0-9]*")
        alone = self._replace(png=self.name.with_suffix(".png"))
        return [*self.outputs(kind), *alone.outputs(kind), *(x.relative_to(folder) for x in pages)]


def page_name(job: Job, page: int) -> Path:
    return Path(f"{job.name}-pages", f"{page + 1:04}.png")


def plan_jobs(
    paths: Sequence[Path],
    output: Path,
    as_png: bool,
    extras: Sequence[str] = (),
    listed: Sequence[Path] = (),
) -> list[Job]:
    """What is `listed` is named by its whole path, and so alike in every list that has it."""
    written = [os.path.realpath(output / kind) for kind in (*LABELS, *extras)]

    def is_output(path: Path) -> bool:
        return any(Path(os.path.realpath(path)).is_relative_to(folder) for folder in written)

    def inputs_in(folder: Path) -> list[Path]:
        """Results inside the tree, this run's or an earlier one's, are not inputs."""
        files = list_files(folder)
        inner = {folder / part for file in files for part in file.relative_to(folder).parents[:-1]}
        results = {d for d in inner if d.name in (*LABELS, *EXTRAS) and ledger.has_written(d)}
        return [file for file in files if results.isdisjoint(file.parents) and not is_output(file)]

    found: dict[Path, tuple[Path, Path]] = {}
    for path, is_listed in [*((x, False) for x in paths), *((x, True) for x in listed)]:
        if is_output(path):
            raise InputError(f"{path} is where the results would go. Choose another --output.")
        files = inputs_in(path) if path.is_dir() else [path]
        if not files:
            raise InputError(f"{path} holds no images.")
        for file in files:
            name = file.relative_to(path if path.is_dir() else path.parent)
            if is_listed:
                whole = Path(os.path.abspath(file)) if ".." in file.parts else file
                name = whole.relative_to(whole.anchor)
            found.setdefault(Path(os.path.abspath(file)), (file, name))
    # A shell's `*` takes those in too. By themselves they are a mistake, which should be named.
    found = {key: x for key, x in found.items() if not is_sidecar(key)} or found

    names = [name for _, name in found.values()]
    if _shared(names):  # From different folders, which the names must then include.
        common = os.path.commonpath([file.parent for file in found])
        names = [file.relative_to(common) for file in found]
    return [
        Job(file, name, png, as_png)
        for (file, _), name, png in zip(found.values(), names, _png_names(names), strict=True)
    ]


def read_list(name: str) -> list[Path]:
    """One path on each line of a file, or with "-" of standard input."""
    content = sys.stdin.buffer.read() if name == "-" else read_bytes(local(name))
    lines = [os.fsdecode(x.strip()) for x in content.removeprefix(codecs.BOM_UTF8).splitlines()]
    if b"\0" in content or not any(lines):
        raise InputError(f"--list={name} must be UTF-8 text, with a path on each line.")
    return [local(line) for line in lines if line]


def local(name: str) -> Path:
    if is_url(name):
        raise InputError(f"{name} is not on this machine.")
    return location(name)


def in_shard(job: Job, index: int, count: int) -> bool:
    """By name, which stays the same when inputs are added or their folder moves."""
    return int.from_bytes(hashlib.sha256(os.fsencode(job.name)).digest()) % count == index


def protect_inputs(
    jobs: Sequence[Job], output: Path, inputs: Iterable[Path], extras: Sequence[str] = ()
) -> None:
    """Refuses a run that would replace a file that it reads, whatever that is called."""

    def identity(path: Path, follow: bool) -> tuple[int, int] | None:
        try:
            status = os.stat(path, follow_symlinks=follow)
        except OSError:
            return None
        return status.st_dev, status.st_ino

    read = {identity(path, follow): path for path in inputs for follow in (True, False)}
    for job in jobs:
        for name in (x for kind in (*LABELS, *extras) for x in job.earlier(kind, output)):
            if (key := identity(output / name, follow=False)) and key in read:
                raise InputError(
                    f"{read[key]} is where a result would go. Choose another --output."
                )


def _png_names(names: Sequence[Path]) -> list[Path]:
    """a.jpg gives a.png; or a.jpg.png, where a.png would be shared."""
    longer = [name.with_name(f"{name.name}.png") for name in names]
    chosen = [name.with_suffix(".png") for name in names]
    while clashes := [index for index in _shared(chosen) if chosen[index] != longer[index]]:
        for index in clashes:
            chosen[index] = longer[index]
    return chosen


def _shared(names: Sequence[Path]) -> list[int]:
    """Which names are not unique, on a file system that ignores case."""
    keys = [str(name).casefold() for name in names]
    counts = collections.Counter(keys)
    return [index for index, key in enumerate(keys) if counts[key] > 1]
