"""The loss, the optimiser, the schedule, and the step on any mesh."""

import collections
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import traverse_util
from jax.sharding import Mesh
from support import ROOT, abstract_mesh, assert_close, random_params, tiny_config

from context_jax.config import Config
from context_jax.config.flags import load_config
from context_jax.data import catalog, pipeline
from context_jax.data.batch import Batch
from context_jax.model.network import Reconstruction
from context_jax.parallel import sharding
from context_jax.training import schedule, step
from context_jax.training.loss import count_pixels, loss_terms, total_loss
from context_jax.training.optimizer import make_optimizer
from context_jax.utils.errors import InputError

FLAGS = "--config.batch_size=16", "--config.mesh.min_sharded_size=64"


def mesh_of(data, fsdp):
    return Mesh(np.reshape(jax.devices()[: data * fsdp], (data, fsdp)), sharding.AXES)


def uneven_batch(cfg):
    """Examples that differ in how many pixels they score, so that a mean of means is wrong."""
    source = catalog.open_source("synthetic", cfg.data, 16)
    batch = next(iter(pipeline.batches(cfg, pipeline.examples(cfg, [([source], 1)]))))
    batch.scored[:3, 0], batch.scored[5, 1, 0] = False, False
    batch.ignored[::2, 4:20] = True
    return batch


def flat(tree):
    return traverse_util.flatten_dict(jax.device_get(tree), sep=".")


@functools.cache
def gradients_on(data, fsdp, device_batch):
    # Products of other shapes round differently, which a norm over only 4 channels would magnify.
    flags = f"--config.mesh.device_batch={device_batch}", "--config.model.decoder_width=32"
    cfg = tiny_config(*FLAGS, *flags, remat=True)
    mesh = mesh_of(data, fsdp)
    places = jax.tree.map(lambda x: x.sharding, step.abstract_state(cfg, mesh).params)
    params = jax.device_put(random_params(cfg.model), places)
    with jax.set_mesh(mesh):
        compute = jax.jit(functools.partial(step.compute_gradients, cfg, mesh))
        return compute(params, sharding.global_batch(uneven_batch(cfg), mesh))


@pytest.mark.parametrize(
    "data, fsdp, device_batch",
    [
        pytest.param(8, 1, 2, id="data", marks=pytest.mark.slow),
        pytest.param(1, 8, 2, id="fsdp", marks=pytest.mark.slow),
        pytest.param(2, 4, 2, id="mixed", marks=pytest.mark.slow),
        pytest.param(1, 1, 4, id="accumulated", marks=pytest.mark.slow),
        pytest.param(2, 4, 1, id="mixed and accumulated"),
    ],
)
def test_any_mesh_gives_the_one_device_loss_and_gradients(
    quick_compiling, data, fsdp, device_batch
):
    gradients, terms = gradients_on(data, fsdp, device_batch)
    kernel = gradients["features"]["expand"]["kernel"]
    assert kernel.addressable_shards[0].data.size == kernel.size // fsdp
    got, (want, want_terms) = flat(gradients) | flat(terms), gradients_on(1, 1, 16)
    for name, expected in (flat(want) | flat(want_terms)).items():
        assert np.abs(expected).max() > 0, name
        assert_close(got[name], expected, 1e-5, name)


