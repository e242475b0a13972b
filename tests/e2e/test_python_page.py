"""Runs docs/python.md from top to bottom, with a tiny model and a folder for the hub."""

import re
import shlex
import shutil
import sys
from pathlib import Path

import huggingface_hub
import numpy as np
from support import ROOT, TINY, call_main, random_params, tiny_config

from context_jax.weights import Weights, store
from context_jax.weights.loading import load_weights

BRIEF = [*TINY, "--config.schedule.steps=2", "--config.init=runs/demo"]
QUICKER = {"train": BRIEF, "render": TINY, "evaluate": ["--no-ocr", "--trials=1"]}


def run_line(line):
    match shlex.split(line):
        case ["python", "-m", "context_jax.train", "--config=configs/demo.py"]:
            cfg = tiny_config().model  # test_train.py runs this one, which is slow to compile.
            store.save(Weights(cfg, random_params(cfg)), "runs/demo")
        case ["python", "-m", module, *arguments]:
            command = module.removeprefix("context_jax.")
            is_comparison = "--compare" in arguments
            try:
                call_main(command, *arguments, *([] if is_comparison else QUICKER.get(command, [])))
            except SystemExit as stop:
                assert not stop.code, line
        case ["hf", "upload", repository, file]:
            Path("hub", repository).mkdir(parents=True)
            shutil.copy(file, Path("hub", repository))
        case _:
            raise AssertionError(line)


def test_every_example_runs(quick_compiling, one_device, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda *x, **_: Path("hub", *x))
    names = {}
    page = (ROOT / "docs" / "python.md").read_text()
    for language, code in re.findall(r"```(\w+)\n(.*?)```", page, re.DOTALL):
        if language == "sh":
            for line in code.splitlines():
                run_line(line)
        elif file := re.match(r"# (\w+\.py)\n", code):
            Path(file[1]).write_text(code)
        else:
            exec(compile(code, "docs/python.md", "exec"), names)
    del sys.modules["gated"]

    assert names["pixels"].shape == (16, 16, 3) and names["heatmap"].shape == (8, 4)
    assert set(names["terms"]) == {"erased", "mask", "pixel"}
    np.testing.assert_allclose(names["from_each_stream"].sum(axis=-1), [1, 1], 1e-5)
    before, after = (load_weights(x).params["embed"]["positions"] for x in ("runs/demo", "tuned"))
    assert not np.array_equal(before, after)
    assert np.any(names["gated"].fuse.aggregation.value.bias[...])  # It started at zero.
    assert len(list(Path("clean/erased").iterdir())) == 2
    published = load_weights("hf://your-name/your-model")
    np.testing.assert_equal(published, load_weights("runs/demo"))
