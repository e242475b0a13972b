"""Between an image's own pixel mode and the 8-bit RGB that the model sees."""

import functools
import io
from typing import Any, NamedTuple

import numpy as np
import scipy  # Its parts load on first use, which spares `predict` a third of a second.
from jaxtyping import Bool, Float, Integer
from PIL import Image, ImageCms

from context_jax.utils.errors import InputError

BACKDROP = (128, 128, 128)  # Behind what is wholly transparent: both black and white show on it.


def check_mode(image: Image.Image, name: object, signed: bool = False) -> None:
    """Refuses the pixel types that have no agreed black and white, or all but `signed` 16 bits."""
    low, high = image.getextrema() if image.mode == "I" else (0, 0)
    if image.mode == "F" or not -32768 * signed <= low <= high <= 65535:  # type: ignore[operator]
        kinds = "32-bit" if signed else "32-bit or signed"
        raise InputError(f"{name} has {kinds} pixels. Save it with 8 or 16 bits.")


def display_info(image: Image.Image) -> dict[Any, Any]:
    """What an image needs, beyond its pixels, to display as it should."""
    keys = "icc_profile", "transparency", "dpi"
    return {key: image.info[key] for key in keys if key in image.info}


def to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I"):  # Pillow's own conversion would clip 16 bits at 255.
        grey = (np.asarray(image) / 257).round().clip(0)
        rgb = Image.fromarray(grey.astype(np.uint8)).convert("RGB")
    elif image.has_transparency_data:
        rgba = with_alpha(image)
        rgb = rgba.convert("RGB")
        rgb.paste(BACKDROP, mask=rgba.getchannel("A").point(lambda alpha: 255 * (alpha == 0)))
    elif image.mode == "CMYK" and (inks := _ink_transforms(image.info.get("icc_profile"))):
        rgb = inks.to_rgb.apply(image)
    elif image.mode == "RGB":
        return image
    else:
        rgb = image.convert("RGB")
    rgb.info = {}  # A profile of the old mode does not describe the new one.
    return rgb


def with_alpha(image: Image.Image, mode: str = "RGB") -> Image.Image:
    # Converting a palette image writes its transparency into its own palette.
    return (image.copy() if image.mode == "P" else image).convert(f"{mode}A")


def paste_rgb(image: Image.Image, fill: Image.Image, area: Image.Image) -> Image.Image:
    """A copy of an opaque 8-bit `image`, in its own mode, with `fill` where `area` is white."""
    result = bare_copy(image)
    if box := area.getbbox():
        result.paste(from_rgb(fill.crop(box), image), box, area.crop(box))
    return result


def with_values(
    image: Image.Image,
    values: Integer[np.ndarray, "h w c"],
    changed: Bool[np.ndarray, "h w"],
    hidden: Bool[np.ndarray, "h w"],
) -> Image.Image:
    """A copy of `image` that is, where `changed`, as near to `values` as its mode allows.

    They are 16-bit grey or CMYK, or else what `with_alpha` gives. `hidden` is wholly transparent.
    """
    pixels, new = np.atleast_3d(np.array(image)), values[changed]
    if image.mode == "P":
        new = _nearest(new, image)[:, None]
    elif image.mode == "PA":
        new = np.stack([_nearest(new | np.uint8([0, 0, 0, 255]), image), new[:, 3]], axis=1)
    elif pixels.shape != values.shape:  # One colour stands for transparent.
        key, colors = np.asarray(image.info["transparency"], np.uint8), new[:, :-1]
        colors[(colors == key).all(axis=1), 0] ^= 1
        new = np.where(new[:, -1:] < 128, key, colors)
    pixels[changed] = new >= 128 if image.mode == "1" else new
    if hidden.any():  # A palette may have several transparent entries.
        pixels[hidden] = pixels[hidden][0]
    result = bare_copy(image)
    result.frombytes(pixels.tobytes(), "raw", "1;8" if image.mode == "1" else image.mode)
    return result


def bare_copy(image: Image.Image) -> Image.Image:
    """Without the metadata that does not affect how it is displayed."""
    result = image.copy()
    result.info = display_info(image)
    return result


def from_rgb(rgb: Image.Image, like: Image.Image) -> Image.Image:
    if like.mode == "P":
        indices = _nearest(np.asarray(rgb.convert("RGBA")), like)
        return Image.frombytes("P", rgb.size, indices.tobytes())
    if like.mode == "CMYK" and (inks := _ink_transforms(like.info.get("icc_profile"))):
        return inks.from_rgb.apply(rgb)
    return rgb.convert(like.mode, dither=Image.Dither.NONE)


def _nearest(rgba: Integer[np.ndarray, "*n 4"], like: Image.Image) -> Integer[np.ndarray, "*n"]:
    """The entries of `like`'s palette that look the most like these colours."""

    def looks(colors: Integer[np.ndarray, "*m 4"]) -> Float[np.ndarray, "*m 4"]:
        alpha = colors[..., 3:] / np.float32(255)
        # An error in alpha shows as a hole, so it outweighs any in colour.
        return np.concatenate([colors[..., :3] * alpha, 1024 * alpha], axis=-1)

    entries = like.crop((0, 0, len(like.getpalette() or ()) // 3, 1))
    indices = np.arange(entries.width, dtype=np.uint8)
    entries.frombytes(np.dstack([indices, indices | 255][: len(like.mode)]).tobytes())
    _, nearest = scipy.spatial.KDTree(looks(np.asarray(with_alpha(entries))[0])).query(looks(rgba))
    return nearest.astype(np.uint8)


class _Inks(NamedTuple):
    to_rgb: ImageCms.ImageCmsTransform
    from_rgb: ImageCms.ImageCmsTransform


@functools.lru_cache(maxsize=8)
def _ink_transforms(profile: bytes | None) -> _Inks | None:
    """CMYK means little without its profile. One that is damaged is ignored, as viewers do."""
    srgb, intent = ImageCms.createProfile("sRGB"), ImageCms.Intent.RELATIVE_COLORIMETRIC
    try:
        inks = ImageCms.getOpenProfile(io.BytesIO(profile or b""))
        return _Inks(
            ImageCms.buildTransform(inks, srgb, "CMYK", "RGB", intent),
            ImageCms.buildTransform(srgb, inks, "RGB", "CMYK", intent),
        )
    except ImageCms.PyCMSError:
        return None