def test_loss_terms_match_their_definitions():
    cfg = tiny_config(*FLAGS)
    batch, rng = uneven_batch(cfg), np.random.default_rng(0)
    targets = (batch.grid / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    targets = {"erased": targets[:, :, 16:32], "mask": targets[:, :, 32:]}
    panels = {
        k: jnp.asarray(v + rng.normal(0, 0.02, v.shape), jnp.float32) for k, v in targets.items()
    }
    logits = rng.normal(size=(16, 32, 16, 2)).astype(np.float32)

    losses, errors = (
        {"erased": [], "mask": [], "pixel": []},
        {k: abs(np.asarray(panels[k]) - targets[k]) for k in panels},
    )
    for b, y, x in np.ndindex(16, 32, 16):
        for column, label in enumerate(targets):
            is_ignored = label == "mask" and batch.ignored[b, y, x]
            if (
                batch.hidden[b, column, y // 4, x // 4]
                and batch.scored[b, column, y // 16]
                and not is_ignored
            ):
                losses[label] += [
                    e * e / 0.02 if e < 0.01 else e - 0.005 for e in errors[label][b, y, x]
                ]
                if label == "mask":
                    chosen = logits[b, y, x, int(batch.grid[b, y, 32 + x, 0] == 255)]
                    losses["pixel"].append(np.log(np.exp(logits[b, y, x]).sum()) - chosen)

    batch = jax.tree.map(jnp.asarray, batch)
    output = Reconstruction(panels, jnp.asarray(logits))
    terms = loss_terms(cfg.model, 0.01, output, batch, count_pixels(cfg.model, batch))
    want = {name: np.mean(values) for name, values in losses.items()}
    assert {k: float(v) for k, v in terms.items()} == pytest.approx(want, rel=1e-4)
    weighted = want["mask"] + 0.3 * want["erased"] + want["pixel"]
    assert total_loss(type(cfg.loss)(), terms) == pytest.approx(weighted, rel=1e-4)

    unscored = batch._replace(scored=jnp.zeros_like(batch.scored))
    terms = loss_terms(cfg.model, 0.01, output, unscored, count_pixels(cfg.model, unscored))
    assert all(term == 0 for term in terms.values())


def test_the_optimiser_is_clipped_adamw_with_layer_decay(quick_compiling):
    cfg = tiny_config()
    settings = type(cfg.optimizer)(layer_decay=0.8)
    optimizer, params = make_optimizer(settings, cfg.model), random_params(cfg.model)
    state, first, second = (
        optimizer.init(params),
        collections.defaultdict(float),
        collections.defaultdict(float),
    )
    for count in (1, 2):
        gradients = jax.tree.map(
            lambda x, n=count: x * 100.0 ** (1 - n), random_params(cfg.model, count)
        )
        updates, state = optimizer.update(gradients, state, params)
        norm = np.sqrt(sum(np.square(g).sum() for g in jax.tree.leaves(gradients)))
        assert (norm > 3) == (count == 1)
        for name, gradient in flat(gradients).items():
            gradient = gradient * min(3 / norm, 1)
            first[name] = 0.9 * first[name] + 0.1 * gradient
            second[name] = 0.999 * second[name] + 0.001 * gradient**2
            want = (
                first[name] / (1 - 0.9**count) / (np.sqrt(second[name] / (1 - 0.999**count)) + 1e-8)
            )
            if name.endswith(("kernel", "token", "table")):
                want += 0.1 * flat(params)[name]
            if name.startswith("late"):
                want = np.stack([0.8**3 * want[0], 0.8**2 * want[1], 0.8 * want[2]])
            want *= {"embed": 0.8**5, "early": 0.8**4}.get(name.split(".")[0], 1)
            assert_close(flat(updates)[name], want, 1e-4, name)


def test_contextv_has_the_papers_two_stages():
    cfg = load_config(str(ROOT / "configs" / "contextv.py"))
    sizes = {"hiertext": 8281, "textseg": 2646, "totaltext": 1255, "scut_enstext": 2749}
    main, second = stages = schedule.plan(cfg, sizes)
    assert main == (("hiertext", "textseg", "totaltext"), 28552, 190, 1e-4)  # 150 x 12182 / 64.
    assert second == (tuple(sizes), 467, 46, pytest.approx(1e-5))  # 2 x 14931 / 64.
    rate = schedule.learning_rate(stages)
    expected = {0: 1e-4 / 191, 95: 1e-4 * 96 / 191, 190: 1e-4, 14371: 5e-5, 28551: 0}
    expected |= {28552: 1e-5 / 47, 28552 + 46: 1e-5, 28552 + 466: 0}
    assert {at: float(rate(at)) for at in expected} == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize(
    "batch, platform, devices, passes",
    [
        (64, "cuda", 16, 2),
        (64, "tpu", 64, 1),
        (64, "cuda", 1, 32),
        (10, "cuda", 2, 5),
        (2, "cpu", 1, 2),
    ],
)
def test_accumulation_follows_from_the_batch_and_the_devices(batch, platform, devices, passes):
    mesh = abstract_mesh("any", platform, (devices, 1))
    assert step.accumulation_steps(Config(batch_size=batch), mesh) == passes


def test_impossible_meshes_are_refused():
    with pytest.raises(InputError, match=r"multiple of the number of devices \(3\)"):
        step.accumulation_steps(tiny_config(), mesh_of(3, 1))
    with pytest.raises(InputError, match=r"mesh\.fsdp must divide"):
        sharding.make_mesh(3)


def test_a_step_donates_its_state_and_skips_a_halt_or_a_gradient_that_is_not_finite(
    quick_compiling,
):
    cfg, mesh = tiny_config(*FLAGS), mesh_of(2, 4)
    batch = sharding.global_batch(uneven_batch(cfg), mesh)
    train_step, params = step.make_train_step(cfg, lambda _: 1e-3, mesh), random_params(cfg.model)
    with jax.set_mesh(mesh):
        old = step.init_state(cfg, mesh, params)
        new, metrics = train_step(old, batch)
        assert all(x.is_deleted() for x in jax.tree.leaves(old))
        assert np.isfinite(metrics["loss"])
        assert all((flat(new.params)[name] != value).any() for name, value in flat(params).items())

        before = jax.tree.map(np.array, new)
        position = np.where(np.arange(cfg.batch_size) == 5, -1, 0).astype(np.int32)
        new, metrics = train_step(
            new, batch._replace(position=sharding.global_batch(position, mesh))
        )
        assert metrics["halted"]  # By the host of one device.
        jax.tree.map(np.testing.assert_array_equal, new, before)

        params["color_head"]["project"]["bias"][0] = np.inf
        new, metrics = train_step(step.init_state(cfg, mesh, params), batch)
    assert not np.isfinite(metrics["loss"]) and new.step == 1
    np.testing.assert_equal(flat(new.params), flat(params))
    assert not any(np.any(x) for x in jax.tree.leaves(new.optimizer))


@pytest.mark.parametrize(
    "device, platform, kernel",
    [("NVIDIA A100", "cuda", "triton"), ("TPU v5 lite", "tpu", "tpu_custom_call")],
)
def test_the_full_size_step_lowers_for_sixteen_devices(device, platform, kernel):
    cfg, mesh = (
        load_config(str(ROOT / "configs" / "contextv.py")),
        abstract_mesh(device, platform, (2, 8)),
    )
    shapes = (2048, 3072, 3), (2, 64, 32), (2, 2), (2048, 1024), ()
    dtypes = np.uint8, bool, bool, bool, np.int32
    batch = Batch(*(jax.ShapeDtypeStruct((64, *s), d) for s, d in zip(shapes, dtypes, strict=True)))
    with jax.sharding.use_abstract_mesh(mesh):
        traced = step.make_train_step(cfg, lambda _: 1e-4, mesh).trace(
            step.abstract_state(cfg, mesh), batch
        )
        text = traced.lower(lowering_platforms=(platform,)).as_text()
    calls = [line.split("(")[0] for line in text.splitlines() if "stablehlo.custom_call" in line]
    # Three kernels in each of two scans and the aggregation: rematerialisation repeats none.
    assert sum(kernel in call for call in calls) == 9


def test_muon_takes_orthogonal_steps_for_each_blocks_matrices_and_adams_for_the_rest(
    quick_compiling,
):
    cfg = tiny_config("--config.optimizer.kind=muon", "--config.optimizer.weight_decay=0")
    optimizer, gradients = make_optimizer(cfg.optimizer, cfg.model), random_params(cfg.model)
    updates, _ = jax.jit(optimizer.update)(gradients, optimizer.init(gradients), gradients)
    got, given = flat(updates), flat(gradients)
    name = "late.blocks.mlp.up.kernel"
    for update, gradient in zip(got[name], given[name], strict=True):
        left, _, right = np.linalg.svd(gradient, full_matrices=False)
        # Five Newton-Schulz steps leave each singular value within about a third of 1.
        values = np.diag(left.T @ update @ right.T) / (0.2 * np.sqrt(max(gradient.shape)))
        assert np.abs(values - 1).max() < 0.35
    ratios = got["color_head.mix.kernel"] / np.sign(given["color_head.mix.kernel"])
    assert ratios.min() > 0 and np.ptp(ratios) < 0.01
