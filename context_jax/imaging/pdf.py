"""Scanned PDFs. Each page is drawn as one picture, and a new file is made of those alone.

So no text layer, original image, earlier revision or attachment can remain under the result.
"""

import contextlib
import io
import itertools
import math
import threading
import zlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, JpegImagePlugin

from context_jax.imaging import images
from context_jax.imaging.samples import Stored

_POINTS = 72  # In an inch.
_DPI = 300  # For a page that is more than one scan.
_CREDITS = ("Author", "CreationDate")
_FREE_TEXT = ("Title", "Subject", "Keywords")
_LOCK = threading.Lock()  # PDFium allows one thread at a time, whichever the document.


class _Plan(NamedTuple):
    size: tuple[int, int]
    scan: Any  # The image that covers most of the page, or None.


def holds(start: bytes) -> bool:
    return start.lstrip().startswith(b"%PDF-")


def sizes(content: bytes, most: int) -> list[tuple[int, int]]:
    with _opened(content) as document:
        return [_plan(page).size for page in itertools.islice(document, most)]


def read(content: bytes) -> list[Stored]:
    with _opened(content) as document:
        facts = document.get_metadata_dict(skip_empty=True)
        return [_drawn(page, facts) for page in document]


def write(pages: Sequence[tuple[Image.Image, Image.Image]], free_text: bool) -> bytes:
    """Each page is an erased picture and the one that was read."""
    import pikepdf
    from pikepdf import Name

    document, buffer = pikepdf.new(), io.BytesIO()
    for erased, stored in pages:
        jpeg, (width, height) = stored.info.get("jpeg"), stored.info["points"]
        jpeg = jpeg if erased.mode != "1" else None
        image = document.make_stream(
            images.encode(erased, "JPEG", **jpeg) if jpeg else zlib.compress(erased.tobytes()),
            Type=Name.XObject,
            Subtype=Name.Image,
            Width=erased.width,
            Height=erased.height,
            ColorSpace=Name.DeviceRGB if erased.mode == "RGB" else Name.DeviceGray,
            BitsPerComponent=1 if erased.mode == "1" else 8,
            Filter=Name.DCTDecode if jpeg else Name.FlateDecode,
        )
        page = document.add_blank_page()
        page.MediaBox = pikepdf.Array([0, 0, width, height])
        name = page.add_resource(image, Name.XObject, Name.Scan)
        page.Contents = document.make_stream(f"{width:f} 0 0 {height:f} 0 0 cm {name} Do".encode())
    for key, value in pages[0][1].info.get("facts", {}).items():
        if key in _CREDITS + _FREE_TEXT * free_text:
            document.docinfo[f"/{key}"] = value
    document.save(buffer, deterministic_id=True)
    return buffer.getvalue()


@contextlib.contextmanager
def _opened(content: bytes) -> Iterator[Any]:
    try:
        import pikepdf  # noqa: F401  (Missed now, rather than once the work is done.)
        import pypdfium2
    except ImportError as error:
        raise ValueError('a PDF needs an extra. Run: pip install "context_jax[pdf]"') from error
    with _LOCK, pypdfium2.PdfDocument(content) as document:
        document.init_forms()
        yield document


def _plan(page: Any) -> _Plan:
    """A scan is drawn at its own resolution, which gives its own pixels."""
    from pypdfium2 import raw

    width, height = page.get_size()
    shown, scans = [x for x in page.get_objects() if _is_shown(x)], []
    for picture in (x for x in shown if x.type == raw.FPDF_PAGEOBJ_IMAGE):
        matrix, outer = picture.get_matrix(), picture
        while outer := outer.container:
            matrix = matrix.multiply(outer.get_matrix())
        sides = math.hypot(matrix.a, matrix.b), math.hypot(matrix.c, matrix.d)
        if 2 * math.prod(sides) >= width * height:
            scans.append((max(np.divide(picture.get_px_size(), sides)), picture))
    scale, scan = max(scans, key=lambda x: x[0], default=(0, None))
    if len(shown) > 1 or not scan or raw.FPDFPage_GetAnnotCount(page):
        scale = max(scale, _DPI / _POINTS)
    return _Plan((max(round(width * scale), 1), max(round(height * scale), 1)), scan)


def _is_shown(part: Any) -> bool:
    """Not a group of parts, nor the invisible text that makes a scan searchable."""
    from pypdfium2 import raw

    if part.type == raw.FPDF_PAGEOBJ_TEXT:
        return raw.FPDFTextObj_GetTextRenderMode(part) != raw.FPDF_TEXTRENDERMODE_INVISIBLE
    return part.type != raw.FPDF_PAGEOBJ_FORM


def _drawn(page: Any, facts: dict[str, str]) -> Stored:
    from pypdfium2 import PdfBitmap, raw

    size, scan = _plan(page)
    if scan:
        scan.get_bitmap()  # This raises if it is damaged, where drawing would skip it.
    # `page.render` rounds a size up, and one pixel too many would blur the whole scan.
    bitmap = PdfBitmap.new_native(*size, raw.FPDFBitmap_BGR)
    bitmap.fill_rect((255, 255, 255, 255), 0, 0, *size)
    raw.FPDF_RenderPageBitmap(bitmap, page, 0, 0, *size, 0, raw.FPDF_ANNOT)
    if page.formenv:
        raw.FPDF_FFLDraw(page.formenv, bitmap, page, 0, 0, *size, 0, raw.FPDF_ANNOT)
    image = _simplest(bitmap.to_pil())
    bitmap.close()
    dpi = tuple(np.divide(size, page.get_size()) * _POINTS)
    image.info = {"dpi": dpi, "points": page.get_size(), "facts": facts}
    if not scan:
        image.info["loss"] = f"written with pictures of {_DPI} dpi for its pages that are no scans"
    elif "DCTDecode" in scan.get_filters():
        original: Any = Image.open(io.BytesIO(scan.get_data(decode_simple=True)), formats=["JPEG"])
        sampling = JpegImagePlugin.get_sampling(original)
        image.info["jpeg"] = {"qtables": original.quantization, "subsampling": sampling}
    page.close()
    return Stored(image, None)


def _simplest(rgb: Image.Image) -> Image.Image:
    """Grey, or black and white, if that loses nothing."""
    grey = rgb.convert("L")
    if grey.convert("RGB").tobytes() != rgb.tobytes():
        return rgb
    return grey if any(grey.histogram()[1:255]) else grey.convert("1", dither=Image.Dither.NONE)
