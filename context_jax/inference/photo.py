"""A user's image file, and how its erased version is written to be the same kind of file."""

import io
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple, Self

from PIL import ExifTags, Image, JpegImagePlugin, PngImagePlugin

from context_jax import images, modes
from context_jax.config import Label
from context_jax.errors import InputError
from context_jax.files import read_bytes

_PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA", "I;16", "I;16B")
_LOSSLESS_TIFF = ("raw", "packbits", "tiff_lzw", "tiff_adobe_deflate", "group3", "group4")
_CODESTREAM = b"\xff\x4f\xff\x51"  # Where the pixels of a JPEG 2000 file start.
_GEOTIFF_KEYS = 34735
_QUALITY = 95  # For lossy formats that do not record how they were compressed.
_LONGEST_TAG = 1024  # In bytes. A longer binary EXIF value may be a preview.


class Photo(NamedTuple):
    content: bytes
    stored: Image.Image  # As the file holds it, with all its metadata.
    upright: Image.Image

    @classmethod
    def read(cls, path: Path) -> Self:
        check_header(path)
        content = read_bytes(path)
        stored = images.open_image(content, path)
        modes.check_mode(stored, path)
        return cls(content, stored, images.turn_upright(stored, images.orientation(stored)))

    def encode(
        self, erased: Image.Image | None, mask: Image.Image | None, as_png: bool = False
    ) -> tuple[dict[Label, bytes], list[str]]:
        """The file for each upright result, and what of the original they could not keep."""
        files: dict[Label, bytes] = {}
        losses: list[str] = []
        if erased:
            files["erased"], losses = self._encode_erased(erased, as_png)
        if mask:
            files["mask"] = images.encode(mask, "PNG")
        return files, losses

    def _encode_erased(self, erased: Image.Image, as_png: bool) -> tuple[bytes, list[str]]:
        """Metadata is copied by name, so that no thumbnail or preview of the text comes along."""
        source = "JPEG" if self.stored.format == "MPO" else self.stored.format or ""
        target = "PNG" if as_png else source
        if target == source and erased.tobytes() == self.upright.tobytes():
            return self.content, []
        losses = list(self._losses(target))
        if target == "PNG" and erased.mode not in _PNG_MODES:
            if erased.mode != "I":
                losses.append(f"written as RGB, since PNG cannot hold {erased.mode}")
            erased = erased.convert("I;16") if erased.mode == "I" else modes.to_rgb(erased)

        options = {str(key): value for key, value in erased.info.items()}
        options |= self._format_options(target)
        # A TIFF's tags describe its pixel data, and Pillow has already turned those upright.
        if source != "TIFF" and (exif := _without_previews(self.stored)):
            if as_png:
                exif.pop(ExifTags.Base.Orientation, None)
            else:  # Turned back, so that a JPEG's blocks fall where they were.
                erased = images.turn_back(erased, images.orientation(self.stored))
            options["exif"] = exif.tobytes()
        return images.encode(erased, target, **options), losses

    def _format_options(self, target: str) -> dict[str, Any]:
        stored = self.stored
        if isinstance(stored, JpegImagePlugin.JpegImageFile) and target == "JPEG":
            return {
                "qtables": stored.quantization,
                "subsampling": JpegImagePlugin.get_sampling(stored),
                "progressive": "progressive" in stored.info,
            }
        if target == "PNG":
            return {"pnginfo": _color_chunks(stored.info)}
        if target == "TIFF":
            compression = stored.info.get("compression")
            return {"compression": compression if compression in _LOSSLESS_TIFF else "tiff_lzw"}
        if target == "WEBP":
            return {"lossless": _is_lossless_webp(self.content), "exact": True, "quality": _QUALITY}
        if target == "JPEG2000":
            return {"no_jp2": self.content.startswith(_CODESTREAM)}
        if target == "GIF":
            return {"optimize": False}  # Which would renumber the palette.
        return {"quality": _QUALITY} if target == "AVIF" else {}

    def _losses(self, target: str) -> Iterator[str]:
        if self._has_deep_color():
            yield "written with 8 bits a channel"
        elif self.stored.format == "PPM" and self._ppm_maximum() not in (255, 65535):
            yield f"written with its levels stretched from a maximum of {self._ppm_maximum()}"
        if target == "BMP" and self.stored.mode == "RGBA":
            yield "written without its alpha, which --format=png would keep"
        if self.stored.format == "TIFF" and _GEOTIFF_KEYS in self.stored.getexif():
            yield "written without its GeoTIFF tags"

    def _ppm_maximum(self) -> int:
        args = Image.open(io.BytesIO(self.content)).tile[0].args
        return args[-1] if isinstance(args, tuple) else 255

    def _has_deep_color(self) -> bool:
        """Pillow keeps more than 8 bits only in grey, and only an unread file still tells."""
        if self.stored.mode.startswith("I"):
            return False
        if self.stored.format == "AVIF":  # The high_bitdepth flag of the AV1 configuration box.
            return bool(self.content[self.content.index(b"av1C") + 6] & 0x40)
        if self.stored.format == "JPEG2000":  # The first component's depth in the SIZ segment.
            return self.content[self.content.index(_CODESTREAM) + 42] & 0x7F >= 8
        if self.stored.format == "PPM":
            return self._ppm_maximum() > 255
        tiles = Image.open(io.BytesIO(self.content)).tile
        return self.stored.format != "BMP" and any(";16" in str(tile.args) for tile in tiles)


