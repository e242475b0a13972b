"""Reads a stroke mask however it was saved, and notices when it cannot mean what it seems to."""

import numpy as np
from jaxtyping import Bool, Int
from PIL import Image
from scipy import ndimage

from context_jax.config import LabelFormat, parse_levels
from context_jax.errors import InputError
from context_jax.images import IGNORED, TEXT

_SETTING = "--config.data.labels.text"
# Up to this many exact colours are classes. More come from compression or soft edges.
_MOST_CLASSES = 8


def decode_mask(file: Image.Image, labels: LabelFormat) -> Image.Image:
    """An 8-bit image of `BACKGROUND`, `IGNORED` and `TEXT`."""
    if text := parse_levels(labels.text):
        values = _stored_values(file)
        mask = _among(values, text) * np.uint8(TEXT)
        if ignored := parse_levels(labels.ignore):
            mask[_among(values, ignored)] = IGNORED
        return Image.fromarray(mask)
    picture = _picture(file)
    grey = picture.convert("L")
    if picture.mode == "RGB" and not any(grey.histogram()[2:]):  # (1, 0, 0) would round to black.
        grey = Image.fromarray(np.asarray(picture).max(axis=-1))
    threshold, is_white = _threshold(grey), labels.text == "white"
    return grey.point([TEXT * ((level > threshold) == is_white) for level in range(256)])


def check_mask(file: Image.Image, labels: LabelFormat, name: str) -> None:
    """Refuses a mask with a third class or the other polarity, unless text has explicit values."""
    if parse_levels(labels.text):
        return
    picture = _picture(file)
    if _has_third_class(picture, lossy=file.format in ("JPEG", "MPO")):
        values = np.unique(_stored_values(file))
        shown = ", ".join(map(str, values)) if len(values) <= 8 else f"{values[0]} to {values[-1]}"
        raise InputError(
            f"{name} has more than two classes (values {shown}). Say which are text, as in "
            f"{_SETTING}=100 or =1-255, and any to leave out with --config.data.labels.ignore."
        )
    text = np.asarray(decode_mask(file, labels)) == TEXT
    border = np.concatenate([text[0], text[-1], text[:, 0], text[:, -1]])
    # A bold letter can fill most of a close-up, but not most of its border as well.
    if text.mean() > 0.5 and (border.mean() > 0.5 or text.mean() > 0.75):
        other = "black" if labels.text == "white" else "white"
        raise InputError(
            f"{name} looks inverted: {text.mean():.0%} of it would be text. If the text is "
            f"{other}, set {_SETTING}={other}; if it is right, name the text's values, as in "
            f"{_SETTING}={'128-255' if other == 'black' else '0-127'}."
        )


def _among(values: Int[np.ndarray, "h w"], levels: range) -> Bool[np.ndarray, "h w"]:
    return (values >= levels[0]) & (values <= levels[-1])


def _stored_values(file: Image.Image) -> Int[np.ndarray, "h w"]:
    """The numbers that a labelling tool wrote: palette indices, or else grey levels."""
    if file.mode == "P" or file.mode.startswith("I"):
        return np.asarray(file)
    return np.asarray(_picture(file).convert("L"))


def _picture(file: Image.Image) -> Image.Image:
    """The mask as an "L" or "RGB" image."""
    if file.mode == "F" or file.mode.startswith("I"):
        values = np.asarray(file, np.float32)
        peak = values.max()
        is_8_bit = file.mode != "F" and peak <= 255
        scaled = values if is_8_bit else values * (255 / max(peak, 1))
        return Image.fromarray(scaled.round().clip(0, 255).astype(np.uint8))
    if file.has_transparency_data:
        rgba = np.asarray(file.convert("RGBA"))
        colors, alpha = rgba[..., :3], rgba[..., 3]
        if alpha.min() < alpha.max():
            drawn = colors[alpha > alpha.max() // 2]
            # On a clear layer, a few distinct colours are classes. With one colour, or with a
            # photograph's, the alpha is the mask.
            has_few = Image.fromarray(drawn[None]).getcolors(_MOST_CLASSES)
            if not has_few or np.ptp(drawn, axis=0).max() <= 16:
                return Image.fromarray(alpha)
        elif not alpha.any() and not np.ptp(colors, axis=(0, 1)).any():
            return Image.fromarray(alpha)  # A layer with nothing drawn on it.
    return file.convert("L" if file.mode in ("1", "L") else "RGB")


def _threshold(grey: Image.Image) -> float:
    """Levels above this are the lighter class."""
    levels = np.flatnonzero(grey.histogram())
    darkest, lightest = levels[0], levels[-1]
    if lightest == 1:
        return 0.5
    if len(levels) == 2:
        return (darkest + lightest) / 2
    # A blank mask has one level, or a few if compressed; and coloured text is far from white.
    is_blank = lightest - darkest < 16
    return 127.5 if is_blank or (lightest > 191 and darkest < 64) else (darkest + lightest) / 2


def _has_third_class(picture: Image.Image, lossy: bool) -> bool:
    colors = picture.getcolors(_MOST_CLASSES)
    if colors is not None and (len(colors) <= 2 or not lossy):
        return len(colors) > 2
    grey = np.asarray(picture.convert("L"))
    low, high = int(grey.min()), int(grey.max())
    if (abs(grey - (low + high) / 2) < (high - low) / 4).mean() > 0.25:
        return True  # More middling levels than edges can explain: a picture, not a mask.
    # Among many colours, a class shows as flat areas; soft edges and ringing are never flat.
    pixels = np.atleast_3d(np.asarray(picture))
    contrast = int(np.ptp(pixels, axis=(0, 1)).max())
    spread = ndimage.morphological_gradient(pixels, size=(3, 3, 1)).max(axis=-1)
    flat = pixels[spread <= contrast // 32].astype(np.int16)
    edges = spread.size - len(flat)
    for _ in range(2):  # Take away the two main classes, and see what remains.
        if len(flat):
            main = np.quantile(flat, 0.5, axis=0, method="lower")
            flat = flat[np.abs(flat - main).max(axis=-1) > contrast // 4]
    return len(flat) > 0.02 * edges
