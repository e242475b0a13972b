"""What the golden cases cannot show: epsilons, alphas, variants, dropout and independence."""

import dataclasses
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from support import assert_close, golden_weights, hide_query, needs, random_params, tiny_config

from context_jax.config import ModelConfig
from context_jax.kernels import bands
from context_jax.model import layers
from context_jax.model.network import bind, param_shapes
from context_jax.model.resize import resize_bicubic, resize_linear

RNG = np.random.default_rng(0)
STREAMS = jnp.asarray(RNG.normal(size=(2, 3, 32, 16)), jnp.float32)


def tiny_model(**settings):
    cfg = tiny_config(**settings).model
    return bind(cfg, jax.tree.map(jnp.asarray, random_params(cfg)))


def grids(count, size=16, columns=3, seed=0):
    shape = count, 2 * size, columns * size, 3
    return np.random.default_rng(seed).integers(0, 256, shape, np.uint8)


def predict(model, grids):
    return nnx.jit(type(model).predict)(
        model, grids[:, None], hide_query(grids, model.cfg.patch)[:, None]
    )


def count(cfg):
    return sum(math.prod(x.shape) for x in jax.tree.leaves(param_shapes(cfg)))


def test_parameter_counts_are_the_published_ones():
    assert count(ModelConfig()) == pytest.approx(590e6 - 3.1e6, abs=0.5e6)
    seggpt = ModelConfig(size=448, patch=16, fusion="baseline", pixel_head=False)
    assert count(seggpt) == pytest.approx(371e6, abs=0.5e6)


@pytest.mark.parametrize(
    "depth, fusion, taps, ensemble",
    [(24, 2, (5, 11, 17, 23), 9), (4, 0, (0, 1, 2, 3), 1), (6, 0, (0, 2, 3, 5), 2)],
)
def test_block_indices_follow_the_depth(depth, fusion, taps, ensemble):
    cfg = ModelConfig(depth=depth)
    assert (cfg.fuse_after, cfg.taps, cfg.ensemble_from) == (fusion, taps, ensemble)


def test_norm_epsilons():
    model, checked = tiny_model(), 0
    for path, norm in nnx.iter_graph(model):
        if isinstance(norm, nnx.LayerNorm):
            norm = jax.tree.map(lambda x: x.reshape(-1, x.shape[-1])[0], norm)  # One of a stack.
            x = 1e-3 * RNG.normal(size=norm.num_features)  # A variance near both epsilons.
            epsilon = 1e-5 if "aggregation" in path else 1e-6
            want = (x - x.mean()) / np.sqrt(x.var() + epsilon) * norm.scale[...] + norm.bias[...]
            assert_close(norm(jnp.asarray(x, jnp.float32)), want, 1e-5, str(path))
            checked += 1
    assert checked == 10


def test_alphas_mix_each_label_into_the_other_stream():
    model = tiny_model(fusion="linear")
    model.fuse.alphas[...] = jnp.array([0.3, -0.7])
    image, erased, mask = np.moveaxis(STREAMS, 1, 0)
    want = [(image + erased - 0.7 * mask) / 2, (image + mask + 0.3 * erased) / 2]
    assert_close(model.fuse(STREAMS), np.stack(want, axis=1), 1e-6)


def test_aggregation_with_alphas_matches_its_definition():
    model = tiny_model()
    module, (alpha_erased, alpha_mask) = model.fuse.aggregation, model.fuse.alphas[...]
    got = model.fuse(STREAMS)
    for sample, output, token in [(0, 0, 3), (1, 1, 3), (1, 0, 20), (0, 1, 31)]:
        image, erased, mask = STREAMS[sample, :, token]
        f = [image + erased + alpha_mask * mask, image + mask + alpha_erased * erased][output] / 2
        other_row = STREAMS[sample, :, 16:] if token < 16 else STREAMS[sample, :, :16]
        context = module.context_norm(other_row.reshape(48, 16))
        q, k, v = module.query(module.query_norm(f)), module.key(context), module.value(context)
        heads = [
            jax.nn.softmax(k[:, h : h + 8] @ q[h : h + 8] / math.sqrt(8)) @ v[:, h : h + 8]
            for h in (0, 8)
        ]
        g = f + module.out(jnp.concatenate(heads))
        assert_close(got[sample, output, token], f + g + module.mlp(module.mlp_norm(g)), 1e-5)


def test_alphas_start_at_zero_and_can_be_frozen_there(quick_compiling):
    cfg, params = golden_weights()
    assert "alphas" not in params["fuse"]
    learnable = dataclasses.replace(cfg, learn_alphas=True)
    alphas = type(tiny_model())(learnable, rngs=nnx.Rngs(0)).fuse.alphas[...]
    with_alphas = params | {"fuse": params["fuse"] | {"alphas": alphas}}
    streams = jnp.asarray(RNG.normal(size=(1, 3, 8, 32)), jnp.float32)
    np.testing.assert_array_equal(
        bind(learnable, with_alphas).fuse(streams), bind(cfg, params).fuse(streams)
    )


def test_a_sample_depends_on_neither_its_neighbours_nor_the_query_labels():
    model, batch = tiny_model(), grids(3)
    changed = grids(3, seed=1)
    changed[1, :16], changed[1, 16:, :16] = batch[1, :16], batch[1, 16:, :16]
    before, after = predict(model, batch), predict(model, changed)
    for label in ("erased", "mask"):
        np.testing.assert_array_equal(before[label][1], after[label][1])
        assert not np.allclose(before[label][0], after[label][0])
    changed[1, :16, 32:] = 0  # The demonstration's mask, on the other hand, matters.
    assert not np.allclose(predict(model, changed)["mask"][1], before["mask"][1])


