"""Helpers that several test files use."""

import dataclasses
import functools
from pathlib import Path

import jax
import numpy as np
from safetensors.numpy import load_file

from context_jax.weights.pytorch import from_pytorch

ROOT = Path(__file__).parent.parent
GOLDEN = ROOT / "tests" / "golden"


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
