"""What earlier releases wrote. Add a folder for each new format, and never change an old one."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image
from support import ROOT, run_command, strokes
from toy_runs import DEMO, logged

from context_jax import Predictor
from context_jax.config import DataConfig
from context_jax.data import catalog

ONE = ROOT / "tests" / "formats" / "1"


def test_a_format_1_checkpoint_predicts_what_it_did():
    result = Predictor.load(ONE / "run", demo=ONE / "demo", threshold=0.3)(ONE / "demo/image/0.png")
    for label, picture in result._asdict().items():
        expected = np.asarray(Image.open(ONE / f"{label}.png"), int)
        assert np.ptp(expected) and np.abs(np.asarray(picture) - expected).max() <= 1


@pytest.mark.slow
def test_a_format_1_run_goes_on_from_its_weights_and_moments(quick_compiling, tmp_path):
    """The loss of the second step after resuming depends on Adam's saved moments."""
    run, recorded = (
        shutil.copytree(ONE / "run", tmp_path / "run"),
        json.loads((ONE / "run.json").read_text()),
    )
    run_command(
        "train", DEMO, *recorded["flags"], f"--config.data.root={ONE / 'sets'}", f"--workdir={run}"
    )
    np.testing.assert_allclose(
        [line["loss"] for line in logged(run)[40:]], recorded["losses"], 1e-4
    )


def test_a_format_1_data_set_opens_whole():
    source = catalog.open_source("scans", DataConfig(root=str(ONE / "sets")))
    assert [source.example_name(index) for index in range(len(source))] == ["0"]
    for role, picture in source[0]._asdict().items():
        np.testing.assert_array_equal(picture, Image.open(ONE / f"demo/{role}/0.png"))
    np.testing.assert_array_equal(np.asarray(source[0].mask) > 0, strokes())
