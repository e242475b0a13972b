"""Parity with the official PyTorch model, whose outputs on random weights are in golden/."""

import dataclasses

import jax
import numpy as np
import pytest
from support import GOLDEN, assert_close, golden_tensors, golden_weights, hide_query

from context_jax.data.batch import Batch
from context_jax.kernels import bands, cpu
from context_jax.model.network import bind
from context_jax.training.loss import count_pixels, loss_terms
from context_jax.weights import Weights
from context_jax.weights.pytorch import from_pytorch, to_pytorch

TOLERANCE = 2e-5
CASES = np.load(GOLDEN / "context_tiny.npz")


def predict(weights, grids, **settings):
    cfg = dataclasses.replace(weights.config, **{"dtype": "float32", **settings})
    run = jax.jit(lambda params, *inputs: bind(cfg, params).predict(*inputs))
    panels = run(weights.params, grids[None], hide_query(grids, cfg.patch)[None])
    return {label: panel[0] for label, panel in panels.items()}


@pytest.mark.parametrize("case", ["infer64", "infer96", "infer32", "shots3"])
def test_inference(case):
    panels = predict(golden_weights(), CASES[f"{case}/grid"])
    assert_close(panels["mask"], CASES[f"{case}/segmentation"], TOLERANCE)
    assert_close(panels["erased"], CASES[f"{case}/removal"], TOLERANCE)


@pytest.mark.parametrize("case", ["seggpt", "seggpt_shots3"])
def test_seggpt(case):
    weights, _ = from_pytorch(golden_tensors(seggpt=True))
    panels = predict(weights, CASES[f"{case}/grid"])
    assert list(panels) == ["mask"]
    assert_close(panels["mask"], CASES[f"{case}/segmentation"], TOLERANCE)


def test_bfloat16_stays_close():
    panels = predict(golden_weights(), CASES["infer64/grid"], dtype="bfloat16")
    for label, name in (("mask", "segmentation"), ("erased", "removal")):
        error = np.asarray(panels[label]) - CASES[f"infer64/{name}"]
        assert panels[label].dtype == np.float32
        assert 1e-4 < np.linalg.norm(error) / np.linalg.norm(CASES[f"infer64/{name}"]) < 2e-2


def test_stages():
    cfg, params = golden_weights()
    model, grid = bind(cfg, jax.device_put(params)), CASES["infer64/grid"]
    embedded = model.embed(jax.numpy.asarray(grid), jax.numpy.asarray(hide_query(grid, cfg.patch)))
    (before_fusion,) = model.early(embedded, [2])
    after_fusion = model.fuse(before_fusion)
    last_block = model.late(after_fusion, cfg.taps)[-1]
    for name, streams in {
        "embedded": embedded[0],
        "before_fusion": before_fusion[0],
        "after_fusion": after_fusion[0, ::-1],  # The file has the mask stream first.
        "last_block": last_block[0, ::-1],
    }.items():
        assert_close(streams.reshape(-1, 16, 8, 32), CASES[f"infer64/{name}"], TOLERANCE, name)


@pytest.mark.parametrize("remat, band", [(False, 2**23), (True, 16 * 64 * 8)])
def test_losses_and_gradients(monkeypatch, remat, band):
    monkeypatch.setattr(bands, "_CPU_BAND", band)
    monkeypatch.setattr(cpu, "_CACHED_FEATURES", band)
    cfg, params = golden_weights()
    cfg = dataclasses.replace(cfg, remat=remat)
    batch = Batch(
        grid=CASES["train/grid"],
        hidden=np.stack([CASES["train/hidden"]] * 2, axis=1),
        scored=np.ones((2, 2, 2), bool),
        ignored=np.zeros((2, 128, 64), bool),
        position=np.arange(2),
    )

    def loss(params, batch):
        output = bind(cfg, params)(batch.grid, batch.hidden)
        terms = loss_terms(cfg, 0.01, output, batch, count_pixels(cfg, batch))
        return sum(terms.values()), terms

    gradients, terms = jax.jit(jax.grad(loss, has_aux=True))(params, batch)
    for ours, theirs in {"mask": "segmentation", "erased": "removal", "pixel": "pixel"}.items():
        assert_close(terms[ours], CASES[f"train/loss_{theirs}"], TOLERANCE, ours)
    gradients = to_pytorch(Weights(cfg, gradients))
    names = [key.removeprefix("train/grad/") for key in CASES if key.startswith("train/grad/")]
    assert len(names) == 14
    for name in names:
        assert_close(gradients[name], CASES[f"train/grad/{name}"], TOLERANCE, name)
