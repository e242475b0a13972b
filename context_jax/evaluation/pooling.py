"""The scores of a set, as functions of sums over its images.

So one definition serves one image, a whole set, and thousands of resampled sets at a time.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from jaxtyping import Float

# What is measured on one image, under its keys in per_image.jsonl. Absent without its label.
Measures = Mapping[str, float]
OVERLAP = ("pixels_both", "pixels_predicted", "pixels_labelled")
WORDS = ("words", "words_left")
DAMAGE = ("pixels_away", "pixels_damaged")
MEANS = ("psnr", "mssim", "mse", "age", "peps", "pceps", "input_psnr")
MEASURES = (*OVERLAP, *WORDS, *DAMAGE, *MEANS)
_TERMS = (*MEASURES, "with_mask", "with_erased", "precision", "recall")

# In the order of tables: 1 where more is better, and -1 where less is.
DIRECTIONS = {"fgiou": 1, "fscore": 1, "fscore_per_image": 1, "psnr": 1, "mssim": 1}
DIRECTIONS |= dict.fromkeys(["mse", "age", "peps", "pceps", "fid", "readable", "damage"], -1)
_DIGITS = dict.fromkeys(["fscore", "fscore_per_image", "mse", "peps", "pceps"], 4) | {"damage": 3}


def row(measures: Measures) -> list[float]:
    return [measures.get(name, math.nan) for name in MEASURES]


def terms(rows: Float[np.ndarray, "*images measure"]) -> Float[np.ndarray, "*images term"]:
    """What each image adds to the sums."""
    has = dict(zip(MEASURES, np.moveaxis(~np.isnan(rows), -1, 0), strict=True))
    known = np.nan_to_num(rows)
    both, predicted, labelled = (known[..., MEASURES.index(name)] for name in OVERLAP)
    shares = both / np.maximum(predicted, 1), both / np.maximum(labelled, 1)
    return np.concatenate([known, np.stack([has["pixels_both"], has["psnr"], *shares], -1)], -1)


def scores(sums: Float[np.ndarray, "*sets term"]) -> dict[str, Float[np.ndarray, "*sets"]]:
    """Each score is over the images that have its label, and NaN if there are none.

    `fgiou` and `fscore` are from summed counts, as in ConText. `fscore_per_image` is TexRNet's and
    Hi-SAM's: from the mean precision and the mean recall.
    """
    total = dict(zip(_TERMS, np.moveaxis(sums, -1, 0), strict=True))
    both, predicted, labelled = (total[name] for name in OVERLAP)
    if_blank = np.where(total["with_mask"] > 0, 1.0, np.nan)  # No text, and none found.
    with np.errstate(invalid="ignore"):
        precision, recall = (total[name] / total["with_mask"] for name in ("precision", "recall"))
        marked, shares = predicted + labelled, precision + recall
        return {
            "fgiou": np.where(marked > 0, 100 * both / (marked - both), 100 * if_blank),
            "fscore": np.where(marked > 0, 2 * both / marked, if_blank),
            "fscore_per_image": 2 * precision * recall / np.where(shares == 0, 1, shares),
            **{name: total[name] / total["with_erased"] for name in MEANS},
            "readable": 100 * total["words_left"] / total["words"],
            "damage": 100 * total["pixels_damaged"] / total["pixels_away"],
        }


def pool(images: Sequence[Measures]) -> dict[str, float]:
    """The scores that `images` have labels for, and the `words` that `readable` is a share of."""
    pooled = scores(terms(np.array([row(image) for image in images])).sum(0))
    found = {name: float(value) for name, value in pooled.items() if not np.isnan(value)}
    words = [image["words"] for image in images if "words" in image]
    return found | ({"words": sum(words)} if words else {})


def show(score: str, value: float, sign: str = "") -> str:
    return f"{value:{sign}.{_DIGITS.get(score, 2)}f}"
