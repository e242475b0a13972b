"""Files of many kinds with a word planted in them, and readers other than the product's own."""

import io
import re
import struct
import zlib
from typing import NamedTuple

import cv2
import imagecodecs
import numpy as np
import tifffile
from PIL import Image, PngImagePlugin
from PIL.ExifTags import GPS, IFD, Base
from support import encode

WORD, AUTHOR = "Xylophone", "Zoë Adler"
XMP = f"""<?xpacket begin="" id="W5M0MpCehiHzreSzNTczkc9d"?><x:xmpmeta xmlns:x="adobe:ns:meta/">
<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#"><rdf:Description rdf:about=""
xmlns:dc="http://purl.org/dc/elements/1.1/" xmlns:xmp="http://ns.adobe.com/xap/1.0/"
xmp:Label="{WORD}"><!-- {WORD} --><xmp:Thumbnails>preview</xmp:Thumbnails>
<dc:title><rdf:Alt><rdf:li>{WORD}</rdf:li></rdf:Alt></dc:title>
<dc:rights><rdf:Alt><rdf:li>CC BY</rdf:li></rdf:Alt></dc:rights>
</rdf:Description></rdf:RDF></x:xmpmeta>""".encode()


class Kind(NamedTuple):
    format: str
    channels: str  # L, RGB or CMYK; then A for alpha, and X for each extra channel.
    low: int = 0  # The levels in use.
    high: int = 255
    bits: int = 8
    how: str = ""

    def __str__(self):
        return "-".join(map(str, self)).rstrip("-")

    @property
    def is_lossy(self):
        return self.format in ("jpg", "avif") or self.how == "lossy"

    @property
    def has_metadata(self):
        """Whether `write` can plant the word there."""
        return self.format != "bmp" and (self.format != "avif" or self.bits == 8)

    @property
    def dtype(self):
        return np.dtype(
            f"{'i' if self.low < 0 or self.how == 'signed' else 'u'}{-(-self.bits // 8)}"
        )

    @property
    def opaque(self):
        return 2**self.bits - 1


def exif(orientation=1):
    tags = Image.Exif()
    wide = WORD.encode("utf-16-le")
    tags.update(
        {
            Base.ImageDescription: WORD,
            Base.DocumentName: WORD,
            Base.XMLPacket: XMP.replace(b"CC", b"cc"),
        }
    )
    tags.update({Base.XPTitle: wide, Base.XPComment: wide, Base.XPKeywords: wide, 65000: WORD})
    tags.update({Base.Artist: AUTHOR.encode(), Base.Copyright: "Mine", Base.Model: "Camera"})
    tags[Base.Orientation] = orientation
    tags[IFD.Exif] = {
        Base.UserComment: b"ASCII\0\0\0" + WORD.encode(),
        Base.MakerNote: WORD.encode(),
        Base.ISOSpeedRatings: 400,
        Base.LensModel: "Lens",
        IFD.Interop: {1: "R03"},
    }
    tags[IFD.GPSInfo] = {GPS.GPSAreaInformation: WORD.encode(), GPS.GPSLatitudeRef: "N"}
    return tags


def with_chunks(png, *chunks):
    """After the header, which ends at byte 33."""
    added = (struct.pack(">I", len(x) - 4) + x + struct.pack(">I", zlib.crc32(x)) for x in chunks)
    return png[:33] + b"".join(added) + png[33:]


