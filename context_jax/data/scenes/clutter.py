"""Shapes that are not text, but are as flat, as sharp and as regular: what a finder must leave."""

import math
from collections.abc import Callable

import cv2
import numpy as np

from context_jax.data.scenes import painting, typesetting
from context_jax.data.scenes.chance import Dice
from context_jax.data.scenes.grounds import Grounds
from context_jax.data.scenes.typesetting import Cover, Library


def emblem(library: Library, dice: Dice) -> Cover:
    """An icon, a logo or a bullet."""
    kind = dice.random()
    if kind < 0.15 or not library.icons:
        return _outline(dice.randint(12, 80), dice)
    if kind < 0.3:
        return _motif(dice)
    if kind < 0.45:
        return _crest(emblem(library, dice), dice)
    path, _, symbols = dice.choice(library.icons)
    icon = typesetting.glyph(path, dice.choice((16, 24, 64, 104)), dice.choice(symbols)).cover
    if kind < 0.8:
        return np.pad(icon, 1)
    icon = np.pad(icon, 1 + max(icon.shape) // 4)
    badge = plate(icon.shape[1] - 2, icon.shape[0] - 2, dice, dice.choice((-1, -1, 2)))
    return cv2.absdiff(badge, icon)


def draw(library: Library, grounds: Grounds, dice: Dice) -> Cover:
    def stencil() -> Cover:
        side = dice.randint(24, 150)
        levels = cv2.cvtColor(grounds.photo(side, dice), cv2.COLOR_RGB2GRAY)
        shape = painting.silhouette(levels, dice.log_uniform(0.6, 3), dice)
        return shape[: dice.randint(side // 4, side)]

    def row() -> Cover:
        unit = emblem(library, dice) if dice.chance(0.3) else _outline(dice.randint(3, 26), dice)
        return _repeated(unit[:64, :64], dice)

    def crowd() -> Cover:
        """Unlike shapes of one height, side by side: a tool bar, a row of logos, or people."""
        height = round(dice.log_uniform(12, 90))
        shapes = [
            _figure(dice) if is_people else emblem(library, dice)
            for is_people in [dice.chance(0.3)] * dice.randint(2, 6)
        ]
        gap = (0, 0), (0, round(height * dice.log_uniform(0.05, 0.8)))
        sizes = [(max(height * x.shape[1] // len(x), 2), height) for x in shapes]
        return np.hstack(
            [
                np.pad(cv2.resize(x, size, interpolation=cv2.INTER_AREA), gap)
                for x, size in zip(shapes, sizes, strict=True)
            ]
        )

    makers: dict[Callable[[], Cover], float] = {
        lambda: emblem(library, dice): 5,
        stencil: 3,
        row: 4,
        crowd: 2,
        lambda: _throng(dice): 0.6,
        lambda: _outline(dice.randint(12, 170), dice): 3,
        lambda: _bars(dice): 2,
        lambda: _curves(dice): 2,
    }
    return dice.choices(list(makers), list(makers.values()))[0]()


def plate(width: int, height: int, dice: Dice, line: int = -1) -> Cover:
    """A rectangle, rounded or not, or an ellipse; filled, unless it has a width of `line`."""
    cover = np.zeros((height + 2, width + 2), np.uint8)
    kind, radius = dice.random(), 0
    if kind < 0.12:
        cv2.ellipse(
            cover,
            ((width / 2 + 0.5, height / 2 + 0.5), (width - 1, height - 1), 0),
            255,
            -1,
            cv2.LINE_AA,
        )
    else:
        radius = int(min(width, height) * min(dice.uniform(0.05, 0.7), 0.48)) if kind < 0.45 else 0
        cover[1 + radius : -1 - radius, 1:-1] = cover[1:-1, 1 + radius : -1 - radius] = 255
    for x in (radius + 1, width - radius) if radius else ():
        for y in (radius + 1, height - radius):
            cv2.circle(cover, (x, y), radius, 255, -1, cv2.LINE_AA)
    if line < 0:
        return cover
    return cv2.subtract(cover, cv2.erode(cover, np.ones((2 * line + 1,) * 2, np.uint8)))


def _outline(side: int, dice: Dice) -> Cover:
    """A window, a ring, a frame, a star or a polygon."""
    height = max(round(side * dice.log_uniform(0.4, 2.2)), 2)
    line = -1 if dice.chance(0.5) else max(round(side * dice.log_uniform(0.01, 0.12)), 1)
    if dice.chance(0.7):
        cover = plate(side, height, dice, line)
        if dice.chance(0.3):  # Panes.
            cover[height // 2, 1:-1] = cover[1:-1, side // 2] = 255 * (line > 0)
        return cover
    points, dent = dice.randint(3, 12), dice.choice((1, 0.45, 0.7))
    turns = np.arange(points) * 2 * math.pi / points + dice.random()
    radii = side / 2 * np.where(np.arange(points) % 2, dent, 1)
    xy = (side / 2 + 2 + radii * [np.cos(turns), np.sin(turns)]).T.astype(np.int32)
    cover = np.zeros((side + 4, side + 4), np.uint8)
    if line < 0:
        return cv2.fillPoly(cover, [xy], 255, cv2.LINE_AA)
    return cv2.polylines(cover, [xy], True, 255, line, cv2.LINE_AA)


def _motif(dice: Dice) -> Cover:
    """Blots inside a disc, mirrored or turned about its middle, as in a crest or an ornament."""
    field = painting.noise((64, 64), dice.log_uniform(5, 24), dice)
    field = field + dice.choice((field[:, ::-1], field[:, ::-1], field[::-1, ::-1], field.T))
    disc = cv2.circle(np.zeros((64, 64), np.uint8), (32, 32), 30, 255, -1, cv2.LINE_AA)
    return np.minimum((500 * field + 128).clip(0, 255).astype(np.uint8), disc)


def _crest(charge: Cover, dice: Dice) -> Cover:
    """A shield or a seal, with `charge` on it once or several times."""
    rows, columns = np.ogrid[-1:1:96j, -1:1:96j]
    if dice.chance(0.5):
        rows = rows.clip(0)  # Square above, and round below.
    radius = np.hypot(rows, columns * dice.uniform(1, 1.25))
    cover = (40 * 255 * (1 - radius)).clip(0, 255).astype(np.uint8)
    if dice.chance(0.5):
        cover[abs(radius - 0.82) < dice.uniform(0.03, 0.09)] = 0
    charges = np.tile(np.pad(charge, 2), (dice.choice((1, 1, 2)),) * 2)
    field = cover[22:74, 22:74]
    field[...] = cv2.absdiff(field, cv2.resize(charges, (52, 52), interpolation=cv2.INTER_AREA))
    return np.pad(cover, 1)


def _throng(dice: Dice) -> Cover:
    """People who overlap, on the ground that they stand on."""
    cover = np.zeros((130, dice.randint(120, 400)), np.uint8)
    cover[dice.randint(70, 150) :] = 255
    for _ in range(round(cover.shape[1] / dice.uniform(15, 45))):
        figure = _figure(dice)
        top, left = (dice.randint(0, a - b) for a, b in zip(cover.shape, figure.shape, strict=True))
        cover[top : top + len(figure), left : left + figure.shape[1]] |= figure
    zoom = dice.log_uniform(0.15, 0.7)
    return cv2.resize(cover, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_AREA)


def _figure(dice: Dice) -> Cover:
    """Someone standing or walking."""
    cover = cv2.circle(np.zeros((100, 50), np.uint8), (25, 9), dice.randint(5, 8), 255, -1)
    cv2.line(cover, (25, 26), (25, 50), 255, dice.randint(13, 22))
    for top, length, width in ((22, 30, 6), (52, 44, 9)) * 2:
        cv2.line(cover, (25, top), (25 + dice.randint(-18, 18), top + length), 255, width)
    return painting.wavered(cover, 20, dice)


def _repeated(unit: Cover, dice: Dice) -> Cover:
    """Rows of windows, lamps, tiles or keys, with some missing or dim."""
    gaps = [(0, round(side * dice.log_uniform(0.1, 1.2))) for side in unit.shape]
    unit = np.pad(unit, gaps)
    rows, columns = (
        min(dice.choice(x), 200 // side + 1)
        for x, side in zip(((1, 1, 2, 4, 9), range(3, 16)), unit.shape, strict=True)
    )
    strength = (dice.arrays().random((rows, columns)) * dice.choice((1.5, 4, 99))).clip(0, 1)
    return np.kron(strength, unit).astype(np.uint8)


def _bars(dice: Dice) -> Cover:
    """A railing, a bar code, a rule or a table."""
    cover = np.zeros((dice.randint(8, 120), dice.randint(30, 220)), np.uint8)
    for view, least in ((cover.T, 3), (cover, 8)):
        pitch, is_even, start = dice.log_uniform(least, 70), dice.chance(0.7), 1.0
        line = max(pitch * dice.log_uniform(0.03, 0.5), 1)
        while start < len(view):
            scale = 1 if is_even else dice.uniform(0.4, 1.8)
            view[round(start) : round(start + max(line * scale, 1))] = 255
            start += pitch * scale
        if dice.chance(0.4):
            break
    return cover


def _curves(dice: Dice) -> Cover:
    """Wires, branches, cracks, and the lines of a drawing."""
    side = dice.randint(40, 200)
    cover, rng = np.zeros((side, side), np.uint8), dice.arrays()
    line, curl = round(dice.log_uniform(1, 5)), dice.log_uniform(0.01, 0.5)
    for _ in range(dice.randint(1, 12)):
        turns = dice.uniform(0, 7) + np.cumsum(
            rng.normal(dice.gauss(0, curl), curl, dice.randint(4, 24))
        )
        path = rng.uniform(0, side, 2) + side / 24 * np.cumsum([np.cos(turns), np.sin(turns)], 1).T
        cv2.polylines(cover, [(16 * path).astype(np.int32)], False, 255, line, cv2.LINE_AA, 4)
    return cover
