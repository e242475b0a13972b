"""The small network's backbone: a third party's weights, fetched once and never redistributed."""

import functools
import hashlib
import logging
import os
from pathlib import Path

import numpy as np
import safetensors.numpy

from context_jax.model.small.resnet import Backbone, Layer
from context_jax.utils import files
from context_jax.utils.errors import InputError
from context_jax.weights import hub

_log = logging.getLogger(__name__)

FOLDER_VARIABLE = "CONTEXT_JAX_BACKBONE"
_FILE = "model.safetensors"
_SHA256 = {
    "timm/resnet18.a1_in1k": "80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612",
}


def load(name: str) -> Backbone:
    """From the folder that `FOLDER_VARIABLE` names, or else from the cache, or else the hub."""
    return _load(name, place(name), bool(os.environ.get(FOLDER_VARIABLE))) if name else {}


def place(name: str) -> Path:
    """Where the file is looked for."""
    folder = os.environ.get(FOLDER_VARIABLE) or files.cache_folder() / name
    return Path(folder).expanduser() / _FILE


@functools.cache
def _load(name: str, path: Path, is_given: bool) -> Backbone:
    if not is_given and not path.exists():
        _log.info("Fetching %s (47 MB) into %s. This happens once.", name, path.parent)
        try:
            hub.download(name, _FILE, path.parent)
        except InputError as error:
            raise InputError(
                f"The model needs {name} once, and the Hugging Face hub did not supply it. Go "
                f"online, or copy https://huggingface.co/{name}/resolve/main/{_FILE} into a "
                f"folder and set {FOLDER_VARIABLE} to that folder. The cause: {error}"
            ) from error
    content = files.read_bytes(path)
    if hashlib.sha256(content).hexdigest() != _SHA256[name]:
        remedy = "Copy it again" if is_given else "Delete it, and it is fetched again"
        raise InputError(f"{path} fails the checksum of {name}. {remedy}.")
    return fold_norms(safetensors.numpy.load(content))


def fold_norms(tensors: dict[str, np.ndarray]) -> Backbone:
    """The layers down to 1/16 of a ResNet with timm's names."""
    layers = {}
    for key, kernel in tensors.items():
        if kernel.ndim == 4 and not key.startswith("layer4"):
            name = key.removesuffix(".weight")
            norm = name.replace("conv", "bn").replace("downsample.0", "downsample.1")
            scale = tensors[f"{norm}.weight"] / np.sqrt(tensors[f"{norm}.running_var"] + 1e-5)
            bias = tensors[f"{norm}.bias"] - scale * tensors[f"{norm}.running_mean"]
            layers[name] = Layer(np.multiply(kernel.transpose(2, 3, 1, 0), scale, order="C"), bias)
    return layers
