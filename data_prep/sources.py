"""From a download, or a folder of the user's, to one checked source for each split."""

import collections
import logging
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

from context_jax.config import LabelFormat
from context_jax.data import folder as plain
from context_jax.data.folder import Files, PairedSource
from context_jax.data.records import File, Notes, Record, decode, derived_mask, open_picture
from context_jax.data.source import StoredSource
from context_jax.imaging import images, modes
from context_jax.imaging.images import BACKGROUND, IGNORED, TEXT
from context_jax.utils.errors import InputError, listing
from context_jax.utils.files import list_files, read_bytes
from context_jax.utils.threads import in_threads

from . import annotations, repairs
from .annotations import WordReader
from .layouts import LAYOUTS, find_splits, split_name

_log = logging.getLogger("context_jax")

MaskMaker = Callable[[Record, LabelFormat], Image.Image]


def open_splits(
    name: str, folder: Path, erased: Path | None, labels: LabelFormat, derive_masks: bool
) -> tuple[dict[str, StoredSource], dict[str, repairs.Repairs]]:
    """A paper's set is looked for in its owners' layout first, and then as plain folders."""
    splits, words, make_mask, repaired = {}, None, None, {}
    if layout := LAYOUTS.get(name):
        files = list_files(folder, with_sidecars=True)
        files = [path for path in files if not (erased and path.absolute().is_relative_to(erased))]
        if splits := find_splits(layout, folder, files):
            labels, words = layout.labels, layout.words and layout.words(files)
            make_mask = _fst_mask if name == "fst" else None
            # Differences are a poor stand-in for a mask download that has merely not been unpacked.
            derive_masks &= "mask" not in layout.patterns
            for split, roles in splits.items():
                repaired[split] = repairs.examine(f"{name}:{split}", roles, layout.swaps_channels)
    splits = splits or _plain_splits(folder)
    if erased and (not layout or any(len(files) > 1 for files in splits.values())):
        _add_erased(splits, erased)
    labelled = {
        split: files for split, files in splits.items() if "image" in files and len(files) > 1
    }
    if not labelled:
        own = "image/ with erased/, mask/ or both; or one such folder for each split"
        expected = f"{layout.expected}. Or else {own}" if layout else own
        raise InputError(f"{folder} must hold, unpacked: {expected}.")
    for split in splits.keys() - labelled.keys():
        _log.warning("The split %s has no labels, and is left out.", split)
    sources: dict[str, StoredSource] = {}
    for split, roles in labelled.items():
        maker = make_mask if "mask" in roles else _difference_mask if derive_masks else None
        if maker is _difference_mask:
            _log.info("%s: masks are derived from the erased labels.", split)
        orders = repaired[split].channel_orders if repaired else {}
        sources[split] = _Download(f"{name}:{split}", roles, labels, words, maker, orders)
    return sources, repaired


class _Download(PairedSource):
    """Adds words to each record and, with `make_mask`, a mask that no file holds as it is."""

    def __init__(
        self,
        name: str,
        files: Files,
        labels: LabelFormat,
        words: WordReader | None,
        make_mask: MaskMaker | None,
        channel_orders: Mapping[str, Sequence[int]],
    ) -> None:
        self._words, self._make_mask, self._channel_orders = words, make_mask, channel_orders
        self._made: dict[int, bytes] = {}  # Each is made for the check, and kept to be written.
        if make_mask:
            labels = LabelFormat(str(TEXT), str(IGNORED), labels.orientation)
        super().__init__(name, files, labels)
        self.labels |= {"mask"} if make_mask else set()

    def record(self, index: int) -> Record:
        record = super().record(index)
        if record.erased and (order := self._channel_orders.get(record.name)):
            record = record._replace(erased=repairs.reordered(record.erased, order))
        if self._words:
            words = self._words(record.name, Path(record.image.name))
            record = record._replace(notes=Notes(words))
        if self._make_mask:
            if index not in self._made:
                mask = self._make_mask(record, self.label_format)
                self._made[index] = images.encode(mask, "PNG", exif=mask.getexif())
            name = (record.mask or record.image).name
            record = record._replace(mask=File(name, self._made[index]))
        return record


def _difference_mask(record: Record, labels: LabelFormat) -> Image.Image:
    """Stored the same way round as its image, and with the same EXIF orientation."""
    text = derived_mask(decode(record, labels))
    orientation = images.orientation(open_picture(record.image))
    mask = images.turn_back(text, orientation)
    mask.getexif()[ExifTags.Base.Orientation] = orientation
    return mask


