"""A user's image file, and how its erased version is written to be the same kind of file."""

import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, Self

import numpy as np
from PIL import Image, JpegImagePlugin

from context_jax.config import Label
from context_jax.imaging import containers, deep_files, heif, images, jpeg_xl, metadata, modes
from context_jax.imaging.contents import Contents
from context_jax.imaging.metadata import Metadata
from context_jax.imaging.samples import KEY, Stored
from context_jax.utils.errors import InputError
from context_jax.utils.files import read_bytes

_PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA", "I;16", "I;16B")
_LOSSLESS_TIFF = ("raw", "packbits", "tiff_lzw", "tiff_adobe_deflate", "group3", "group4")
_UNSPECIFIED = 2  # As the code of an AVIF's primaries or transfer function.


class Photo(NamedTuple):
    content: bytes
    stored: Image.Image  # As the file holds it, with all its metadata.
    upright: Image.Image

    @classmethod
    def read(cls, path: Path) -> Self:
        format = _single(path).format
        content = read_bytes(path)
        with images.reading(path):
            return cls.of(content, decode(content, format, path))

    @classmethod
    def of(cls, content: bytes, page: Stored) -> Self:
        """`content` is empty for a page that is no file by itself."""
        stored, samples = page
        turn = images.orientation(stored)
        if samples:
            return cls(content, stored, samples.upright(turn).picture(stored.info))
        return cls(content, stored, images.turn_upright(stored, turn))

    def encode(
        self,
        erased: Image.Image | None,
        mask: Image.Image | None,
        as_png: bool = False,
        keep_metadata: bool = False,
    ) -> tuple[dict[Label, bytes], list[str]]:
        """The file for each upright result, and what of the original they could not keep.

        `keep_metadata` keeps captions, comments and other free text, which may repeat the words.
        """
        files: dict[Label, bytes] = {}
        losses: list[str] = []
        if erased:
            target, content = "PNG" if as_png else self._format, None
            if target == self._format and self._is_same(erased):
                content = self.content if keep_metadata else self._without_free_text()
            if content is None:
                content = self._written(erased, target, keep_metadata, as_png)
                losses = list(self._losses(erased, target))
            files["erased"] = content
        if mask:
            files["mask"] = images.encode(mask, "PNG")
        return files, losses

    def bare_tiff(self, erased: Image.Image, byteorder: str | None = None) -> bytes:
        """Without metadata. Pillow's are little-endian, whatever `byteorder` is."""
        if KEY in erased.info:
            return deep_files.write_tiff(erased.info[KEY], self.stored, byteorder)
        compression = self.stored.info.get("compression")
        compression = compression if compression in _LOSSLESS_TIFF else "tiff_lzw"
        return images.encode(erased, "TIFF", compression=compression, **modes.display_info(erased))

    @property
    def _format(self) -> str:
        return "JPEG" if self.stored.format == "MPO" else self.stored.format or ""

    def _is_same(self, erased: Image.Image) -> bool:
        if KEY in erased.info:
            return np.array_equal(erased.info[KEY].values, self.upright.info[KEY].values)
        return erased.tobytes() == self.upright.tobytes()

    def _without_free_text(self) -> bytes | None:
        """The file's own compressed pixels under other metadata, if its format allows that."""
        kept = metadata.kept(self.stored, free_text=False, is_upright=False)
        match self._format:
            case "JPEG":
                return containers.jpeg(self.content, kept)
            case "PNG":
                return containers.png(self.content, kept)
            case "WEBP":
                return containers.webp(self.content, kept)
            case "AVIF":
                return containers.avif(self.content, kept, self.stored)
            case "JPEG2000":
                return containers.jpeg2000(self.content, kept, self.content)
        return self.content if self._format == "BMP" else None  # Which has no place for words.

    def _written(self, erased: Image.Image, target: str, free_text: bool, as_png: bool) -> bytes:
        is_upright = as_png or target in ("TIFF", "HEIF", "JPEGXL") or KEY in erased.info
        kept = metadata.kept(self.stored, free_text, is_upright)
        match target:
            case "HEIF":
                return heif.write([(erased, self.stored, kept)])
            case "JPEGXL":
                return jpeg_xl.write(erased, self.stored, kept)
            case "TIFF":
                return containers.tiff(self.bare_tiff(erased), [kept])
        if not is_upright:  # Turned back, so that a JPEG's blocks fall where they were.
            erased = images.turn_back(erased, images.orientation(self.stored))
        if target == "PNG" and _needs_rgb(erased):
            erased = modes.to_rgb(erased)
        if KEY in erased.info:
            profile = erased.info.get("icc_profile")
            content = deep_files.write(erased.info[KEY], target, self.content, profile)
        else:
            if target == "PNG" and erased.mode in ("I", "PA"):
                erased = erased.convert("I;16" if erased.mode == "I" else "RGBA")
            options = modes.display_info(erased) | self._format_options(target, kept)
            content = images.encode(erased, target, **options)
        match target:
            case "PNG":
                return containers.png(content, kept, self._png_labels(erased, content))
            case "JPEG2000":
                return containers.jpeg2000(content, kept, self.content)
            case "AVIF":
                if KEY in erased.info:
                    content = containers.with_avif_metadata(content, kept)
                if colors := containers.avif_colors(self.content):
                    return containers.with_avif_colors(content, colors)
        return content

    def _format_options(self, target: str, kept: Metadata) -> dict[str, Any]:
        stored = self.stored
        if isinstance(stored, JpegImagePlugin.JpegImageFile) and target == "JPEG":
            return {
                "qtables": stored.quantization,
                "subsampling": JpegImagePlugin.get_sampling(stored),
                "progressive": "progressive" in stored.info,
                "extra": containers.jpeg_segments(kept),
                "comment": b"",
            }
        if target == "JPEG2000":
            return {"no_jp2": self.content.startswith(containers.CODESTREAM)}
        if target == "GIF":  # Optimizing would renumber the palette.
            return {"optimize": False, "comment": kept.comment}
        if target not in ("WEBP", "AVIF"):
            return {}
        options = {"quality": deep_files.QUALITY, "exif": kept.exif or b"", "xmp": kept.xmp}
        if target == "WEBP":
            return options | {"lossless": not _is_lossy_webp(self.content), "exact": True}
        # A file in RGB rather than YUV is lossless, as this nearly is.
        options |= {"quality": 100} if containers.avif_is_rgb(self.content) else {}
        return options | {"subsampling": containers.avif_subsampling(self.content)}

    def _png_labels(self, erased: Image.Image, written: bytes) -> Iterator[containers.Part]:
        """The chunks that say how a PNG is displayed."""
        if KEY in erased.info:  # Its encoder writes neither a profile nor a resolution.
            blank = images.encode(Image.new("L", (1, 1)), "PNG", **modes.display_info(erased))
            yield from containers.png_chunks(blank)
        if self._format == "PNG":
            is_same_type = written[24:26] == self.content[24:26]  # Depth and channels, in IHDR.
            names = containers.PNG_COLORS + (b"sBIT",) * is_same_type
            yield from (x for x in containers.png_chunks(self.content) if x[0] in names)
        elif self._format in ("AVIF", "HEIF") and not erased.info.get("icc_profile"):
            codes = containers.avif_colors(self.content)[1::2]
            if codes and _UNSPECIFIED not in codes:
                yield b"cICP", codes + b"\0\1"  # RGB, of full range.

    def _losses(self, erased: Image.Image, target: str) -> Iterator[str]:
        samples = erased.info.get(KEY)
        if not samples and self._has_deep_color():
            yield "written with 8 bits a channel"
        elif target == "PPM" and (most := deep_files.ppm_maximum(self.content)) < 255:
            yield f"written with its levels stretched from a maximum of {most}"
        if target != "PNG":
            return
        if _needs_rgb(erased):
            yield f"written as RGB, since PNG cannot hold {erased.mode}"
        if samples and samples.values.shape[2] > len(erased.getbands()):
            yield "written without its extra channels, which PNG cannot hold"
        if "wide" in self.stored.info:
            yield "written with its levels stretched to 16 bits, which is all that PNG can hold"
        if samples and samples.limits[0]:
            yield "written with its levels stretched, since PNG cannot hold signed pixels"
        if metadata.GEOTIFF_KEYS in self.stored.getexif():
            yield "written without its GeoTIFF tags"

    def _has_deep_color(self) -> bool:
        is_colored = not self.stored.mode.startswith("I")
        if self._format == "JPEG2000":
            return is_colored and deep_files.jpeg2000_depth(self.content) > 8
        return self._format == "PPM" and is_colored and deep_files.ppm_maximum(self.content) > 255


