"""Puts flat shapes into a scene: text and all else alike, so that only form tells them apart."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Float, UInt8

from context_jax.data.scenes.chance import Color, Dice, contrast
from context_jax.data.scenes.typesetting import Cover

Pixels = UInt8[np.ndarray, "h w 3"]
Homography = Float[np.ndarray, "3 3"]
Window = tuple[slice, slice]


class Finish(NamedTuple):
    """How a shape is painted. Lengths are shares of its letters' em."""

    ink: Color
    second: Color  # Of the outline, the shadow, the sides or the glow.
    effect: str = ""  # "outline", "hollow", "shadow", "relief" or "glow".
    reach: float = 0.0
    direction: float = 0.0
    softness: float = 0.0
    opacity: float = 1.0
    fade: Color | None = None  # What the ink turns to across the shape.
    wear: float = 0.0
    sheen: float = 0.0  # Of raised metal, which is light on one side and reflects unevenly.
    drop: Color | None = None  # Of a shadow that an outline casts.


def choose_finish(ground: tuple[float, ...], em: float, dice: Dice) -> Finish:
    ink = dice.against(ground, dice.choice((35, 55, 75, 95, 110)) + 10 * (em < 12))
    effects = ("", "outline", "hollow", "shadow", "relief", "glow")
    (effect,) = dice.choices(effects, (40, 8, em > 24, 5, 6 * (em > 14), 3))
    second = dice.against(ink, 70)
    if effect == "shadow" or (effect == "relief" and dice.chance(0.6)):
        second = dice.near([x * dice.uniform(0, 0.4) for x in ground[:1]] * 3, 5)  # type: ignore
        if effect == "relief" and contrast(second, ground) > 60 and dice.chance(0.4):
            ink = dice.near(ground, 20)  # Carved or raised: little but its shadow shows.
    elif effect == "glow" and dice.chance(0.6):
        second = dice.near(ink, 50)
    elif effect == "outline" and dice.chance(0.3):  # Then the outline alone sets it off.
        second, ink = ink, dice.against(ink, 90)
    is_bold = em > 16 and effect in ("outline", "relief") and dice.chance(0.35)
    fade = dice.near(ink, 40) if dice.chance(0.7) else dice.against(ground, 55)
    return Finish(
        ink,
        second,
        effect,
        reach=dice.uniform(0.08, 0.17) if is_bold else dice.uniform(0.02, 0.09),
        direction=dice.gauss(1.0, 1.2),
        softness=dice.choice((0, 0.03, 0.07)),
        opacity=dice.uniform(0.35, 0.95) if dice.chance(0.1) else 1.0,
        fade=fade if dice.chance(0.22) else None,
        sheen=dice.uniform(0.3, 1) if em > 14 and dice.chance(0.1) else 0.0,
        wear=dice.uniform(0.2, 0.8) if em > 18 and dice.chance(0.12) else 0.0,
        drop=dice.color() if effect == "outline" and em > 16 and dice.chance(0.3) else None,
    )


def moved(x: float, y: float, scale_x: float = 1, scale_y: float = 1) -> Homography:
    return np.array([[scale_x, 0, x], [0, scale_y, y], [0, 0, 1]], float)


def turned(angle: float, x: float, y: float) -> Homography:
    """About the origin, which then moves to (x, y)."""
    cos, sin = math.cos(angle), math.sin(angle)
    return np.array([[cos, -sin, x], [sin, cos, y], [0, 0, 1]])


def corners(size: tuple[float, float], place: Homography) -> Float[np.ndarray, "4 2"]:
    """Where a rectangle of this width and height lands."""
    width, height = size
    points = np.array([[0, 0, 1], [width, 0, 1], [width, height, 1], [0, height, 1]]) @ place.T
    return points[:, :2] / np.maximum(points[:, 2:], 0.05)


def project(cover: Cover, place: Homography, side: int, margin: int) -> tuple[Cover, Window] | None:
    """The part of a scene of `side` pixels that the shape lands in, and its cover of that part."""
    xs, ys = corners(cover.shape[::-1], place).T.tolist()
    left, top = (max(math.floor(min(x)) - margin, 0) for x in (xs, ys))
    right, bottom = (min(math.ceil(max(x)) + margin, side) for x in (xs, ys))
    if right - left < 2 or bottom - top < 2:
        return None
    warped = cv2.warpPerspective(cover, moved(-left, -top) @ place, (right - left, bottom - top))
    return warped, (slice(top, bottom), slice(left, right))


