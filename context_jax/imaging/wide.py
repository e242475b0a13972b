"""Floats and 32-bit integers, which are erased as 16 bits."""

import numpy as np
from jaxtyping import Real, UInt16

from context_jax.imaging.samples import WORD, usual_range

Wide = Real[np.ndarray, "h w c"]
Words = UInt16[np.ndarray, "h w c"]


def is_wide(dtype: np.dtype) -> bool:
    return dtype.kind == "f" or dtype.itemsize > 2


def narrowed(values: Wide, colors: int) -> Words:
    """The first `colors` channels share a scale, and each other has its own. NaN is black."""
    words = np.empty(values.shape, np.uint16)
    for part, (low, high) in _scales(values, colors):
        shares = (values[..., part].astype(np.float64).clip(low, high) - low) / (high - low)
        words[..., part] = (np.nan_to_num(shares) * WORD[1]).round()
    return words


def widened(erased: Words, values: Wide, colors: int) -> Wide:
    """A copy of `values`, changed where `erased` differs from their narrowed form."""
    result, before = values.copy(), narrowed(values, colors)
    for part, scale in _scales(values, colors):
        table = np.linspace(*scale, WORD[1] + 1)
        table = (table if values.dtype.kind == "f" else table.round()).astype(values.dtype)
        for index in range(values.shape[2])[part]:
            is_same = erased[..., index] == before[..., index]
            # On an even ground, an error of rounding would spell the letters.
            own = table.copy()
            own[before[is_same, index]] = values[is_same, index]
            result[~is_same, index] = own[erased[~is_same, index]]
    return result


def _scales(values: Wide, colors: int) -> list[tuple[slice, tuple[float, float]]]:
    def scale(part: Wide) -> tuple[float, float]:
        levels = np.unique(part[np.isfinite(part)]).astype(np.float64)
        low, high = usual_range(levels) if len(levels) else (0, 1)
        if low >= 0 and high <= 1 and not 0 < high - low < 1 / 8:  # As pictures have it.
            low, high = 0, 1
        elif low == high:
            low, high = min(low, 0), max(low, 0)
        # NaN is darker than any number, so that a dark ground is not filled with it.
        return low - (high - low) / 8 * np.isnan(part).any(), high

    parts = slice(colors), *(slice(x, x + 1) for x in range(colors, values.shape[2]))
    return [(part, scale(values[..., part])) for part in parts]
