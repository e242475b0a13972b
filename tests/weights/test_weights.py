"""Saving, loading and mapping weights, and starting one model from another's."""

import dataclasses
import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import traverse_util
from support import assert_close, golden_tensors, golden_weights, hide_query

from context_jax.model.network import bind, param_shapes
from context_jax.utils.errors import InputError
from context_jax.weights import store
from context_jax.weights.adapt import adapt
from context_jax.weights.loading import load_weights
from context_jax.weights.pytorch import from_pytorch, to_pytorch

UNUSED = [
    "context_token",
    "context_token_g",
    "new_context_token",
    "reason_mask_token",
    "type_reson_weight",
    "type_token_ins",
]


def test_sizes_come_from_the_tensors_and_leftovers_are_named():
    (cfg, _), unused = from_pytorch(golden_tensors())
    assert (cfg.size, cfg.patch, cfg.width, cfg.depth, cfg.heads, cfg.decoder_width) == (
        64,
        8,
        32,
        24,
        2,
        8,
    )
    assert unused == UNUSED


def test_the_mapping_is_exact_both_ways():
    original, exported = golden_tensors(), to_pytorch(golden_weights())
    assert sorted(original.keys() - exported.keys()) == UNUSED
    original["pos_embed"] = original["pos_embed"] * (np.arange(197) > 0)[:, None]  # Never read.
    for name, tensor in exported.items():
        np.testing.assert_array_equal(tensor, original[name], name)


def test_missing_and_misshapen_tensors_are_named():
    tensors = golden_tensors()
    del tensors["blocks.7.norm2.bias"], tensors["type_token_cls"]
    tensors["contextformer.wq.weight"] = np.zeros((32, 31))
    with pytest.raises(InputError) as error:
        from_pytorch(tensors)
    assert str(error.value).splitlines()[1:] == [
        "  type_token_cls is missing",
        "  contextformer.wq.weight has shape (32, 31), not (32, 32)",
        "  blocks.7.norm2.bias is missing",
    ]


def test_a_checkpoint_carries_its_model_and_a_format_version(tmp_path):
    cfg, params = golden_weights()
    cfg = dataclasses.replace(cfg, outputs=("mask",), tap_blocks=(3, 9, 20, 23), attention="gpu")
    folder = str(tmp_path / "model")
    store.save(store.Weights(cfg, params), folder)
    loaded = load_weights(folder)
    assert loaded.config == dataclasses.replace(cfg, dtype="bfloat16", attention="auto")
    np.testing.assert_equal(loaded.params, params)
    with pytest.raises(InputError, match="already exists"):
        store.save(loaded, folder)

    description = tmp_path / "model" / "config" / "metadata"
    saved = json.loads(description.read_text())
    assert saved["format_version"] == 1
    description.write_text(json.dumps(saved | {"format_version": 2}))
    with pytest.raises(InputError, match=r"format 2.*Upgrade"):
        load_weights(folder)


def test_starting_from_seggpt_doubles_the_patch_exactly():
    seggpt, _ = from_pytorch(golden_tensors(seggpt=True))
    small = dataclasses.replace(seggpt.config, dtype="float32")
    large = dataclasses.replace(small, size=128, patch=16)
    old = bind(small, jax.device_put(seggpt.params))
    new = bind(large, jax.device_put(adapt(seggpt, large)[0]))

    rng = np.random.default_rng(0)
    grid, detail = rng.integers(20, 230, (1, 128, 128, 3)), rng.integers(-20, 20, (1, 128, 128, 3))
    # Twice the size, with detail that averaging 2 x 2 takes out again.
    doubled = np.kron(grid, np.ones((2, 2, 1), int)) + np.kron(detail, [[[1], [-1]], [[-1], [1]]])
    hidden = jnp.asarray(hide_query(grid, 8))
    tapped = old.encode(jnp.asarray(grid, jnp.uint8), hidden)
    assert_close(new.encode(jnp.asarray(doubled, jnp.uint8), hidden), tapped, 1e-5)
    before, after = (x.features(lambda band: band[:, 0, 1:-1], tapped, 8) for x in (old, new))
    assert_close(after, before.repeat(2, axis=1).repeat(2, axis=2), 1e-5)


def test_context_takes_all_it_can_from_seggpt():
    seggpt, _ = from_pytorch(golden_tensors(seggpt=True))
    cfg = dataclasses.replace(golden_weights().config, size=96, learn_alphas=True, fusion_block=4)
    params, unused = adapt(seggpt, cfg)
    assert unused == [] and param_shapes(cfg).keys() - params.keys() == {"fuse", "class_head"}
    shapes = traverse_util.flatten_dict(param_shapes(cfg))
    assert all(
        x.shape == shapes[path].shape for path, x in traverse_util.flatten_dict(params).items()
    )
    np.testing.assert_array_equal(params["embed"]["erased_token"], params["embed"]["mask_token"])
    bias = golden_tensors()["blocks.5.attn.qkv.bias"]
    np.testing.assert_array_equal(params["late"]["blocks"]["attention"]["qkv"]["bias"][0], bias)
    assert len(jax.tree.leaves(params)) == len(jax.tree.leaves(seggpt.params)) + 1


def test_starting_weights_of_another_size_name_the_settings():
    cfg = dataclasses.replace(golden_weights().config, width=64, patch=4)
    with pytest.raises(InputError, match=r"--config.model.width=32 --config.model.patch=8\."):
        adapt(golden_weights(), cfg)


@pytest.mark.parametrize(
    "name", ["pos_embed", "blocks.0.attn.rel_pos_w", "blocks.0.mlp.fc1.weight"]
)
def test_a_misshapen_tensor_that_sizes_come_from_is_named(name):
    tensors = golden_tensors()
    tensors[name] = np.zeros((1, 1, 7)[-tensors[name].ndim :])
    with pytest.raises(InputError, match=name):
        from_pytorch(tensors)
