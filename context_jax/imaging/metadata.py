"""Which of a file's metadata its result keeps. All is copied by name, so the unknown is dropped."""

import contextlib
import re
import struct
from collections.abc import Mapping
from numbers import Number
from typing import Any, NamedTuple
from xml.dom import minidom
from xml.parsers.expat import ExpatError

from PIL import Image, ImageFile, IptcImagePlugin
from PIL.ExifTags import GPS, IFD, Base

GEOTIFF_KEYS = 34735


def _tags(names: str, kind: Any = Base) -> set[int]:
    return {kind[name] for name in names.split()}


_FIRST_DIRECTORY = _tags(
    "Orientation XResolution YResolution ResolutionUnit WhitePoint PrimaryChromaticities "
    "TransferFunction YCbCrPositioning Make Model Software DateTime Artist XPAuthor Copyright"
) | {33550, 33922, 34264, GEOTIFF_KEYS, 34736, 34737, 42113}  # Where on Earth a GeoTIFF lies.
# In the other directories numbers are kept too, since they spell nothing.
_CAMERA = _tags(
    "ExifVersion FlashPixVersion ComponentsConfiguration FileSource SceneType CFAPattern "
    "DateTimeOriginal DateTimeDigitized OffsetTime OffsetTimeOriginal OffsetTimeDigitized "
    "SubsecTime SubsecTimeOriginal SubsecTimeDigitized CameraOwnerName BodySerialNumber "
    "LensMake LensModel LensSerialNumber"
) | {0xA437, 0xA438}  # Photographer and ImageEditor.
_PLACE = set[int](GPS) - _tags("GPSProcessingMethod GPSAreaInformation GPSSatellites", GPS)
_INTEROPERABILITY = {1, 2}  # With which cameras say Adobe RGB.
_BINARY_TEXT = _tags("UserComment XPTitle XPComment XPKeywords XPSubject")
_IPTC_CREDITS = {(2, 80): Base.Artist, (2, 116): Base.Copyright}
_IMAGEJ_MEASURES = re.compile(
    r"(?m)^(?:ImageJ|[vyzt]?unit|min|max|spacing|cf|c[0-9]|[xy]origin)=.*\n"
)
_GDAL_METADATA = 42112
_GDAL_MEASURES = re.compile(r'<Item [^<>]*role="(?:scale|offset|unittype)"[^<>]*>[^<>]*</Item>')

_PNG_CREDITS = ("Author", "Copyright", "Creation Time")
_PNG_NOT_TEXT = ("Raw profile type", "XML:com.adobe.xmp")

_XMP_FRAME = ("xmpmeta", "xapmeta", "RDF", "Description")
_XMP_KEPT = re.compile(  # A namespace, and then a name.
    r"http://(purl\.org/dc/elements/1\.1/(creator|rights)"
    r"|ns\.adobe\.com/photoshop/1\.0/Credit"
    r"|ns\.adobe\.com/xap/1\.0/rights/.*"
    r"|ns\.google\.com/photos/1\.0/panorama/.*)"
)
_XMP_ORIENTATION = "http://ns.adobe.com/tiff/1.0/Orientation"
# Previews, and what points to the pictures that are dropped or to the pixels as they were stored.
_XMP_STALE = re.compile("Thumbnails|PageInfo|Orientation|hdr-gain-map|photos/1.0/(?!panorama)")


class _Verbatim(str):
    """Pillow reads a tag's text as Latin-1 and writes it as ASCII, which would spoil a name."""

    def encode(self, encoding: str = "", errors: str = "") -> bytes:
        return super().encode("latin-1", "replace")


class Metadata(NamedTuple):
    exif: Image.Exif
    xmp: bytes
    texts: dict[str, str]  # A PNG's.
    comment: bytes
    iptc: bytes  # A JPEG's.

    @property
    def exif_bytes(self) -> bytes:
        """As a TIFF structure, without the prefix that JPEG adds."""
        return self.exif.tobytes()[6:] if self.exif else b""


def kept(image: Image.Image, free_text: bool, is_upright: bool) -> Metadata:
    """What displays the picture, the camera's facts and the credits; never a preview.

    `is_upright` says that the result's pixels are turned already, and so need no orientation.
    """
    texts = {
        key: value
        for key, value in getattr(image, "text", {}).items()
        if key in _PNG_CREDITS or (free_text and not key.startswith(_PNG_NOT_TEXT))
    }
    exif, stored = _kept_exif(image, free_text), Image.Exif()
    # Pillow adds XMP's orientation to EXIF, but browsers heed only EXIF's own.
    with contextlib.suppress(SyntaxError, struct.error):
        stored.load(image.info.get("exif", b""))
    packet = image.info.get("xmp") or image.getexif().get(Base.XMLPacket)
    xmp = _kept_xmp(packet, free_text, not is_upright and Base.Orientation not in stored)
    if is_upright or b"Orientation" in xmp:
        exif.pop(Base.Orientation, None)
    info = image.info if free_text else {}
    comment = info.get("comment", b"") if image.format != "PNG" else b""
    iptc = info.get("photoshop", {}).get(0x0404, b"") if image.format in ("JPEG", "MPO") else b""
    return Metadata(exif, xmp, texts, comment, iptc)


