"""Episodes: a demonstration and a query, put together from samples of any scenes.

Three styles and the scenes' own text each go, stay, or are not shown. The third is never shown.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from context_jax.training.steering.samples import Samples

_UNSHOWN, _GOES, _STAYS = range(3)
# What a demonstration says of two styles and of scenery; whether unshown text goes; how often.
_TASKS = np.array(
    [
        (_GOES, _UNSHOWN, _STAYS, False, 24),
        (_GOES, _UNSHOWN, _UNSHOWN, False, 18),
        (_GOES, _STAYS, _STAYS, False, 5),
        (_GOES, _STAYS, _UNSHOWN, False, 6),
        (_GOES, _GOES, _STAYS, False, 5),
        (_GOES, _GOES, _UNSHOWN, False, 4),
        (_STAYS, _UNSHOWN, _GOES, True, 24),
        (_STAYS, _GOES, _GOES, True, 3),
        (_STAYS, _UNSHOWN, _UNSHOWN, True, 3),
        (_UNSHOWN, _UNSHOWN, _GOES, True, 3),
        (_GOES, _UNSHOWN, _GOES, True, 3),
        (_UNSHOWN, _UNSHOWN, _STAYS, False, 1),
        (_UNSHOWN, _UNSHOWN, _UNSHOWN, False, 1),
    ]
)
_SHOWN_CELLS, _ASKED_CELLS = 8, 4  # Of each sample.
_SLIPS, _SLIP = 0.3, 0.3  # How often a cell has the wrong label, and its weight.


class Episodes(NamedTuple):
    shown: Float[np.ndarray, "b n f"]
    shares: Float[np.ndarray, "b n 2"]  # As in `Context`.
    asked: Float[np.ndarray, "b q f"]
    goes: Bool[np.ndarray, "b q"]
    is_scored: Bool[np.ndarray, "b q"]


def draw(samples: Samples, count: int, rng: np.random.Generator) -> Episodes:
    tasks = rng.choice(_TASKS, count, p=_TASKS[:, -1] / _TASKS[:, -1].sum())
    styles = rng.integers(len(samples.styled), size=(count, 3, 1))
    scenes = rng.integers(len(samples.scenery), size=(count, 5, 1))
    side = rng.integers(2, size=(count, 3, 1))

    def cells(number: int, styles: np.ndarray, side: np.ndarray, scenes: np.ndarray) -> np.ndarray:
        chosen = rng.permutation(samples.scenery.shape[1])[:number]
        parts = samples.styled[styles, side, chosen], samples.scenery[scenes, chosen]
        return np.concatenate(parts, axis=1).reshape(count, 5 * number, -1)

    roles = tasks[:, [0, 1, 2, 2, 2]]
    is_any_left = (roles == _STAYS).any(axis=1, keepdims=True)
    # With nothing left, only the variety of the labelled text says that all text is meant.
    roles[:, 3:] *= (rng.random((count, 2)) < 0.6) | ~is_any_left
    shares = (roles[..., None] == [_GOES, _STAYS]) * rng.lognormal(0, 0.7, (count, 5, 1))
    shares = shares.repeat(_SHOWN_CELLS, axis=1)
    has_slip = (rng.random(count) < _SLIPS) & shares.any(axis=1).all(axis=-1)
    shares[has_slip, 0] = _SLIP * shares[has_slip, 0, ::-1]

    told = np.insert(tasks[:, [0, 1, 2, 2]], 2, _UNSHOWN, axis=1)
    rest_goes = tasks[:, 3:4] > 0
    goes = np.where(told == _UNSHOWN, rest_goes, told == _GOES)
    # One overlay stays and the scenery goes: that does not say what becomes of another overlay.
    is_overlay = np.pad(samples.is_overlay[styles[..., 0]], [(0, 0), (0, 2)])
    is_open = (told == _UNSHOWN) & is_overlay & rest_goes & is_any_left
    # Nor do an overlay that stays and one sign that goes say what becomes of the other signs.
    is_reversed = (told[:, :2] == [_GOES, _STAYS]) & (is_overlay[:, :2] == [False, True])
    is_open |= (told == _UNSHOWN) & is_reversed.all(axis=1, keepdims=True)
    return Episodes(
        cells(_SHOWN_CELLS, styles[:, :2], side[:, :2], scenes[:, :3]),
        shares.astype(np.float32),
        cells(_ASKED_CELLS, styles, 1 - side, scenes[:, 3:]),
        *(x.repeat(_ASKED_CELLS, axis=1) for x in (goes, ~is_open)),
    )


def self_prompted(episodes: Episodes, where: Bool[np.ndarray, " b"]) -> Episodes:
    """`where` the demonstration becomes the query itself, with its true labels."""
    labels = np.stack([episodes.goes, ~episodes.goes], axis=-1) & episodes.is_scored[..., None]
    shown, shares = (
        np.where(where[:, None, None], own.repeat(_SHOWN_CELLS // _ASKED_CELLS, axis=1), other)
        for own, other in ((episodes.asked, episodes.shown), (labels, episodes.shares))
    )
    return episodes._replace(shown=shown, shares=shares)
