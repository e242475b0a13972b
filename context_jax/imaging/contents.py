"""What a file holds, judged by its headers, so that one that is too large is refused quickly."""

import itertools
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO, NamedTuple

from context_jax.imaging import animation, deep_files, heif, images, jpeg_xl, pdf, stereo
from context_jax.utils.errors import InputError
from context_jax.utils.files import refuse_stream

FORMATS = (*images.FORMATS, "HEIF", "JPEG XL", "PDF")
MOST_PAGES = 10_000

Size = tuple[int, int]


class Contents(NamedTuple):
    format: str
    pages: int
    pixels: int  # Of all the pages.

    @classmethod
    def of(cls, path: Path) -> Contents:
        refuse_stream(path)
        with images.reading(path), path.open("rb") as file:
            return cls.within(file, path)

    @classmethod
    def within(cls, file: BinaryIO, path: images.Name) -> Contents:
        pages = pixels = 0
        with images.reading(path, FORMATS):
            format, sizes = _sizes(file, path)
            for size in sizes:
                images.check_sides(size, path)
                pages, pixels = pages + 1, pixels + size[0] * size[1]
                if pages > MOST_PAGES or pixels > images.MOST_PIXELS:
                    raise InputError(
                        f"{path} is over the limit of {images.MOST_PIXELS:,} pixels in all, or of "
                        f"{MOST_PAGES:,} pages, at page {pages}. Split it into shorter files."
                    )
        if not pages:
            raise InputError(f"{path} holds no picture.")
        return cls(format, pages, pixels)


def _sizes(file: BinaryIO, path: images.Name) -> tuple[str, Iterable[Size]]:
    start = file.read(256)
    file.seek(0)
    if pdf.holds(start):
        return "PDF", pdf.sizes(file.read(), MOST_PAGES + 1)
    if heif.holds(start):
        return "HEIF", heif.sizes(file)
    if jpeg_xl.holds(start):
        return "JPEGXL", [jpeg_xl.size(file.read())]
    if (first := deep_files.tiff_page(file)) and not first.is_reduced:
        return "TIFF", ((x.imagewidth, x.imagelength) for x in deep_files.tiff_pages(first))
    image = images.open_header(file, path)
    if image.format == "MPO":
        return "MPO", (view.size for view in stereo.views(image))
    frames = animation.count(image) if image.format in animation.FORMATS else 1
    return image.format or "", itertools.repeat(image.size, frames)