def _is_lossy_webp(content: bytes) -> bool:
    """Pillow does not say, but the chunks do."""
    return any(name == b"VP8 " for name, _ in containers.webp_chunks(content))


def _needs_rgb(image: Image.Image) -> bool:
    return image.mode not in (*_PNG_MODES, "I", "PA")


def decode(source: bytes | BinaryIO, format: str, name: images.Name) -> Stored:
    """The first page. Only a TIFF may be given as an open file."""
    file = io.BytesIO(source) if isinstance(source, bytes) else source
    if (page := deep_files.tiff_page(file)) and deep_files.is_beyond_pillow(page):
        return deep_files.read_tiff(page, file)
    content = source if isinstance(source, bytes) else b""
    if format == "HEIF":
        return next(heif.read(content))
    if format == "JPEGXL":
        return jpeg_xl.read(content)
    modes.check_mode(image := images.open_image(file, name), name, signed=True)
    return Stored(image, deep_files.read(image, content))


def check_header(path: Path) -> int:
    """The number of pixels. Refuses a file that is no image, is too large or has several pages."""
    return _single(path).pixels


def _single(path: Path) -> Contents:
    contents = Contents.of(path)
    if contents.pages > 1 or contents.format == "PDF":
        kind = "is a PDF" if contents.format == "PDF" else f"has {contents.pages} pages or frames"
        raise InputError(f"{path} {kind}. Only the command context_jax.predict takes such a file.")
    return contents
