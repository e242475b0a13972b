"""Windows on the parts of a picture that matter, so that a network compiles for one shape."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Shaped, UInt8

Slices = tuple[slice, slice]


class Window(NamedTuple):
    seen: Slices  # What the network reads. It may reach past the picture's right and bottom.
    owned: Slices  # Where its answer is used. No two windows own the same pixel.

    def cut(self, picture: UInt8[np.ndarray, "h w *c"]) -> UInt8[np.ndarray, "side side *c"]:
        part, side = picture[self.seen], self.seen[0].stop - self.seen[0].start
        missing = 0, side - part.shape[0], 0, side - part.shape[1]
        return cv2.copyMakeBorder(part, *missing, cv2.BORDER_REPLICATE)

    def tightened(self, wanted: UInt8[np.ndarray, "h w"], margin: int) -> "Window":
        """No longer a square: the box around the wanted pixels that it owns, and a margin."""
        left, top, width, height = cv2.boundingRect(wanted[self.owned])
        top, left = top + self.owned[0].start, left + self.owned[1].start
        owned = slice(top, top + height), slice(left, left + width)
        rows, columns = (
            slice(max(inner.start - margin, outer.start), min(inner.stop + margin, outer.stop))
            for inner, outer in zip(owned, self.seen, strict=True)
        )
        return Window((rows, columns), owned)

    def moved(self, *offsets: int) -> "Window":
        return Window._make(
            tuple(slice(x.start + by, x.stop + by) for x, by in zip(box, offsets, strict=True))
            for box in self
        )

    def own(self, answer: UInt8[np.ndarray, "_ _ c"]) -> UInt8[np.ndarray, "h w c"]:
        rows, columns = (
            slice(owned.start - seen.start, owned.stop - seen.start)
            for owned, seen in zip(self.owned, self.seen, strict=True)
        )
        return answer[rows, columns]


def cover(wanted: Shaped[np.ndarray, "h w"], side: int, margin: int) -> list[Window]:
    """They own every wanted pixel, each `margin` from its window's edge or at the picture's own."""
    margin = min(margin, side // 4)
    return [
        Window((rows, columns), (own_rows, own_columns))
        for rows, own_rows in _spans(wanted.max(axis=1), side, margin)
        for columns, own_columns in _spans(wanted[own_rows].max(axis=0), side, margin)
    ]


def boxes(wanted: UInt8[np.ndarray, "h w"], side: int, margin: int) -> list[Window]:
    """Like `cover`, but no squares: each is cut close around all its wanted pixels."""
    return [window.tightened(wanted, margin) for window in cover(wanted, side, margin)]


def crops(wanted: UInt8[np.ndarray, "h w"], side: int, margin: int) -> list[Window]:
    """Like `boxes`, but each group of wanted pixels has its own."""
    whole = slice(0, wanted.shape[0]), slice(0, wanted.shape[1])
    return [
        window.moved(group[0].start, group[1].start)
        for group in _groups(wanted, whole, margin)
        for window in boxes(wanted[group], side, margin)
    ]


def _groups(wanted: UInt8[np.ndarray, "h w"], box: Slices, margin: int) -> Iterator[Slices]:
    """Cuts `box` across and down, again and again, at gaps that hold a margin for either side."""
    part = wanted[box]
    runs = [_runs(part.max(axis=1 - axis), span, margin) for axis, span in enumerate(box)]
    parts = list(itertools.product(runs[0], runs[1]))
    for each in parts:
        yield from [each] if len(parts) == 1 else _groups(wanted, each, margin)


def _runs(wanted: UInt8[np.ndarray, " n"], span: slice, margin: int) -> list[slice]:
    if not len(places := wanted.nonzero()[0] + span.start):
        return []
    gaps = (places[1:] - places[:-1] > 2 * margin).nonzero()[0]
    firsts, lasts = [places[0], *places[gaps + 1]], [*places[gaps], places[-1]]
    return [
        slice(max(int(first) - margin, span.start), min(int(last) + 1 + margin, span.stop))
        for first, last in zip(firsts, lasts, strict=True)
    ]


def _spans(wanted: Shaped[np.ndarray, " n"], side: int, margin: int) -> Iterator[Slices]:
    """What is seen and what is owned along one axis, centred on as much as fits."""
    places, extent = np.flatnonzero(wanted), len(wanted)
    spare, done = max(extent - side, 0), 0
    while (index := np.searchsorted(places, done)) < len(places):
        first = int(places[index])
        latest = min(max(first - margin, 0), spare)
        reach = extent if latest == spare else latest + side - margin
        end = int(places[np.searchsorted(places, reach) - 1]) + 1
        start = min(max((first + end - side) // 2, end + margin - side, 0), latest)
        top, bottom = start + margin * (start > 0), start + side - margin
        owned = slice(max(top, done), extent if start == spare else bottom)
        yield slice(start, start + side), owned
        done = owned.stop
