"""Every recipe of the manual, and every data set, at toy size from its download to its scores."""

import json
import shlex

import numpy as np
import pytest
from support import ROOT, TINY, call_main, random_params, tiny_config

from context_jax.weights import store

pytestmark = pytest.mark.usefixtures("quick_compiling")

TOY = [*TINY, "--config.model.depth=4", "--config.model.heads=2", "--config.model.context_heads=2"]
TOY += [
    "--config.model.mlp_ratio=2",
    "--config.model.position_grid=8",
    "--config.model.dtype=float32",
]
TOY += ["--config.batch_size=8", "--config.schedule.steps=1", "--config.schedule.finetune_steps=1"]

MANUAL = (ROOT / "docs" / "recipes.md").read_text().splitlines()
RECIPES = [
    shlex.split(line)[3:] for line in MANUAL if line.startswith("python -m context_jax.train")
]


@pytest.fixture(autouse=True)
def starting_weights(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cfg = tiny_config(patch=2, fusion="baseline", pixel_head=False).model
    for name in ("seggpt", "painter"):
        store.save(store.Weights(cfg, random_params(cfg)), f"checkpoints/{name}")


@pytest.mark.parametrize("flags", RECIPES, ids=lambda flags: flags[:2][-1].rpartition("/")[2])
def test_each_recipe_takes_a_step(prepared, tmp_path, flags):
    call_main("train", *flags, *TOY, f"--config.data.root={prepared}")
    (log,) = tmp_path.glob("runs/*/metrics.jsonl")
    losses = [x["loss"] for x in map(json.loads, log.read_text().splitlines()) if x["step"]]
    assert len(losses) == 1 + ("contextv" in flags[0]) and min(losses) > 0


@pytest.mark.parametrize(
    "name, scores",
    [
        *(
            (name, {"fgiou", "psnr"})
            for name in ("hiertext", "textseg", "scut_enstext", "scut_syn", "clwd")
        ),
        ("prompttext:test", {"fgiou", "psnr"}),
        ("totaltext", {"fgiou"}),
        ("fst", {"fgiou"}),
    ],
)
def test_each_data_set_trains_and_scores(prepared, tmp_path, name, scores):
    data = f"--config.data.root={prepared}", f"--config.data.train={name}"
    call_main("train", "--config=configs/context.py", *TOY, *data)
    flags = f"--dataset={name}", f"--root={prepared}", "--batch-size=1"
    call_main("evaluate", "--checkpoint=runs/context", "--output=scores", *flags)
    result = json.loads((tmp_path / "scores/metrics.json").read_text())
    assert {key for key in ("fgiou", "psnr") if result[key] is not None} == scores
    assert np.isfinite([result[key] for key in scores]).all()
