"""Looks for text at every scale. The network knows letters of about 5 to 50 pixels."""

import math
from collections.abc import Callable, Sequence

import cv2
import numpy as np
from jaxtyping import UInt8

from context_jax.inference.small import doubts
from context_jax.inference.small.cells import Cells
from context_jax.inference.small.planes import Pixels, Plane, Text, resized
from context_jax.inference.small.programs import Programs, Seen
from context_jax.inference.small.windows import Window, boxes, crops

_SURVEY_PIXELS = 1_000_000  # A larger picture is first searched at this size, or at half its own.
_LEAST_SIDE = 40  # Down to this, so that letters of half the picture are seen at two scales.
_MOST_ZOOM, _MOST_ENLARGED = 2.5, 12_000_000
_MARGIN, _BORDER = 12, 8
_SMALL_PICTURE, _ICON = 200**2, 72**2  # Pixels. Most of a larger sheet would be blank.

_Cut = Callable[[Plane, int, int], list[Window]]


def look(programs: Programs, pixels: Pixels, with_cells: bool) -> tuple[list[Text], Cells]:
    """From fine to coarse, in steps of two. The first is at the picture's size, and none is larger.

    Each scale costs three times as much as all the coarser ones. So the finest are looked at only
    where the others leave a doubt.
    """

    size, count = pixels.shape[1::-1], math.prod(pixels.shape[:2])
    small_side = programs.icon_side if count <= _ICON else programs.small_side
    side = small_side if count <= _SMALL_PICTURE else programs.side
    program = programs.describe if with_cells else programs.find
    cells: list[Cells] = []

    def find(
        pictures: Sequence[Pixels], wanted: Sequence[Plane], cut: _Cut, side: int
    ) -> list[Text]:
        found = _look_where(program, 2, pictures, wanted, cut, side)
        cells.extend(own.zoomed(*np.divide(size[::-1], x.shape[1:])) for x, own in found)
        return [Text._make(x) for x, _ in found]

    def see(
        pictures: Sequence[Pixels], wanted: Sequence[Plane], is_closer: bool
    ) -> tuple[list[Text], Plane | None]:
        """With the scout's hints for the first picture."""
        if not programs.has_scout:
            return find(pictures, wanted, boxes, side), None
        scouted = [x for x, _ in _look_where(programs.scout, 3, pictures, wanted, crops, side)]
        asked = [doubts.to_check(hints, is_closer) for *_, hints in scouted]
        found = zip(scouted, find(pictures, asked, crops, small_side), strict=True)
        return [doubts.settled(Text(*x[:2]), y) for x, y in found], scouted[0][2]

    zoom = min(max(math.sqrt(_SURVEY_PIXELS / count), 0.5), 1)
    survey = pyramid(_zoomed(pixels, zoom))
    levels, hints = see(survey, [np.ones(x.shape[:2], np.uint8) for x in survey], is_closer=False)

    while (zoom := 2 * zoom) <= 1 or (zoom <= _MOST_ZOOM and zoom**2 * count <= _MOST_ENLARGED):
        if (unsure := doubts.to_enlarge(levels, hints)).any():
            closer = _zoomed(pixels, zoom)
            (found,), _ = see([closer], [resized(unsure, closer.shape[1::-1])], is_closer=True)
            levels.insert(0, found.resized(size))
        else:
            levels.insert(0, Text(*np.zeros((2, *size[::-1]), np.uint8)))
        hints = None  # They have had their second chance.
    return levels, Cells.joined(cells)


def pyramid(pixels: Pixels) -> list[Pixels]:
    """The picture and its halvings, of which there is at least one."""
    half = _zoomed(pixels, 0.5)
    return [pixels, *(pyramid(half) if min(half.shape[:2]) > _LEAST_SIDE else [half])]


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
) -> list[tuple[UInt8[np.ndarray, "channels h w"], Cells]]:
    """The answers are 0 away from what is wanted."""
    # A border keeps text at a picture's edge apart from whatever is packed next to it.
    pictures, wanted = (
        [cv2.copyMakeBorder(x, *(_BORDER,) * 4, kind) for x in arrays]
        for arrays, kind in ((pictures, cv2.BORDER_REPLICATE), (wanted, cv2.BORDER_CONSTANT))
    )
    windows = [(i, x) for i, plane in enumerate(wanted) for x in cut(plane, side, _MARGIN)]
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
        (
            level[:, _BORDER:-_BORDER, _BORDER:-_BORDER],
            Cells.joined(x).moved(-_BORDER, -_BORDER),
        )
        for level, x in zip(levels, cells, strict=True)
    ]
