"""The Flax-level interface, against the passes that training and prediction make."""

import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from support import GOLDEN, assert_close, golden_weights, random_params, scene, tiny_config

import context_jax as cj
from context_jax.model.network import bind


def tiny_model(**settings):
    cfg = tiny_config(**settings).model
    return bind(cfg, jax.device_put(random_params(cfg)))


def row(seed):
    image, text = scene(16, 16, seed)
    return image, image // 2, text


def test_importing_the_package_loads_no_jax_and_every_public_name_exists():
    code = "import sys, context_jax; context_jax.ModelConfig; assert 'jax' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
    assert [getattr(cj, name).__name__ for name in cj.__all__] == cj.__all__


def test_a_grid_is_laid_out_as_the_official_one():
    (grid,) = np.load(GOLDEN / "context_tiny.npz")["infer64/grid"]
    shown, query = (tuple(np.split(half, 3, axis=1)) for half in np.split(grid, 2))
    batch = cj.make_grid(golden_weights().config, shown, query[0])
    np.testing.assert_array_equal(batch.grid[0, :64], grid[:64])
    np.testing.assert_array_equal(batch.grid[0, 64:, :64], query[0])
    assert batch.hidden[:, :, 8:].all() and not batch.hidden[:, :, :8].any()


@pytest.mark.parametrize(
    "settings, task, hidden, scored",
    [
        ({}, None, [True, True], [True, True]),
        ({"fusion": "baseline"}, "mask", [True], [False, True]),
        ({"outputs": ("mask",), "given": "erased"}, None, [False, True], [False, True]),
    ],
)
def test_the_querys_outputs_are_hidden_and_scored(settings, task, hidden, scored):
    batch = cj.make_grid(tiny_config(**settings).model, row(0), row(1), task)
    assert batch.hidden[0, :, 4:].all(axis=(1, 2)).tolist() == hidden
    assert batch.scored[0, :, 1].tolist() == scored


def test_the_loss_matches_its_definition_and_skips_a_missing_label(quick_compiling):
    model = tiny_model()
    image, erased, _ = row(1)
    batch = cj.make_grid(model.cfg, row(0), (image, erased))
    (total, terms), output = nnx.jit(lambda m: (cj.loss(m, batch), m(batch.grid, batch.hidden)))(
        model
    )
    target = (erased / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    error = np.abs(output.panels["erased"][0, 16:] - target)
    want = np.where(error < 0.01, error**2 / 0.02, error - 0.005).mean()
    assert_close([total, terms["erased"]], [0.3 * want, want], 1e-5)
    assert terms["mask"] == terms["pixel"] == 0


def test_states_and_maps_are_those_of_the_forward_pass(quick_compiling):
    """Each map, applied to its layer's values, gives that layer's output."""
    model = tiny_model()
    batch = jax.tree.map(
        lambda *x: jnp.concatenate(x), *(cj.make_grid(model.cfg, row(i), row(2)) for i in (0, 1))
    )

    @nnx.jit
    def pairs(model):
        states = cj.hidden_states(model, batch)
        found = [(jnp.stack(states.blocks[1:]), model.encode(batch.grid, batch.hidden)[1:])]
        inputs = [states.embedded, states.fused, *states.blocks[1:3]]
        for block, stage, place in [(0, model.early, 0), (1, model.late, 0), (3, model.late, 2)]:
            layer = jax.tree.map(lambda x, place=place: x[place], stage.blocks)
            x = inputs[block]
            v = layer.attention.qkv(layer.attention_norm(x))[..., 32:].reshape(*x.shape[:3], 2, 8)
            mixed = jnp.einsum("bshnm,bsmhc->bsnhc", cj.attention_map(model, states, block), v)
            x += layer.attention.out(mixed.reshape(x.shape))
            found.append((x + layer.mlp(layer.mlp_norm(x)), states.blocks[block]))

        layer, streams = model.fuse.aggregation, states.blocks[0]
        v = layer.value(layer.context_norm(streams)).reshape(2, 3, 2, 16, 2, 8)[:, :, ::-1]
        weights = cj.aggregation_map(model, states).reshape(2, 2, 2, 2, 16, 3, 16)
        f = model.fuse.f(streams)
        g = f + layer.out(jnp.einsum("bohrtsm,bsrmhc->borthc", weights, v).reshape(f.shape))
        return [*found, (f + g + layer.mlp(layer.mlp_norm(g)), states.fused)]

    for got, want in pairs(model):
        assert_close(got, want, 1e-5)


def test_wrong_requests_are_named():
    model = tiny_model(fusion="linear", outputs=("mask",))
    states = jax.eval_shape(
        lambda: cj.hidden_states(model, cj.make_grid(model.cfg, row(0), row(1)))
    )
    for request, message in [
        (lambda: cj.load_model("small"), "small network"),
        (lambda: cj.make_grid(model.cfg, row(0), row(1), "erased"), "task must be mask"),
        (lambda: cj.make_grid(model.cfg, row(0) * 2, row(1)), "A row of a grid"),
        (lambda: cj.attention_map(model, states, 4), "from 0 to 3"),
        (lambda: cj.aggregation_map(model, states), "does not have the paper's aggregation"),
    ]:
        with pytest.raises(cj.InputError, match=message):
            request()
