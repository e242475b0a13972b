"""The field's measures of text segmentation and removal, in NumPy."""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, UInt8
from scipy import ndimage

from context_jax.imaging.images import IGNORED, LUMA, TEXT

Rgb = UInt8[np.ndarray, "h w 3"]

REMOVAL = ("psnr", "mssim", "mse", "age", "peps", "pceps", "fid")  # In the paper's order.
EXACT_PSNR = 100.0  # The score of an exact match, whose PSNR is infinite.


class Overlap(NamedTuple):
    """Pixel counts for one image."""

    both: int
    predicted: int
    labelled: int


def overlap(prediction: Bool[np.ndarray, "h w"], mask: UInt8[np.ndarray, "h w"]) -> Overlap:
    predicted, labelled = prediction & (mask != IGNORED), mask == TEXT
    return Overlap(*(int(np.count_nonzero(x)) for x in (predicted & labelled, predicted, labelled)))


def psnr(prediction: Rgb, label: Rgb) -> float:
    return _decibels(_mean_squared_error(prediction, label))


def removal_scores(prediction: Rgb, label: Rgb) -> dict[str, float]:
    """One image's scores in the paper's units: MSSIM and MSE in percent."""
    mse, greys = _mean_squared_error(prediction, label), (prediction @ LUMA, label @ LUMA)
    difference = np.abs(greys[0] - greys[1]).round()
    wrong = difference > 20
    return {
        "psnr": _decibels(mse),
        "mssim": 100 * _mssim(*greys),
        "mse": 100 * mse,
        "age": float(difference.mean()),
        "peps": float(wrong.mean()),
        "pceps": float(ndimage.binary_erosion(wrong).mean()),  # Wrong with all four neighbours.
    }


def _mean_squared_error(prediction: Rgb, label: Rgb) -> float:
    return float(np.square(prediction.astype(np.int32) - label).mean()) / 255**2


def _decibels(mse: float) -> float:
    return min(-10 * math.log10(mse), EXACT_PSNR) if mse else EXACT_PSNR


def _mssim(x: Float[np.ndarray, "h w"], y: Float[np.ndarray, "h w"]) -> float:
    """The published "multi-scale" SSIM, whose five levels all see the full-size image."""
    radius = min(5, (min(x.shape) - 1) // 2)  # An 11x11 window, where the image has room for it.
    inside = tuple(slice(radius, extent - radius) for extent in x.shape)

    def blur(values: Float[np.ndarray, "h w"]) -> Float[np.ndarray, "inner_h inner_w"]:
        return ndimage.gaussian_filter(values, sigma=1.5, radius=radius)[inside]

    c1, c2 = (0.01 * 255) ** 2, (0.03 * 255) ** 2
    mean_x, mean_y = blur(x), blur(y)
    product, squares = mean_x * mean_y, mean_x**2 + mean_y**2
    structure = (2 * (blur(x * y) - product) + c2) / (blur(x * x + y * y) - squares + c2)
    ssim = ((2 * product + c1) / (squares + c1) * structure).mean()
    return float(np.sign(ssim) * abs(structure.mean()) ** 0.8668 * abs(ssim) ** 0.1333)


def frechet_distance(a: Float[np.ndarray, "n d"], b: Float[np.ndarray, "m d"]) -> float:
    """FID's distance between the Gaussians fitted to two sets of features.

    With covariances A'A and B'B, the trace of the root of their product is the sum of the singular
    values of AB'. Unlike a matrix root, that is stable with fewer images than features.
    """
    a, b = a.astype(np.float64), b.astype(np.float64)
    centred = ((x - x.mean(0)) / math.sqrt(len(x) - 1) for x in (a, b))
    root_a, root_b = (np.asarray(np.linalg.qr(x, "r")) for x in centred)
    spread = (root_a**2).sum() + (root_b**2).sum() - 2 * np.linalg.norm(root_a @ root_b.T, "nuc")
    return float(np.square(a.mean(0) - b.mean(0)).sum() + spread)
