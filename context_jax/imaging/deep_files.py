"""Reads and writes the files of which Pillow would lose bits, a sign or a channel.

Their codecs are imported on first use, so that other files do not wait for them.
"""

import contextlib
import dataclasses
import io
import os
import struct
from collections.abc import Iterator
from typing import Any, BinaryIO

import cv2
import numpy as np
from jaxtyping import Integer
from PIL import Image

from context_jax.imaging import images, wide
from context_jax.imaging.containers import CODESTREAM
from context_jax.imaging.samples import WORD, Range, Samples, Stored

_TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
# By a TIFF's PhotometricInterpretation.
_WHITE_IS_ZERO, _PALETTE = 0, 3
_TIFF_MODES = {_WHITE_IS_ZERO: "L", 1: "L", 2: "RGB", _PALETTE: "RGB", 5: "CMYK"}
_UNSPECIFIED, _PREMULTIPLIED, _ALPHA = 0, 1, 2  # Kinds of ExtraSamples.
_LOSSLESS = ("NONE", "PACKBITS", "LZW", "ADOBE_DEFLATE", "DEFLATE", "LZMA", "ZSTD", "WEBP")
_NEWER_CODECS = ("WEBP", "JPEGXL", "JPEG2000", "LERC", "PNG")
_MOST_CHANNELS = 32
QUALITY = 95  # For lossy formats that do not record how they were compressed.


def tiff_page(file: BinaryIO) -> Any:
    """The first page of a TIFF as tifffile sees it, or None."""
    start = file.read(4)
    file.seek(0)
    if start not in _TIFF_STARTS:
        return None
    import tifffile

    try:
        # As plain pages: tifffile would otherwise go through all of some microscopes' files.
        return tifffile.TiffFile(file, is_lsm=False, is_ndpi=False, is_scanimage=False).pages.first
    except tifffile.TiffFileError, IndexError:  # Pillow reads it, or says what is wrong.
        return None
    finally:
        file.seek(0)


def tiff_pages(first: Any) -> Iterator[Any]:
    """All but the previews."""
    tiff = first.parent
    if (tiff.imagej_metadata or {}).get("images", 1) > 1 and len(tiff.pages) == 1:
        raise ValueError("it is a stack under one header. Save it with a page for each picture")
    yield from (page for page in tiff.pages if not page.is_reduced)
    tiff.filehandle.seek(tiff.pages.next_page_offset)
    if any(tiff.filehandle.read(tiff.tiff.offsetsize)):  # tifffile only logs a broken link.
        raise ValueError("it is truncated or damaged, and lacks some of its pages")


def tiff_files(content: bytes) -> Iterator[BinaryIO]:
    """For each page in turn, a file that starts with it."""
    first, file = tiff_page(io.BytesIO(content)), io.BytesIO(content)
    layout = first.parent.tiff
    for page in tiff_pages(first):
        file.seek(layout.offsetsize)
        file.write(struct.pack(layout.offsetformat, page.offset))
        file.seek(0)
        yield file


def is_beyond_pillow(page: Any) -> bool:
    if page.photometric not in _TIFF_MODES or page.dtype is None or page.imagedepth > 1:
        return False
    if page.dtype.kind not in "iuf" or page.samplesperpixel > _MOST_CHANNELS:
        return False
    extras = _extras(page)
    is_deep = page.dtype != np.uint8 and page.photometric != _PALETTE
    holds_alpha = _TIFF_MODES[page.photometric] != "CMYK"  # In Pillow.
    has_extras = _UNSPECIFIED in extras or len(extras) > holds_alpha
    return is_deep or has_extras or _compression(page).startswith(_NEWER_CODECS)


def read_tiff(page: Any, file: BinaryIO) -> Stored:
    values = np.moveaxis(page.asarray(squeeze=False)[:, 0], 0, -1)  # Planes become channels.
    values = values.reshape(page.imagelength, page.imagewidth, -1)
    mode, limits = _TIFF_MODES[page.photometric], _limits(page.bitspersample, values)
    compression = _compression(page) if _compression(page) in _LOSSLESS else "LZW"
    order = page.parent.byteorder
    info = {
        "icc_profile": page.iccprofile,
        "tiff": {"compression": compression, "byteorder": order},
    }
    if wide.is_wide(values.dtype):
        info["wide"], values, limits = values, wide.narrowed(values, len(mode)), WORD
    if page.photometric == _PALETTE:
        colors = page.colormap.T[values[..., 0]] >> (16 - 8 * values.itemsize)
        values = np.dstack([colors.astype(values.dtype), values[..., 1:]])
    colors = values[..., : len(mode)]
    kinds = dict(enumerate(_extras(page), len(mode)))
    alpha = next((index for index, kind in kinds.items() if kind != _UNSPECIFIED), None)
    if "wide" in info:  # Its numbers go back as they came, and so must mean what they did.
        info["tiff"] |= {"photometric": page.photometric, "extrasamples": list(kinds.values())}
    else:
        if page.photometric == _WHITE_IS_ZERO:
            colors[:] = sum(limits) - colors
        if alpha and kinds[alpha] == _PREMULTIPLIED:
            gain = np.float32(limits[1]) / values[..., [alpha]].clip(1)
            colors[:] = (colors * gain).round().clip(*limits)
    samples = Samples.measure(values, mode, alpha, limits)

    image = samples.stored("TIFF", info).image
    exif = image.getexif()
    exif.bigtiff, exif.endian = page.parent.is_bigtiff, page.parent.byteorder
    exif.load_from_fp(file, page.offset)
    return Stored(image, samples)


