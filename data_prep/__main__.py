"""Turns a folder of images and labels into a data set that training takes by name."""

import argparse
import re
from pathlib import Path

from context_jax import flags
from context_jax.config import DataConfig
from context_jax.errors import InputError, run_command


def main() -> None:
    parser = argparse.ArgumentParser("python -m context_jax.data_prep", description=__doc__)
    parser.add_argument("name", help="lower-case letters, digits and underscores")
    parser.add_argument(
        "folder",
        type=Path,
        help="holds image/ with erased/, mask/ or both; or one such folder for each split",
    )
    parser.add_argument("--root", default=DataConfig.root, help="default: %(default)s")
    flags.add_label_flags(parser, "labels")
    args = parser.parse_args()
    labels = flags.label_format(args)
    if not re.fullmatch(r"[a-z][a-z0-9_]*", args.name) or args.name == "synthetic":
        raise InputError(f"{args.name} cannot be a name. Use one such as my_scans.")
    if not args.folder.is_dir():
        raise InputError(f"The folder {args.folder} does not exist.")

    from context_jax.data.folder import FolderSource, subfolders

    from .builder import build

    inner = [path for path in sorted(args.folder.iterdir()) if path.is_dir() and subfolders(path)]
    folders = _by_split(inner) if inner and not subfolders(args.folder) else {"train": args.folder}
    splits = {split: FolderSource(folder, labels) for split, folder in folders.items()}
    directory = build(args.name, splits, args.root)
    counts = ", ".join(f"{len(source)} in {split}" for split, source in splits.items())
    print(f"Wrote {directory}: {counts}.")


def _by_split(folders: list[Path]) -> dict[str, Path]:
    splits: dict[str, Path] = {}
    for folder in folders:
        name = re.sub(r"[ -]+", "_", folder.name.lower())
        name = "validation" if name in ("val", "valid") else name
        if not re.fullmatch(r"[a-z0-9_]+", name) or name == "all":  # TFDS reserves "all".
            raise InputError(f"{folder} cannot name a split. Rename it train, validation or test.")
        if splits.setdefault(name, folder) != folder:
            raise InputError(f"{splits[name]} and {folder} are both the split {name}. Keep one.")
    return splits


if __name__ == "__main__":
    run_command(main)
