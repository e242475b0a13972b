"""Between an image's own pixel mode and the 8-bit RGB that the model sees."""

import io
from typing import Any

import numpy as np
from PIL import Image, ImageChops, ImageCms
from scipy import spatial

from context_jax.errors import InputError

# What an image needs, beyond its pixels, to display as it should.
_DISPLAY_INFO = ("icc_profile", "transparency", "dpi")


def check_mode(image: Image.Image, name: object) -> None:
    """Refuses the pixel types that have no agreed black and white."""
    is_wide = image.mode == "I" and (np.asarray(image) >> 16).any()
    if is_wide or image.mode == "F":
        raise InputError(f"{name} has 32-bit or signed pixels. Save it with 8 or 16 bits.")


def to_rgb(image: Image.Image) -> Image.Image:
    """Wholly transparent pixels become white, as what they store is often arbitrary."""
    if image.mode.startswith("I"):  # Pillow's own conversion would clip 16 bits at 255.
        rgb = Image.fromarray((np.asarray(image) / 257).round().astype(np.uint8)).convert("RGB")
    elif image.has_transparency_data:
        rgba = image.convert("RGBA")
        rgb = rgba.convert("RGB")
        rgb.paste("white", mask=rgba.getchannel("A").point(lambda alpha: 255 * (alpha == 0)))
    elif profile := _cmyk_profile(image):
        rgb = _transform(image, profile, ImageCms.createProfile("sRGB"), "RGB")
    elif image.mode == "RGB":
        return image
    else:
        rgb = image.convert("RGB")
    rgb.info = {}  # A profile of the old mode does not describe the new one.
    return rgb


def paste_rgb(image: Image.Image, fill: Image.Image, area: Image.Image) -> Image.Image:
    """A copy of `image` with `fill` inside the 1-bit `area`. Its mode and alpha are unchanged."""
    if image.has_transparency_data and "A" not in image.getbands():
        # Transparency is a matter of colour here, so a new colour would lose it.
        is_opaque = image.convert("RGBA").getchannel("A").point(lambda a: 255 * (a == 255), "1")
        area = ImageChops.logical_and(area, is_opaque)
    result = image.copy()
    result.info = {key: image.info[key] for key in _DISPLAY_INFO if key in image.info}
    if box := area.getbbox():
        result.paste(_from_rgb(fill.crop(box), image.crop(box)), box, area.crop(box))
    return result


def _from_rgb(rgb: Image.Image, like: Image.Image) -> Image.Image:
    if like.mode.startswith("I"):
        levels = np.asarray(rgb.convert("L")).astype(np.uint16) * 257
        return Image.frombytes(like.mode, rgb.size, levels.astype(np.asarray(like).dtype).tobytes())
    if like.mode == "P":
        return _to_palette(rgb, like)
    if profile := _cmyk_profile(like):
        return _transform(rgb, ImageCms.createProfile("sRGB"), profile, "CMYK")
    converted = rgb.convert(like.mode, dither=Image.Dither.NONE)
    if like.mode in ("RGBA", "LA"):
        converted.putalpha(like.getchannel("A"))
    return converted


def _to_palette(rgb: Image.Image, like: Image.Image) -> Image.Image:
    """The nearest opaque colours of `like`'s palette."""
    entries = like.crop((0, 0, len(like.getpalette() or ()) // 3, 1))
    entries.putdata(range(entries.width))
    colors = np.asarray(entries.convert("RGBA"))[0]
    opaque = np.flatnonzero(colors[:, 3] == 255)
    _, nearest = spatial.KDTree(colors[opaque, :3]).query(np.asarray(rgb))
    return Image.frombytes("P", rgb.size, opaque[nearest].astype(np.uint8).tobytes())


def _cmyk_profile(image: Image.Image) -> ImageCms.ImageCmsProfile | None:
    """Inks mean little without their profile, where RGB means much the same with any."""
    content = image.info.get("icc_profile") or b""
    is_cmyk = image.mode == "CMYK" and content[16:20] == b"CMYK"  # The header's colour space.
    return ImageCms.ImageCmsProfile(io.BytesIO(content)) if is_cmyk else None


def _transform(image: Image.Image, source: Any, target: Any, mode: str) -> Image.Image:
    intent = ImageCms.Intent.RELATIVE_COLORIMETRIC  # The one that round-trips.
    return ImageCms.buildTransform(source, target, image.mode, mode, intent).apply(image)