def write(kind, values, has_words=False, orientation=1):
    """`values` are of shape (height, width, channels)."""
    word, flat = WORD.encode(), values.squeeze()
    if kind.format == "tif":
        colors = kind.channels.rstrip("AX")
        buffer, is_planar = io.BytesIO(), kind.how == "planar"
        tags = [(700, 1, len(XMP), XMP), (285, 2, 0, WORD), (315, 2, 0, AUTHOR.encode())]
        tifffile.imwrite(
            buffer,
            np.moveaxis(values, 2, 0) if is_planar else flat,
            photometric={"L": "minisblack", "RGB": "rgb", "CMYK": "separated"}[colors],
            planarconfig="separate" if is_planar else "contig" if flat.ndim == 3 else None,
            extrasamples=[2 * (x == "A") for x in kind.channels[len(colors) :]],
            bitspersample=kind.bits,
            byteorder=">" if kind.how == "big" else "<",
            compression="lzw" if kind.how == "lzw" else None,
            description=WORD if has_words else None,
            extratags=[(274, 3, 1, orientation), *tags * has_words],
        )
        return buffer.getvalue()
    if kind.format == "ppm":
        header = f"P{5 + (flat.ndim == 3)}\n{f'#{WORD}' * has_words}\n{flat.shape[1]} {len(flat)}\n"
        return (
            f"{header}{kind.opaque}\n".encode()
            + flat.astype(kind.dtype.newbyteorder(">")).tobytes()
        )
    if kind.format == "jp2":
        content = imagecodecs.jpeg2k_encode(flat, 0, bitspersample=kind.bits)
        if has_words:
            content = content.replace(b"Created b", word) + struct.pack(">I4s", 17, b"xml ") + word
        return content

    if kind.format == "avif" and kind.bits > 8:
        return imagecodecs.avif_encode(flat, 95, bitspersample=kind.bits, speed=10)

    tags = exif(orientation) if has_words else Image.Exif()
    if orientation != 1:
        tags[Base.Orientation] = orientation
    options = {"exif": tags or b""} | ({"xmp": XMP, "comment": word} if has_words else {})
    if kind.bits > 8:
        content = imagecodecs.png_encode(flat)
    else:
        picture = Image.frombytes(kind.channels, values.shape[1::-1], values.tobytes())
        if kind.how == "palette":
            colors = np.unique(values.reshape(-1, values.shape[2]), axis=0)
            indices = (values[:, :, None] == colors).all(axis=-1).argmax(axis=-1)
            picture = Image.fromarray(indices.astype(np.uint8))
            picture.putpalette(colors[:, :3].tobytes())
            if "A" in kind.channels:
                options["transparency"] = colors[:, 3].tobytes()
        if kind.format != "png":
            options |= {"quality": 95, "lossless": not kind.is_lossy, "exact": True, "speed": 10}
            content = encode(picture, {"jpg": "JPEG"}.get(kind.format, kind.format), **options)
            return content + word * (has_words and kind.format in ("jpg", "gif", "webp"))
        content = encode(picture, **options | {"exif": b""})
    chunks = [b"eXIf" + tags.tobytes()[6:]] * bool(tags)
    if has_words:
        chunks += [b"tEXtTitle\0" + word, b"zTXtComment\0\0" + zlib.compress(word), b"prVt" + word]
        chunks += [b"iTXtXML:com.adobe.xmp\0\0\0\0\0" + XMP]
    return with_chunks(content, *chunks) + word * has_words


def read(kind, content):
    """The upright channels, as `write` takes them."""
    orientation = 1
    if kind.format == "tif":
        page = tifffile.TiffFile(io.BytesIO(content)).pages[0]
        values, orientation = page.asarray(), page.tags.valueof(274, 1)
        values = np.moveaxis(values, 0, 2) if page.axes == "SYX" else values
        assert page.bitspersample == kind.bits
    elif kind.format == "ppm":
        header = re.match(rb"P[56]\s(?:#\w*)?\s*(\d+) (\d+)\s(\d+)\s", content)
        width, height, most = map(int, header.groups())
        assert most == kind.opaque
        values = np.frombuffer(content[header.end() :], kind.dtype.newbyteorder(">"))
        values = values.reshape(height, width, -1).astype(kind.dtype)
    elif kind.format in ("jp2", "avif"):
        values = (imagecodecs.jpeg2k_decode if kind.format == "jp2" else imagecodecs.avif_decode)(
            content
        )
    else:
        values = np.atleast_3d(cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_UNCHANGED))
        order = [{"L": 0, "B": 0, "G": 1, "R": 2, "A": 3}[x] for x in kind.channels]
        values = values[..., [index for index in order if index < values.shape[2]]]
    if kind.format in ("png", "jpg", "webp", "avif"):
        orientation = Image.open(io.BytesIO(content)).getexif().get(Base.Orientation, 1)
    assert values.dtype == kind.dtype
    values = np.atleast_3d(values)
    if kind.channels[values.shape[2] :] == "A":  # An opaque alpha need not be stored.
        values = np.dstack([values, np.full_like(values[..., 0], kind.opaque)])
    values = values[:, ::-1] if orientation in (2, 4, 5, 7) else values
    return np.rot90(values, {3: 2, 4: 2, 5: 1, 6: 3, 7: 3, 8: 1}.get(orientation, 0))


def holds_word(content):
    """In any encoding of text, and in a PNG's compressed chunks too."""
    if content.startswith(b"\x89PNG"):
        content += repr(PngImagePlugin.PngImageFile(io.BytesIO(content)).text).encode()
    return WORD.encode() in content.replace(b"\0", b"")
