"""Erases pictures that hold more than the 8-bit colours that an eraser works on.

Deep colours are scaled for it and back. Alpha and extra channels can hold text of their own, so
each is shown to it as one more picture.
"""

import collections
import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator

import cv2
import numpy as np
from jaxtyping import Bool, Integer
from PIL import Image, ImageChops

from context_jax.imaging import modes
from context_jax.imaging.samples import BYTE, KEY, Samples, rescale, used_levels
from context_jax.inference.query import Erasure, Prediction, Query

Area = Bool[np.ndarray, "h w"]
Channel = Integer[np.ndarray, "h w"]

_UNCOVERED = 0  # Beside the channels' views, that of the colours without their alpha.
_BEHIND_CUT_OUT = "white"
_REACH = 3  # How far from a hole's edge its smooth fill looks, in pixels.
_UNSEEN = 3  # A difference of colour, in levels out of 255.


def erase(
    eraser: Callable[[Iterable[Query]], Iterator[Erasure]], queries: Iterable[Query]
) -> Iterator[Prediction]:
    waiting: collections.deque[tuple[Query, list[int]] | None] = collections.deque()

    def split() -> Iterator[Query]:
        for query in queries:
            if _is_plain(query.image):
                waiting.append(None)
                yield query
                continue
            views = _other_views(query.image) if query.mask is None else {}
            waiting.append((query, list(views)))
            yield from (query._replace(image=x) for x in (shown(query.image), *views.values()))

    def join(first: Erasure) -> Prediction:
        if not (layered := waiting.popleft()):
            return Prediction(*first)
        query, channels = layered
        others = {channel: next(erasures) for channel in channels}
        uncovered = others.pop(_UNCOVERED, None)
        masks = [x.mask for x in (first, *others.values()) if x.mask]
        mask = functools.reduce(ImageChops.lighter, masks) if masks else None
        if not (first.erased and first.area):
            return Prediction(None, mask)
        if uncovered and not any(
            x.area and x.area.getbbox() for x in (first, uncovered, *others.values())
        ):
            # No text, even under the alpha, where a cut-out may keep its background.
            return Prediction(_unchanged(query.image), mask, first.area)
        found = {channel: np.asarray(x.area) > 0 for channel, x in others.items()}
        area = np.logical_or.reduce([np.asarray(first.area) > 0, *found.values()])
        allowed = area if query.mask is not None else query.allowed() | area
        erased = paste(query.image, first.erased, first.area, found, allowed > 0)
        if uncovered:
            samples = Samples.of(query.image)
            area |= (np.asarray(uncovered.area) > 0) & (samples.values[..., samples.alpha] == 0)
        return Prediction(erased, mask, Image.fromarray(area).convert("L"))

    erasures = eraser(split())
    return map(join, erasures)


def shown(image: Image.Image, like: Image.Image | None = None) -> Image.Image:
    """The 8-bit RGB in which the model sees the colours; or at the levels of `like`."""
    if _is_plain(image):
        return modes.to_rgb(image)
    samples = Samples.of(image)
    if like:
        samples = dataclasses.replace(samples, levels=Samples.of(like).levels)
    rgb = modes.to_rgb(samples.shown(image.info))
    if samples.alpha is not None:
        rgb.paste(modes.BACKDROP, mask=Image.fromarray(samples.values[..., samples.alpha] == 0))
    return rgb


def paste(
    image: Image.Image,
    fill: Image.Image,
    area: Image.Image,
    found: dict[int, Area] | None = None,
    allowed: Area | bool = True,
) -> Image.Image:
    """A copy of `image` with the RGB `fill` in `area`, which leaves every channel.

    `found` is where channels past the colours have text of their own. Colours under an alpha
    of 0 are evened out where that is `allowed`.
    """
    if _is_plain(image):
        return modes.paste_rgb(image, fill, area)
    before, inside = Samples.of(image), np.asarray(area) > 0
    after = dataclasses.replace(before, values=before.values.copy())
    if inside.any():
        after.colors[inside] = _in_own_colors(before, image, fill, inside)

    own = collections.defaultdict[int | None, Area](lambda: np.zeros_like(inside))
    own.update((found or {}).items())
    for index, channel in enumerate(np.moveaxis(after.values, 2, 0)):
        # Letters in the alpha leave the colours too, where a change of alpha would uncover them.
        if index < len(before.mode):
            _fill_smoothly(channel, own[before.alpha] & ~inside)
        else:
            _fill_smoothly(channel, own[before.alpha] | own[index] | inside)

    hidden = np.zeros_like(inside)
    if before.alpha is not None:
        hidden = (is_clear := after.values[..., before.alpha] == 0) & allowed
    if hidden.any():  # No one would see what a model missed there, so nothing is left to miss.
        around = is_clear & ~inside
        after.colors[hidden] = np.median(after.colors[around if around.any() else hidden], axis=0)

    if KEY in image.info:
        return after.picture(image.info)
    changed = (after.values != before.values).any(axis=-1)
    return modes.with_values(image, after.values, changed, hidden)


