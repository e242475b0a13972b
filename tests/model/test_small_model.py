"""The small network and its training, at toy size and without a backbone."""

import dataclasses
import json

import jax
import numpy as np
import pytest
from PIL import Image
from support import ROOT, assert_close, call_main, random_params, scene, write_folder

from context_jax import InputError, Predictor
from context_jax.config.flags import load_config
from context_jax.data.batch import batch_shapes
from context_jax.inference.small.inpainting import inpaint
from context_jax.inference.small.programs import Programs
from context_jax.model.network import init_params
from context_jax.parallel import sharding
from context_jax.training import step
from context_jax.weights import Weights, single_file
from context_jax.weights.loading import load_weights

pytestmark = pytest.mark.usefixtures("quick_compiling", "one_device")

CONFIG = str(ROOT / "configs" / "small.py")
TOY = ["--config.model.size=32", "--config.model.patch=16", "--config.model.small.backbone="]
TOY += [f"--config.model.small.{part}_widths=4,4,8,8" for part in ("finder", "fill")]
TOY += [f"--config.model.small.{part}_depths=0,0,0,0" for part in ("finder", "fill")]
TOY += ["--config.model.small.scout_widths=4,4", "--config.model.small.scout_depths=0,0"]
TOY += ["--config.data.workers=0", "--config.data.echoes=1", "--config.model.dtype=float32"]
TOY += ["--config.model.small.style_width=4", "--config.data.synthetic.held_out=2"]
CFG = load_config(CONFIG, TOY)


@pytest.fixture
def programs():
    weights = Weights(CFG.model, random_params(CFG.model))
    return Programs(weights, sharding.local_mesh(), side=32, batch_size=2)


def holes(height, width):
    """A thin one, one that is many times thicker than the network reaches, and one in a corner."""
    hole = np.zeros((height, width), np.uint8)
    hole[10:14, 5:-9] = hole[41:190, 30:221] = hole[-51:, -47:] = 255
    return hole


def test_the_fill_depends_on_nothing_under_the_hole(programs):
    first, noise = np.random.default_rng(0).integers(0, 256, (2, 251, 303, 3), np.uint8)
    hole = holes(251, 303)
    second = np.where(hole[..., None], noise, first)
    filled = inpaint(programs, first, hole, hole)
    np.testing.assert_array_equal(inpaint(programs, second, hole, hole), filled)
    np.testing.assert_array_equal(filled[hole == 0], first[hole == 0])


def test_a_plain_ground_comes_back_exactly_whatever_the_weights(programs):
    ground, hole = np.full((251, 303, 3), (250, 128, 3), np.uint8), holes(251, 303)
    np.testing.assert_array_equal(
        inpaint(programs, ground * (hole[..., None] == 0), hole, hole), ground
    )


def test_a_rim_of_one_pixel_is_enough_to_fill_from(programs):
    ground, hole = np.full((201, 150, 3), (250, 128, 3), np.uint8), np.zeros((201, 150), np.uint8)
    hole[1:] = 255
    np.testing.assert_array_equal(inpaint(programs, ground, hole, hole), ground)


def test_a_thumbnails_sheet_suits_a_deeper_network():
    small = dataclasses.replace(CFG.model.small, fill_widths=(4,) * 6, fill_depths=(0,) * 6)
    cfg = dataclasses.replace(CFG.model, small=small, size=64, patch=64)
    assert Programs(Weights(cfg, {}), sharding.local_mesh(), 384, 1).small_side == 256


def test_the_loss_is_the_same_however_a_batch_is_split_and_either_label_teaches():
    rng, params = np.random.default_rng(0), init_params(CFG.model)
    batch = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), batch_shapes(CFG.model, 3))
    batch.grid[...] = rng.integers(0, 256, batch.grid.shape)
    batch.scored[0], batch.scored[1, 0], batch.scored[2, 1] = True, True, True

    @jax.jit
    def terms(part):
        return step.loss_of_part(CFG, step.count(CFG, batch), params, part)[1]

    parts = [terms(jax.tree.map(lambda x, i=i: x[i : i + 1], batch)) for i in range(3)]
    for name, whole in terms(batch).items():
        assert_close(sum(part[name] for part in parts), whole, 1e-5, name)
    taught = [{name for name, term in part.items() if term > 0} for part in parts[1:]]
    assert taught == [{"area", "coarse", "scout", label} for label in ("erased", "mask")]


