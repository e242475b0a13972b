"""Notices when a mask cannot mean what it would be read as."""

import numpy as np
import scipy
from jaxtyping import Float, Int, UInt8
from PIL import Image

from context_jax.config import LabelFormat, parse_levels
from context_jax.data.masks import (
    FAINT,
    MOST_CLASSES,
    as_picture,
    decode_mask,
    looks_inverted,
    stored_values,
)
from context_jax.imaging.images import TEXT
from context_jax.utils.errors import InputError

_SETTING = "--config.data.labels.text"


def check_mask(file: Image.Image, labels: LabelFormat, name: str) -> None:
    """Refuses a mask with a third class or the other polarity, unless text has explicit values."""
    if parse_levels(labels.text):
        return
    picture, lossy = as_picture(file), file.format in ("JPEG", "MPO")
    if lossy and 0 < np.ptp(np.asarray(picture.convert("L"))) < FAINT:
        raise InputError(
            f"{name} is a JPEG with {describe_values(file)}, too close together to have survived "
            f"compression. Save it as a PNG or with text at 255, or set {_SETTING}=1-255."
        )
    if _has_third_class(picture, lossy):
        raise InputError(
            f"{name} has more than two classes ({describe_values(file)}). Name the text, as in "
            f"{_SETTING}=100, =1-255 or, for soft edges, =128-255; and any to leave out with "
            "--config.data.labels.ignore."
        )
    text = np.asarray(decode_mask(file, labels)) == TEXT
    if looks_inverted(text):
        other = "black" if labels.text == "white" else "white"
        raise InputError(
            f"{name} looks inverted: {text.mean():.0%} of it would be text. If the text is "
            f"{other}, set {_SETTING}={other}; if the mask is right, set that to the text's own "
            f"value or range (it has {describe_values(file)})."
        )


def describe_values(file: Image.Image) -> str:
    values = np.unique(stored_values(file))
    shown = ", ".join(map(str, values)) if len(values) <= 8 else f"{values[0]} to {values[-1]}"
    return f"{'palette indices' if file.mode == 'P' else 'values'} {shown}"


def _has_third_class(picture: Image.Image, lossy: bool) -> bool:
    """Tells classes from the many levels that soft edges and compression give a two-class mask."""
    colors = picture.getcolors(MOST_CLASSES)
    if colors is not None and len(colors) <= 2:
        return False
    grey = np.asarray(picture.convert("L"), np.int16)
    if colors is not None and not lossy and not _are_edge_levels(np.unique(grey)):
        return True
    # How far each pixel is from the background, from 0 to 1.
    strength = (grey - grey.min()) / np.float32(np.ptp(grey) or 1)
    strength = 1 - strength if strength.mean() > 0.5 else strength
    is_picture = bool((abs(strength - 0.5) < 0.25).mean() > 0.25)  # More than edges can explain.
    return is_picture or _has_other_strokes(strength) or _has_third_area(np.asarray(picture))


def _are_edge_levels(levels: Int[np.ndarray, " n"]) -> bool:
    """Whether a few levels are the steps of supersampling, or noise about black and about white."""
    if len(levels) < 4 or levels[-1] < 255:
        return False
    is_noise = (np.minimum(levels, 255 - levels) < FAINT).all() and levels[-2] > 127
    return bool(is_noise or (abs(levels / 64 - (levels / 64).round()) < 0.05).all())


def _has_other_strokes(strength: Float[np.ndarray, "h w"]) -> bool:
    """Whether most strokes never come near full strength, or each has a level of its own."""

    def strokes(above: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        labels, count = scipy.ndimage.label(strength > above)
        index, values = labels[labels > 0] - 1, strength[labels > 0]
        peaks = np.zeros(count, np.float32)
        np.maximum.at(peaks, index, values)
        return np.bincount(index), peaks, np.bincount(index, values < peaks[index]) == 0

    sizes, peaks, _ = strokes(above=0.2)
    if sizes[peaks < 0.5].sum() > sizes.sum() / 2:
        return True
    sizes, peaks, is_flat = strokes(above=0)
    is_flat &= sizes > 8  # Not a speck of noise.
    return len(np.unique(peaks[is_flat])) > 2 and sizes[is_flat].sum() > sizes.sum() / 2


def _has_third_area(pixels: UInt8[np.ndarray, "h w *channels"]) -> bool:
    """A class fills flat areas, which soft edges and ringing never do."""
    pixels = np.atleast_3d(pixels)
    contrast = int(np.ptp(pixels, axis=(0, 1)).max())
    spread = scipy.ndimage.morphological_gradient(pixels, size=(3, 3, 1)).max(axis=-1)
    flat = pixels[spread <= contrast // 32].astype(np.int16)
    edges = spread.size - len(flat)
    for _ in range(2):  # Take away the two main classes, and see what remains.
        if len(flat):
            main = np.quantile(flat, 0.5, axis=0, method="lower")
            flat = flat[np.abs(flat - main).max(axis=-1) > contrast // 4]
    return len(flat) > 0.02 * edges