def read(stored: Image.Image, content: bytes) -> Samples | None:
    """For the other formats, whose headers Pillow has read. None if it has lost nothing."""
    values, limits = None, WORD
    if stored.format == "PNG" and content[24] == 16:  # The depth in IHDR.
        import imagecodecs

        values = imagecodecs.png_decode(content)
    elif stored.format == "PPM" and (limits := (0, ppm_maximum(content)))[1] > 255:
        values = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_UNCHANGED)
        values = values if values is None else np.atleast_3d(values)[..., ::-1]
    elif stored.format == "JPEG2000" and (depth := jpeg2000_depth(content)) > 8:
        import imagecodecs

        with contextlib.suppress(NotImplementedError):  # Subsampled colour.
            values = imagecodecs.jpeg2k_decode(content, planar=False)
            limits = _limits(depth % 128, values)
    elif stored.format == "AVIF" and (depth := avif_depth(content)) > 8:
        import imagecodecs

        values, limits = imagecodecs.avif_decode(content), (0, 2**depth - 1)
    if values is None or values.itemsize > 2:
        return None
    values = np.atleast_3d(values)
    mode = "CMYK" if stored.mode == "CMYK" else "RGB" if values.shape[2] > 2 else "L"
    return Samples.measure(values, mode, len(mode) if values.shape[2] > len(mode) else None, limits)


def write(samples: Samples, target: str, source: bytes, profile: bytes | None) -> bytes:
    """`source` is the file that they came from. Only a PNG may be of another format than it."""
    values, (black, white) = np.ascontiguousarray(samples.values), samples.limits
    bits = (white - black).bit_length()
    if target == "PPM":
        header = f"P{5 if samples.mode == 'L' else 6}\n{values.shape[1]} {len(values)}\n{white}\n"
        return header.encode() + values.astype(">u2").tobytes()
    import imagecodecs

    if target == "PNG":
        return bytes(imagecodecs.png_encode(samples.displayed(np.uint16 if bits > 8 else np.uint8)))
    if target == "AVIF":
        options: dict[str, Any] = {"iccprofile": profile, "numthreads": os.process_cpu_count()}
        return bytes(imagecodecs.avif_encode(values, QUALITY, bitspersample=bits, **options))
    options = {
        "codecformat": "j2k" if source.startswith(CODESTREAM) else "jp2",
        "colorspace": imagecodecs.JPEG2K.CLRSPC[
            {"L": "GRAY", "RGB": "SRGB", "CMYK": "CMYK"}[samples.mode]
        ],
    }
    return bytes(imagecodecs.jpeg2k_encode(values, 0, bitspersample=bits, planar=False, **options))


def ppm_maximum(content: bytes) -> int:
    tile = Image.open(io.BytesIO(content)).tile[0]
    if isinstance(tile.args, tuple):
        return tile.args[-1]
    return 65535 if tile.args == "I;16B" else 255


def jpeg2000_depth(content: bytes) -> int:
    """The first component's bits, from the SIZ segment; 128 more if it is signed."""
    return content[content.index(CODESTREAM) + 42] + 1


def avif_depth(content: bytes) -> int:
    flags = content[content.index(b"av1C") + 6]  # In the AV1 configuration box.
    return 12 if flags & 0x20 else 10 if flags & 0x40 else 8


def write_tiff(samples: Samples, stored: Image.Image, byteorder: str | None = None) -> bytes:
    """`samples` are upright, and `stored` is what `read_tiff` gave."""
    import tifffile

    values, buffer = samples.values, io.BytesIO()
    bits = (samples.limits[1] - samples.limits[0]).bit_length()
    if "wide" in stored.info:
        original = dataclasses.replace(samples, values=stored.info["wide"])
        turned = original.upright(images.orientation(stored)).values
        values = wide.widened(values, turned, len(samples.mode))
    extras = range(len(samples.mode), values.shape[2])
    options = {
        "photometric": {"L": "minisblack", "RGB": "rgb", "CMYK": "separated"}[samples.mode],
        "extrasamples": [_ALPHA if index == samples.alpha else _UNSPECIFIED for index in extras],
    } | stored.info["tiff"]
    if bits % 8:  # tifffile does not compress packed bits.
        del options["compression"]
    elif options["compression"] == "WEBP":
        options["compressionargs"] = {"lossless": True}
    tifffile.imwrite(
        buffer,
        values if values.shape[2] > 1 else values[..., 0],
        planarconfig="contig" if values.shape[2] > 1 else None,
        bitspersample=bits if bits % 8 else None,
        iccprofile=stored.info.get("icc_profile"),
        metadata=None,
        software=False,
        **options | {"byteorder": byteorder or options["byteorder"]},
    )
    return buffer.getvalue()


def _compression(page: Any) -> str:
    return getattr(page.compression, "name", "")  # One that tifffile does not know is a number.


def _extras(page: Any) -> list[int]:
    """The kind of each channel past the colours. Readers take an undeclared fourth for alpha."""
    colors = 1 if page.photometric == _PALETTE else len(_TIFF_MODES[page.photometric])
    count = page.samplesperpixel - colors
    declared = list(page.extrasamples) or [_ALPHA] * (colors == 3 and count == 1)
    return (declared + [_UNSPECIFIED] * count)[:count]


def _limits(bits: int, values: Integer[np.ndarray, "..."]) -> Range:
    black = -(2 ** (bits - 1)) if values.dtype.kind == "i" else 0
    return black, black + 2**bits - 1
