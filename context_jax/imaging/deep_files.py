"""Reads and writes the files of which Pillow would lose bits, a sign or a channel.

Their codecs are imported on first use, so that other files do not wait for them.
"""

import contextlib
import io
import os
from typing import Any, BinaryIO

import cv2
import numpy as np
from jaxtyping import Integer
from PIL import Image

from context_jax.imaging.containers import CODESTREAM
from context_jax.imaging.samples import WORD, Range, Samples

_TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
# By a TIFF's PhotometricInterpretation.
_WHITE_IS_ZERO, _PALETTE = 0, 3
_TIFF_MODES = {_WHITE_IS_ZERO: "L", 1: "L", 2: "RGB", _PALETTE: "RGB", 5: "CMYK"}
_UNSPECIFIED, _PREMULTIPLIED, _ALPHA = 0, 1, 2  # Kinds of ExtraSamples.
_LOSSLESS = ("NONE", "PACKBITS", "LZW", "ADOBE_DEFLATE", "DEFLATE", "LZMA", "ZSTD")
_MOST_CHANNELS = 32
QUALITY = 95  # For lossy formats that do not record how they were compressed.


def tiff_page(file: BinaryIO) -> Any:
    """The first page of a TIFF that is one of these files, as tifffile sees it; or None."""
    start = file.read(4)
    file.seek(0)
    if start not in _TIFF_STARTS:
        return None
    import tifffile

    try:
        page = tifffile.TiffFile(file).pages.first
    except tifffile.TiffFileError, IndexError:  # Pillow reads it, or says what is wrong.
        return None
    finally:
        file.seek(0)
    if page.photometric not in _TIFF_MODES or page.is_reduced or page.dtype is None:
        return None
    if page.dtype.kind not in "iu" or page.dtype.itemsize > 2 or page.imagedepth > 1:
        if page.samplesperpixel > 1 and page.dtype.itemsize > 1:  # Pillow would call it no TIFF.
            raise ValueError(f"it has {page.dtype.name} pixels. Save it with 8 or 16 bits")
        return None
    extras = _extras(page)
    is_deep = page.dtype != np.uint8 and page.photometric != _PALETTE
    holds_alpha = _TIFF_MODES[page.photometric] != "CMYK"  # In Pillow.
    has_extras = _UNSPECIFIED in extras or len(extras) > holds_alpha
    return page if (is_deep or has_extras) and page.samplesperpixel <= _MOST_CHANNELS else None


def read_tiff(page: Any, content: bytes) -> tuple[Image.Image, Samples]:
    """Also gives the picture with its format and tags, as Pillow would if it could."""
    values = np.moveaxis(page.asarray(squeeze=False)[:, 0], 0, -1)  # Planes become channels.
    values = values.reshape(page.imagelength, page.imagewidth, -1)
    mode, limits = _TIFF_MODES[page.photometric], _limits(page.bitspersample, values)
    if page.photometric == _PALETTE:
        colors = page.colormap.T[values[..., 0]] >> (16 - 8 * values.itemsize)
        values = np.dstack([colors.astype(values.dtype), values[..., 1:]])
    colors = values[..., : len(mode)]
    if page.photometric == _WHITE_IS_ZERO:
        colors[:] = sum(limits) - colors
    kinds = dict(enumerate(_extras(page), len(mode)))
    alpha = next((index for index, kind in kinds.items() if kind != _UNSPECIFIED), None)
    if alpha and kinds[alpha] == _PREMULTIPLIED:
        gain = np.float32(limits[1]) / values[..., [alpha]].clip(1)
        colors[:] = (colors * gain).round().clip(*limits)
    samples = Samples.measure(values, mode, alpha, limits)

    stored = samples.picture({"icc_profile": page.iccprofile})
    stored.format, exif = "TIFF", stored.getexif()
    exif.bigtiff, exif.endian = page.parent.is_bigtiff, page.parent.byteorder
    exif.load_from_fp(io.BytesIO(content), page.offset)
    return stored, samples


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
    elif stored.format == "AVIF" and (depth := _avif_depth(content)) > 8:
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
    if target == "TIFF":
        return _write_tiff(samples, bits, tiff_page(io.BytesIO(source)), profile)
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


def _avif_depth(content: bytes) -> int:
    flags = content[content.index(b"av1C") + 6]  # In the AV1 configuration box.
    return 12 if flags & 0x20 else 10 if flags & 0x40 else 8


def _write_tiff(samples: Samples, bits: int, like: Any, profile: bytes | None) -> bytes:
    import tifffile

    values, buffer = samples.values, io.BytesIO()
    compression = like.compression if like.compression.name in _LOSSLESS else "lzw"
    extras = range(len(samples.mode), values.shape[2])
    tifffile.imwrite(
        buffer,
        values if values.shape[2] > 1 else values[..., 0],
        byteorder=like.parent.byteorder,
        photometric={"L": "minisblack", "RGB": "rgb", "CMYK": "separated"}[samples.mode],
        planarconfig="contig" if values.shape[2] > 1 else None,
        extrasamples=[_ALPHA if index == samples.alpha else _UNSPECIFIED for index in extras],
        bitspersample=bits,
        compression=None if bits % 8 else compression,  # tifffile does not compress packed bits.
        iccprofile=profile,
        metadata=None,
        software=False,
    )
    return buffer.getvalue()


def _extras(page: Any) -> list[int]:
    """The kind of each channel past the colours. Readers take an undeclared fourth for alpha."""
    colors = 1 if page.photometric == _PALETTE else len(_TIFF_MODES[page.photometric])
    count = page.samplesperpixel - colors
    declared = list(page.extrasamples) or [_ALPHA] * (colors == 3 and count == 1)
    return (declared + [_UNSPECIFIED] * count)[:count]


def _limits(bits: int, values: Integer[np.ndarray, "..."]) -> Range:
    black = -(2 ** (bits - 1)) if values.dtype.kind == "i" else 0
    return black, black + 2**bits - 1
