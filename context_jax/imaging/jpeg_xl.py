"""JPEG XL files that hold one picture."""

import os

import numpy as np
from PIL import Image
from PIL.ExifTags import Base

from context_jax.imaging import containers, deep_files, wide
from context_jax.imaging.metadata import Metadata
from context_jax.imaging.samples import WORD, Samples, Stored, values_of

_CONTAINER = b"\0\0\0\x0cJXL \r\n\x87\n"
_COLOR_LABELS = ("primaries", "transfer", "whitepoint", "gamma")


def holds(start: bytes) -> bool:
    return start.startswith((b"\xff\x0a", _CONTAINER))


def size(content: bytes) -> tuple[int, int]:
    import imagecodecs

    facts = imagecodecs.jpegxl_info(content)
    if facts["frames"] > 1:
        raise ValueError("it is an animated JPEG XL. Save it as an animated PNG or WebP")
    if imagecodecs.JPEGXL.CHANNEL.BLACK in facts["extrachannels"]:
        raise ValueError("it is a JPEG XL in CMYK. Save it as a TIFF")
    return facts["shape"][1::-1]


def read(content: bytes) -> Stored:
    """Upright: the codestream's orientation is applied, and that in EXIF does not count."""
    import imagecodecs

    facts, boxes = imagecodecs.jpegxl_info(content), _boxes(content)
    values, extras = np.atleast_3d(imagecodecs.jpegxl_decode(content)), facts["extrachannels"]
    mode = "RGB" if values.shape[2] - len(extras) > 1 else "L"
    alpha = len(mode) if extras[:1] == (imagecodecs.JPEGXL.CHANNEL.ALPHA,) else None
    exif = boxes.get(b"Exif", b"")
    info = {
        "icc_profile": facts["iccprofile"],
        "exif": exif[4 + int.from_bytes(exif[:4]) :],
        "xmp": boxes.get(b"xml "),
        # A JPEG that was repacked has lost its detail already.
        "is_lossy": facts["xyb"] or b"jbrd" in boxes,
        "labels": {key: facts[key] for key in _COLOR_LABELS if facts["transfer"] is not None},
    }
    limits = 0, 2 ** facts["bitspersample"] - 1
    if wide.is_wide(values.dtype):
        info["wide"], values, limits = values, wide.narrowed(values, len(mode)), WORD
    stored = Samples.measure(values, mode, alpha, limits).stored("JPEGXL", info)
    stored.image.getexif().pop(Base.Orientation, None)
    return stored


def write(erased: Image.Image, stored: Image.Image, kept: Metadata) -> bytes:
    import imagecodecs

    samples, info = Samples.of(erased), stored.info
    values, colors, bits = values_of(erased), len(samples.mode), samples.limits[1].bit_length()
    if "wide" in info:
        values = wide.widened(values, info["wide"], colors)
    content = imagecodecs.jpegxl_encode(
        values,
        deep_files.QUALITY if info.get("is_lossy") else None,
        photometric="rgb" if colors > 1 else "gray",
        hasalpha=erased.has_transparency_data,
        bitspersample=None if "wide" in info else bits,
        planar=False,
        frames=False,
        usecontainer=True,
        numthreads=os.process_cpu_count(),
        **info.get("labels") or {"iccprofile": info["icc_profile"]},
    )
    added = [(b"Exif", bytes(4) + kept.exif_bytes)] * bool(kept.exif)
    added += [(b"xml ", kept.xmp)] * bool(kept.xmp)
    return containers.joined([*containers.boxes(bytes(content)), *added])


def _boxes(content: bytes) -> dict[bytes, bytes]:
    import imagecodecs

    found = {}
    for name, data in containers.boxes(content) if content.startswith(_CONTAINER) else ():
        if name == b"brob" and data[:4] in (b"Exif", b"xml "):
            name, data = data[:4], bytes(imagecodecs.brotli_decode(data[4:]))
        found[name] = data
    return found
