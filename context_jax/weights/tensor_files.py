"""Reads the tensors of a PyTorch or safetensors file, and never runs any of its code."""

import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import safetensors
import safetensors.numpy

from context_jax.errors import InputError

SUFFIXES = (".safetensors", ".pt", ".pth", ".bin")


def read_tensors(path: Path) -> dict[str, np.ndarray]:
    if path.suffix.lower() != ".safetensors":
        return _read_pickle(path)
    try:
        return safetensors.numpy.load_file(path)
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
    """Stands in for a class or function that a pickle names, and does nothing."""

    def __init__(self, *args: object, **kwargs: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        pass


def _read_pickle(path: Path) -> dict[str, np.ndarray]:
    torch = import_torch(f"Reading {path}")
    try:
        foreign = torch.serialization.get_unsafe_globals_in_checkpoint(path)
        stand_ins = [(type("Inert", (_Inert,), {}), name) for name in foreign]
        with torch.serialization.safe_globals(stand_ins):
            # Mapped, so that a DeepSpeed file's optimiser state is never read.
            content = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
    except (pickle.UnpicklingError, RuntimeError, ValueError, OSError, EOFError) as error:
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
        str(name).removeprefix("module."): to_numpy(value.detach())
        for name, value in tensors.items()
        if isinstance(value, torch.Tensor)
    }
