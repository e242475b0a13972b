"""Weights from wherever a user can name them: a file, the Hugging Face hub, a folder or a run."""

import logging
from collections.abc import Callable
from pathlib import Path

from etils import epath

from context_jax.errors import InputError
from context_jax.weights import store
from context_jax.weights.pytorch import from_pytorch
from context_jax.weights.store import Weights
from context_jax.weights.tensor_files import SUFFIXES, read_tensors

_HUB = "hf://"
PUBLISHED = {
    "context": "hf://ferenas/ConText/context.pt",
    "contextv": "hf://ferenas/ConText/contextv.pt",
    "painter": "hf://BAAI/Painter/painter_vit_large.pth",
    "seggpt": "hf://BAAI/seggpt-vit-large/model.safetensors",
}


def locate(source: str) -> Callable[[], Weights]:
    """Checks at once that `source` exists, and returns the function that reads it."""
    if source.startswith(_HUB):
        return lambda: _read_file(_download(source))
    path = store.absolute(source)
    if not path.exists():
        origin = PUBLISHED.get(path.name, "SOURCE")
        command = f" To make it, run: python -m context_jax.convert {origin} --output={source}"
        is_file = path.suffix.lower() in SUFFIXES
        raise InputError(f"The checkpoint {source} does not exist.{'' if is_file else command}")
    if path.is_dir():
        directory = _checkpoint_in(path)
        return lambda: store.load(directory)
    if path.suffix.lower() not in SUFFIXES:
        raise InputError(f"{source} is not a checkpoint: a folder or a {', '.join(SUFFIXES)} file.")
    return lambda: _read_file(Path(path))


def load_weights(source: str) -> Weights:
    return locate(source)()


def _checkpoint_in(folder: epath.Path) -> epath.Path:
    """The folder itself, or the latest step of the run that it holds."""
    if (folder / "params").exists():
        return folder
    steps = folder / "checkpoints" if (folder / "checkpoints").is_dir() else folder
    if (latest := store.latest_step(steps)) is None:
        raise InputError(f"{folder} holds no checkpoint.")
    return steps / str(latest)


def _read_file(path: Path) -> Weights:
    weights, unused = from_pytorch(read_tensors(path))
    if unused:
        logging.getLogger(__name__).info("Not used from %s: %s", path.name, ", ".join(unused))
    return weights


def _download(source: str) -> Path:
    import huggingface_hub

    parts = source.removeprefix(_HUB).split("/", 2)
    if len(parts) < 3 or not parts[2].lower().endswith(SUFFIXES):
        raise InputError(f"{source} must have the form hf://owner/repository/file.safetensors.")
    try:
        return Path(huggingface_hub.hf_hub_download(f"{parts[0]}/{parts[1]}", parts[2]))
    except (OSError, ValueError) as error:
        reason = " ".join(str(error).split())
        raise InputError(f"{source} cannot be downloaded: {reason}") from error
