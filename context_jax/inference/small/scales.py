"""Looks for text at every scale. The network knows letters of about 5 to 50 pixels."""

import math
from collections.abc import Callable, Sequence

import cv2
import numpy as np
from jaxtyping import UInt8

from context_jax.inference.small.cells import Cells
from context_jax.inference.small.planes import Pixels, Plane, Text, above, grown, resized
from context_jax.inference.small.programs import Programs, Seen
from context_jax.inference.small.windows import Window, boxes, crops

_SURVEY_PIXELS = 1_000_000  # A larger picture is first searched at this size, or at half its own.
_LEAST_SIDE = 40  # Down to this, so that letters of half the picture are seen at two scales.
_MOST_ZOOM, _MOST_ENLARGED = 2.5, 12_000_000
_MARGIN, _BORDER = 16, 8
_SCOUT_MARGIN = 8
_SMALL_PICTURE = 200**2  # Pixels. Most of a usual sheet would be blank.
# The scout's hints are averaged over squares, which widens a sure one and drops a speck.
_SPREAD, _SCOUTED = 33, 15
_HINT, _SHARP = 20, 230  # Chances, of the area and of a stroke.

_Cut = Callable[[Plane, int, int], list[Window]]


def look(programs: Programs, pixels: Pixels, with_cells: bool) -> tuple[list[Text], Cells]:
    """From fine to coarse, in steps of two. The first is at the picture's size, and none is larger.

    Each scale costs three times as much as all the coarser ones. So the finest are looked at only
    where the others leave a doubt.
    """

    size, count = pixels.shape[1::-1], math.prod(pixels.shape[:2])
    side = programs.small_side if count <= _SMALL_PICTURE else programs.side
    program = programs.describe if with_cells else programs.find
    cells: list[Cells] = []

    def find(pictures: Sequence[Pixels], wanted: Sequence[Plane], cut: _Cut) -> list[Text]:
        levels = _look_where(program, 2, pictures, wanted, cut, side, _MARGIN)
        cells.extend(own.zoomed(*np.divide(size[::-1], x.shape[1:])) for x, own in levels)
        return [Text._make(x) for x, _ in levels]

    zoom = min(max(math.sqrt(_SURVEY_PIXELS / count), 0.5), 1)
    survey = pyramid(_zoomed(pixels, zoom))
    everywhere = [np.ones(x.shape[:2], np.uint8) for x in survey]
    hints = _look_where(programs.scout, 1, survey, everywhere, boxes, side, _SCOUT_MARGIN)
    wanted = [above(cv2.blur(x[0], (_SPREAD,) * 2), _SCOUTED) for x, _ in hints]
    levels = find(survey, wanted, crops)

    while (zoom := 2 * zoom) <= 1 or (zoom <= _MOST_ZOOM and zoom**2 * count <= _MOST_ENLARGED):
        closer, unsure = _zoomed(pixels, zoom), _unsure(*levels[:2])
        # Doubts are slivers of words, and what lies between them gains from the closer look too.
        (found,) = find([closer], [resized(unsure, closer.shape[1::-1])], boxes)
        levels.insert(0, found.resized(size))
    return levels, Cells.joined(cells)


def pyramid(pixels: Pixels) -> list[Pixels]:
    """The picture and its halvings, of which there is at least one."""
    half = _zoomed(pixels, 0.5)
    return [pixels, *(pyramid(half) if min(half.shape[:2]) > _LEAST_SIDE else [half])]


def _unsure(finest: Text, coarser: Text) -> Plane:
    """Where there is a hint of text, unless its strokes are sharp and both scales see it."""
    strokes, area = finest
    is_seconded = above(resized(coarser.area, area.shape[::-1]), 127)
    return grown(above(area, _HINT) & ~grown(above(strokes, _SHARP) & is_seconded, 6), 2)


def _zoomed(pixels: Pixels, zoom: float) -> Pixels:
    size = [math.ceil(zoom * extent) for extent in pixels.shape[1::-1]]
    return cv2.resize(pixels, size, interpolation=cv2.INTER_CUBIC if zoom > 1 else cv2.INTER_AREA)


def _look_where(
    program: Callable[[list[Pixels], int], list[Seen]],
    channels: int,
    pictures: Sequence[Pixels],
    wanted: Sequence[Plane],
    cut: _Cut,
    side: int,
    margin: int,
) -> list[tuple[UInt8[np.ndarray, "channels h w"], Cells]]:
    """The answers are 0 away from what is wanted."""
    # A border keeps text at a picture's edge apart from whatever is packed next to it.
    pictures, wanted = (
        [cv2.copyMakeBorder(x, *(_BORDER,) * 4, kind) for x in arrays]
        for arrays, kind in ((pictures, cv2.BORDER_REPLICATE), (wanted, cv2.BORDER_CONSTANT))
    )
    windows = [(i, x) for i, plane in enumerate(wanted) for x in cut(plane, side, margin)]
    answers = program([pictures[i][window.seen] for i, window in windows], side)
    levels = [np.zeros((channels, *plane.shape), np.uint8) for plane in wanted]
    cells: list[list[Cells]] = [[] for _ in wanted]
    for (i, window), answer in zip(windows, answers, strict=True):
        np.moveaxis(levels[i], 0, -1)[window.owned] = window.own(answer.chances)
        if len(answer.cells.ink):
            cells[i].append(
                answer.cells.moved(*(x.start for x in window.seen)).within(window.owned)
            )
    return [
        (level[:, _BORDER:-_BORDER, _BORDER:-_BORDER], Cells.joined(x).moved(-_BORDER, -_BORDER))
        for level, x in zip(levels, cells, strict=True)
    ]
