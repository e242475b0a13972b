"""A plain folder: image/, with erased/, mask/ or both beside it, paired by file name."""

import logging
import unicodedata
from collections.abc import Iterable
from pathlib import Path

from context_jax.config import LABELS, LabelFormat
from context_jax.data.records import File, Record
from context_jax.data.source import StoredSource
from context_jax.utils.errors import InputError, listing
from context_jax.utils.files import list_files, read_bytes

_FOLDER_NAMES = {
    "image": ("image", "images", "ori"),
    "erased": ("erased", "rem"),
    "mask": ("mask", "masks", "seg"),
}

Files = dict[str, dict[str, Path]]  # For "image" and each label: the file of each stem.


class PairedSource(StoredSource):
    """Every file is read once when this is made, so that none can fail a run later."""

    needs_labels = True  # Whether each image must have an erased label, a mask or both.

    def __init__(self, name: str, files: Files, label_format: LabelFormat) -> None:
        self._files, labels = files, [label for label in LABELS if files.get(label)]
        super().__init__(name, frozenset(labels), label_format)
        problems: list[str] = []
        pictures, self._stems, partial = self._files["image"], [], []
        for stem, path in pictures.items():
            lacking = [label for label in labels if stem not in self._files[label]]
            if lacking == labels and self.needs_labels:
                problems.append(f"{path} has no {' or '.join(labels)} label of the same name.")
                continue
            self._stems.append(stem)
            partial += [f"{path} has no {label} label" for label in lacking]
        for label in labels:
            orphans = (path for stem, path in files[label].items() if stem not in pictures)
            problems += [f"{path} has no image of the same name." for path in orphans]
        self.check(problems)
        if partial:
            logging.getLogger(__name__).warning(
                "Using %d with one label:%s", len(partial), listing(partial, limit=5)
            )

    def __len__(self) -> int:
        return len(self._stems)

    def record(self, index: int) -> Record:
        stem = self._stems[index]
        paths = {role: files[stem] for role, files in self._files.items() if stem in files}
        read = {role: File(str(path), read_bytes(path)) for role, path in paths.items()}
        return Record(stem, read["image"], read.get("erased"), read.get("mask"))

    def example_name(self, index: int) -> str:
        return self._stems[index]


def means(name: str, role: str) -> bool:
    """Whether a folder of this name holds the files of "image", "erased" or "mask"."""
    return name.lower() in _FOLDER_NAMES[role]


def subfolders(folder: Path) -> dict[str, Path]:
    """The folder for each of "image", "erased" and "mask" that is there."""
    found = {}
    for role in _FOLDER_NAMES:
        matches = sorted(p for p in folder.iterdir() if means(p.name, role) and p.is_dir())
        if len(matches) > 1:
            raise InputError(f"{matches[0]} and {matches[1]} mean the same. Keep one of them.")
        if matches:
            found[role] = matches[0]
    return found


def find_files(folder: Path) -> Files:
    """The files of a plain folder."""
    return {
        role: by_stem((path.relative_to(parent).with_suffix("").as_posix(), path) for path in found)
        for role, parent in subfolders(folder).items()
        if (found := list_files(parent))
    }


def loose_files(folder: Path) -> dict[str, Path]:
    """The pictures that lie directly in `folder`; none, if a folder inside it holds any file."""
    if any(path.parent != folder for path in list_files(folder, with_sidecars=True)):
        return {}
    return by_stem((path.stem, path) for path in list_files(folder))


def by_stem(files: Iterable[tuple[str, Path]]) -> dict[str, Path]:
    stems: dict[str, Path] = {}
    clashes = []
    for stem, path in files:
        # macOS and Windows spell accented names with different code points.
        if (first := stems.setdefault(unicodedata.normalize("NFC", stem), path)) != path:
            clashes.append(f"{first} and {path}")
    if clashes:
        raise InputError(f"These have the same name. Keep one of each pair:{listing(clashes)}")
    return dict(sorted(stems.items()))


def open_folder(folder: Path, label_format: LabelFormat) -> PairedSource:
    files = find_files(folder)
    if "image" not in files or len(files) < 2:
        found = ", ".join(f"{path.name}/" for path in sorted(folder.iterdir()) if path.is_dir())
        raise InputError(
            f"{folder} must hold pictures in image/ and in erased/, mask/ or both (or ori/, rem/ "
            f"and seg/). It has {found or 'no folders'}."
        )
    return PairedSource(str(folder), files, label_format)
