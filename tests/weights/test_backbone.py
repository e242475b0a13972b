"""The small network's backbone: its numbers, and how its file gets here."""

import hashlib
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import safetensors.numpy
from support import assert_close, needs

from context_jax.model.small.resnet import features
from context_jax.utils.errors import InputError
from context_jax.weights import backbone, hub

NAME = "timm/resnet18.a1_in1k"


def test_the_features_are_those_of_transformers_resnet():
    torch, transformers = needs("torch", "torch"), needs("transformers", "benchmark")
    torch.manual_seed(0)
    config = transformers.ResNetConfig(
        embedding_size=8, hidden_sizes=[8, 12, 16, 20], depths=[2] * 4, layer_type="basic"
    )
    theirs, tensors = transformers.ResNetModel(config).eval(), {}
    for key, tensor in theirs.state_dict().items():
        if "normalization" in key and tensor.ndim:
            tensor.uniform_(*((0.5, 1.5) if key.endswith(("weight", "var")) else (-0.3, 0.3)))
        for pattern, timms in {
            r"encoder.stages.(\d).layers": lambda x: f"layer{int(x[1]) + 1}",
            r"layer\.(\d)\.convolution": lambda x: f"conv{int(x[1]) + 1}",
            r"layer\.(\d)\.normalization": lambda x: f"bn{int(x[1]) + 1}",
            "embedder.embedder.convolution": "conv1",
            "embedder.embedder.normalization": "bn1",
            "shortcut.convolution": "downsample.0",
            "shortcut.normalization": "downsample.1",
        }.items():
            key = re.sub(pattern, timms, key)
        tensors[key] = tensor.numpy()

    image = np.random.default_rng(0).integers(0, 256, (2, 32, 64, 3), np.uint8)
    scaled = (image / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    with torch.no_grad():
        output = theirs(torch.tensor(scaled).float().permute(0, 3, 1, 2), output_hidden_states=True)
    ours = jax.jit(features, static_argnums=2)(
        backbone.fold_norms(tensors), image, jnp.dtype("float32")
    )
    for actual, expected in zip(ours, output.hidden_states[1:4], strict=True):
        assert_close(actual, expected.permute(0, 2, 3, 1), 1e-5)


@pytest.fixture
def content(monkeypatch, tmp_path):
    """A file of one layer that passes for the backbone, and an empty cache."""
    norm = {"weight": 6, "bias": 1, "running_mean": 2, "running_var": 4}
    tensors = {f"bn1.{name}": np.full(1, value, np.float32) for name, value in norm.items()}
    content = safetensors.numpy.save(tensors | {"conv1.weight": np.ones((1, 3, 7, 7), np.float32)})
    monkeypatch.setattr(backbone, "_SHA256", {NAME: hashlib.sha256(content).hexdigest()})
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.delenv("CONTEXT_JAX_BACKBONE", raising=False)
    return content


def test_it_is_fetched_once(content, monkeypatch):
    asked = []

    def download(repository, file, folder):
        asked.append(repository)
        folder.mkdir(parents=True)
        (folder / file).write_bytes(content)

    monkeypatch.setattr(hub, "download", download)
    for _ in range(2):
        backbone._load.cache_clear()
        kernel, bias = backbone.load(NAME)["conv1"]
        assert_close(kernel, np.full((7, 7, 3, 1), 3), 1e-5)
        assert_close(bias, [-5], 1e-5)
    assert asked == [NAME]


def test_offline_one_line_says_what_to_do(content):
    with pytest.raises(InputError, match=r"\A.*resnet18.*Go online.*CONTEXT_JAX_BACKBONE.*\Z"):
        backbone.load(NAME)


def test_a_folder_replaces_the_hub_and_is_checked(content, monkeypatch, tmp_path):
    monkeypatch.setattr(hub, "download", lambda *_: pytest.fail("It went online."))
    monkeypatch.setenv("CONTEXT_JAX_BACKBONE", str(tmp_path))
    with pytest.raises(InputError, match=r"model\.safetensors cannot be read"):
        backbone.load(NAME)
    (tmp_path / "model.safetensors").write_bytes(content[:-1] + b"\1")
    with pytest.raises(InputError, match="fails the checksum"):
        backbone.load(NAME)
    (tmp_path / "model.safetensors").write_bytes(content)
    assert list(backbone.load(NAME)) == ["conv1"]
