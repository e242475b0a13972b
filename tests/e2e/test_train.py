"""The train command, as real processes."""

import json
import os
import signal

import numpy as np
import pytest
from PIL import Image
from support import GOLDEN, ROOT, TINY, run_command, tiny_config, write_folder
from toy_runs import DEMO, RUN, STEPS, final_state, finish, logged, saved, start_until

from context_jax import InputError
from context_jax.training import loop
from context_jax.training.trainer import train
from context_jax.weights.loading import load_weights


def test_a_run_and_its_interrupted_twin(tmp_path):
    output, errors = run_command("train", *RUN, cwd=tmp_path)
    whole = tmp_path / "runs" / "demo"
    lines = logged(whole)
    assert [line["step"] for line in lines] == list(range(1, STEPS + 1))
    assert lines[-1]["loss"] < 0.8 * lines[0]["loss"]
    assert [line["step"] for line in lines if "validation_fgiou" in line] == [25, 50, 60]
    assert sorted(os.listdir(whole / "checkpoints")) == ["56", "60"]
    scores = {
        line["step"]: line["validation_fgiou"] for line in lines if "validation_fgiou" in line
    }
    assert saved(whole, "best") == [max(scores, key=scores.get)]
    assert load_weights(whole / "best").config.size == 16
    assert "samples/s" in errors and "left" in errors
    assert errors.count("Training") < 10  # A log is not filled with the states of a bar.
    assert {"fgiou", "psnr", "input_psnr"} <= json.loads(
        (whole / "eval/metrics.json").read_text()
    ).keys()
    assert "runs/demo/eval/examples.png" in output
    assert Image.open(whole / "eval/examples.png").size == (3 * 260, 4 * 276)
    events = b"".join(path.read_bytes() for path in (whole / "tensorboard").iterdir())
    assert all(
        tag in events for tag in (b"train/loss", b"validation/fgiou", b"predictions", b"PNG")
    )

    twin = tmp_path / "twin"
    (process,) = start_until(twin, 10, "--config.data.workers=1")
    os.killpg(process.pid, signal.SIGTERM)  # As a scheduler does: the data worker gets it too.
    (errors,) = finish([process], timeout=120)
    assert "Run the same command" in errors and "leaked" not in errors
    stopped = len(logged(twin))
    assert stopped < STEPS and str(stopped) in os.listdir(twin / "checkpoints")

    assert "Resuming" in run_command("train", *RUN, f"--workdir={twin}")[1]
    assert logged(twin) == lines
    np.testing.assert_equal(final_state(twin), final_state(whole))

    run_command("train", *RUN, f"--workdir={twin}", devices=2)  # A finished run stays finished.
    _, errors = run_command("train", *RUN, f"--workdir={twin}", "--config.seed=1", status=1)
    assert "seed was 0 and is now 1" in errors
    assert logged(twin) == lines


@pytest.mark.parametrize("error", [InputError, MemoryError])
def test_a_failed_validation_keeps_the_training(quick_compiling, tmp_path, monkeypatch, error):
    def fail(*_, **__):
        raise error("no room")

    monkeypatch.setattr(loop, "validate", fail)
    with pytest.raises(error, match="no room"):
        train(tiny_config("--config.report.validate_every=2"), str(tmp_path))
    assert (len(logged(tmp_path)), os.listdir(tmp_path / "checkpoints")) == (2, ["2"])


def test_a_validation_set_must_be_able_to_score_the_model(tmp_path):
    masks = write_folder(tmp_path / "a", names=("image", None, "mask"))
    erased = write_folder(tmp_path / "b", names=("image", "erased", None))
    cfg = tiny_config(f"--config.data.train={masks}", f"--config.data.validation={erased}")
    with pytest.raises(InputError, match="b has no mask labels"):
        train(cfg, str(tmp_path / "run"))


def test_contextv_fine_tunes_a_pytorch_file_on_a_folder_of_masks(tmp_path):
    folder = write_folder(tmp_path / "scans", names=("ori", None, "seg"))
    sizes = {"size": 32, "patch": 16, "width": 32, "heads": 2, "decoder_width": 8}
    _, errors = run_command(
        "train",
        f"--config={ROOT / 'configs' / 'contextv.py'}",
        f"--workdir={tmp_path / 'run'}",
        f"--config.init={GOLDEN / 'context_tiny.safetensors'}",
        f"--config.data.train={folder}",
        f"--config.data.finetune={folder}",
        "--config.batch_size=2",
        "--config.schedule.epochs=2",
        "--config.model.learn_alphas=false",
        *(f"--config.model.{name}={value}" for name, value in sizes.items()),
        devices=2,
    )
    assert "only mask labels" in errors and "3 + 3 steps" in errors
    assert all(np.isfinite(line["loss"]) for line in logged(tmp_path / "run"))
    trained, start = (
        load_weights(str(tmp_path / "run")),
        load_weights(str(GOLDEN / "context_tiny.safetensors")),
    )
    assert (trained.config.outputs, trained.config.patch) == (("mask",), 16)
    assert "alphas" not in trained.params["fuse"]
    moved = [
        weights.params["late"]["blocks"]["mlp"]["up"]["kernel"] for weights in (trained, start)
    ]
    assert 0 < np.abs(moved[0] - moved[1]).max() < 1e-3


@pytest.mark.parametrize(
    "variant, scores",
    [
        (["fusion=baseline", "pixel_head=false"], {"fgiou", "psnr"}),
        (["fusion=linear", "outputs=erased", "given=mask", "pixel_scale=2"], {"psnr"}),
    ],
)
def test_the_papers_variants_train_and_validate(tmp_path, variant, scores):
    flags = [f"--config.model.{setting}" for setting in variant]
    run_command("train", DEMO, *TINY, *flags, "--config.schedule.steps=2", f"--workdir={tmp_path}")
    assert (
        json.loads((tmp_path / "eval/metrics.json").read_text()).keys() & {"fgiou", "psnr"}
        == scores
    )


def test_missing_inputs_are_all_named_with_the_commands_that_get_them(tmp_path):
    config = f"--config={ROOT / 'configs' / 'contextv.py'}"
    _, errors = run_command("train", config, "--config.data.root=sets", cwd=tmp_path, status=1)
    for name in ("hiertext", "textseg", "totaltext", "scut_enstext"):
        assert f"python -m context_jax.data_prep {name} FOLDER --root=sets" in errors
    assert (
        "convert hf://BAAI/seggpt-vit-large/model.safetensors --output=checkpoints/seggpt" in errors
    )