def _fst_mask(record: Record, labels: LabelFormat) -> Image.Image:
    """Exact white is background; each character has a colour, and some colours are "don't care"."""
    if record.mask is None:
        raise InputError(f"{record.image.name} has no mask of the same name.")
    colors = np.asarray(open_picture(record.mask).convert("RGB"))
    mask = np.where((colors == 255).all(axis=-1), BACKGROUND, TEXT).astype(np.uint8)
    if (listed := Path(record.mask.name).with_suffix(".txt")).exists():
        with annotations.parsing(listed):
            groups = annotations.fst_characters(listed)
        for color in {each.color for group in groups for each in group if each.is_ignored}:
            mask[(colors == color).all(axis=-1) & (mask == TEXT)] = IGNORED
    return Image.fromarray(mask)


def _plain_splits(folder: Path) -> dict[str, Files]:
    if plain.subfolders(folder):
        return {"train": plain.find_files(folder)}
    splits: dict[str, Path] = {}
    for inner in sorted(path for path in folder.iterdir() if path.is_dir()):
        if not plain.subfolders(inner):
            continue
        name = split_name(re.sub(r"[ -]+", "_", inner.name))
        if not re.fullmatch(r"[a-z0-9_]+", name) or name == "all":  # TFDS reserves "all".
            raise InputError(f"{inner} cannot name a split. Rename it train, validation or test.")
        if splits.setdefault(name, inner) != inner:
            raise InputError(f"{splits[name]} and {inner} are both the split {name}. Keep one.")
    return {name: plain.find_files(inner) for name, inner in splits.items()}


def _is_same_scene(paths: tuple[Path, Path]) -> bool:
    """Whether most of two thumbnails agree, whichever way round one is. Names recur across sets."""
    pictures = (open_picture(File(str(path), read_bytes(path))) for path in paths)
    a, b = (np.asarray(modes.to_rgb(p).resize((16, 16), reducing_gap=2), int) for p in pictures)
    turns = (np.rot90(side, k) for side in (b, b[::-1]) for k in range(4))
    return any(np.median(np.abs(a - turned)) < 20 for turned in turns)


def _add_erased(splits: dict[str, Files], folder: Path) -> None:
    """Takes erased labels, by stem, from SceneVTG-Erase or from any eraser's output folder."""
    files = list_files(folder)
    # Those trees hold inputs or masks of the same names as well.
    files = [
        p for p in files if {"images_re", "erased"} & set(p.relative_to(folder).parts)
    ] or files
    by_name = collections.defaultdict(list)
    for path in files:
        by_name[path.stem].append(path)

    def candidates(split: str, stem: str) -> Sequence[Path]:
        other_splits = splits.keys() - {split}
        return [
            path
            for path in by_name[stem.rpartition("/")[2]]
            if path.with_suffix("").as_posix().endswith(f"/{stem}")
            and other_splits.isdisjoint(map(split_name, path.relative_to(folder).parts[:-1]))
        ]

    used: dict[Path, str] = {}
    for split, roles in splits.items():
        found = {stem: candidates(split, stem) for stem in roles.get("image", ())}
        unclear = [" and ".join(map(str, paths)) for paths in found.values() if len(paths) > 1]
        erased = {stem: paths[0] for stem, paths in found.items() if paths}
        unclear += [f"{p}, for {used[p]} and {split}" for p in erased.values() if p in used]
        if unclear:
            raise InputError(
                "--erased must name the folder of this set alone, with a folder for each split if "
                f"they share names. These are ambiguous:{listing(unclear)}"
            )
        used |= dict.fromkeys(erased.values(), split)
        matches = in_threads(_is_same_scene, [(roles["image"][s], p) for s, p in erased.items()])
        strangers = [stem for stem, is_same in zip(erased, matches, strict=True) if not is_same]
        if strangers:
            paths = [str(erased.pop(stem)) for stem in strangers]
            _log.warning("These show another picture than their namesakes:%s", listing(paths))
        _log.info("%s: erased labels for %d of %d images.", split, len(erased), len(found))
        if erased:
            roles["erased"] = roles.get("erased", {}) | erased
    if not used:
        raise InputError(f"No picture in {folder} has the name of one of the images.")
