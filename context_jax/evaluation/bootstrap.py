"""How far a score could move with another sample of images like these."""

import math
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float
from scipy import special

from context_jax.evaluation import pooling

Terms = Float[np.ndarray, "image trial term"]
Interval = tuple[float, float]

FEWEST_IMAGES = 6  # Five all move the same way by chance more than one time in twenty.
_TAIL = 0.025
_RESAMPLES = 1000, 10_000  # Large sets get fewer, and have narrow intervals anyway.
_DRAWS, _DRAWS_AT_ONCE = 10**8, 2**22


def mean_over_trials(
    sums: Float[np.ndarray, "*sets trial term"],
) -> dict[str, Float[np.ndarray, "*sets"]]:
    return {name: values.mean(-1) for name, values in pooling.scores(sums).items()}


def resample(
    results: Sequence[Terms], seed: int, runs: Sequence[int] = ()
) -> list[dict[str, Float[np.ndarray, " draw"]]]:
    """Each result's scores on sets of images drawn with replacement.

    All results and trials get the same sets, so that a hard image cancels out of a difference.
    A result may hold the trials of several training `runs`. The error of their mean is then drawn
    from Student's t, since resampling so few would understate it.
    """
    rng, count = np.random.default_rng(seed), len(results[0])
    total, step = int(np.clip(_DRAWS // count, *_RESAMPLES)), max(_DRAWS_AT_ONCE // count, 1)
    sums = [np.empty((total, *terms.shape[1:])) for terms in results]
    for start in range(0, total, step):
        picks = rng.integers(count, size=(min(step, total - start), count))
        times = np.array([np.bincount(each, minlength=count) for each in picks], np.float64)
        for terms, out in zip(results, sums, strict=True):
            out[start : start + step] = np.tensordot(times, terms, 1)
    draws = [mean_over_trials(each) for each in sums]
    for terms, n, scores in zip(results, runs, draws, strict=False):
        by_run = mean_over_trials(terms.sum(0).reshape(n, -1, terms.shape[-1])) if n > 1 else {}
        for name, values in by_run.items():
            scores[name] += rng.standard_t(n - 1, total) * values.std(ddof=1) / math.sqrt(n)
    return draws


def interval(draws: Float[np.ndarray, " draw"], images: int) -> Interval | None:
    """The middle 95%, for a score that rests on `images`.

    Plain percentiles are too narrow for few images, so they are widened as Student's t widens the
    normal interval: Hesterberg's expanded percentile interval.
    """
    if images < FEWEST_IMAGES:
        return None
    tail = special.ndtr(special.stdtrit(images - 1, _TAIL) * math.sqrt(images / (images - 1)))
    low, high = np.nanquantile(draws, [tail, 1 - tail])
    return float(low), float(high)


def intervals(terms: Terms, seed: int) -> dict[str, Interval]:
    """For each score that enough images have."""
    (draws,), own = resample([terms], seed), mean_over_trials(terms)
    found = {name: interval(draws[name], int(np.isfinite(own[name]).sum())) for name in draws}
    return {name: bounds for name, bounds in found.items() if bounds}
