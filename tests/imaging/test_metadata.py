"""What a result keeps of its file's tags and labels, and what it drops."""

import io
import struct

import imagecodecs
import numpy as np
import pytest
import tifffile
from picture_files import AUTHOR, WORD, XMP, Kind, exif, holds_word, read, with_chunks, write
from PIL import Image, IptcImagePlugin
from PIL.ExifTags import GPS, IFD, Base
from stand_in import EVEN, LETTERED, PROFILE, erase
from support import encode

from context_jax.imaging import containers
from context_jax.imaging.metadata import Metadata

WITH_EXIF = [Kind(format, "RGB") for format in ("jpg", "png", "webp", "avif")]


@pytest.mark.parametrize("pixels", [EVEN, LETTERED], ids=["unchanged", "erased"])
@pytest.mark.parametrize("kind", WITH_EXIF, ids=str)
def test_facts_and_credits_stay_and_free_text_only_on_request(predictor, tmp_path, kind, pixels):
    content = write(kind, pixels, has_words=True)
    for keep in (False, True):
        result = erase(predictor, tmp_path, content, keep_metadata=keep)
        after = Image.open(io.BytesIO(result))
        tags = after.getexif()
        assert tags[Base.Artist].encode("latin-1").decode() == AUTHOR
        assert (tags[Base.Copyright], tags[Base.Model]) == ("Mine", "Camera")
        camera = tags.get_ifd(IFD.Exif)
        assert (camera[Base.ISOSpeedRatings], camera[Base.LensModel]) == (400, "Lens")
        assert tags.get_ifd(IFD.Interop) == {1: "R03"}
        assert tags.get_ifd(IFD.GPSInfo)[GPS.GPSLatitudeRef] == "N"
        assert b"CC BY" in after.info["xmp"]
        assert (Base.ImageDescription in tags, Base.UserComment in camera) == (keep, keep)
        assert (WORD.encode() in after.info["xmp"], holds_word(result)) == (keep, keep)
        assert (b"preview" in result) == (result == content) == (keep and pixels is EVEN)
        if pixels is EVEN:
            np.testing.assert_array_equal(read(kind, result), read(kind, content))


def test_a_jpeg_without_text_loses_its_words_but_is_not_recompressed(predictor, tmp_path):
    noise = np.random.default_rng(0).integers(100, 110, (64, 64, 3), np.uint8)
    plain = encode(Image.fromarray(noise), "JPEG", progressive=True, restart_marker_rows=1)
    head, scan, tail = plain.rpartition(b"\xff\xda")
    comment = b"\xff\xfe\0\x0b" + WORD.encode()
    assert erase(predictor, tmp_path, head + comment + scan + tail + plain) == plain


def test_iptc_gives_up_its_caption_and_not_its_credits(predictor, tmp_path):
    fields = {80: b"Ann", 116: b"Hers", 120: WORD.encode()}
    iptc = b"".join(struct.pack(">BBBH", 28, 2, n, len(x)) + x for n, x in fields.items())
    block = b"Photoshop 3.0\x008BIM\4\4\0\0" + struct.pack(">I", len(iptc)) + iptc + b"\0"
    extra = b"\xff\xed" + struct.pack(">H", len(block) + 2) + block
    content = encode(Image.fromarray(LETTERED), "JPEG", extra=extra)
    result = erase(predictor, tmp_path, content)
    tags = Image.open(io.BytesIO(result)).getexif()
    assert (tags[Base.Artist], tags[Base.Copyright], holds_word(result)) == ("Ann", "Hers", False)
    kept = Image.open(io.BytesIO(erase(predictor, tmp_path, content, keep_metadata=True)))
    assert IptcImagePlugin.getiptcinfo(kept)[2, 120] == WORD.encode()


@pytest.mark.parametrize("pixels", [LETTERED, LETTERED * np.uint16(257)], ids=["8", "16"])
def test_a_tiff_keeps_its_credits_profile_and_place(predictor, tmp_path, pixels):
    tags = [(315, 2, 0, "Ann"), (33550, 12, 3, (0.1, 0.1, 0)), (34735, 3, 4, (1, 1, 0, 0))]
    options = {"description": WORD, "iccprofile": PROFILE, "resolution": (300, 300)}
    tifffile.imwrite(file := io.BytesIO(), pixels, extratags=tags, bigtiff=True, **options)
    for keep in (False, True):
        result = erase(predictor, tmp_path, file.getvalue(), keep_metadata=keep)
        page = tifffile.TiffFile(io.BytesIO(result)).pages[0]
        assert [page.tags.valueof(code) for code, *_ in tags] == [value for *_, value in tags]
        assert (page.iccprofile, page.resolution) == (PROFILE, (300, 300))
        assert holds_word(result) == keep


