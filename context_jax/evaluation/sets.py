"""The sets that can be scored: those that training reads, and those with word boxes or no text."""

import logging
from collections.abc import Sequence
from pathlib import Path

from context_jax.config import DataConfig, Label, LabelFormat
from context_jax.data import boxes, catalog, synthetic
from context_jax.data.folder import Files, PairedSource, by_stem, find_files, loose_files, means
from context_jax.data.records import File, Word, open_picture
from context_jax.data.source import Source, StoredSource, check_each
from context_jax.utils.errors import InputError
from context_jax.utils.files import list_files, location, read_bytes


class BoxedSource(PairedSource):
    """A folder in which every word is known. Without `box_files`, there are none."""

    needs_labels = False

    def __init__(
        self, name: str, files: Files, labels: LabelFormat, box_files: dict[str, Path] | None
    ) -> None:
        self._box_files = box_files
        super().__init__(name, files, labels)

    def words(self, index: int) -> list[Word]:
        """In upright pixels."""
        if self._box_files is None:
            return []
        record = self.record(index)
        if not (path := self._box_files.get(record.name)):
            raise InputError(
                f"{record.image.name} has no boxes/{record.name}.json. For an image without "
                "text, write [] in that file."
            )
        file = File(str(path), read_bytes(path))
        return boxes.read_boxes(file, open_picture(record.image), self.label_format)

    def check(self, problems: Sequence[str] = ()) -> None:
        super().check(problems)
        names = set(map(self.example_name, range(len(self))))
        spare = [path for name, path in (self._box_files or {}).items() if name not in names]
        orphans = [f"{path} has no image of the same name." for path in spare]
        check_each(self.name, self.words, range(len(self)), orphans)


def open_set(spec: str, cfg: DataConfig, size: int) -> Source:
    catalog.check(spec, cfg)
    name, _ = catalog.split_spec(spec)
    if name in synthetic.TASKS or catalog.splits(name, cfg):
        return catalog.open_source(spec, cfg, size)
    folder = location(spec)
    files, inner = find_files(folder), sorted(path for path in folder.iterdir() if path.is_dir())
    box_folder = next((path for path in inner if path.name.lower() == "boxes"), None)
    if "image" in files and box_folder:
        return BoxedSource(str(folder), files, cfg.labels, _box_files(box_folder))
    if "image" in files and len(files) > 1:
        return catalog.open_source(spec, cfg, size)
    # Any folder with files in it may hold labels under a name that we do not know.
    if pictures := loose_files(folder):
        _check_unlabelled(folder, pictures)
        logging.getLogger(__name__).info(
            "%s has no labels, so it counts as having no text: all change is damage.", folder
        )
        return BoxedSource(str(folder), {"image": pictures}, cfg.labels, None)
    found = ", ".join(f"{path.name}/" for path in inner)
    raise InputError(
        f"{folder} must hold pictures in image/, and labels in any of erased/, mask/ and boxes/. "
        f"It has {found or 'no pictures'}. Pictures without text go in a folder by themselves, "
        "with no folders inside."
    )


def upright_words(source: Source, index: int) -> Sequence[Word] | None:
    """None if they are not known. A prepared set does not tell that from having no text."""
    if isinstance(source, BoxedSource):
        return source.words(index)
    if isinstance(source, StoredSource) and (record := source.record(index)).notes.words:
        return boxes.turn_upright(record.notes.words, open_picture(record.image))
    return None


def has_words(source: Source) -> bool:
    is_stored = isinstance(source, StoredSource)
    return is_stored and any(upright_words(source, index) for index in range(len(source)))


def can_score(source: Source, output: Label) -> bool:
    if output in source.labels:
        return True
    return output == "erased" and (isinstance(source, BoxedSource) or has_words(source))


def _box_files(folder: Path) -> dict[str, Path]:
    paths = [x for x in list_files(folder, with_sidecars=True) if x.suffix.lower() == ".json"]
    if not paths:
        raise InputError(f"{folder} must hold a .json file named after each image.")
    return by_stem((path.relative_to(folder).with_suffix("").as_posix(), path) for path in paths)


def _check_unlabelled(folder: Path, pictures: dict[str, Path]) -> None:
    """A labelled set that is named wrongly would otherwise score its erased words as damage."""
    whole = folder.absolute()
    if means(whole.name, "image"):
        raise InputError(
            f"{folder} is named like the pictures of a labelled set. Give --dataset={whole.parent}"
            ", or rename the folder if its pictures have no text."
        )
    for path in list_files(folder, with_sidecars=True):
        if path.stem in pictures and path.suffix.lower() in (".json", ".txt", ".xml", ".csv"):
            raise InputError(
                f"{path} looks like a label. Put pictures in image/ and their words in boxes/; "
                "or, if the pictures have no text, move such files away."
            )
