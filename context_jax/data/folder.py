"""A plain folder: image/, with erased/, mask/ or both beside it, paired by file name."""

import logging
import unicodedata
from pathlib import Path

from context_jax.config import LABELS, LabelFormat
from context_jax.data.records import File, Record
from context_jax.data.source import StoredSource
from context_jax.errors import InputError, listing
from context_jax.files import list_files, read_bytes

_FOLDER_NAMES = {
    "image": ("image", "images", "ori"),
    "erased": ("erased", "rem"),
    "mask": ("mask", "masks", "seg"),
}


class FolderSource(StoredSource):
    """Every file is read once when this is made, so that none can fail a run later."""

    def __init__(self, folder: Path, label_format: LabelFormat) -> None:
        problems: list[str] = []
        self._files = {role: _by_stem(path, problems) for role, path in subfolders(folder).items()}
        self._files = {role: files for role, files in self._files.items() if files}
        labels = [label for label in LABELS if label in self._files]
        if "image" not in self._files or not labels:
            found = ", ".join(f"{p.name}/" for p in sorted(folder.iterdir()) if p.is_dir())
            raise InputError(
                f"{folder} must hold pictures in image/ and in erased/, mask/ or both (or ori/, "
                f"rem/ and seg/). It has {found or 'no folders'}."
            )
        super().__init__(str(folder), frozenset(labels), label_format)

        pictures, self._stems, partial = self._files["image"], [], []
        for stem, path in pictures.items():
            lacking = [label for label in labels if stem not in self._files[label]]
            if lacking == labels:
                problems.append(f"{path} has no {' or '.join(labels)} label of the same name.")
                continue
            self._stems.append(stem)
            partial += [f"{path} has no {label} label" for label in lacking]
        for label in labels:
            orphans = (path for stem, path in self._files[label].items() if stem not in pictures)
            problems += [f"{path} has no image of the same name." for path in orphans]
        self.check(problems)
        if partial:
            logging.getLogger(__name__).warning("Using these with one label:%s", listing(partial))

    def __len__(self) -> int:
        return len(self._stems)

    def record(self, index: int) -> Record:
        stem = self._stems[index]
        paths = {role: files[stem] for role, files in self._files.items() if stem in files}
        return Record(stem, **{role: File(str(p), read_bytes(p)) for role, p in paths.items()})


def subfolders(folder: Path) -> dict[str, Path]:
    """The folder for each of "image", "erased" and "mask" that is there."""
    found = {}
    for role, names in _FOLDER_NAMES.items():
        matches = sorted(p for p in folder.iterdir() if p.name.lower() in names and p.is_dir())
        if len(matches) > 1:
            raise InputError(f"{matches[0]} and {matches[1]} mean the same. Keep one of them.")
        if matches:
            found[role] = matches[0]
    return found


def _by_stem(folder: Path, problems: list[str]) -> dict[str, Path]:
    files: dict[str, Path] = {}
    for path in list_files(folder):
        # macOS and Windows spell accented names with different code points.
        stem = unicodedata.normalize("NFC", path.relative_to(folder).with_suffix("").as_posix())
        if files.setdefault(stem, path) != path:
            problems.append(f"{files[stem]} and {path} have the same name. Keep one of them.")
    return dict(sorted(files.items()))
