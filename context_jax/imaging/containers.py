"""Changes the metadata in an encoded file, and leaves its compressed pixels as they are."""

import io
import re
import struct
from collections.abc import Iterable, Iterator, Sequence

from PIL import Image, PngImagePlugin
from PIL.ExifTags import Base

from context_jax.imaging.metadata import Metadata

CODESTREAM = b"\xff\x4f\xff\x51"  # Where the pixels of a JPEG 2000 file start.

Part = tuple[bytes, bytes | memoryview]  # A chunk's or a box's name, and what it holds.

PNG_COLORS = (b"sRGB", b"gAMA", b"cHRM", b"cICP", b"mDCV", b"cLLI", b"mDCv", b"cLLi")
_PNG_KEPT = (*PNG_COLORS, *b"IHDR PLTE tRNS IDAT IEND iCCP pHYs sBIT bKGD tIME".split())
_WEBP_KEPT = (b"VP8X", b"ICCP", b"ANIM", b"ANMF", b"ALPH", b"VP8 ", b"VP8L")
_JPEG_MARKER = re.compile(rb"\xff[^\x00\x01\xd0-\xd8\xff]")  # Of a segment, or the end.
_JPEG_COLORS = {0xE2: b"ICC_PROFILE\0", 0xEE: b"Adobe"}
_EMPTY_XMP = b'<x:xmpmeta xmlns:x="adobe:ns:meta/"/>'


def png_chunks(content: bytes) -> Iterator[Part]:
    offset, name = 8, b""
    while name != b"IEND" and offset + 8 <= len(content):
        size, name = struct.unpack_from(">I4s", content, offset)
        yield name, memoryview(content)[offset + 8 : offset + 8 + size]
        offset += size + 12


def png(content: bytes, metadata: Metadata, labels: Iterable[Part] = ()) -> bytes:
    """`labels` are chunks to add, unless the file has their like."""
    header, *chunks = (chunk for chunk in png_chunks(content) if chunk[0] in _PNG_KEPT)
    present = {name for name, _ in (header, *chunks)}
    added = PngImagePlugin.PngInfo()
    for name, data in dict(labels).items():
        if name not in present:
            added.add(name, bytes(data))
    if metadata.exif:
        added.add(b"eXIf", metadata.exif_bytes)
    if metadata.xmp:
        added.add_itxt("XML:com.adobe.xmp", metadata.xmp)
    for key, text in metadata.texts.items():
        added.add_text(key, text)
    if metadata.comment:
        added.add_text("Comment", metadata.comment)
    return png_file([header, *(chunk[:2] for chunk in added.chunks), *chunks])


def png_file(chunks: Iterable[Part]) -> bytes:
    file = io.BytesIO()
    file.write(b"\x89PNG\r\n\x1a\n")
    for name, data in chunks:
        PngImagePlugin.putchunk(file, name, bytes(data))
    return file.getvalue()


def jpeg(content: bytes, metadata: Metadata) -> bytes:
    """Whatever follows the first picture is dropped too."""
    first, rest, offset, in_scan = [content[:2]], [], 2, False
    while match := _JPEG_MARKER.search(content, offset):
        start, marker = match.start(), match[0][1]
        if in_scan:
            rest.append(content[offset:start])
        if marker == 0xD9:
            break
        offset = start + 2 + int.from_bytes(content[start + 2 : start + 4])
        body, in_scan = content[start + 4 : offset], marker == 0xDA
        if marker == 0xE0 and body.startswith(b"JFIF\0"):  # Less its thumbnail.
            first.append(_segment(marker, body[:12] + bytes(2)))
        elif marker < 0xE0 or (marker in _JPEG_COLORS and body.startswith(_JPEG_COLORS[marker])):
            rest.append(content[start:offset])
    else:
        rest.append(content[offset:] if in_scan else b"")
    return b"".join([*first, jpeg_segments(metadata), *rest, b"\xff\xd9"])


def jpeg_segments(metadata: Metadata) -> bytes:
    iptc = b"Photoshop 3.0\x008BIM\x04\x04\0\0" + len(metadata.iptc).to_bytes(4)
    segments = [
        (0xE1, b"Exif\0\0", metadata.exif_bytes),
        (0xE1, b"http://ns.adobe.com/xap/1.0/\0", metadata.xmp),
        (0xED, iptc, metadata.iptc + bytes(len(metadata.iptc) % 2)),
        (0xFE, b"", metadata.comment),
    ]
    return b"".join(_segment(marker, prefix + data) for marker, prefix, data in segments if data)


