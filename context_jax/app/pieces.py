"""Cuts and pastes parts of a picture, in its own mode and with all its channels and bits."""

import dataclasses

import numpy as np
from PIL import Image

from context_jax.imaging import modes
from context_jax.imaging.samples import KEY
from context_jax.inference import channels
from context_jax.inference.small.planes import Plane

Box = tuple[int, int, int, int]  # Left, top, right, bottom.


def slices(box: Box) -> tuple[slice, slice]:
    return np.s_[box[1] : box[3], box[0] : box[2]]


def cut(picture: Image.Image, box: Box) -> Image.Image:
    """A copy."""
    part = picture.crop(box)
    if samples := picture.info.get(KEY):
        part.info[KEY] = dataclasses.replace(samples, values=samples.values[slices(box)].copy())
    return part


def put(picture: Image.Image, part: Image.Image, box: Box, where: Plane | None = None) -> None:
    """In place: all of `part`, or only `where`."""
    inside = None if where is None else where > 0
    picture.paste(part, box, None if inside is None else Image.fromarray(inside))
    if samples := picture.info.get(KEY):
        chosen = True if inside is None else inside[..., None]
        np.copyto(samples.values[slices(box)], part.info[KEY].values, where=chosen)


def on_screen(part: Image.Image, whole: Image.Image) -> Image.Image:
    """In RGB, with its alpha if it has one, and with the profile if that still describes it."""
    # By itself, a part of a deep picture would have another black and white.
    shown = channels.shown(part, like=whole if whole.mode.startswith("I") else None)
    if part.has_transparency_data:
        shown.putalpha(modes.with_alpha(part).getchannel("A"))
    is_rgb = part.mode.startswith(("RGB", "P"))
    shown.info = {"icc_profile": part.info.get("icc_profile") if is_rgb else None}
    return shown
