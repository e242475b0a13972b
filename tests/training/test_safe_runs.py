"""Training, converting and preparing lose no work, and name the true cause when they stop."""

import contextlib
import dataclasses
import io
import json
import os
import pathlib
import shutil
import subprocess
import sys

import jax
import numpy as np
import orbax.checkpoint as ocp
import pytest
from PIL import Image
from support import ROOT, call_main, random_params, run_command, strokes, tiny_config, write_folder
from toy_runs import saved

from context_jax import InputError
from context_jax.config import DataConfig
from context_jax.config.flags import load_config
from context_jax.data import catalog
from context_jax.parallel import sharding
from context_jax.training import checkpoint, trainer, workdir
from context_jax.training.inputs import open_inputs
from context_jax.training.step import TrainState, abstract_state, optimizer_of
from context_jax.utils.files import absolute
from context_jax.weights import Weights, store
from context_jax.weights.loading import load_weights

CFG = tiny_config()
WEIGHTS = Weights(CFG.model, random_params(CFG.model))
ODD_NAMES = ["a [1] **?\n{b} #%41,é:c@2", "a\\b", os.fsdecode(b"caf\xe9"), "a.__lock", "gs:"]
PAIRS, MASKS = ("image", "erased", None), ("image", None, "mask")


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save_steps(folder, *steps, **options):
    cfg = tiny_config("--config.report.keep_checkpoints=1")
    with checkpoint.Checkpoints(absolute(folder), cfg, **options) as checkpoints:
        for step in steps:
            checkpoints.save(step, TrainState(np.int32(step), WEIGHTS.params, None))


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def small_config(*flags):
    """The small network's recipe, starting from random weights."""
    cfg = load_config(str(ROOT / "configs/small.py"), ["--config.init=model", *flags])
    store.save(Weights(cfg.model, random_params(cfg.model)), "model")
    return cfg


@pytest.mark.parametrize("name", ODD_NAMES, ids=ascii)
def test_checkpoints_open_under_any_name(tmp_path, name):
    run, model = pathlib.Path(name, "run[1]"), pathlib.Path(name, name)
    save_steps(run, 1, 2)
    with contextlib.redirect_stdout(io.StringIO()):
        call_main("convert", run, f"--output={model}/")
    np.testing.assert_equal(store.load(model).params, WEIGHTS.params)
    assert os.listdir(tmp_path) == [name] and set(os.listdir(name)) == {"run[1]", name}


def test_a_command_prints_a_name_that_is_not_text(monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "utf-8:strict")
    name = os.fsdecode(b"caf\xe9.safetensors")
    source = ROOT / "tests/formats/1-single-file/model.safetensors"
    assert "Wrote caf\\udce9" in run_command("convert", source, f"--output={name}", cwd=".")[0]
    assert load_weights(name).config.network == "small"


@pytest.mark.parametrize("name", ODD_NAMES, ids=ascii)
def test_a_prepared_set_opens_under_any_name(tmp_path, name):
    write_folder(tmp_path / "raw")
    with contextlib.redirect_stdout(io.StringIO()):
        call_main("data_prep.__main__", "mine", "raw", f"--root={name}")
    source = catalog.open_source("mine", DataConfig(root=name))
    np.testing.assert_array_equal(source[2].mask, 255 * strokes())
    assert set(os.listdir(tmp_path)) == {"raw", name}


def test_a_prepared_set_is_known_by_its_content(tmp_path):
    def prepare(root):
        call_main("data_prep.__main__", "mine", "raw", f"--root={root}")
        return fingerprint(root)

    def fingerprint(root, spec="mine"):
        return catalog.open_source(spec, DataConfig(root=root)).fingerprint()

    write_folder(tmp_path / "raw")
    first = prepare("sets")
    assert fingerprint(shutil.copytree("sets", "copy")) == first
    assert fingerprint("copy", "mine:train[:1]") != fingerprint("copy", "mine:train[1:2]")
    write_folder(tmp_path / "raw", seed=1)
    assert prepare("other") != first


