"""The scores, against the field's own values and by hand."""

import numpy as np
import pytest
import scipy.linalg
from support import GOLDEN

from context_jax.evaluation import metrics, pooling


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


def segmentation_scores(overlaps):
    return pooling.pool([dict(zip(pooling.OVERLAP, x, strict=True)) for x in overlaps])


def test_segmentation_pools_its_counts_and_skips_ignored_pixels():
    first = metrics.overlap(
        np.array([[1, 1, 1, 0]], bool), np.array([[255, 0, 128, 255]], np.uint8)
    )
    second = metrics.overlap(np.array([[1, 1]], bool), np.array([[255, 255]], np.uint8))
    assert segmentation_scores([first, second]) == pytest.approx(
        {"fgiou": 60, "fscore": 0.75, "fscore_per_image": 0.75}
    )
    nothing = metrics.overlap(np.zeros((1, 1), bool), np.zeros((1, 1), np.uint8))
    assert segmentation_scores([nothing]) == {
        "fgiou": 100,
        "fscore": 1,
        "fscore_per_image": 0,
    }


def test_the_two_forms_of_f_score():
    overlaps = [metrics.Overlap(90, 100, 90), metrics.Overlap(1, 2, 10), metrics.Overlap(0, 0, 5)]
    precision, recall = (0.9 + 0.5 + 0) / 3, (1 + 0.1 + 0) / 3
    scores = segmentation_scores(overlaps)
    assert scores["fscore"] == pytest.approx(2 * 91 / (102 + 105))
    assert scores["fscore_per_image"] == pytest.approx(2 / (1 / precision + 1 / recall))


@pytest.mark.parametrize("count", [5, 200])
def test_frechet_distance_matches_its_definition(count):
    rng = np.random.default_rng(0)
    a, b = (
        rng.normal(size=(count, 12)),
        1 + rng.normal(size=(count, 12)) @ rng.normal(size=(12, 12)),
    )
    cov_a, cov_b = np.cov(a.T), np.cov(b.T)
    root_trace = np.sqrt(scipy.linalg.eigvals(cov_a @ cov_b).real.clip(0)).sum()
    want = np.square(a.mean(0) - b.mean(0)).sum() + np.trace(cov_a + cov_b) - 2 * root_trace
    assert metrics.frechet_distance(a, b) == pytest.approx(want, rel=1e-6)
