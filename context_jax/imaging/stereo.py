"""MPO files: JPEGs one after another, such as the two views of a stereo camera."""

import re
import struct
from collections.abc import Iterator, Sequence
from typing import Any

from PIL import TiffImagePlugin

_VERSION, _COUNT, _ENTRIES, _NUMBER = 0xB000, 0xB001, 0xB002, 0xB101
_KINDS = {
    "Multi-Frame Image (Panorama)": 0x020001,
    "Multi-Frame Image: (Disparity)": 0x020002,
    "Multi-Frame Image: (Multi-Angle)": 0x020003,
}
_PRIMARY, _REPRESENTATIVE = 0x030000, 1 << 29


def kinds(image: Any) -> dict[int, int]:
    """The place and the kind of each view. The other pictures are previews or gain maps."""
    names = (entry["Attribute"]["MPType"] for entry in image.mpinfo[_ENTRIES])
    return {0: _PRIMARY} | {index: _KINDS[x] for index, x in enumerate(names) if x in _KINDS}


def views(image: Any) -> Iterator[Any]:
    for index in kinds(image):
        image.seek(index)
        yield image


def split(image: Any, content: bytes) -> list[bytes]:
    """Each view as a plain JPEG, whose segment about the others has lost its name."""
    entries = image.mpinfo[_ENTRIES]
    parts = (content[x.offset :][: entries[x.tell()]["Size"]] for x in views(image))
    return [re.sub(rb"(?s)(?<=\xff\xe2..)MPF\0", bytes(4), part, count=1) for part in parts]


def join(jpegs: Sequence[bytes], kinds: Sequence[int]) -> bytes:
    def directory(tags: dict[int, Any], offset: int) -> bytes:
        table = TiffImagePlugin.ImageFileDirectory_v2(prefix=b"MM")
        for tag, value in tags.items():
            table.tagtype[tag] = 7 if isinstance(value, bytes) else 4  # Raw bytes, or 32 bits.
            table[tag] = value
        return table.tobytes(offset)

    def marked(number: int, entries: bytes = b"") -> bytes:
        """The first has the index, whose directory links to that of its own attributes."""
        head = b""
        if not number:
            head = directory({_VERSION: b"0100", _COUNT: len(jpegs), _ENTRIES: entries}, 8)
            head = head[:38] + (8 + len(head)).to_bytes(4) + head[42:]
        own = directory({_VERSION: b"0100", _NUMBER: number + 1}, 8 + len(head))
        body, jpeg, at = b"MPF\0MM\0*\0\0\0\x08" + head + own, jpegs[number], _place(jpegs[number])
        return jpeg[:at] + b"\xff\xe2" + (len(body) + 2).to_bytes(2) + body + jpeg[at:]

    parts = [marked(number, bytes(16 * len(jpegs))) for number in range(len(jpegs))]
    entries, offset = b"", -_place(jpegs[0]) - 8  # Offsets count from the index's byte order.
    for part, kind in zip(parts, kinds, strict=True):
        flags = 0 if entries else _REPRESENTATIVE
        entries += struct.pack(">3I4x", flags | kind, len(part), max(offset, 0))
        offset += len(part)
    return b"".join([marked(0, entries), *parts[1:]])


def _place(jpeg: bytes) -> int:
    """After JFIF and EXIF, which must come first."""
    offset = 2
    while jpeg[offset + 1] in (0xE0, 0xE1):
        offset += 2 + int.from_bytes(jpeg[offset + 2 : offset + 4])
    return offset
