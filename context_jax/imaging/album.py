"""A file of any number of pages or frames, and how its erased version is written."""

import io
from collections.abc import Sequence
from typing import NamedTuple, Self

from PIL import Image, TiffImagePlugin

from context_jax.imaging import (
    animation,
    containers,
    deep_files,
    heif,
    images,
    metadata,
    pdf,
    stereo,
)
from context_jax.imaging.contents import Contents
from context_jax.imaging.photo import Photo, decode
from context_jax.imaging.samples import Stored


class Album(NamedTuple):
    format: str
    content: bytes
    pages: list[Photo]

    @classmethod
    def of(cls, content: bytes, path: images.Name, header: Contents | None = None) -> Self:
        """`header` is that of `content`, if it has been read already."""
        format, count, _ = header or Contents.within(io.BytesIO(content), path)
        with images.reading(path):
            if format == "PDF":
                pages = [Photo.of(b"", x) for x in pdf.read(content)]
            elif count == 1:
                pages = [Photo.of(content, decode(content, format, path))]
            elif format == "HEIF":
                pages = [Photo.of(b"", x) for x in heif.read(content)]
            elif format == "TIFF":
                pages = [
                    Photo.of(b"", decode(x, format, path)) for x in deep_files.tiff_files(content)
                ]
            elif format == "MPO":
                views = stereo.split(Image.open(io.BytesIO(content)), content)
                pages = [Photo.of(x, decode(x, format, path)) for x in views]
            else:
                whole = images.open_image(content, path)
                pages = [Photo.of(b"", Stored(x, None)) for x in animation.read(whole)]
        return cls(format, content, pages)

    def encode(
        self, erased: Sequence[Image.Image], as_png: bool = False, keep_metadata: bool = False
    ) -> tuple[list[bytes], list[str]]:
        """One file, or a PNG for each page; and what of the original they could not keep."""
        pairs = list(zip(erased, self.pages, strict=True))
        if self.format == "PDF" and not as_png:
            content = pdf.write([(x, page.stored) for x, page in pairs], keep_metadata)
            return [content], list({x.stored.info.get("loss", "") for x in self.pages} - {""})
        if as_png or len(pairs) == 1 or self.format == "MPO":
            results = [page.encode(x, None, as_png, keep_metadata) for x, page in pairs]
            files = [each["erased"] for each, _ in results]
            if len(files) > 1 and not as_png:
                kinds = stereo.kinds(Image.open(io.BytesIO(self.content))).values()
                files = [stereo.join(files, list(kinds))]
            return files, list(dict.fromkeys(loss for _, losses in results for loss in losses))
        if self.format in animation.FORMATS:
            whole = images.open_image(self.content, "The animation")
            times = [page.stored.info["duration"] for page in self.pages]
            frames = [images.turn_back(x, images.orientation(whole)) for x in erased]
            content, losses = animation.write(
                frames, times, self.content, metadata.kept(whole, keep_metadata, is_upright=False)
            )
            return [content], losses
        kept = [metadata.kept(x.stored, keep_metadata, is_upright=True) for x in self.pages]
        if self.format == "HEIF":
            stored = [page.stored for page in self.pages]
            return [heif.write(list(zip(erased, stored, kept, strict=True)))], []
        with TiffImagePlugin.AppendingTiffWriter(buffer := io.BytesIO()) as file:
            for picture, page in pairs:
                file.write(page.bare_tiff(picture, "<"))
                file.newFrame()
        return [containers.tiff(buffer.getvalue(), kept)], []
