"""PyTorch and safetensors files as NumPy arrays. Reading one never runs any of its code."""

import contextlib
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import safetensors
import safetensors.numpy

from context_jax.utils.errors import InputError
from context_jax.utils.files import replacing

SUFFIXES = (".safetensors", ".pt", ".pth", ".bin")


def read_tensors(path: Path) -> dict[str, np.ndarray]:
    if path.suffix.lower() != ".safetensors":
        return _read_pickle(path)
    with _reading(path):
        return safetensors.numpy.load_file(path, backend="pread")  # Mapped pages count too.


def read_metadata(path: Path) -> dict[str, str]:
    if path.suffix.lower() != ".safetensors":
        return {}
    with _reading(path), safetensors.safe_open(path, "numpy") as file:
        return file.metadata() or {}


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (safetensors.SafetensorError, OSError) as error:
        raise InputError(f"{path} cannot be read as safetensors: {error}") from error


def import_torch(purpose: str) -> Any:
    try:
        import torch
    except ImportError as error:
        raise InputError(
            f'{purpose} needs PyTorch. In the context_jax folder, run: pip install -e ".[torch]"'
        ) from error
    return torch


class _Inert:
    """Stands in for a class or function that a pickle names, and for all that those would give."""

    def __new__(cls, *args: object) -> "_Inert":
        return object.__new__(_Inert)

    def __call__(self, *args: object) -> "_Inert":
        return self

    def __setstate__(self, state: object) -> None:
        pass


# The loader adds items only to plain dictionaries and lists.
_CONTAINERS: dict[str, Any] = {
    "collections.defaultdict": lambda *_: {},
    "collections.deque": lambda *_: [],
}


def _read_pickle(path: Path) -> dict[str, np.ndarray]:
    torch = import_torch(f"Reading {path}")
    try:
        is_zip = zipfile.is_zipfile(path)  # Files from before PyTorch 1.6 are bare pickles.
        foreign = torch.serialization.get_unsafe_globals_in_checkpoint(path) if is_zip else []
        inert = _Inert()
        stand_ins = [(_CONTAINERS.get(name, inert), name) for name in foreign]
        with torch.serialization.safe_globals([_Inert, *stand_ins]):
            # Mapped, so that a DeepSpeed file's optimiser state is never read.
            content = torch.load(path, map_location="cpu", weights_only=True, mmap=is_zip)
    except Exception as error:  # Unpickling damaged bytes can raise anything.
        reason = str(error).rpartition("WeightsUnpickler error:")[2].strip().partition("\n")[0]
        raise InputError(f"{path} cannot be read as a PyTorch checkpoint: {reason}") from error
    if not isinstance(content, Mapping):
        raise InputError(f"{path} holds no dictionary of tensors.")
    wrappers = [content[key] for key in ("module", "model", "state_dict") if key in content]
    tensors = next((inner for inner in wrappers if isinstance(inner, Mapping)), content)

    def to_numpy(tensor: Any) -> np.ndarray:
        if tensor.dtype == torch.bfloat16:
            return tensor.view(torch.uint16).numpy().view(ml_dtypes.bfloat16)
        return tensor.numpy()

    return {
        str(name): to_numpy(value.detach())
        for name, value in tensors.items()
        if isinstance(value, torch.Tensor)
    }


def write_tensors(
    tensors: Mapping[str, np.ndarray],
    path: Path,
    wrapper: str = "",
    metadata: dict[str, str] | None = None,
) -> None:
    """A PyTorch file holds the tensors under the key `wrapper`; safetensors has no such level."""
    arrays = {name: np.require(x, requirements=["C", "W"]) for name, x in tensors.items()}
    try:
        with replacing(path) as partial:
            if path.suffix.lower() == ".safetensors":
                partial.touch()
                mode = partial.stat().st_mode
                safetensors.numpy.save_file(arrays, partial, metadata)
                partial.chmod(mode)  # safetensors leaves its files readable by their owner alone.
            else:
                torch = import_torch(f"Writing {path}")
                with partial.open("wb") as file:
                    torch.save({wrapper: {k: torch.from_numpy(x) for k, x in arrays.items()}}, file)
    except (OSError, safetensors.SafetensorError) as error:
        raise InputError(f"{path} cannot be written: {error}") from error
