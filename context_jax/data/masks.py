"""Reads a stroke mask however it was saved."""

import numpy as np
from jaxtyping import Bool, Int, Real
from PIL import Image

from context_jax.config import LabelFormat, parse_levels
from context_jax.imaging.images import IGNORED, TEXT

# Up to this many exact colours are classes. More come from compression or soft edges.
MOST_CLASSES = 8
FAINT = 16  # Levels closer than this may differ by compression alone.


def decode_mask(file: Image.Image, labels: LabelFormat) -> Image.Image:
    """An 8-bit image of `BACKGROUND`, `IGNORED` and `TEXT`."""
    if text := parse_levels(labels.text):
        values = stored_values(file)
        mask = _among(values, text) * np.uint8(TEXT)
        if ignored := parse_levels(labels.ignore):
            mask[_among(values, ignored)] = IGNORED
        return Image.fromarray(mask)
    picture = as_picture(file)
    grey = picture.convert("L")
    if picture.mode == "RGB" and not any(grey.histogram()[2:]):  # (1, 0, 0) would round to black.
        grey = Image.fromarray(np.asarray(picture).max(axis=-1))
    threshold, is_white = _threshold(grey), labels.text == "white"
    return grey.point([TEXT * ((level > threshold) == is_white) for level in range(256)])


def decode_region(file: Image.Image) -> Image.Image:
    """As a mask of white text, unless it has a `hole`."""
    return hole(file) or decode_mask(file, LabelFormat())


def hole(file: Image.Image, image: Image.Image | None = None) -> Image.Image | None:
    """What was rubbed out of the RGB `image`, a photograph or black. None for paint on a layer."""
    if not file.has_transparency_data:
        return None
    rgba = np.asarray(file.convert("RGBA"))
    is_clear = rgba[..., 3] <= rgba[..., 3].max() // 2
    if not is_clear.any() or not (rest := rgba[~is_clear, :3]).size:
        return None
    is_copy = image and abs(np.asarray(image)[~is_clear] - np.int16(rest)).max() < 2 * FAINT
    is_paint = rest.max() >= FAINT and Image.fromarray(rest[None]).getcolors(MOST_CLASSES)
    # Paint may have the picture's own colours, but it leaves nearly all of a layer's border clear.
    most_clear = 0.75 if is_copy else 0 if is_paint else 0.5
    return (
        Image.fromarray(is_clear * np.uint8(TEXT)) if border_share(is_clear) < most_clear else None
    )


def decode_chances(file: Image.Image, peak: float) -> Image.Image:
    """As a mask of white text; but a map of chances is cut at a half, however faint this one is.

    `peak` is the highest of the `chances` of the masks that were made with it.
    """
    values = chances(file)
    if file.mode == "F":
        # Logits have no bounds.
        half = 0 if values.min() < -0.5 else next((x for x in (1, 255) if peak <= x), peak) / 2
    elif len(np.unique(values)) <= 2:
        return decode_mask(file, LabelFormat())
    else:
        half = max(peak, values.max()) / 2
    return Image.fromarray((values > half) * np.uint8(TEXT))


def chances(file: Image.Image) -> Real[np.ndarray, "h w"]:
    """On whatever scale the file has them."""
    is_deep = file.mode == "F" or file.mode.startswith("I")
    return np.atleast_3d(np.asarray(file if is_deep else as_picture(file))).max(axis=-1)


def looks_inverted(text: Bool[np.ndarray, "h w"]) -> bool:
    """A bold letter can fill most of a close-up, but not most of its border as well."""
    return bool(text.mean() > 0.5 and (border_share(text) > 0.5 or text.mean() > 0.75))


def border_share(area: Bool[np.ndarray, "h w"]) -> float:
    return float(np.concatenate([area[0], area[-1], area[:, 0], area[:, -1]]).mean())


def _among(values: Int[np.ndarray, "h w"], levels: range) -> Bool[np.ndarray, "h w"]:
    return (values >= levels[0]) & (values <= levels[-1])


def stored_values(file: Image.Image) -> Int[np.ndarray, "h w"]:
    """The numbers that a labelling tool wrote: palette indices, or else grey levels."""
    if file.mode == "P" or file.mode.startswith("I"):
        return np.asarray(file)
    return np.asarray(as_picture(file).convert("L"))


def as_picture(file: Image.Image) -> Image.Image:
    """The mask as an "L" or "RGB" image."""
    if file.mode == "F" or file.mode.startswith("I"):
        values = np.asarray(file, np.float32)
        peak = float(values.max())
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
            has_few = Image.fromarray(drawn[None]).getcolors(MOST_CLASSES)
            if not has_few or np.ptp(drawn, axis=0).max() < FAINT:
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
    is_blank = lightest - darkest < FAINT
    return 127.5 if is_blank or (lightest > 191 and darkest < 64) else (darkest + lightest) / 2
