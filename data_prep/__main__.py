"""Turns a download, or a folder of your own, into a data set that other commands take by name."""

import argparse
import re
from pathlib import Path
from typing import TYPE_CHECKING

from context_jax.config import DataConfig, LabelFormat, flags
from context_jax.utils.errors import InputError, run_command

if TYPE_CHECKING:
    from context_jax.data.source import StoredSource

    from .repairs import Repairs

_SHEET_ROWS = 4  # For each split.


def main() -> None:
    args = _parser().parse_args()
    if not re.fullmatch(r"[a-z][a-z0-9_]*", args.name) or args.name.startswith("synthetic"):
        raise InputError(f"{args.name} cannot be a name. Use one such as my_scans.")

    from context_jax.imaging import sheets

    from . import builder
    from .layouts import LAYOUTS

    builder.check_unused(args.name, args.root)
    splits, repairs = _open(args)
    rows = [
        sheets.row(source[index], f"{split}: {source.example_name(index)}")
        for split, source in splits.items()
        for index in range(0, len(source), -(-len(source) // _SHEET_ROWS))
    ]
    facts = {
        split: {"skipped": skipped, "reordered": list(orders)}
        for split, (skipped, orders) in repairs.items()
    }
    directory = builder.build(args.name, splits, args.root, facts)
    sheets.write(directory / "contact_sheet.png", rows)

    print(f"Wrote {directory}. Look over its contact_sheet.png: image, erased and mask.")
    published = LAYOUTS[args.name].published if args.name in LAYOUTS else {}
    for split in dict.fromkeys([*published, *splits]):
        count, expected = len(splits.get(split, ())), published.get(split)
        labels = " and ".join(sorted(splits[split].labels)) if count else "no"
        verdict = "as published" if count == expected else f"but {expected} are published"
        print(f"  {split}: {count} examples with {labels} labels{f', {verdict}' * bool(expected)}")
        for key, what in {"skipped": "damaged", "reordered": "with swapped channels"}.items():
            if names := facts.get(split, {}).get(key):
                print(f"    {len(names)} {what}, {key} and listed in metadata.json")


def _open(args: argparse.Namespace) -> "tuple[dict[str, StoredSource], dict[str, Repairs]]":
    from context_jax.data import catalog
    from context_jax.data.source import StoredSource

    from .prompttext import PromptText
    from .sources import open_splits

    if args.name == "prompttext":
        base = catalog.open_source(args.source, DataConfig(root=args.root))
        if not isinstance(base, StoredSource):
            raise InputError("PromptText is made from a prepared set, such as textseg:validation.")
        return {"test": PromptText(base, args.seed)}, {}
    for folder in (args.source, args.erased):
        if folder and not Path(folder).is_dir():
            raise InputError(f"{folder} is not a folder. Unpack any archives into one.")
    erased, labels = args.erased and args.erased.absolute(), flags.from_arguments(LabelFormat, args)
    return open_splits(args.name, Path(args.source), erased, labels, args.derive_masks)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m context_jax.data_prep", description=__doc__)
    add = parser.add_argument
    add(
        "name",
        help="hiertext, totaltext, textseg, fst, scut_enstext, scut_syn, clwd, prompttext, or a "
        "name of your own",
    )
    add("source", help="the unpacked download or your folder; for prompttext, textseg:validation")
    add("--erased", type=Path, help="SceneVTG-Erase, or any eraser's output, for the erased labels")
    add("--root", default=DataConfig.root, help="default: %(default)s")
    add("--seed", type=int, default=0, help="for prompttext")
    add(
        "--no-derived-masks",
        dest="derive_masks",
        action="store_false",
        help="give a set without masks none, rather than the difference of image and erased",
    )
    flags.add_label_flags(parser, "labels of your own folder")
    return parser


if __name__ == "__main__":
    run_command(main)
