"""The part of the benchmark that sets us beside RapidOCR with Telea."""

import importlib
import json
import subprocess
import sys
from unittest import mock

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont
from support import GOLDEN, call_main, encode

from context_jax import InputError
from context_jax.benchmark import erasers, stopwatch, telea, warm
from context_jax.evaluation import ocr

TINY = f"--checkpoint={GOLDEN / 'context_tiny.safetensors'}"


@pytest.fixture
def benchmark(ideal_model, monkeypatch, tmp_path):
    """At toy size, with new processes run in this one: each takes 5 s and 2 GB."""

    def run_here(command):
        with mock.patch.object(sys, "argv", command[2:]):
            try:
                importlib.import_module(command[2]).main()
            except SystemExit as stop:
                assert not stop.code
        return 5.0, 2_000_000_000

    monkeypatch.setattr(stopwatch, "run", run_here)
    monkeypatch.setattr(erasers, "isolated", lambda function, *arguments: function(*arguments))
    for name, value in {"USUAL": (64, 36), "LARGE": (80, 60), "COUNT": 2}.items():
        monkeypatch.setattr(erasers, name, value)

    def run():
        flags = "--parts", "files", "--seconds=0", TINY, f"--output={tmp_path / 'out.json'}"
        call_main("benchmark.__main__", *flags)
        return json.loads((tmp_path / "out.json").read_text())["files"]

    return run


def test_the_peer_has_its_best_setting_for_each_measure(benchmark, monkeypatch, capsys):
    monkeypatch.setattr(ocr, "is_installed", lambda: True)
    monkeypatch.setattr(ocr, "open_engine", lambda _: lambda _: mock.Mock(boxes=None))
    monkeypatch.setattr(erasers.os, "sched_getaffinity", lambda _: {0, 1}, raising=False)
    real, times = warm.peer, {(1, 1): (1, 9), (2, 1): (3, 8), (1, 2): (2, 7)}
    monkeypatch.setattr(warm, "peer", lambda *x: real(*x) and warm.Times(*times[x[2:]]))
    result = benchmark()
    assert result["peer"]["warm_cpu_seconds"] == {"value": 1, "setting": "1 thread"}
    assert result["peer"]["warm_wall_seconds"] == {"value": 7, "setting": "2 images at once"}
    assert result["ours"]["warm_cpu_seconds"] > 0
    assert "| 12 megapixels: peak GB | 2 | 2 | 1 thread | 1.00 |" in capsys.readouterr().out


def test_without_the_extra_ours_is_timed_alone(benchmark, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "rapidocr", None)
    assert benchmark()["peer"] == {} and capsys.readouterr().out.count(".[ocr]") == 1


@pytest.mark.skipif(not ocr.is_installed(), reason=ocr.INSTALL)
def test_the_peers_results_can_be_scored(tmp_path):
    picture, font = Image.new("RGB", (200, 160), (40, 90, 160)), ImageFont.load_default(30)
    ImageDraw.Draw(picture).text((30, 60), "MARKET", "white", font)
    (folder := tmp_path / "set").mkdir()
    (folder / "a.png").write_bytes(encode(picture.rotate(90, expand=True), orientation=6))
    flags = f"--pictures={folder}", f"--peer-output={tmp_path / 'peer'}"
    call_main("benchmark.__main__", *flags)
    erased = np.asarray(Image.open(tmp_path / "peer/erased/a.png")).astype(int)
    assert erased.shape == (160, 200, 3) and np.abs(erased - (40, 90, 160)).max() < 20
    scores = f"--predictions={tmp_path / 'peer'}", f"--output={tmp_path / 'scores'}"
    call_main("evaluate", f"--dataset={folder}", *scores)
    assert 1 < json.loads((tmp_path / "scores/metrics.json").read_text())["damage"] < 5
    with pytest.raises(InputError, match="already exists"):
        call_main("benchmark.__main__", *flags)


def test_the_peer_does_not_pay_for_our_imports():
    check = f"import sys, {telea.__name__}; assert not {{'jax', 'scipy'}} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True)


def test_the_stopwatch_counts_the_commands_memory_and_not_ours():
    _, idle = stopwatch.run([sys.executable, "-c", "pass"])
    _, busy = stopwatch.run([sys.executable, "-c", "b'x' * 100_000_000"])
    assert idle < 50e6 and 100e6 < busy < 150e6
    with pytest.raises(subprocess.CalledProcessError):
        stopwatch.run([sys.executable, "-c", "raise ValueError"])
