"""From the name of a data set to its source.

A name is a rendered set such as `synthetic`, a prepared set such as `hiertext`, or a folder. The
first two may end in `:split`, and a prepared set's split in a slice, as in `scut_syn:train[:25%]`.
"""

import re
from collections.abc import Sequence

from etils import epath

from context_jax.config import DataConfig, ModelConfig
from context_jax.data import fonts, prepared, synthetic
from context_jax.data.folder import open_folder, subfolders
from context_jax.data.literal_paths import mend_epath
from context_jax.data.records import digest_of
from context_jax.data.scenes import photo_set as photos
from context_jax.data.source import Source, StoredSource
from context_jax.utils.errors import InputError
from context_jax.utils.files import digest, location
from context_jax.utils.threads import in_threads

# The splits of each rendered set.
RENDERED = dict.fromkeys(synthetic.TASKS, synthetic.SPLITS) | {photos.NAME: photos.SPLITS}


def open_source(spec: str, cfg: DataConfig, size: int = ModelConfig.size) -> Source:
    """`size` is the side of rendered scenes."""
    check(spec, cfg)
    name, split = split_spec(spec)
    if name in synthetic.TASKS:
        return synthetic.SyntheticSource(cfg.synthetic, size, split, name)
    if name == photos.NAME:
        return photos.PhotoSource(cfg.synthetic, size, split)
    if directory := _prepared_directory(name, cfg):
        return prepared.PreparedSource(directory, split, cfg.labels)
    return open_folder(location(spec), cfg.labels)


def check(spec: str, cfg: DataConfig) -> None:
    """That the name means exactly one set. Unlike opening it, this is quick."""
    (name, _), folder = split_spec(spec), location(spec)
    if name in RENDERED:
        return
    if _prepared_directory(name, cfg):
        if folder.is_dir() and "image" in subfolders(folder):
            raise InputError(
                f"{spec} is both a folder and a prepared set. Write ./{spec} or {spec}:train."
            )
        return
    if folder.is_dir():
        return
    if not re.fullmatch(r"\w+", name):
        raise InputError(f"The data folder {spec} does not exist.")
    root = "" if cfg.root == DataConfig.root else f" --root={cfg.root}"
    raise InputError(
        f"{name} is neither a folder here nor a data set in {cfg.root}. To prepare it from a "
        f"download (see docs/data.md), run: python -m context_jax.data_prep {name} FOLDER{root}"
    )


def fingerprint(source: Source, cfg: DataConfig) -> str:
    """The same for a set that was copied or moved, and another once its content has changed."""
    if isinstance(source, StoredSource):
        return source.fingerprint()
    suffixes = {"fonts": fonts.SUFFIXES, "backgrounds": (), "words": ()}
    paths = (synthetic.listed(x, getattr(cfg.synthetic, x), only) for x, only in suffixes.items())
    return digest_of([source.name, len(source), [list(in_threads(digest, x)) for x in paths]])


def validation_spec(cfg: DataConfig) -> str | None:
    """The set that is named, or else the first training set's validation split, if it has one."""
    if cfg.validation:
        return cfg.validation
    name, _ = split_spec(cfg.train[0])
    return f"{name}:validation" if "validation" in splits(name, cfg) else None


def splits(name: str, cfg: DataConfig) -> Sequence[str]:
    """A plain folder has none."""
    if name in RENDERED:
        return RENDERED[name]
    return prepared.splits(directory) if (directory := _prepared_directory(name, cfg)) else ()


def split_spec(spec: str) -> tuple[str, str]:
    match = re.fullmatch(r"(.+?):(\w+(?:\[[0-9%:]+\])?)", spec, re.DOTALL)
    return (match[1], match[2]) if match else (spec, "train")


def _prepared_directory(name: str, cfg: DataConfig) -> epath.Path | None:
    """The newest version of the set of that name under the root, or at that path."""
    is_name = re.fullmatch(r"\w+", name)
    path = epath.Path(location(cfg.root) / name if is_name else location(name))
    if (path / "dataset_info.json").exists():
        return path
    mend_epath()
    versions = [
        info.parent
        for info in (path.glob("*/dataset_info.json") if path.is_dir() else ())
        if re.fullmatch(r"[0-9]+\.[0-9]+\.[0-9]+", info.parent.name)  # Not a half-built one.
    ]
    return max(versions, key=lambda v: [int(n) for n in v.name.split(".")], default=None)