def test_demonstrations_of_different_queries_are_kept_apart(quick_compiling):
    model, batch = tiny_model(), grids(4)
    batch[1, 16:], batch[3, 16:] = batch[0, 16:], batch[2, 16:]
    run = nnx.jit(type(model).predict)
    inputs = [x.reshape(2, 2, *x.shape[1:]) for x in (batch, hide_query(batch, 4))]
    together, alone = run(model, *inputs), run(model, *(x[1:] for x in inputs))
    assert_close(together["mask"][1], alone["mask"][0], 1e-5)


@pytest.mark.parametrize("size", [4, 12, 20])
def test_prediction_is_the_query_row_of_the_training_pass(quick_compiling, monkeypatch, size):
    monkeypatch.setattr(bands, "_CPU_BAND", 2 * size * 4)
    model, batch = tiny_model(), grids(2, size)
    whole = nnx.jit(type(model).__call__)(model, batch, hide_query(batch, 4))
    for label, panel in predict(model, batch).items():
        assert_close(panel, whole.panels[label][:, size:], 1e-5)


@pytest.mark.parametrize("label", ["erased", "mask"])
def test_one_output_alone_is_the_same_as_with_both(quick_compiling, label):
    both, one = predict(tiny_model(), grids(1)), predict(tiny_model(outputs=(label,)), grids(1))
    assert list(one) == [label]
    assert_close(one[label], both[label], 1e-5)


def test_bfloat16_keeps_float32_parameters_softmax_and_outputs():
    cfg, batch = tiny_config(dtype="bfloat16").model, grids(1)
    assert {x.dtype for x in jax.tree.leaves(param_shapes(cfg))} == {np.dtype("float32")}
    run = jax.jit(lambda params, *inputs: bind(cfg, params)(*inputs))
    lowered = run.lower(param_shapes(cfg), batch, hide_query(batch, 4))
    assert {x.dtype for x in jax.tree.leaves(lowered.out_info)} == {np.dtype("float32")}
    lines = lowered.as_text().splitlines()
    delicate = [line for line in lines if "exponential" in line or "rsqrt" in line]
    assert delicate and not any("bf16" in line for line in delicate)
    products = [line for line in lines if "dot_general" in line or "convolution" in line]
    assert sum("bf16" not in line for line in products) == 2  # The two that resize positions.


def test_float32_asks_for_full_precision_in_every_product():
    cfg, batch = tiny_config().model, grids(1, size=8)

    def loss(params, *inputs):
        return sum(x.sum() for x in jax.tree.leaves(bind(cfg, params)(*inputs)))

    text = jax.jit(jax.grad(loss)).lower(param_shapes(cfg), batch, hide_query(batch, 4)).as_text()
    products = [
        line for line in text.splitlines() if "dot_general" in line or ".convolution" in line
    ]
    assert len(products) > 50
    assert all("HIGHEST" in line for line in products)


def test_drop_path_drops_whole_streams_at_its_rate():
    keys = jax.random.split(jax.random.key(0), 4000)
    dropped = np.asarray(layers.drop_path(jnp.ones((4000, 2, 3, 5)), 0.3, keys))
    assert (dropped == dropped[:, :, :1, :1]).all()
    np.testing.assert_allclose(np.unique(dropped), [0, 1 / 0.7], rtol=1e-6)
    assert (dropped == 0).mean() == pytest.approx(0.3, abs=0.02)
    assert (dropped == 0).all(axis=1).mean() == pytest.approx(0.09, abs=0.02)


def test_drop_path_rises_linearly_over_the_blocks():
    model, x = tiny_model(drop_path=0.9), jnp.broadcast_to(STREAMS[:1, :1, :2], (3000, 1, 2, 16))
    keys = jax.random.split(jax.random.key(0), len(x))
    (first,) = model.early(x, [0], keys)
    outputs = np.concatenate([x[None], first[None], model.late(first, [1, 2, 3], keys)])
    skipped = (outputs[1:] == outputs[:-1]).all(axis=(2, 3, 4)).mean(axis=1)  # Both updates gone.
    np.testing.assert_allclose(skipped, np.square([0, 0.3, 0.6, 0.9]), atol=0.03)


@pytest.mark.parametrize("old, new", [(14, 64), (14, 4), (55, 127), (7, 1)])
def test_resizing_matches_pytorch(old, new):
    torch = needs("torch", "torch")
    table = RNG.normal(size=(old, old, 3)).astype(np.float32)
    channels_first = torch.from_numpy(table).permute(2, 0, 1)[None]
    want = torch.nn.functional.interpolate(channels_first, (new, new + 1), mode="bicubic")
    assert_close(resize_bicubic(jnp.asarray(table), new, new + 1), want[0].permute(1, 2, 0), 1e-5)
    want = torch.nn.functional.interpolate(channels_first[:, :, 0], new, mode="linear")
    assert_close(resize_linear(jnp.asarray(table[0]), new), want[0].T, 1e-5)


def test_prediction_holds_its_pixel_features_only_once():
    cfg = ModelConfig(size=1024, width=16, depth=4, heads=1, fusion="linear", dtype="float32")
    inputs = np.zeros((1, 1, 2048, 3072, 3), np.uint8), np.ones((1, 1, 2, *cfg.grid), bool)
    predict = jax.jit(lambda params, *inputs: bind(cfg, params).predict(*inputs))
    sizes = predict.lower(param_shapes(cfg), *inputs).compile().memory_analysis()
    assert sizes.temp_size_in_bytes < 1.5 * (2 * 1024**2 * cfg.decoder_width * 4)
