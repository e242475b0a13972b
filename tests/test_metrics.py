"""The scores, against the field's own values and by hand."""

import numpy as np
import pytest
from support import GOLDEN

from context_jax.inference import metrics


@pytest.mark.parametrize("case", range(3))
def test_removal_scores_match_the_fields(case):
    golden = np.load(GOLDEN / "removal_metrics.npz")
    scores = metrics.removal_scores(golden[f"{case}/prediction"], golden[f"{case}/label"])
    assert len(scores) == 6
    for name, score in scores.items():
        percent = 100 if name in ("mse", "mssim") else 1
        assert score == pytest.approx(percent * golden[f"{case}/{name}"], rel=1e-6), name


@pytest.mark.parametrize("shape", [(1, 1, 3), (4, 30, 3), (20, 20, 3)])
def test_an_exact_match_of_any_size_has_finite_scores(shape):
    image = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    want = {"psnr": 100, "mssim": 100, "mse": 0, "age": 0, "peps": 0, "pceps": 0}
    assert metrics.removal_scores(image, image) == pytest.approx(want)


def test_segmentation_pools_its_counts_and_skips_ignored_pixels():
    first = metrics.overlap(
        np.array([[1, 1, 1, 0]], bool), np.array([[255, 0, 128, 255]], np.uint8)
    )
    second = metrics.overlap(np.array([[1, 1]], bool), np.array([[255, 255]], np.uint8))
    assert metrics.segmentation_scores([first, second]) == pytest.approx(
        {"fgiou": 60, "fscore": 0.75}
    )
    nothing = metrics.overlap(np.zeros((1, 1), bool), np.zeros((1, 1), np.uint8))
    assert metrics.segmentation_scores([nothing]) == {"fgiou": 100, "fscore": 1}
