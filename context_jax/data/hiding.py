"""Which label positions a training grid hides."""

import numpy as np
from jaxtyping import Bool

from context_jax.config import DataConfig

_LEAST_AREA = 16
_MOST_ASPECT = 3.3
_RECTANGLES = 64  # Candidates. About twenty reach 85%, and the rest fill what they can.


def hide(
    grid: tuple[int, int], cfg: DataConfig, rng: np.random.Generator
) -> Bool[np.ndarray, "rows cols"]:
    """The query row, as at inference; or else exactly the configured share, in rectangles."""
    hidden = np.zeros(grid, bool)
    if rng.random() < cfg.hide_query:
        hidden[len(hidden) // 2 :] = True
        return hidden
    remaining = max(round(cfg.hidden_share * hidden.size), 1)
    for top, left, height, width in rectangles(grid, rng):
        window = hidden[top : top + height, left : left + width]
        added = window.size - int(np.count_nonzero(window))
        if added <= remaining:
            window[...] = True
            remaining -= added
    hidden.flat[rng.choice(np.flatnonzero(~hidden), remaining, replace=False)] = True
    return hidden


def rectangles(grid: tuple[int, int], rng: np.random.Generator) -> list[list[int]]:
    """Top, left, height and width of random rectangles of up to a quarter of the grid."""
    rows, cols = grid
    most_area = rows * cols / 4
    area = rng.uniform(_LEAST_AREA, max(most_area, _LEAST_AREA), _RECTANGLES)
    aspect = _MOST_ASPECT ** rng.uniform(-1, 1, _RECTANGLES)
    sides = np.sqrt([area * aspect, area / aspect]).round().astype(int).T
    area, aspect = sides.prod(axis=1), sides.max(axis=1) / sides.min(axis=1)
    allowed = (area >= _LEAST_AREA) & (area <= most_area) & (aspect <= _MOST_ASPECT)
    sides = sides[allowed & (sides <= grid).all(axis=1)]
    return np.hstack([rng.integers(grid - sides + 1), sides]).tolist()
