"""Helpers that several test files use."""

import dataclasses
import functools
import importlib
import io
import os
import subprocess
import sys
import unittest.mock
from pathlib import Path

import jax
import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import load_file

from context_jax.config.flags import load_config
from context_jax.model.network import param_shapes
from context_jax.weights.pytorch import from_pytorch

ROOT = Path(__file__).parent.parent
GOLDEN = ROOT / "tests" / "golden"


def needs(module, extra):
    return pytest.importorskip(module, reason=f'Run .venv/bin/pip install -e ".[{extra}]"')


def assert_close(actual, expected, tolerance, name=""):
    """The largest error is at most `tolerance` times the largest expected value."""
    actual, expected = np.asarray(actual, np.float64), np.asarray(expected, np.float64)
    assert actual.shape == expected.shape, name
    atol = tolerance * np.abs(expected).max()
    np.testing.assert_allclose(actual, expected, rtol=0, atol=atol, equal_nan=False, err_msg=name)


def abstract_mesh(device, platform, shape=(2, 4)):
    return jax.sharding.AbstractMesh(
        shape,
        ("data", "fsdp"),
        axis_types=(jax.sharding.AxisType.Auto,) * 2,
        abstract_device=jax.sharding.AbstractDevice(device, 1, platform),
    )


def golden_tensors(seggpt=False):
    tensors = load_file(GOLDEN / "context_tiny.safetensors")
    context_only = ("segment_token_r", "contextformer", "decoder_mask") if seggpt else ()
    return {name: x for name, x in tensors.items() if not name.startswith(context_only)}


@functools.cache
def golden_weights():
    weights, _ = from_pytorch(golden_tensors())
    return weights._replace(config=dataclasses.replace(weights.config, dtype="float32"))


def hide_query(grids, patch):
    """The hiding pattern of inference for a stack of grids."""
    count, height, width, _ = grids.shape
    side = height // 2 // patch
    hidden = np.zeros((count, 2 * width // height - 1, 2 * side, side), bool)
    hidden[:, :, side:] = True
    return hidden


# Small enough to compile in seconds. Flags rather than a Config, so that commands can share them.
TINY = [
    "--config.model.size=16",
    "--config.model.patch=4",
    "--config.model.width=16",
    "--config.model.decoder_width=4",
    "--config.model.drop_path=0.1",
    "--config.model.context_dropout=0.1",
    "--config.model.context_drop_path=0.3",
    "--config.data.synthetic.held_out=4",
    "--config.report.validation_examples=4",
]


def tiny_config(*flags, **model):
    cfg = load_config(str(ROOT / "configs" / "demo.py"), [*TINY, *flags])
    return dataclasses.replace(cfg, model=dataclasses.replace(cfg.model, **model))


def random_params(cfg, seed=0):
    """Every parameter away from its initial value, so that none can be ignored unnoticed."""
    rng = np.random.default_rng(seed)

    def draw(path, shape):
        mean = 1.0 if path[-1].key == "scale" else 0.0
        return rng.normal(mean, 0.2, shape.shape).astype(np.float32)

    return jax.tree.map_with_path(draw, param_shapes(cfg))


# Compiling is most of a toy run, and this halves it.
QUICK_COMPILING = {"JAX_DISABLE_MOST_OPTIMIZATIONS": "1"}


def start_command(module, *arguments, devices=1, cwd=ROOT, **options):
    """Starts `python -m context_jax.<module>` as a user would."""
    quick = QUICK_COMPILING if module == "train" else {"XLA_FLAGS": ""}
    return subprocess.Popen(
        [sys.executable, "-m", f"context_jax.{module}", *map(str, arguments)],
        env=os.environ | quick | {"JAX_NUM_CPU_DEVICES": str(devices)},
        cwd=cwd,
        text=True,
        **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options,
    )


def run_command(module, *arguments, status=0, **options):
    """The command's standard output and error."""
    process = start_command(module, *arguments, **options)
    output, errors = process.communicate(timeout=600)
    assert process.returncode == status, errors
    assert "Traceback" not in errors, errors
    return output, errors


def strokes(width=48, height=32):
    """A mask with no symmetry: an L, a bar and a hairline."""
    text = np.zeros((height, width), bool)
    text[4:22, 5:10] = text[18:22, 5:20] = text[6:10, 26:42] = text[26, 24:40] = True
    return text


def write_folder(folder, count=3, names=("image", "erased", "mask"), seed=0):
    """A data set of noise with white strokes. A name that is None leaves that label out."""
    rng, text = np.random.default_rng(seed), strokes()
    for index in range(count):
        erased = rng.integers(0, 128, (*text.shape, 3), np.uint8)
        image = np.where(text[..., None], np.uint8(255), erased)
        for name, pixels in zip(names, (image, erased, text * np.uint8(255)), strict=True):
            if name:
                (folder / name).mkdir(parents=True, exist_ok=True)
                Image.fromarray(pixels).save(folder / name / f"{index}.png")
    return folder


def encode(picture, format="PNG", orientation=None, **options):
    if orientation:
        options["exif"] = Image.Exif()
        options["exif"][274] = orientation
    buffer = io.BytesIO()
    picture.save(buffer, format, **options)
    return buffer.getvalue()


def scene(width=64, height=64, seed=0):
    """Dark noise with a white L, and where that is."""
    text = np.zeros((height, width), bool)
    y, x = height // 8, width // 8
    text[y : 4 * y, x : 2 * x] = text[3 * y : 4 * y, x : 3 * x] = True
    noise = np.random.default_rng(seed).integers(70, 100, (height, width, 3), np.uint8)
    return np.where(text[..., None], np.uint8(255), noise), text


def call_main(module, *arguments):
    """Runs a command in this process, which is faster and lets a test patch its parts."""
    with unittest.mock.patch.object(sys, "argv", [module, *map(str, arguments)]):
        importlib.import_module(f"context_jax.{module}").main()
