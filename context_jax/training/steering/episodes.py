"""Episodes: a demonstration and a query, put together from samples of any scenes."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from context_jax.training.steering.specimens import Samples

_UNSHOWN, _GOES, _STAYS = range(3)
# What a demonstration says of an overlay, another overlay, the paint of one sign, and the scenes'
# own text; what then becomes of text that it does not show; and how often that is drawn.
_TASKS = np.array(
    [
        (_GOES, _UNSHOWN, _UNSHOWN, _STAYS, _STAYS, 20),
        (_GOES, _UNSHOWN, _STAYS, _UNSHOWN, _STAYS, 6),
        (_GOES, _UNSHOWN, _UNSHOWN, _UNSHOWN, _STAYS, 14),
        (_GOES, _STAYS, _UNSHOWN, _STAYS, _STAYS, 5),
        (_GOES, _STAYS, _UNSHOWN, _UNSHOWN, _STAYS, 3),
        (_GOES, _GOES, _UNSHOWN, _STAYS, _STAYS, 4),
        (_GOES, _GOES, _UNSHOWN, _UNSHOWN, _STAYS, 3),
        (_UNSHOWN, _UNSHOWN, _GOES, _STAYS, _STAYS, 4),
        (_UNSHOWN, _UNSHOWN, _GOES, _UNSHOWN, _STAYS, 3),
        (_STAYS, _UNSHOWN, _UNSHOWN, _GOES, _GOES, 18),
        (_STAYS, _UNSHOWN, _GOES, _UNSHOWN, _GOES, 9),
        (_STAYS, _GOES, _UNSHOWN, _GOES, _GOES, 2),
        (_STAYS, _UNSHOWN, _UNSHOWN, _UNSHOWN, _GOES, 2),
        (_UNSHOWN, _UNSHOWN, _UNSHOWN, _GOES, _GOES, 3),
        (_GOES, _UNSHOWN, _UNSHOWN, _GOES, _GOES, 3),
        (_UNSHOWN, _UNSHOWN, _UNSHOWN, _STAYS, _STAYS, 1),
    ]
)
_SHOWN_CELLS, ASKED_CELLS = 8, 4  # Of each sample.
_STRAYS, _MOST_STRAY = 0.6, 0.5  # How often some scenery has the wrong label, and how much.
# Text is worst left on the wrong side when it is the very kind that was shown. An overlay that
# was not shown may be all but the same as one that was.
_SHOWN_WEIGHT, _UNSHOWN_OVERLAY_WEIGHT = 3, 0.3


class Episodes(NamedTuple):
    shown: Float[np.ndarray, "b n f"]
    shares: Float[np.ndarray, "b n 2"]  # As in `Context`.
    asked: Float[np.ndarray, "b q f"]
    goes: Bool[np.ndarray, "b q"]
    weights: Float[np.ndarray, "b q"]


def draw(samples: Samples, count: int, rng: np.random.Generator) -> Episodes:
    """Demonstration and query each have the three styles, and three samples of scenery."""
    tasks = rng.choice(_TASKS, count, p=_TASKS[:, -1] / _TASKS[:, -1].sum())
    told, rest = tasks[:, [0, 1, 2, 3, 3, 3]], tasks[:, 4:5]
    kinds = np.flatnonzero(samples.is_overlay), np.flatnonzero(~samples.is_overlay)
    styles = np.stack([rng.choice(kinds[i], (count, 1)) for i in (0, 0, 1)], axis=1)
    side = rng.integers(2, size=styles.shape)

    def cells(number: int, side: Int[np.ndarray, "b 3 1"]) -> Float[np.ndarray, "b n f"]:
        chosen = rng.permutation(samples.scenery.shape[1])[:number]
        scenes = rng.integers(len(samples.scenery), size=styles.shape)
        parts = samples.styled[styles, side, chosen], samples.scenery[scenes, chosen]
        return np.concatenate(parts, axis=1).reshape(count, 6 * number, -1)

    # With nothing left, only the variety of the labelled text says that all text is meant.
    is_any_left = (told == _STAYS).any(axis=1)
    amounts = rng.lognormal(0, 0.7, told.shape)
    amounts[:, 4:] *= (rng.random((count, 2)) < 0.6) | ~is_any_left[:, None]
    shares = (told[..., None] == [_GOES, _STAYS]) * amounts[..., None]
    # People overlook small print, and the finder takes some patterns for text.
    strays = rng.uniform(0, _MOST_STRAY, count) * (rng.random(count) < _STRAYS)
    has_stray = (strays > 0) & ((rest[:, 0] == _GOES) | (told == _GOES).any(axis=1))
    shares[has_stray, -1] = (strays[:, None] * (rest != [_GOES, _STAYS]))[has_stray]
    weights = np.ones(told.shape, np.float32)
    weights[:, :2] = np.where(told[:, :2] == _UNSHOWN, _UNSHOWN_OVERLAY_WEIGHT, _SHOWN_WEIGHT)
    return Episodes(
        cells(_SHOWN_CELLS, side),
        shares.repeat(_SHOWN_CELLS, axis=1).astype(np.float32),
        cells(ASKED_CELLS, 1 - side),
        (np.where(told == _UNSHOWN, rest, told) == _GOES).repeat(ASKED_CELLS, axis=1),
        weights.repeat(ASKED_CELLS, axis=1),
    )


def self_prompted(episodes: Episodes, where: Bool[np.ndarray, " b"]) -> Episodes:
    """`where` the demonstration becomes the query itself, with its true labels."""
    labels = np.stack([episodes.goes, ~episodes.goes], axis=-1)
    shown, shares = (
        np.where(where[:, None, None], own.repeat(_SHOWN_CELLS // ASKED_CELLS, axis=1), other)
        for own, other in ((episodes.asked, episodes.shown), (labels, episodes.shares))
    )
    return episodes._replace(shown=shown, shares=shares)
