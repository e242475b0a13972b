"""The grid that the network reads: a demonstration above a query, one column for each stream."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Array, Bool, UInt8

from context_jax.config import LABELS, Label, ModelConfig
from context_jax.imaging.images import TEXT, Triplet

MEAN = np.array([0.485, 0.456, 0.406], np.float32)
STD = np.array([0.229, 0.224, 0.225], np.float32)


def normalize[Pixels: (np.ndarray, Array)](pixels: Pixels) -> Pixels:
    """From RGB in [0, 255] to the network's units."""
    return (pixels.astype(np.float32) / 255 - MEAN) / STD


def denormalize[Pixels: (np.ndarray, Array)](values: Pixels) -> Pixels:
    """From the network's units to RGB in [0, 255], not rounded."""
    return ((values * STD + MEAN) * 255).clip(0, 255)


def label_columns(cfg: ModelConfig, task: Label) -> tuple[Label, ...]:
    """The columns right of the image. The baseline has one, holding the label of its task."""
    return (task,) if cfg.one_label else LABELS


def compose(
    cfg: ModelConfig, rows: Sequence[Triplet], columns: Sequence[Label]
) -> tuple[UInt8[np.ndarray, "height width 3"], Bool[np.ndarray, "columns rows"]]:
    """Lays out panel-sized triplets, and tells which label panels it filled.

    A label is left out, and its panel black, if the row lacks it or the model does not read it.
    """
    size = rows[0].image.width
    grid = np.zeros((len(rows), size, 1 + len(columns), size, 3), np.uint8)
    filled = np.zeros((len(columns), len(rows)), bool)
    for row, triplet in enumerate(rows):
        grid[row, :, 0] = np.asarray(triplet.image)
        for column, label in enumerate(columns):
            panel = getattr(triplet, label)
            if panel is None or label not in cfg.reads:
                continue
            if label == "mask":
                panel = panel.point(_WHITE_TEXT).convert("RGB")
            grid[row, :, 1 + column] = np.asarray(panel)
            filled[column, row] = True
    return grid.reshape(len(rows) * size, -1, 3), filled


def hide_unfilled(
    filled: Bool[np.ndarray, "columns 2"], side: int
) -> Bool[np.ndarray, "columns grid_rows grid_cols"]:
    """Hides every position of the panels that hold nothing; `side` is a panel's side in tokens."""
    return ~filled[:, :, None].repeat(side, axis=1).repeat(side, axis=2)


_WHITE_TEXT = [255 * (level == TEXT) for level in range(256)]
