"""A fine-tune is scored before its first step, and its logs still resume."""

import json
import os
import signal

import jax
import pytest
from etils import epath
from support import ROOT, random_params, tiny_config
from toy_runs import logged

from context_jax.config.flags import load_config
from context_jax.training import logs
from context_jax.training.feeder import Feeder
from context_jax.training.trainer import train
from context_jax.weights import Weights, store
from context_jax.weights.adapt import adapt
from context_jax.weights.loading import load_weights


@pytest.mark.parametrize("first", [0, 1], ids=["with step 0", "without"])
@pytest.mark.parametrize("start", [0, 1, 3])
def test_reopened_logs_end_at_the_step_that_was_saved(tmp_path, first, start):
    lines = [json.dumps({"step": step, "loss": 1.0}) + "\n" for step in range(first, 5)]
    (tmp_path / "metrics.jsonl").write_text("".join(lines) + '{"step": 5, "lo')
    with logs.Logs(epath.Path(tmp_path), start, 9, 1) as log:
        log.write_step(start + 1, {"loss": 2.0}, 0.0, {})
    kept = range(first, start + 1) if start else ()
    assert [line["step"] for line in logged(tmp_path)] == [*kept, start + 1]


@pytest.mark.slow
def test_a_fine_tune_shows_its_gain_even_after_a_stop(
    quick_compiling, tmp_path, monkeypatch, capsys
):
    def config(*flags):
        steps = "--config.schedule.steps=3", "--config.data.synthetic.held_out=6"
        # Random weights find no mask, and so would erase nothing.
        model = {"fusion": "baseline", "pixel_head": False, "outputs": ("erased",)}
        return tiny_config(f"--config.init={tmp_path / 'model'}", *steps, *flags, **model)

    def read(name):
        return json.loads((tmp_path / name).read_text())

    # No step may send anything to a device, or fetch anything, unless it says so.
    monkeypatch.setattr(Feeder, "run", jax.transfer_guard("disallow")(Feeder.run))
    cfg = config()
    store.save(Weights(cfg.model, random_params(cfg.model)), tmp_path / "model")
    assert train(cfg, str(tmp_path / "whole"))
    assert "From step 0 (A) to the last step (B): 6 images" in capsys.readouterr().out
    lines = logged(tmp_path / "whole")
    assert [line["step"] for line in lines] == [0, 1, 2, 3]
    (pair,) = read("whole/eval/comparison.json")["pairs"]
    psnr = [read(f"whole/{name}/metrics.json")["psnr"] for name in ("eval/start", "eval")]
    assert [pair["scores"]["psnr"][end] for end in ("first", "second")] == pytest.approx(psnr)
    assert psnr[0] != psnr[1]

    # The log's point at step 0 is on the four examples of the later points.
    each = (tmp_path / "whole/eval/start/per_image.jsonl").read_text().splitlines()
    want = sum(json.loads(line)["psnr"] for line in each[:4]) / 4
    assert lines[0]["validation_psnr"] == pytest.approx(want)

    def interrupt(self, step):
        if step == 1:
            os.kill(os.getpid(), signal.SIGINT)

    with monkeypatch.context() as patch:
        patch.setattr(logs.Logs, "write_summary", interrupt)
        assert not train(config("--config.report.summary_every=1"), str(tmp_path / "twin"))
    assert train(cfg, str(tmp_path / "twin"))
    assert logged(tmp_path / "twin") == lines
    assert read("twin/eval/comparison.json")["pairs"][0]["scores"] == pair["scores"]

    assert train(config("--config.data.validation=synthetic:validation"), str(tmp_path / "twin"))
    assert not (tmp_path / "twin/eval/comparison.json").exists()


def test_the_fine_tuning_recipe_fits_the_shipped_model():
    cfg = load_config(str(ROOT / "configs/finetune.py"))
    _, unused = adapt(load_weights(cfg.init), cfg.model)
    assert not unused
