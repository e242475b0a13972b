"""Weights from wherever a user can name them: a file, the Hugging Face hub, a folder or a run."""

import json
import logging
import os
import shutil
from pathlib import Path
from types import ModuleType
from typing import Any

import filelock
from etils import epath

from context_jax.config.options import Shipped
from context_jax.parallel import hosts
from context_jax.utils.errors import InputError
from context_jax.utils.files import ASSETS, absolute, cache_folder, is_url, replacing
from context_jax.weights import Weights, hub, single_file
from context_jax.weights.tensor_files import SUFFIXES, import_torch, read_tensors

_log = logging.getLogger(__name__)

_HUB = "hf://"
_NAMED = {
    "small": str(ASSETS / "small.safetensors"),
    "context": "hf://ferenas/ConText/context.pt",
    "contextv": "hf://ferenas/ConText/contextv.pt",
}
_PUBLISHED = _NAMED | {
    "painter": "hf://BAAI/Painter/painter_vit_large.pth",
    "seggpt": "hf://BAAI/seggpt-vit-large/model.safetensors",
}


def load_weights(
    source: str | os.PathLike[str], aggregation: str | type | None = None, *, to_adapt: bool = False
) -> Weights:
    """`aggregation` is the code of a model that was trained with one of its own.

    Only weights that are loaded `to_adapt` them may have been trained without it.
    """
    path, code = resolve(source), aggregation or ""
    weights = _store().load(path, code) if path.is_dir() else _read_file(Path(path), code)
    if code and not weights.config.aggregation and not to_adapt:
        raise InputError(f"{source} was not trained with the aggregation {code}. Leave that out.")
    return weights


def resolve(source: str | os.PathLike[str]) -> epath.Path:
    """The one checkpoint folder or tensor file that `source` stands for now."""
    if isinstance(source, Shipped) or (source in _NAMED and not _is_checkpoint(absolute(source))):
        source = _NAMED[os.fspath(source)]
    if (source := os.fspath(source)).startswith(_HUB):
        return _cached(source)
    path = absolute(source)
    is_file = Path(source).suffix.lower() in SUFFIXES
    if not path.exists():
        origin = _PUBLISHED.get(path.name, "SOURCE")
        command = f" To make it, run: python -m context_jax.convert {origin} --output={source}"
        raise InputError(f"The checkpoint {source} does not exist.{'' if is_file else command}")
    if path.is_dir():
        return _checkpoint_in(path)
    if not is_file:
        raise InputError(f"{source} is not a checkpoint: a folder or a {', '.join(SUFFIXES)} file.")
    if is_url(source):
        raise InputError(f"Copy {source} to this machine, or convert it to a folder in the bucket.")
    return epath.Path(source).expanduser()  # Not resolved: a link's target may have no suffix.


def _store() -> ModuleType:
    """Orbax is slow to import, and the shipped model does not need it."""
    from context_jax.weights import store

    return store


def _is_checkpoint(path: epath.Path) -> bool:
    marks = ("params", "model.safetensors", "checkpoints")
    return path.is_dir() and (any((path / x).exists() for x in marks) or _store().saved_steps(path))


def _checkpoint_in(folder: epath.Path) -> epath.Path:
    if (folder / "params").exists():
        return folder
    if (folder / "model.safetensors").exists():  # Saved by transformers.
        return folder / "model.safetensors"
    steps = folder / "checkpoints" if (folder / "checkpoints").is_dir() else folder
    if not (saved := _store().saved_steps(steps)):
        raise InputError(f"{folder} holds no checkpoint.")
    return steps / str(max(saved))


def _read_file(path: Path, aggregation: str | type = "") -> Weights:
    if single_file.holds_ours(path):
        return single_file.load(path, aggregation)
    from context_jax.weights.pytorch import from_pytorch

    weights, unused = from_pytorch(read_tensors(path), **_transformers_settings(path))
    if unused:
        _log.info("Not used from %s: %s", path.name, ", ".join(unused))
    return weights


def _transformers_settings(path: Path) -> dict[str, Any]:
    """The block indices in the config.json that transformers saves beside a SegGPT."""
    try:
        config = json.loads(path.with_name("config.json").read_bytes())
        indices = config["merge_index"], config["intermediate_hidden_state_indices"]
    except OSError, ValueError, KeyError, TypeError:
        return {}
    is_its_own = path.name in ("model.safetensors", "pytorch_model.bin")
    return {"fusion_block": indices[0], "tap_blocks": indices[1]} if is_its_own else {}


def _cached(source: str) -> epath.Path:
    """Downloads a hub file the first time; after that, nothing goes online."""
    parts = source.removeprefix(_HUB).split("/")
    parts += ["model.safetensors"] * (len(parts) == 2)
    if len(parts) < 3 or {"", ".", ".."} & set(parts) or not parts[-1].lower().endswith(SUFFIXES):
        raise InputError(
            f"{source} must have the form hf://owner/repository or "
            "hf://owner/repository/file.safetensors."
        )
    root, file = cache_folder(), ("/".join(parts[:2]), "/".join(parts[2:]))
    folder = root.joinpath(*parts).absolute()
    if not folder.exists():
        if not parts[-1].lower().endswith(".safetensors"):
            import_torch(f"Reading {source}")  # Before gigabytes are downloaded, not after.
        if hosts.count() > 1:  # Orbax saves with all hosts at once, and they may share no disk.
            return epath.Path(hub.download(*file))
        try:
            folder.parent.mkdir(parents=True, exist_ok=True)
            with filelock.FileLock(f"{folder}.lock"):
                if not folder.exists():  # Another process may have made it while we waited.
                    _log.info("Fetching %s into %s.", source, folder)
                    _keep(hub.download(*file), folder)
        except OSError as error:
            raise InputError(f"The cache {root} cannot be written: {error}") from error
    return epath.Path(folder)


def _keep(download: Path, place: Path) -> None:
    """A file of ours stays as it is, and any other is converted to a folder."""
    if single_file.holds_ours(download):
        with replacing(place) as partial:
            shutil.copyfile(download, partial)
    else:
        _store().save(_read_file(download), place)