def _segment(marker: int, body: bytes) -> bytes:
    if len(body) > 65533:
        raise ValueError("its metadata is too long for a JPEG")
    return struct.pack(">BBH", 0xFF, marker, len(body) + 2) + body


def riff_chunks(content: bytes) -> Iterator[tuple[bytes, bytes]]:
    offset = 0
    while offset + 8 <= len(content):
        name, size = struct.unpack_from("<4sI", content, offset)
        yield name, content[offset + 8 : offset + 8 + size]
        offset += 8 + size + size % 2


def riff(chunks: Iterable[tuple[bytes, bytes]]) -> bytes:
    return b"".join(
        struct.pack("<4sI", name, len(data)) + data + bytes(len(data) % 2)
        for name, data in chunks
        if data
    )


def webp_chunks(content: bytes) -> Iterator[tuple[bytes, bytes]]:
    return riff_chunks(content[12 : 8 + int.from_bytes(content[4:8], "little")])


def webp(content: bytes, metadata: Metadata) -> bytes:
    return webp_file([x for x in webp_chunks(content) if x[0] in _WEBP_KEPT], metadata)


def webp_file(chunks: list[tuple[bytes, bytes]], metadata: Metadata) -> bytes:
    (name, header), *rest = chunks
    if name == b"VP8X":  # Only the extended form has metadata, and flags for it.
        flags = header[0] & ~12 | 8 * bool(metadata.exif) | 4 * bool(metadata.xmp)
        header = bytes([flags]) + header[1:]
        rest += [(b"EXIF", metadata.exif_bytes), (b"XMP ", metadata.xmp)]
    return riff([(b"RIFF", b"WEBP" + riff([(name, header), *rest]))])


def boxes(content: bytes) -> Iterator[tuple[bytes, bytes]]:
    """The parts of an AVIF, JPEG 2000 or JPEG XL file, or of one of its boxes."""
    offset = 0
    while offset + 8 <= len(content):
        (size, name), start = struct.unpack_from(">I4s", content, offset), offset + 8
        if size == 1:
            size, start = int.from_bytes(content[start : start + 8]), start + 8
        offset = max(offset + size, start) if size else len(content)
        yield name, content[start:offset]


def joined(parts: Iterable[tuple[bytes, bytes]]) -> bytes:
    return b"".join(struct.pack(">I4s", len(data) + 8, name) + data for name, data in parts)


def avif(content: bytes, metadata: Metadata, stored: Image.Image) -> bytes | None:
    """Overwritten in place, as the file is full of offsets. None where that cannot clean it."""
    parts = list(boxes(content))
    index = dict(parts).get(b"meta", b"")
    if joined(x for x in parts if x[0] in (b"ftyp", b"meta", b"mdat")) != content:
        return None
    if re.search(b"udes|altt|thmb|uri |uuid|free", index):  # Descriptions, thumbnails, the unknown.
        return None
    exif = stored.info.get("exif", b"").removeprefix(b"Exif\0\0")
    for item, old, new, padding in (
        (b"\0Exif", exif, metadata.exif_bytes or Image.Exif().tobytes()[6:], b"\0"),
        (b"\0mime", stored.info.get("xmp", b""), metadata.xmp or _EMPTY_XMP, b" "),
    ):
        if item in index:
            if index.count(item) > 1 or len(new) > len(old) or old not in content:
                return None
            content = content.replace(old, new.ljust(len(old), padding))
    return content


def avif_colors(content: bytes) -> bytes:
    """The codes of its primaries and its transfer function, two bytes each; or nothing."""
    return _avif_property(content, b"colrnclx")[:4]


def avif_is_rgb(content: bytes) -> bool:
    return _avif_property(content, b"colrnclx")[4:6] == bytes(2)  # The identity matrix.


def avif_subsampling(content: bytes) -> str:
    """Of the colours, whose configuration box comes before that of the alpha."""
    flags = _avif_property(content, b"av1C")[2]
    return "4:2:0" if flags & 0x04 else "4:2:2" if flags & 0x08 else "4:4:4"


def _avif_property(content: bytes, name: bytes) -> bytes:
    return dict(boxes(content)).get(b"meta", b"").partition(name)[2]


def with_avif_colors(content: bytes, colors: bytes) -> bytes:
    """The box has the last word over the bitstream. The matrix stays the encoder's own."""
    return content.replace(b"colrnclx" + avif_colors(content), b"colrnclx" + colors, 1)