def _unchanged(image: Image.Image) -> Image.Image:
    return image.info[KEY].picture(image.info) if KEY in image.info else modes.bare_copy(image)


def _is_plain(image: Image.Image) -> bool:
    if KEY in image.info or image.mode.startswith(("I", "CMYK")):
        return False
    if image.mode in ("RGBA", "LA"):
        return image.getchannel("A").getextrema() == (255, 255)
    return not image.has_transparency_data


def _in_own_colors(
    samples: Samples, image: Image.Image, fill: Image.Image, inside: Area
) -> Integer[np.ndarray, "pixels n"]:
    """The fill, with what 8-bit RGB cannot say carried in from around it.

    That is the low bits, and the share of black ink. A step in either would outline the letters.
    """
    seen, dtype = samples.shown(image.info), samples.values.dtype

    def converted(rgb: Image.Image) -> Integer[np.ndarray, "h w n"]:
        return rescale(np.atleast_3d(modes.from_rgb(rgb, seen)), BYTE, samples.levels, dtype)

    def looks(colors: Integer[np.ndarray, "pixels n"]) -> Integer[np.ndarray, "pixels 3"]:
        row = dataclasses.replace(samples, values=colors[None]).shown(image.info)
        return np.asarray(modes.to_rgb(row), np.int16)[0]

    plain = converted(Image.fromarray(np.asarray(fill)[inside][None]))[0]
    if samples.limits == BYTE and samples.mode != "CMYK":
        return plain
    lost = samples.colors.astype(np.int32) - converted(modes.to_rgb(seen))
    for channel in np.moveaxis(lost, 2, 0):
        _fill_smoothly(channel, inside)
    matched = (plain + lost[inside]).clip(*samples.levels).astype(dtype)
    is_alike = np.abs(looks(matched) - looks(plain)).max(axis=-1, keepdims=True) <= _UNSEEN
    return np.where(is_alike, matched, plain)


def _other_views(image: Image.Image) -> dict[int, Image.Image]:
    """For each channel past the colours that is not blank, the colours cut out by it.

    By itself, the outline of a statue may pass for letters. Darkened, the colours still say what
    it is, and every one of them stands out from the backdrop.
    """
    samples, views = Samples.of(image), {}
    if samples.alpha:
        hidden = samples.colors[samples.values[..., samples.alpha] == 0]
        if (hidden != hidden[:1]).any():
            views[_UNCOVERED] = samples.shown(image.info)
    for index in range(len(samples.mode), samples.values.shape[2]):
        channel = samples.values[..., index]
        low, high = int(channel.min()), int(channel.max())
        if low == high:
            continue
        # Faint letters in the alpha gain contrast.
        stretched = low, max(high, low + samples.limits[1] // 16)
        levels = stretched if index == samples.alpha else used_levels(channel)
        views[index] = modes.to_rgb(samples.shown(image.info)).point(lambda level: level // 2)
        clear = Image.fromarray(~rescale(channel, levels, BYTE, np.uint8))
        views[index].paste(_BEHIND_CUT_OUT, mask=clear)
    return views


def _fill_smoothly(channel: Channel, hole: Area) -> None:
    """In place. A network's fill has grain, which on an even alpha would spell the letters."""
    if hole.all():
        channel[:] = np.median(channel)
    elif hole.any():
        x, y, width, height = cv2.boundingRect(hole.astype(np.uint8))
        near = np.s_[
            max(y - _REACH, 0) : y + height + _REACH, max(x - _REACH, 0) : x + width + _REACH
        ]
        part, hole = channel[near], hole[near]
        known = part[~hole]
        blanked = np.where(hole, np.median(known), part).astype(np.float32)
        filled = cv2.inpaint(blanked, hole.astype(np.uint8), _REACH, cv2.INPAINT_NS)
        part[hole] = filled[hole].round().clip(known.min(), known.max())
