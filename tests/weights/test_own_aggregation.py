"""Checkpoints of a model with the user's own aggregation, and one-file checkpoints on the hub."""

import dataclasses
import json
from pathlib import Path

import huggingface_hub
import jax
import numpy as np
import pytest
from flax import nnx
from support import call_main, hide_query, random_params, tiny_config

import context_jax as cj
from context_jax.model.network import bind, param_shapes
from context_jax.weights import Weights, pytorch, single_file, store, tensor_files
from context_jax.weights.adapt import adapt
from context_jax.weights.loading import load_weights

CODE = """
from pathlib import Path
from flax import nnx

Path("ran").touch()

class Mine(nnx.Module):
    def __init__(self, cfg, *, rngs):
        self.out = nnx.Sequential(*(nnx.Linear(cfg.width, cfg.width, rngs=rngs) for _ in range(11)))

    def __call__(self, f, streams, keys):
        return self.out(f)
"""
PAPERS = tiny_config().model


@pytest.fixture
def weights(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    Path("mine.py").write_text(CODE)
    cfg = dataclasses.replace(PAPERS, aggregation=f"{tmp_path}/mine.py:Mine")
    return Weights(cfg, random_params(cfg))


@pytest.mark.parametrize("name", ["folder", "file.safetensors"])
def test_it_opens_only_with_the_class_that_it_was_trained_with(weights, name):
    cj.save_model(bind(*weights), name)
    np.testing.assert_equal(load_weights(name, "mine.py:Mine").params, weights.params)
    for code in (None, cj.Aggregation):
        with pytest.raises(cj.InputError, match=r"class 'Mine'.*--aggregation"):
            cj.Predictor.load(name, aggregation=code)
    Path("edited.py").write_text(CODE.replace("11", "12"))
    with pytest.raises(cj.InputError, match=r"do not fit[^.]*fuse.aggregation.out.layers.11.bias"):
        load_weights(name, "edited.py:Mine")
    with pytest.raises(cj.InputError, match="already exists"):
        cj.save_model(bind(*weights), name)


def test_code_that_a_checkpoint_names_is_never_run(weights):
    store.save(weights, "folder")
    single_file.save(weights, file := Path("file.safetensors"))
    description = json.loads(tensor_files.read_metadata(file)["context_jax"])
    assert description["model"]["aggregation"] == "Mine"  # And not where its author keeps it.
    Path("named.py").write_text(CODE)
    Path("ran").unlink()
    description["model"]["aggregation"] = "named.py:Mine"
    Path("folder/config/metadata").write_text(text := json.dumps(description))
    tensor_files.write_tensors(tensor_files.read_tensors(file), file, "", {"context_jax": text})
    for name in ("folder", file):
        for code in (None, "mine.py:Mine"):
            with pytest.raises(cj.InputError, match="holds no code"):
                load_weights(name, code)
    assert not Path("ran").exists()


def test_the_papers_model_records_no_aggregation_and_takes_none(weights):
    store.save(Weights(PAPERS, random_params(PAPERS)), "plain")
    assert "aggregation" not in json.loads(Path("plain/config/metadata").read_text())["model"]
    with pytest.raises(cj.InputError, match="was not trained with the aggregation"):
        cj.load_model("plain", aggregation="mine.py:Mine")
    params, unused = adapt(load_weights("plain", "mine.py:Mine", to_adapt=True), weights.config)
    assert unused == ["fuse.aggregation"] and list(params["fuse"]) == ["alphas"]


def test_it_starts_a_run_of_the_same_class_and_has_no_official_layout(weights):
    np.testing.assert_equal(adapt(weights, weights.config), (weights.params, []))
    with pytest.raises(cj.InputError, match=r"no place for Mine.*--native"):
        pytorch.export(weights)


class Counting(nnx.Module):
    def __init__(self, cfg, *, rngs):
        self.drop = nnx.Dropout(0.1, rngs=rngs)


class Unfused(cj.Aggregation):
    def __call__(self, f, streams, keys):
        return streams


@pytest.mark.parametrize(
    "code, message",
    [
        ("mine.py", "must have the form"),
        ("other.py:Mine", "other.py does not exist"),
        ("mine.py:Path", "not a subclass of nnx.Module"),
        (Counting, r"also holds:\s+drop"),
        (Unfused, r"must return the shape \(1, 2, 32, 16\)"),
    ],
)
def test_unfit_code_is_named(weights, code, message):
    cfg, grid = dataclasses.replace(PAPERS, aggregation=code), np.zeros((1, 32, 48, 3), np.uint8)
    with pytest.raises(cj.InputError, match=message):
        jax.eval_shape(lambda p, *x: bind(cfg, p)(*x), param_shapes(cfg), grid, hide_query(grid, 4))


def test_a_published_file_is_fetched_once_and_its_code_never(weights, monkeypatch):
    store.save(weights, "run")
    call_main("convert", "run", "--native", "--aggregation=mine.py:Mine", "--output=a.safetensors")
    fetched = []
    monkeypatch.setenv("XDG_CACHE_HOME", str(Path("cache").absolute()))
    monkeypatch.setattr(
        huggingface_hub, "hf_hub_download", lambda *x, **_: fetched.append(x) or "a.safetensors"
    )
    with pytest.raises(cj.InputError, match="holds no code"):
        load_weights("hf://me/model")
    for name in ("hf://me/model", "hf://me/model/model.safetensors"):
        np.testing.assert_equal(load_weights(name, "mine.py:Mine").params, weights.params)
    assert fetched == [("me/model", "model.safetensors")]