def test_a_run_learns_and_its_single_file_holds_it(tmp_path):
    run, file, data = tmp_path / "run", tmp_path / "a.safetensors", write_folder(tmp_path / "data")
    flags = f"--config.data.train={data}", "--config.schedule.steps=40", "--config.batch_size=8"
    flags = *flags, "--config.optimizer.learning_rate=0.01", f"--workdir={run}"
    call_main("train", f"--config={CONFIG}", *TOY, *flags)
    losses = [json.loads(x)["loss_mask"] for x in (run / "metrics.jsonl").read_text().splitlines()]
    assert np.mean(losses[-5:]) < 0.5 * losses[0]

    call_main("convert", run, f"--output={file}")
    trained, stored = load_weights(run), load_weights(file)
    assert stored.config == trained.config
    halves = jax.tree.map(lambda x: x.astype(np.float16).astype(np.float32), trained.params)
    np.testing.assert_equal(stored.params, halves)
    with pytest.raises(SystemExit, match="0"):
        call_main("predict", data / "image", f"--checkpoint={file}", f"--output={tmp_path}/clean")
    with pytest.raises(InputError, match="has not been taught"):
        Predictor.load(file, demo=data)
    scores = []
    for flag in (f"--checkpoint={file}", f"--predictions={tmp_path / 'clean'}"):
        call_main("evaluate", flag, f"--dataset={data}", f"--output={tmp_path / flag[2:8]}")
        result = json.loads((tmp_path / flag[2:8] / "metrics.json").read_text())
        scores.append((result["fgiou"], result["psnr"]))
    assert scores[0] == scores[1]
    with pytest.raises(InputError, match="no PyTorch layout"):
        call_main("convert", run, f"--output={tmp_path / 'a.pt'}")


def test_damaged_weights_are_refused(tmp_path):
    params, path = random_params(CFG.model), tmp_path / "a.safetensors"
    single_file.save(Weights(CFG.model, params), path)
    path.write_bytes(path.read_bytes()[:-2] + b"ab")
    with pytest.raises(InputError, match="is damaged"):
        Predictor.load(path)
    params["find"]["text_head"]["bias"][0] = np.nan
    single_file.save(Weights(CFG.model, params), path)
    with pytest.raises(InputError, match="not a number"):
        Predictor.load(path)(Image.new("RGB", (9, 9)))


def test_a_file_whose_scout_gave_only_hints_opens_without_it(tmp_path):
    params, path = random_params(CFG.model), tmp_path / "a.safetensors"
    params["scout"] = {"hint_head": {"bias": np.zeros(1)}}
    single_file.save(Weights(CFG.model, params), path)
    predictor = Predictor.load(path, size=32)
    assert not predictor.config.small.scout_widths and "scout" not in predictor.weights.params
    assert predictor(Image.new("RGB", (9, 9))).mask.size == (9, 9)


def test_a_format_1_single_file_computes_what_it_did():
    folder = ROOT / "tests" / "formats" / "1-single-file"
    cfg, params = load_weights(folder / "model.safetensors")
    weights = Weights(dataclasses.replace(cfg, dtype="float32"), params)
    programs = Programs(weights, sharding.local_mesh(), side=32, batch_size=1)
    image, text = np.random.default_rng(0).integers(0, 256, (32, 32, 3), np.uint8), scene(32, 32)[1]
    found, filled = programs.find([image], 32)[0].chances, *programs.fill([(image, text.view("B"))])
    for name, actual in {"found": found, "filled": filled}.items():
        expected = np.asarray(Image.open(folder / f"{name}.png"), int)
        assert np.ptp(expected) > 50 and np.abs(actual - expected).max() <= 1