def coats(
    cover: Cover, finish: Finish, em: float, dice: Dice
) -> tuple[Cover, list[tuple[Pixels, Cover]]]:
    """The strokes; and each layer of paint with its cover, from the bottom up."""
    reach, under = max(finish.reach * em, 1), None
    across, down = reach * math.cos(finish.direction), reach * math.sin(finish.direction)
    if finish.effect == "outline":
        under = _grown(cover, reach)
    elif finish.effect == "hollow":
        cover = cv2.subtract(_grown(cover, reach / 2), cover)
    elif finish.effect == "shadow":
        under = blurred(_shifted(cover, across, down), finish.softness * em)
        under = cv2.convertScaleAbs(under, alpha=0.8)
    elif finish.effect == "relief":
        under = np.maximum.reduce([_shifted(cover, across * x, down * x) for x in (0.4, 0.8, 1.2)])
    elif finish.effect == "glow":
        under = cv2.convertScaleAbs(blurred(cover, 1.5 * reach), alpha=1.3)

    ink, face = plain(cover.shape, finish.ink), cover
    if finish.fade:
        ink = gradient(cover.shape, finish.ink, finish.fade, dice)
    if finish.sheen:
        bevel = 0.4 * (_shifted(cover, across, down) - 128.0)
        light = finish.sheen * (bevel + 35 * noise(cover.shape, em, dice))
        ink = (ink + light[..., None]).clip(0, 255).astype(np.uint8)
    if finish.wear:
        scuffs = noise(cover.shape, dice.log_uniform(1.5, em / 3), dice).clip(0, 1.5) / 1.5
        face = (cover * (1 - finish.wear * scuffs)).astype(np.uint8)
    layers = [] if under is None else [(plain(cover.shape, finish.second), under)]
    if finish.drop and under is not None:
        cast = blurred(_shifted(under, 0.7 * across, 0.7 * down), finish.softness * em)
        layers.insert(0, (plain(cover.shape, finish.drop), cast))
    layers.append((ink, face))
    return cover, [(paint, cv2.convertScaleAbs(x, alpha=finish.opacity)) for paint, x in layers]


def blend(target: Pixels, paint: Pixels, cover: Cover) -> None:
    share = cover * np.float32(1 / 255)
    target[...] = cv2.blendLinear(paint, target, share, 1 - share)


def plain(shape: tuple[int, ...], color: Color) -> Pixels:
    return cv2.merge([np.full(shape[:2], round(level), np.uint8) for level in color])


def gradient(shape: tuple[int, ...], first: Color, last: Color, dice: Dice) -> Pixels:
    knots = np.array([first, last, dice.near(first, 10)][: dice.randint(2, 3)], np.uint8)
    return cv2.resize(knots[:, None] if dice.chance(0.7) else knots[None], (shape[1], shape[0]))


def noise(shape: tuple[int, ...], grain: float, dice: Dice) -> Float[np.ndarray, "h w"]:
    """Smooth, of about unit deviation, in blots of `grain` pixels."""
    knots = [math.ceil(side / grain) + 1 for side in shape[:2]]
    coarse = dice.arrays().standard_normal(knots, np.float32)
    return cv2.resize(coarse, (shape[1], shape[0]), interpolation=cv2.INTER_CUBIC)


def blurred(pixels: np.ndarray, sigma: float) -> np.ndarray:
    return cv2.GaussianBlur(pixels, (2 * math.ceil(2 * sigma) + 1,) * 2, sigma) if sigma else pixels


def silhouette(levels: np.ndarray, smoothing: float, dice: Dice) -> Cover:
    """The lighter parts of a grey picture, with sharp edges."""
    levels = blurred(levels.astype(np.float32), smoothing)
    cut = levels.mean() + levels.std() * dice.uniform(0.2, 1.2)
    return ((levels - cut) * (12 + 10 * smoothing)).clip(0, 255).astype(np.uint8)


def wavered(cover: Cover, em: float, dice: Dice) -> Cover:
    """As if written by hand, or printed on cloth."""
    cover, amount = np.pad(cover, round(em / 5)), em * dice.uniform(0.02, 0.07)
    places: Sequence[np.ndarray] = np.indices(cover.shape, np.float32, sparse=True)
    rows, columns = (
        place + amount * noise(cover.shape, em * dice.uniform(0.6, 1.5), dice) for place in places
    )
    return cv2.remap(cover, columns, rows, cv2.INTER_LINEAR)


def _grown(cover: Cover, reach: float) -> Cover:
    if reach > 4:  # Which is quicker than one wide disc.
        return _grown(_grown(cover, 3), reach - 3)
    return cv2.dilate(
        cover, cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * math.ceil(reach) + 1,) * 2)
    )


def _shifted(cover: Cover, across: float, down: float) -> Cover:
    return cv2.warpAffine(cover, moved(across, down)[:2], cover.shape[::-1])