def _kept_exif(image: Image.Image, free_text: bool) -> Image.Exif:
    original, exif = image.getexif(), Image.Exif()

    def chosen(tags: Mapping[int, Any], names: set[int], directory: int = 0) -> dict[int, Any]:
        values = {
            tag: _Verbatim(value) if isinstance(value, str) else value
            for tag, value in tags.items()
            if tag in names
            or (directory and _is_numbers(value) and tag not in [*IFD, *_BINARY_TEXT])
            or (free_text and _is_text(tag, value, directory))
        }
        return {tag: value for tag, value in values.items() if _can_write(tag, value, directory)}

    exif.update(_iptc_credits(image) | _calibration(original) | chosen(original, _FIRST_DIRECTORY))
    for directory, names in ((IFD.Exif, _CAMERA), (IFD.GPSInfo, _PLACE)):
        tags = original.get_ifd(directory)
        if values := chosen(tags, names, directory):
            exif[directory] = values
            if IFD.Interop in tags:
                inner = original.get_ifd(IFD.Interop)
                values[IFD.Interop] = chosen(inner, _INTEROPERABILITY, IFD.Interop)
    return exif


def _calibration(tags: Mapping[int, Any]) -> dict[int, str]:
    """What ImageJ and GDAL write among free text to say what a pixel measures."""
    found: dict[int, str] = {}
    if str(notes := tags.get(Base.ImageDescription)).startswith("ImageJ="):
        found[Base.ImageDescription] = "".join(_IMAGEJ_MEASURES.findall(f"{notes}\n"))
    if items := _GDAL_MEASURES.findall(str(tags.get(_GDAL_METADATA))):
        found[_GDAL_METADATA] = f"<GDALMetadata>{''.join(items)}</GDALMetadata>"
    return {tag: _Verbatim(text) for tag, text in found.items()}


def _is_numbers(value: Any) -> bool:
    values = value if isinstance(value, tuple) else (value,)
    return len(values) <= 4 and all(isinstance(x, Number) for x in values)


def _is_text(tag: int, value: Any, directory: int) -> bool:
    is_words = isinstance(value, str) or tag in _BINARY_TEXT or directory == IFD.GPSInfo
    return is_words and tag not in (Base.XMLPacket, Base.MakerNote)


def _can_write(tag: int, value: Any, directory: int) -> bool:
    """A value of the wrong type for its tag must not cost the others."""
    if directory == IFD.Interop:
        tag, value, directory = directory, {tag: value}, IFD.Exif
    trial = Image.Exif()
    trial.update({directory: {tag: value}} if directory else {tag: value})
    try:
        trial.tobytes()
    except TypeError, ValueError, AttributeError, struct.error:
        return False
    return True


def _iptc_credits(image: Image.Image) -> dict[int, Any]:
    """They move to EXIF, which every format has, and leave the caption and keywords behind."""
    if not isinstance(image, ImageFile.ImageFile):
        return {}
    try:
        fields = IptcImagePlugin.getiptcinfo(image) or {}
    except SyntaxError, OSError:
        return {}
    credits = {tag: fields.get(field) for field, tag in _IPTC_CREDITS.items()}
    return {tag: b"; ".join(x) if isinstance(x, list) else x for tag, x in credits.items() if x}


def _kept_xmp(packet: Any, free_text: bool, has_orientation: bool) -> bytes:
    if not isinstance(packet, bytes | str):
        return b""

    def is_kept(node: Any) -> bool:
        name = f"{node.namespaceURI}{node.localName}"
        if name == _XMP_ORIENTATION:
            return has_orientation
        return not _XMP_STALE.search(name) if free_text else bool(_XMP_KEPT.fullmatch(name))

    def prune(frame: Any) -> bool:
        """Whether any property is left."""
        has_any = False
        for attribute in list(frame.attributes.values()):
            if attribute.localName == "about":
                attribute.value = ""
            elif is_kept(attribute) and not attribute.name.startswith("xmlns"):
                has_any = True
            elif not attribute.name.startswith("xmlns"):
                frame.removeAttributeNode(attribute)
        for child in list(frame.childNodes):
            is_element = child.nodeType == child.ELEMENT_NODE
            if is_element and (prune if child.localName in _XMP_FRAME else is_kept)(child):
                has_any = True
            else:
                frame.removeChild(child)
        return has_any

    try:
        packet = packet.encode("latin-1", "replace") if isinstance(packet, str) else packet
        root: Any = minidom.parseString(packet.rstrip(b"\0")).documentElement
    except ExpatError, LookupError, ValueError:  # Damaged, or in an unknown encoding.
        return b""
    return root.toxml().encode() if prune(root) else b""