def test_a_save_that_does_not_open_is_an_error_and_replaces_nothing(tmp_path, monkeypatch):
    save_steps("run", 1)
    monkeypatch.setattr(type(absolute(".")), "glob", lambda *_: iter(()))  # Orbax merges nothing.
    with pytest.raises(InputError, match="cannot be read"):
        save_steps("run", 2)
    with pytest.raises(InputError, match="cannot be read"):
        store.save(WEIGHTS, "model")
    assert saved(tmp_path / "run") == [1] and os.listdir(tmp_path) == ["run"]


@pytest.mark.parametrize("checks", [0, 1, 2])
def test_a_run_that_loses_its_workdir_commits_no_checkpoint(tmp_path, checks):
    passed = iter(range(checks))

    def guard():
        if next(passed, None) is None:
            raise InputError("Taken over.")

    save_steps("run", 1)
    with pytest.raises(InputError, match="Taken over"):
        save_steps("run", 2, guard=guard)
    assert saved(tmp_path / "run") == [1]


@pytest.mark.parametrize(
    "files",
    [{"metrics.jsonl": "mine"}, {"config.json": '{"config": 1}', ".lock": "mine"}, {".git": ""}],
)
def test_a_folder_that_is_no_workdir_is_left_alone(tmp_path, files):
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    before = contents(tmp_path)
    with pytest.raises(InputError, match="is not empty"):
        trainer.train(CFG, ".")
    assert contents(tmp_path) == before


def prepare(*flags):
    """All that comes before a run's first step."""
    with contextlib.ExitStack() as stack:
        found = trainer.prepare(tiny_config(*flags), absolute("run"), stack)[0]
    pathlib.Path("run/checkpoints/1").mkdir(parents=True, exist_ok=True)
    return found


@pytest.mark.parametrize("setting", ["data.train", "data.synthetic.backgrounds"])
def test_a_resume_takes_moved_data_but_no_other_of_its_size(tmp_path, setting):
    write_folder(tmp_path / "data")
    with pytest.raises(InputError, match="does not exist"):  # A false start does no harm.
        prepare(f"--config.{setting}=no/data")
    prepare(f"--config.{setting}=data")
    shutil.copytree("data", "copy", copy_function=shutil.copyfile)
    prepare(f"--config.{setting}=copy")

    Image.fromarray(strokes()[::-1]).save("data/mask/1.png")
    with pytest.raises(InputError, match=r"the content of \w+ has changed"):
        prepare(f"--config.{setting}=data")
    shutil.move("data", "other")
    with pytest.raises(InputError, match=f"{setting} was"):
        prepare(f"--config.{setting}=other")


def test_a_resume_never_drops_an_output(tmp_path):
    folder = write_folder(tmp_path / "data")
    cfg = prepare("--config.data.train=data").cfg
    shutil.rmtree(folder / "mask")
    with pytest.raises(InputError, match="content of data has changed"):
        prepare("--config.data.train=data")

    # The first release recorded neither outputs nor fingerprints.
    shutil.rmtree("run/checkpoints")
    recipe = workdir.read_recipe(absolute("run"))
    del recipe["outputs"], recipe["fingerprints"]
    (tmp_path / "run/config.json").write_text(json.dumps(recipe))
    like = abstract_state(cfg, sharding.make_mesh(0))
    with checkpoint.Checkpoints(absolute("run"), cfg) as checkpoints:
        checkpoints.save(1, jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), like))
    with pytest.raises(InputError, match="gives erased and mask, but the data now has"):
        trainer.train(tiny_config("--config.data.train=data"), "run")