def check_header(path: Path) -> int:
    """The number of pixels. Refuses a file that is no image, is too large or has several pages."""
    with images.reading(path), path.open("rb") as file:
        image = images.open_header(file, path)
        pixels = image.width * image.height
        _check_single_page(image, path)
    return pixels


def _check_single_page(image: Image.Image, name: Path) -> None:
    frames = getattr(image, "n_frames", 1)
    if image.format == "MPO":  # Cameras add previews and gain maps to a JPEG in this way.
        entries = image.mpinfo[0xB002]  # type: ignore[attr-defined]
        frames = sum(entry["Attribute"]["MPType"].startswith("Multi-Frame") for entry in entries)
    elif image.format == "TIFF":
        directories, frames = frames, 0
        for index in range(directories):
            image.seek(index)
            frames += not images.is_tiff_preview(image)
    if frames > 1:
        raise InputError(f"{name} has {frames} pages or frames. Save each as a file of its own.")


def _without_previews(image: Image.Image) -> Image.Exif:
    """Pillow leaves out the thumbnail's own directory; makers hide others in their notes."""
    original, exif = image.getexif(), Image.Exif()
    directories = ExifTags.IFD.Exif, ExifTags.IFD.GPSInfo

    def kept(tags: dict[int, Any]) -> dict[int, Any]:
        return {
            tag: value
            for tag, value in tags.items()
            if tag not in list(ExifTags.IFD)
            and not (isinstance(value, bytes | tuple) and len(value) > _LONGEST_TAG)
        }

    exif.update(kept(dict(original)))
    exif.update({tag: kept(original.get_ifd(tag)) for tag in directories if tag in original})
    try:
        exif.tobytes()
    except (TypeError, ValueError, AttributeError, struct.error):  # A tag of the wrong type.
        exif.clear()
        exif[ExifTags.Base.Orientation] = images.orientation(image)
    return exif


def _color_chunks(info: dict[Any, Any]) -> PngImagePlugin.PngInfo:
    """The chunks that, short of an ICC profile, say how a PNG's colours are displayed."""
    chunks = PngImagePlugin.PngInfo()
    if "srgb" in info:
        chunks.add(b"sRGB", bytes([info["srgb"]]))
    if "gamma" in info:
        chunks.add(b"gAMA", struct.pack(">I", round(info["gamma"] * 1e5)))
    if len(points := info.get("chromaticity", ())) == 8:
        chunks.add(b"cHRM", struct.pack(">8I", *(round(value * 1e5) for value in points)))
    return chunks


def _is_lossless_webp(content: bytes) -> bool:
    """Pillow does not say, but the name of the chunk that holds the pixels does."""
    offset = 12
    while (name := content[offset : offset + 4]) not in (b"VP8 ", b"VP8L", b""):
        size = int.from_bytes(content[offset + 4 : offset + 8], "little")
        offset += 8 + size + size % 2
    return name != b"VP8 "
