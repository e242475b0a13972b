"""The count of FLOPs against two independent counters, and the command at toy size."""

import dataclasses
import json
import math

import jax
import jax.extend
import pytest
from support import TINY, call_main, hide_query, needs, tiny_config

from context_jax.benchmark import flops, peer, suite
from context_jax.config import ModelConfig
from context_jax.data.batch import batch_shapes
from context_jax.model.network import bind, param_shapes

SIZES = {"size": 24, "width": 32, "depth": 8, "mlp_ratio": 3, "decoder_width": 5}


def traced_flops(jaxpr):
    """Of the products and convolutions in a program, less the resizing of position tables."""
    total = 0
    for equation in jaxpr.eqns:
        shapes, params = [x.aval.shape for x in equation.invars], equation.params
        outputs = math.prod(equation.outvars[0].aval.shape)
        if equation.primitive.name == "dot_general" and "HIGHEST" not in str(params["precision"]):
            total += (
                2 * outputs * math.prod(shapes[0][i] for i in params["dimension_numbers"][0][0])
            )
        elif equation.primitive.name == "conv_general_dilated":
            total += 2 * outputs * math.prod(shapes[1][:3])
        for inner in jax.extend.core.jaxprs_in_params(params):
            total += params.get("length", 1) * traced_flops(inner)
    return total


@pytest.mark.parametrize("fusion, streams", [("aggregation", 2), ("linear", 2), ("baseline", 1)])
def test_inference_counts_the_programs_products_less_what_the_last_block_could_skip(
    fusion, streams
):
    cfg = tiny_config(fusion=fusion, attention="dense", dtype="bfloat16", **SIZES).model
    grids = batch_shapes(cfg, 1).grid
    grids, hidden = jax.numpy.zeros(grids.shape, "uint8"), hide_query(grids, cfg.patch)
    program = jax.make_jaxpr(
        lambda p: bind(cfg, p).predict(grids[None], jax.numpy.asarray(hidden)[None])
    )
    # 30 of the 72 tokens need no query, bias, attention, projection or MLP.
    skipped = 30 * 2 * (32 * 32 + 18 * 32 + 2 * 72 * 32 + 32 * 32 + 2 * 32 * 96)
    found = traced_flops(program(param_shapes(cfg)).jaxpr)
    assert flops.inference_flops(cfg) == found - streams * skipped


def test_training_counts_what_pytorch_counts_in_the_peer():
    needs("transformers", "benchmark")
    import torch
    from torch.utils.flop_counter import FlopCounterMode

    cfg = tiny_config(fusion="baseline", outputs=("mask",), pixel_head=False, **SIZES).model
    *panels, labels = torch.randn(4, 1, 3, 24, 24)
    model, hidden = peer.build(cfg, "cpu"), torch.ones(1, 72, dtype=torch.bool)
    with FlopCounterMode(display=False) as counter:
        model(*panels, bool_masked_pos=hidden, labels=labels).loss.backward()
    assert flops.training_flops(cfg) == counter.get_total_flops()


def test_the_full_model_needs_4_9_teraflops():
    assert round(flops.inference_flops(ModelConfig()) / 1e12, 1) == 4.9
    without = dataclasses.replace(ModelConfig(), pixel_head=False)
    head = 3 * 2048 * 1024 * 2 * (3 * 3 * 64 * 64 + 64 * 2)
    assert flops.training_flops(ModelConfig()) - flops.training_flops(without) == head


@pytest.fixture
def benchmark(monkeypatch, tmp_path):
    monkeypatch.setattr(suite, "isolated", lambda function, *arguments: function(*arguments))
    monkeypatch.setattr(peer.resource, "setrlimit", lambda *_: None)

    def run(*flags):
        fixed = "--config=configs/demo.py", "--seconds=0", "--dtypes=float32"
        call_main("benchmark.__main__", *fixed, *TINY, f"--output={tmp_path / 'out.json'}", *flags)
        return json.loads((tmp_path / "out.json").read_text())

    return run


@pytest.mark.slow
def test_the_command_sets_our_time_beside_the_peers(benchmark, capsys):
    needs("transformers", "benchmark")
    results = benchmark("--parts", "peer", "--tasks", "inference", "--data=synthetic")
    theirs, ours = results["cases"][-2:]
    assert (theirs["code"], ours["code"]) == ("PyTorch, eager", "ours")
    assert ours["speedup"] == pytest.approx(theirs["seconds"] / ours["seconds"])
    rate = results["float32"]["matrix_rate"]
    assert ours["share"] == pytest.approx(ours["flops"] / ours["seconds"] / rate)
    assert results["grids"] > 0 and "| inference | SegGPT | 16 |" in capsys.readouterr().out


@pytest.mark.slow
def test_the_command_times_a_training_step(benchmark):
    (case,) = benchmark("--parts", "dense", "--tasks", "training")["cases"]
    assert case["flops"] == flops.training_flops(tiny_config().model) and case["peak_bytes"] > 0