@pytest.mark.parametrize("network", ["paper", "small"])
def test_fine_tuning_on_pairs_keeps_the_mask_output(tmp_path, network):
    write_folder(tmp_path / "pairs", names=PAIRS)
    if network == "small":
        cfg = small_config("--config.data.train=pairs")
    else:
        store.save(WEIGHTS, "model")
        cfg = tiny_config("--config.init=model", "--config.data.train=pairs")
    started = open_inputs(cfg)
    for inputs in (started, open_inputs(cfg, resumed=started.model.outputs)):
        assert inputs.model.outputs == ("erased", "mask")
        np.testing.assert_array_equal(inputs.training["pairs"][0].mask, 255 * strokes())
    assert open_inputs(dataclasses.replace(cfg, init="")).model.outputs == ("erased",)


def test_fine_tuning_the_small_network_on_masks_keeps_its_fill(tmp_path):
    write_folder(tmp_path / "masks", names=MASKS)
    cfg = small_config("--config.data.train=masks", "--config.batch_size=8")
    with contextlib.ExitStack() as stack:
        cfg = trainer.prepare(cfg, absolute("run"), stack)[0].cfg
    assert cfg.model.outputs == ("erased", "mask") and not cfg.loss.erased_weight

    params = {name: {"kernel": np.ones((4, 4), np.float32)} for name in ("find", "fill")}
    optimizer = optimizer_of(cfg)
    zeros = jax.tree.map(np.zeros_like, params)
    updates, _ = jax.jit(optimizer.update)(zeros, optimizer.init(params), params)
    assert updates["find"]["kernel"].all() and not updates["fill"]["kernel"].any()


def test_fine_tuning_the_papers_network_on_masks_offers_no_untrained_output(tmp_path):
    write_folder(tmp_path / "masks", names=MASKS)
    store.save(WEIGHTS, "model")
    cfg = tiny_config("--config.init=model", "--config.data.train=masks")
    assert open_inputs(cfg).model.outputs == ("mask",)


@pytest.mark.parametrize("name", ["m.onnx", "m.tflite", "m.CKPT", "m.h5", "m.tar.gz"])
def test_convert_refuses_a_format_that_it_cannot_write(tmp_path, name):
    with pytest.raises(InputError, match="convert cannot write"):
        call_main("convert", "small", f"--output={name}")
    assert not contents(tmp_path)


@pytest.mark.parametrize("name", ["model-v1.2", "m.final/"])
def test_convert_writes_a_folder_with_a_dot_in_its_name(name):
    call_main("convert", ROOT / "tests/formats/1/run", f"--output={name}")
    assert load_weights(name).config.size == 16


@pytest.mark.parametrize("kind", [TypeError, KeyError, ValueError])
def test_a_fault_in_the_code_is_not_blamed_on_the_disk(monkeypatch, kind):
    def fail(*_, **__):
        raise kind("a slip")

    for method in ("save", "restore"):
        monkeypatch.setattr(ocp.Checkpointer, method, fail)
    monkeypatch.setattr(ocp.CheckpointManager, "save", fail)
    for act in (
        lambda: save_steps("run", 1),
        lambda: store.save(WEIGHTS, "model"),
        lambda: store.load(ROOT / "tests/formats/1/run/checkpoints/40"),
    ):
        with pytest.raises(kind, match="a slip") as caught:
            act()
        assert type(caught.value) is kind


@pytest.mark.parametrize("name", ["config/metadata", "params/_METADATA", "params/manifest.ocdbt"])
def test_damage_is_still_called_damage(name):
    shutil.copytree(ROOT / "tests/formats/1/run/checkpoints/40", "model")
    file = pathlib.Path("model", name)
    file.write_bytes(file.read_bytes()[:20])
    with pytest.raises(store.DamagedError, match="cannot be read"):
        store.load("model")


def test_a_switch_shows_the_traceback():
    script = "from context_jax.utils import errors, files\n"
    script += "errors.run_command(lambda: files.unused('/'))"
    for value in ("", "1"):
        environment = os.environ | {"CONTEXT_JAX_TRACEBACK": value}
        result = subprocess.run(
            [sys.executable, "-c", script], env=environment, capture_output=True
        )
        assert b"already exists" in result.stderr
        assert (b"Traceback" in result.stderr) == bool(value)