@pytest.mark.parametrize("primaries, transfer, bits", [(12, 13, 8), (9, 16, 10)])
def test_wide_colour_keeps_its_label(predictor, tmp_path, primaries, transfer, bits):
    pixels = LETTERED if bits == 8 else LETTERED * np.uint16(4)
    label = {"primaries": primaries, "transfer": transfer, "matrix": 9}
    avif = imagecodecs.avif_encode(pixels, 95, bitspersample=bits, speed=10, **label)
    result = erase(predictor, tmp_path, avif)
    assert b"nclx" + struct.pack(">HH", primaries, transfer) in result
    assert np.abs(imagecodecs.avif_decode(result) - pixels[0, 0].astype(int)).max() <= 4

    chunks = b"cICP" + bytes([primaries, transfer, 0, 1]), b"cLLI" + bytes(range(8))
    assert chunks[0] in erase(predictor, tmp_path, avif, as_png=True)
    result = erase(predictor, tmp_path, with_chunks(imagecodecs.png_encode(pixels), *chunks))
    assert all(chunk in result for chunk in chunks)
    assert np.ptp(imagecodecs.png_decode(result), axis=(0, 1)).max() <= 4


@pytest.mark.parametrize("channels", [3, 4])
def test_a_deep_avif_keeps_its_profile_and_credits(predictor, tmp_path, channels):
    pixels = np.dstack([LETTERED, EVEN])[..., :channels] * np.uint16(4)
    avif = imagecodecs.avif_encode(pixels, 95, bitspersample=10, speed=10, iccprofile=PROFILE)
    avif = containers.with_avif_metadata(avif, Metadata(exif(), XMP, {}, b"", b""))
    assert Image.open(io.BytesIO(avif)).info["xmp"] == XMP
    result = erase(predictor, tmp_path, avif)
    after = Image.open(io.BytesIO(result))
    assert (after.getexif()[Base.Copyright], after.info["icc_profile"]) == ("Mine", PROFILE)
    assert b"CC BY" in after.info["xmp"] and not holds_word(result)
    assert np.abs(imagecodecs.avif_decode(result) - pixels[0, 0].astype(int)).max() <= 4


@pytest.mark.parametrize("pixels", [EVEN, LETTERED], ids=["unchanged", "erased"])
def test_a_phones_jpeg_keeps_its_look_and_loses_its_second_picture(predictor, tmp_path, pixels):
    stored = Image.fromarray(np.vstack([pixels, EVEN + 100]))
    options = {"exif": exif(6), "icc_profile": PROFILE, "quality": 95, "subsampling": 0}
    content = encode(stored, "MPO", save_all=True, append_images=[stored], **options)
    result = erase(predictor, tmp_path, content)
    after = Image.open(io.BytesIO(result))
    assert (after.format, after.info["icc_profile"]) == ("JPEG", PROFILE)
    assert result.count(b"\xff\xd8\xff") == 1 and not holds_word(result)
    want = np.rot90(np.vstack([EVEN, EVEN + 100]), 3).astype(int)
    assert np.abs(read(Kind("jpg", "RGB"), result) - want).max() <= 4


def test_a_tiff_keeps_what_its_pixels_measure(predictor, tmp_path):
    scale = '<Item name="SCALE" sample="0" role="scale">0.01</Item>'
    gdal = f'<GDALMetadata><Item name="NOTE">{WORD}</Item>{scale}</GDALMetadata>'
    options = {"description": f"ImageJ=1.54\nunit=micron\nnote={WORD}\nmax=9.0", "metadata": None}
    tifffile.imwrite(file := io.BytesIO(), EVEN, extratags=[(42112, 2, 0, gdal)], **options)
    result = erase(predictor, tmp_path, file.getvalue())
    tiff = tifffile.TiffFile(io.BytesIO(result))
    assert tiff.imagej_metadata == {"ImageJ": 1.54, "unit": "micron", "max": 9.0}
    assert scale in tiff.pages[0].tags[42112].value and not holds_word(result)


@pytest.mark.parametrize("pixels", [EVEN, LETTERED], ids=["unchanged", "erased"])
def test_an_orientation_that_only_xmp_has_stays_there(predictor, tmp_path, pixels):
    turned = b'<x xmlns:tiff="http://ns.adobe.com/tiff/1.0/" tiff:Orientation="6"/>'
    content = encode(Image.fromarray(pixels), "JPEG", xmp=turned)
    after = Image.open(io.BytesIO(erase(predictor, tmp_path, content))).info
    assert "exif" not in after and b'tiff:Orientation="6"' in after["xmp"]
    assert b"Orientation" not in erase(predictor, tmp_path, content, as_png=True)
