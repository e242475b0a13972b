"""HEIF files, such as a phone's HEIC. Their thumbnails, depth maps and gain maps are not read."""

import io
from collections.abc import Iterator, Sequence
from typing import Any, BinaryIO

import numpy as np
from PIL import Image

from context_jax.imaging.metadata import Metadata
from context_jax.imaging.samples import Samples, Stored, values_of

_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
_DISPLAY = (
    *("primary", "bit_depth", "icc_profile", "icc_profile_type", "nclx_profile", "tiling"),
    *("pixel_aspect_ratio", "content_light_level", "mastering_display_colour_volume"),
    *("ambient_viewing_environment", "nominal_diffuse_white_luminance"),
)
_QUALITY = 80  # On x265's scale. Above it, a photograph grows by half for one more decibel.


def holds(start: bytes) -> bool:
    """An AVIF may have one of the general brands too."""
    brands = start[4 : int.from_bytes(start[:4])]
    return brands[:4] == b"ftyp" and brands[4:8] in _BRANDS and b"avi" not in brands


def sizes(file: BinaryIO) -> list[tuple[int, int]]:
    return [image.size for image in _open(file)]


def read(content: bytes) -> Iterator[Stored]:
    """Upright, since libheif turns them."""
    import pillow_heif

    for image in _open(io.BytesIO(content)):
        values, info = np.atleast_3d(image), dict(image.info)
        pillow_heif.set_orientation(info)
        mode, limits = "RGB" if values.shape[2] > 2 else "L", (0, 2 ** info["bit_depth"] - 1)
        samples = Samples.measure(values, mode, len(mode) if image.has_alpha else None, limits)
        yield samples.stored("HEIF", info | {"heif_mode": image.mode})


def write(pages: Sequence[tuple[Image.Image, Image.Image, Metadata]]) -> bytes:
    """Each page is an erased picture, the one that was read, and the metadata to keep."""
    import pillow_heif

    file, buffer = pillow_heif.HeifFile(), io.BytesIO()
    for erased, stored, kept in pages:
        image = file.add_frombytes(
            stored.info["heif_mode"], erased.size, values_of(erased).tobytes()
        )
        image.info |= {key: stored.info[key] for key in _DISPLAY if key in stored.info}
        image.info |= {"exif": kept.exif.tobytes() if kept.exif else None, "xmp": kept.xmp or None}
    chroma = pages[0][1].info.get("chroma")
    try:
        file.save(buffer, quality=_QUALITY, chroma=chroma, enc_params={"preset": "fast"})
    except RuntimeError as error:  # Such as a build without an encoder.
        raise ValueError(f"{error}. Try --format=png") from error
    return buffer.getvalue()


def _open(file: BinaryIO) -> Any:
    import pillow_heif

    return pillow_heif.open_heif(file, convert_hdr_to_8bit=False, hdr_to_16bit=False)
