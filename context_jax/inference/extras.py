"""The files that `predict` writes on request, which are worked out from a picture's result."""

import json
from collections.abc import Iterator
from typing import Any

import cv2
import numpy as np
from jaxtyping import Float
from PIL import Image

from context_jax.imaging import images, modes
from context_jax.inference import channels
from context_jax.inference.query import Prediction
from context_jax.inference.small.planes import Plane, grown

_FAINTEST = 32  # Levels. Text that differs less than this from its ground covers it in part.
_EDGE = 3  # Pixels from a stroke's soft edge to its full colour.


def encode(kind: str, image: Image.Image, result: Prediction) -> bytes:
    assert result.erased and result.area
    if kind == "area":
        return images.encode(result.area, "PNG")
    if kind == "boxes":
        lines = (f"\n  {json.dumps(patch)}" for patch in _patches(np.asarray(result.area)))
        return f"[{','.join(lines)}\n]\n".encode()
    layer = _layer(image, result.erased, result.area)
    if kind == "text-layer":
        profile = image.info.get("icc_profile") if image.mode.startswith("RGB") else None
        return images.encode(layer, "PNG", icc_profile=profile)
    near = grown(np.asarray(result.mask or result.area), 1)
    return images.encode(Image.fromarray(np.asarray(layer.getchannel("A")) & near), "PNG")


def _patches(area: Plane) -> Iterator[dict[str, Any]]:
    """From top to bottom. A polygon runs through the patch's outermost pixels."""
    outlines, _ = cv2.findContours(area, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    for outline in reversed(outlines):
        x, y, width, height = cv2.boundingRect(outline)
        polygon = cv2.approxPolyDP(outline, 1, closed=True)[:, 0].tolist()
        yield {"box": [x, y, x + width, y + height], "polygon": polygon}


def _layer(image: Image.Image, erased: Image.Image, area: Image.Image) -> Image.Image:
    """What gives `image` when it is laid over `erased`."""
    layer = Image.new("RGBA", image.size)
    if not (box := area.getbbox()):
        return layer
    before, after = (_rgba(x, image).crop(box) for x in (image, erased))
    layer.paste(
        _lifted(np.asarray(before, np.float32), np.asarray(after, np.float32)), box, area.crop(box)
    )
    return layer


def _rgba(picture: Image.Image, like: Image.Image) -> Image.Image:
    """In 8 bits, on the scale on which the model saw `like`."""
    rgba = channels.shown(picture, like).convert("RGBA")
    if picture.has_transparency_data:
        rgba.putalpha(modes.with_alpha(picture).getchannel("A"))
    return rgba


def _lifted(before: Float[np.ndarray, "h w 4"], after: Float[np.ndarray, "h w 4"]) -> Image.Image:
    """A pixel's cover is how far it differs from its ground, as a share of the most nearby."""
    top, under = before[..., 3:] / 255, after[..., 3:] / 255
    color, ground = before[..., :3] * top, after[..., :3] * under
    change = np.abs(color - ground).max(axis=-1)
    full = cv2.dilate(change, np.ones((2 * _EDGE + 1,) * 2, np.uint8)).clip(_FAINTEST)
    # With less than this, the text would have to be whiter than white or blacker than black.
    room = np.where(color > ground, 255 - ground, ground).clip(1)
    least = (np.abs(color - ground) / room).max(axis=-1)
    alpha = np.maximum(change / full, least)[..., None]
    # Over a ground that is not opaque, the two alphas say it themselves.
    alpha = np.where(under < 0.5, ((top - under) / (1 - under).clip(0.5)).clip(0), alpha.clip(0, 1))
    alpha = np.ceil(255 * alpha) / 255
    ink = (color - ground * (1 - alpha)) / alpha.clip(1 / 255) * (alpha > 0)
    return Image.fromarray(np.dstack([ink, 255 * alpha]).round().clip(0, 255).astype(np.uint8))