def with_avif_metadata(content: bytes, metadata: Metadata) -> bytes:
    """Adds items to a file that libavif just wrote; imagecodecs cannot hand it any."""
    parts = dict(boxes(content))
    index, data = dict(boxes(parts[b"meta"][4:])), parts[b"mdat"]
    # Each item's number, data reference, count of parts, offset and size.
    places = list(struct.iter_unpack(">HHHII", index[b"iloc"][8:]))
    names, links = index[b"iinf"][6:], index.get(b"iref", bytes(4))
    for kind, prefix, item in (
        (b"Exif\0", bytes(4), metadata.exif_bytes),
        (b"mime\0application/rdf+xml\0", b"", metadata.xmp),
    ):
        if item:
            number, offset = len(places) + 1, len(content) + len(data) - len(parts[b"mdat"])
            places.append((number, 0, 1, offset, len(prefix + item)))
            names += joined([(b"infe", struct.pack(">B3xH2x", 2, number) + kind)])
            links += joined([(b"cdsc", struct.pack(">HH", number, 1) + index[b"pitm"][4:])])
            data += prefix + item
    count = len(places).to_bytes(2)
    index |= {b"iinf": bytes(4) + count + names} | ({b"iref": links} if links[4:] else {})

    def meta(shift: int) -> bytes:
        table = (struct.pack(">HHHII", *head, at + shift, size) for *head, at, size in places)
        located = index | {b"iloc": index[b"iloc"][:6] + count + b"".join(table)}
        return bytes(4) + joined(located.items())

    growth = len(meta(0)) - len(parts[b"meta"])
    return joined((parts | {b"meta": meta(growth), b"mdat": data}).items())


def jpeg2000(content: bytes, metadata: Metadata, source: bytes) -> bytes:
    """With the colour profile of `source`, if it has one."""
    if content.startswith(CODESTREAM):
        return _codestream(content, metadata.comment)
    parts = dict(boxes(content))
    header = list(boxes(parts[b"jp2h"]))
    colors = dict(boxes(dict(boxes(source))[b"jp2h"])).get(b"colr", b"\1")
    if content is not source and colors[0] != 1:  # The method that only names a colour space.
        header = [(name, colors if name == b"colr" else data) for name, data in header]
    parts |= {b"jp2h": joined(header), b"jp2c": _codestream(parts[b"jp2c"], metadata.comment)}
    return joined((name, parts[name]) for name in (b"jP  ", b"ftyp", b"jp2h", b"jp2c"))


def _codestream(content: bytes, comment: bytes) -> bytes:
    header, offset = [content[:2]], 2
    while (marker := content[offset : offset + 2]) not in (b"\xff\x90", b""):  # The first tile.
        start, offset = offset, offset + 2 + int.from_bytes(content[offset + 2 : offset + 4])
        if marker != b"\xff\x64":
            header.append(content[start:offset])
    return b"".join([*header, _segment(0x64, b"\0\1" + comment) * bool(comment), content[offset:]])


def tiff(content: bytes, pages: Sequence[Metadata]) -> bytes:
    """Adds tags to a file that was just written; its writers cannot all nest directories."""
    file, order = bytearray(content), "<" if content.startswith(b"II") else ">"
    link = 4  # Where the offset of the next page is.

    def entries(start: int) -> dict[int, bytes]:
        (count,) = struct.unpack_from(f"{order}H", file, start)
        return dict(struct.iter_unpack(f"{order}H10s", file[start + 2 : start + 2 + 12 * count]))

    for metadata in pages:
        tags = Image.Exif()
        tags.endian = order
        tags.update(metadata.exif)
        if metadata.xmp:
            tags[Base.XMLPacket] = metadata.xmp
        (start,) = struct.unpack_from(f"{order}I", file, link)
        own = entries(start)
        end = start + 2 + 12 * len(own)
        if tags:
            file += bytes(len(file) % 2)
            added = len(file)
            file += tags.tobytes(added)[14:]  # Less a prefix and a header.
            merged = sorted((own | entries(added)).items())
            struct.pack_into(f"{order}I", file, link, len(file))
            file += struct.pack(f"{order}H", len(merged))
            file += b"".join(struct.pack(f"{order}H10s", *entry) for entry in merged)
            file += file[end : end + 4]
        link = len(file) - 4 if tags else end
    return bytes(file)
