"""How the owners of each of the paper's data sets lay out their downloads."""

import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from context_jax.config import LabelFormat
from context_jax.data.folder import Files, by_stem
from context_jax.utils.errors import InputError, listing

from . import annotations
from .annotations import WordReader

_FILE = r"(?P<stem>[^/]+)\.(jpe?g|png|bmp)"
_SPLIT = r"(?P<split>train|val|validation|test)"


class Layout(NamedTuple):
    """A pattern matches the end of a path, in any case, so wrapping folders do not matter."""

    expected: str
    published: Mapping[str, int]
    patterns: Mapping[str, str]  # For "image" and each label; with the groups `stem` and `split`.
    words: Callable[[Sequence[Path]], WordReader] | None = None
    # The field reads the labels of all these sets against the pixels as they are stored.
    labels: LabelFormat = LabelFormat("128-255", orientation="stored")
    # For a layout whose folders are not splits: the split of each stem, given all the files.
    split_of: Callable[[Sequence[Path], Sequence[str]], Mapping[str, str]] | None = None
    swaps_channels: bool = False  # Whether erased labels are reported to, as with red and blue.


def _textseg_splits(files: Sequence[Path], stems: Sequence[str]) -> dict[str, str]:
    path = next((path for path in files if path.name.lower() == "split.json"), None)
    if path is None:
        raise InputError("TextSeg's split.json is missing. Put it beside image/.")
    with annotations.parsing(path):
        listed = {id: split for split, ids in annotations.read_json(path).items() for id in ids}
    if missing := sorted(listed.keys() - set(stems)):
        raise InputError(f"{path} lists images that are not there:{listing(missing)}")
    return listed


def _fst_splits(files: Sequence[Path], stems: Sequence[str]) -> dict[str, str]:
    return {stem: "train" if stem.isdigit() else "test" for stem in stems}


LAYOUTS = {
    "hiertext": Layout(
        "train/<id>.jpg and train_gt/<id>.png, and likewise for validation and test",
        {"train": 8281, "validation": 1724, "test": 1634},
        {"image": f"{_SPLIT}/{_FILE}(?<!png)", "mask": f"{_SPLIT}[_-](gt|masks?)/{_FILE}"},
        annotations.hiertext,
    ),
    "totaltext": Layout(
        "Images/Train/img<n>.jpg and groundtruth_pixel/Train/img<n>.jpg, and likewise for Test",
        {"train": 1255, "test": 300},
        {"image": f"images/{_SPLIT}/{_FILE}", "mask": f"groundtruth_pixel/{_SPLIT}/{_FILE}"},
        annotations.totaltext,
    ),
    "textseg": Layout(
        "image/<id>.jpg, semantic_label/<id>_maskfg.png and split.json",
        {"train": 2646, "validation": 340, "test": 1038},
        {"image": f"image/{_FILE}", "mask": r"semantic_label/(?P<stem>[^/]+)_maskfg\.png"},
        annotations.textseg,
        LabelFormat("100", "255", "stored"),  # 200, a word's shadow or halo, is background.
        _textseg_splits,
    ),
    "fst": Layout(
        "<n>.jpg, <n>_GT.bmp and <n>_GT.txt to train; img_<n>.jpg and gt_img_<n>.png to test",
        {"train": 229, "test": 233},
        {
            "image": r"(?P<stem>(img_)?[0-9]+)\.jpe?g",
            "mask": r"(gt_)?(?P<stem>(img_)?[0-9]+)(_gt)?\.(bmp|png)",
        },
        annotations.fst,
        split_of=_fst_splits,
    ),
    # Its mask folders hold filled polygons, not strokes, and are left alone.
    "scut_enstext": Layout(
        "train/all_images/<name>.jpg and train/all_labels/<name>.jpg, and likewise for test",
        {"train": 2749, "test": 813},
        {
            "image": rf"{_SPLIT}\w*/(all_)?images?/{_FILE}",
            "erased": rf"{_SPLIT}\w*/(all_)?labels?/{_FILE}",
        },
        annotations.scut_enstext,
    ),
    "scut_syn": Layout(
        "syn_train/img/<name>.png and syn_train/label/<name>.png, and likewise for syn_test",
        {"train": 8000, "test": 800},
        {
            "image": f"(syn_)?{_SPLIT}/(img|images?)/{_FILE}",
            "erased": f"(syn_)?{_SPLIT}/labels?/{_FILE}",
        },
        swaps_channels=True,
    ),
    "clwd": Layout(
        "train/Watermarked_image, train/Watermark_free_image and train/Mask, and likewise for test",
        {"train": 60000, "test": 10000},
        {
            "image": f"{_SPLIT}/watermarked_image/{_FILE}",
            "erased": f"{_SPLIT}/watermark_free_image/{_FILE}",
            "mask": f"{_SPLIT}/mask/{_FILE}",
        },
        labels=LabelFormat("26-255", orientation="stored"),  # Above a tenth, as SLBR reads them.
    ),
}


def split_name(name: str) -> str:
    return "validation" if name.lower() in ("val", "valid") else name.lower()


def find_splits(layout: Layout, folder: Path, files: Sequence[Path]) -> dict[str, Files]:
    """The files of each split that has images; nothing, if no file is one of the labels."""
    # With the folder's own name, which may be that of a split.
    places = {f"{folder.resolve().name}/{p.relative_to(folder).as_posix()}": p for p in files}
    matches = {}
    for role, pattern in layout.patterns.items():
        search = re.compile(f"(^|/){pattern}$", re.IGNORECASE).search
        matches[role] = [(m, path) for place, path in places.items() if (m := search(place))]
    stems = [match["stem"] for match, _ in matches["image"]]
    if not stems or not any(found for role, found in matches.items() if role != "image"):
        return {}

    listed = layout.split_of(files, stems) if layout.split_of else None
    splits: dict[str, dict[str, list[tuple[str, Path]]]] = {}
    for role, found in matches.items():
        for match, path in found:
            if split := match["split"] if listed is None else listed.get(match["stem"]):
                roles = splits.setdefault(split_name(split), {})
                roles.setdefault(role, []).append((match["stem"], path))
    return {
        split: {role: by_stem(pairs) for role, pairs in splits[split].items()}
        for split in layout.published
        if "image" in splits.get(split, ())
    }
