"""Over formats, modes, depths and metadata: the word goes, and all else stays as it was."""

import contextlib
import io
import os
import struct
import subprocess
import sys
from typing import NamedTuple

import cv2
import imagecodecs
import numpy as np
import pytest
import tifffile
from picture_files import AUTHOR, WORD, XMP, Kind, exif, holds_word, read, with_chunks, write
from PIL import Image, ImageCms, ImageDraw, ImageFont, IptcImagePlugin
from PIL.ExifTags import GPS, IFD, Base
from scipy import ndimage
from support import GOLDEN, call_main, encode

from context_jax import Predictor
from context_jax.app.request import Paint, answer
from context_jax.config import SmallConfig
from context_jax.imaging import containers, images, modes
from context_jax.imaging.metadata import Metadata
from context_jax.imaging.photo import Photo
from context_jax.inference import runner
from context_jax.weights import backbone

TINY = GOLDEN / "context_tiny.safetensors"
PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
TWELVE, SIXTEEN = {"high": 4095, "bits": 16}, {"high": 65535, "bits": 16}
KINDS = [
    *(Kind("png", channels) for channels in ("L", "LA", "RGB", "RGBA")),
    *(Kind("png", channels, **TWELVE) for channels in ("L", "RGB")),
    *(Kind("png", channels, **SIXTEEN) for channels in ("L", "LA", "RGBA")),
    Kind("png", "L", 30000, 31000, 16),
    Kind("png", "RGBA", how="palette"),
    Kind("gif", "RGB", how="palette"),
    *(Kind("jpg", channels) for channels in ("L", "RGB")),
    *(Kind("webp", "RGBA", how=how) for how in ("", "lossy")),
    *(Kind("avif", channels) for channels in ("RGB", "RGBA")),
    Kind("bmp", "RGB"),
    *(Kind("tif", channels) for channels in ("RGB", "RGBA", "CMYK", "LX", "RGBAX", "CMYKX")),
    *(Kind("tif", "RGBXX", how=how) for how in ("planar", "lzw")),
    *(Kind("tif", channels, 0, 4095, 12) for channels in ("L", "RGB")),
    Kind("tif", "L", **TWELVE, how="big"),
    Kind("tif", "RGBX", **TWELVE, how="lzw"),
    Kind("tif", "L", -1000, 1040, 16),
    Kind("tif", "RGB", -32768, 32767, 16),
    Kind("tif", "L", 0, 32767, 16, "signed"),
    Kind("tif", "L", -128, 127, 8),
    Kind("ppm", "RGB"),
    Kind("ppm", "L", 0, 4095, 12),
    Kind("ppm", "RGB", **TWELVE),
    Kind("jp2", "RGBA"),
    Kind("jp2", "RGB", 0, 4095, 12),
    Kind("jp2", "L", -1000, 1040, 16),
    Kind("bmp", "RGBA"),
    Kind("tif", "CMYKA"),
    Kind("avif", "RGBA", 0, 1023, 10),
    Kind("avif", "L", 0, 4095, 12),
]


def thin_strokes(cfg, params, grids, hidden):
    """In place of the network: what is narrow is text, be it light or dark."""

    def answer(query):
        ground = ndimage.median_filter(query, (15, 1, 1))
        ground = ndimage.median_filter(ground, (1, 15, 1))
        is_text = cv2.absdiff(query, ground).max(axis=-1, keepdims=True) > 25
        return ground.astype(np.float32), is_text * np.float32(255)

    queries = np.asarray(grids)[:, 0, 64:, :64].astype(np.uint8)
    erased, mask = map(np.stack, zip(*map(answer, queries), strict=True))
    return {"erased": erased, "mask": mask}


@pytest.fixture(scope="module")
def predictor():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(runner, "predict_panels", thin_strokes)
        yield Predictor.load(TINY, batch_size=1)


def erase(predictor, tmp_path, content, **options):
    (tmp_path / "a").write_bytes(content)
    photo = Photo.read(tmp_path / "a")
    return photo.encode(*next(predictor.run([predictor.query(photo.upright)])), **options)[0][
        "erased"
    ]


def letter(y=20, x=20):
    text = np.zeros((64, 64), bool)
    text[y : y + 16, x : x + 3] = text[y + 13 : y + 16, x : x + 12] = True
    return text


def places(kind):
    """Where a file of this kind can hold the word's picture."""
    in_alpha = ["alpha", "layer", "hole", "under"] * ("A" in kind.channels)
    return ["nowhere", "colors", *in_alpha, *["extra", "all"] * ("X" in kind.channels)]


class Case(NamedTuple):
    kind: Kind
    place: str
    content: bytes


def plant(kind, place, seed):
    """The ground is even near the word, and has detail along two edges."""
    rng, count = np.random.default_rng(seed), len(kind.channels)
    text, colors = letter(*rng.integers(20, 28, 2)), len(kind.channels.rstrip("AX"))
    is_light = rng.random() < 0.5 and kind.channels[:4] != "CMYK"
    ground, ink = rng.uniform(0.15, 0.3, count), rng.uniform(0.85, 0.97, count)
    if not is_light and kind.channels[:4] != "CMYK":
        ground, ink = 1 - ground, 1 - ink
    shares = np.tile(ground, (64, 64, 1))
    if not kind.is_lossy:
        shares[:8] = ink  # Too broad to be text.
        shares[:, :4] += rng.integers(0, 3, (64, 4, 1)) / 100
    inked = {
        "colors": np.s_[:colors],
        "under": np.s_[:colors],
        "extra": np.s_[-1:],
        "all": np.s_[:],
    }
    if place in inked:
        shares[text, inked[place]] = ink[inked[place]]
    values = (kind.low + shares * (kind.high - kind.low)).round().astype(kind.dtype)
    if "A" in kind.channels:
        alpha = values[..., colors]
        behind, on = {"alpha": (1, 0.6), "layer": (0, 1), "hole": (1, 0)}.get(place, (0.8, 0.8))
        alpha[:] = np.where(text, on, behind) * kind.opaque
        if place == "under":
            alpha[:, 16:] = 0
    orientation = int(rng.integers(1, 9))
    return Case(kind, place, write(kind, values, True, orientation))


CASES = {
    f"{kind}-{place}.{kind.format}": (kind, place, [seed, index])
    for seed, kind in enumerate(KINDS)
    for index, place in enumerate(places(kind))
}


@pytest.fixture(scope="module")
def results(predictor, tmp_path_factory):
    """One run of the command over all the cases."""
    folder = tmp_path_factory.mktemp("planted")
    (folder / "in").mkdir()
    cases = {name: plant(*recipe) for name, recipe in CASES.items()}
    for name, case in cases.items():
        (folder / "in" / name).write_bytes(case.content)
    flags = f"--output={folder}", f"--checkpoint={TINY}", "--batch-size=1"
    with contextlib.suppress(SystemExit):  # A file that fails is one case that fails.
        call_main("predict", folder / "in", *flags)
    return folder, cases


@pytest.mark.parametrize("name", CASES)
def test_the_word_goes_and_the_rest_stays(results, name):
    folder, cases = results
    kind, place, content = cases[name]
    result = (folder / "erased" / name).read_bytes()
    assert (folder / "in" / name).read_bytes() == content
    assert holds_word(content) == kind.has_metadata and not holds_word(result)

    before, after = read(kind, content).astype(float), read(kind, result).astype(float)
    assert after.shape == before.shape
    step = (kind.high - kind.low) / 255
    # Whatever the orientation, the word is within this square, and the ground there is even.
    ground = np.median(before[17:47, 17:47], axis=(0, 1))
    had, left = (np.abs(x[17:47, 17:47] - ground).max(axis=-1) for x in (before, after))
    is_word = had > 60 * step
    assert is_word.any() == (place != "nowhere")
    # Around the word, a lossy file came with ripples of its own.
    assert (left <= (np.where(is_word, 0, had) + 4 * step) * kind.is_lossy).all()

    outside = np.ones((64, 64), bool)
    outside[14:50, 14:50] = place == "nowhere"
    if (alpha := kind.channels.find("A")) > 0:
        for values in (before, after):
            values[..., :alpha] *= values[..., [alpha]] / kind.opaque
    is_rewritten = place != "nowhere" or (kind.format == "avif" and kind.has_metadata)
    is_recompressed = kind.is_lossy and is_rewritten
    assert np.abs(after - before)[outside].max() <= 4 * step * is_recompressed


EVEN = np.full((64, 64, 3), (40, 60, 80), np.uint8)
LETTERED = np.where(letter()[..., None], np.uint8(250), EVEN)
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


@pytest.mark.parametrize("format", ["PNG", "GIF", "WEBP", "AVIF", "TIFF"])
def test_a_logo_without_text_is_displayed_exactly_as_before(predictor, tmp_path, format):
    pixels = np.zeros((64, 64, 4), np.uint8)
    pixels[:, 27:] = 170, 140, 150, 255
    content = encode(Image.fromarray(pixels), format)
    result = erase(predictor, tmp_path, content)
    before, after = (Image.open(io.BytesIO(x)).convert("RGBA") for x in (content, result))
    np.testing.assert_array_equal(after, before)


def test_a_cut_out_without_text_keeps_its_hidden_background(predictor):
    pixels = np.dstack([EVEN, np.zeros((64, 64), np.uint8)])
    pixels[27:, :, :3], pixels[:, 27:, 3] = 130, 255
    np.testing.assert_array_equal(predictor(pixels).erased, pixels)


@pytest.mark.parametrize("dtype, stray", [(np.uint16, 65535), (np.int16, -32768)])
@pytest.mark.parametrize("width", [1, 20], ids=["hot pixel", "no data"])
def test_a_stray_level_hides_no_text(predictor, dtype, stray, width):
    pixels = (np.arange(64)[:, None] + 200 + 700 * letter()).astype(dtype)
    pixels[-width:, -width:] = stray
    erased, mask = predictor(pixels)
    assert mask[letter()].all() and erased[letter()].max() < 270


def test_an_avif_keeps_its_fine_colour(predictor, tmp_path):
    pixels = LETTERED.copy()
    pixels[50::2], pixels[51::2] = (50, 60, 90), (34, 60, 70)
    result = erase(predictor, tmp_path, imagecodecs.avif_encode(pixels, speed=10))
    assert np.abs(imagecodecs.avif_decode(result) - pixels.astype(int))[50:].max() <= 2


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


def test_twelve_bits_keep_their_brightness_wherever_they_go(predictor, tmp_path):
    content = write(Kind("tif", "L", 0, 4095, 12), LETTERED[..., 1:2] * np.uint16(16))
    as_png = Image.open(io.BytesIO(erase(predictor, tmp_path, content, as_png=True)))
    for picture in (as_png, predictor(tmp_path / "a").erased, images.open_image(content, "a")):
        assert modes.to_rgb(picture).getpixel((0, 0)) == (60, 60, 60)


@pytest.mark.parametrize("scale, offset", [(np.uint16(16), 0), (np.int16(8), -1000)])
def test_deep_arrays_keep_their_type_and_levels(predictor, scale, offset):
    pixels = LETTERED[..., 0] * scale + offset
    erased, mask = predictor(pixels)
    assert erased.dtype == pixels.dtype and ((mask > 0) == letter()).all()
    assert np.abs(erased - float(pixels[0, 0])).max() == 0


@pytest.mark.parametrize("mode", ["RGB", "L", "1", "P", "PA"])
def test_letters_on_a_transparent_colour_go_and_the_callers_image_stays(predictor, mode):
    picture = Image.fromarray(letter()).convert("L").convert(mode)
    if mode == "PA":
        picture.putalpha(Image.fromarray(letter()))
    else:
        picture.info["transparency"] = (0, 0, 0) if mode == "RGB" else 0
    before = picture.copy()
    erased = predictor(picture).erased
    assert erased.mode == mode and not np.asarray(erased.convert("RGBA")).any()
    assert picture == before and (picture.palette is None or picture.palette.mode == "RGB")


def test_what_is_hidden_outside_the_region_stays(predictor):
    pixels, region = np.dstack([LETTERED, np.zeros((64, 64), np.uint8)]), np.zeros((64, 64), bool)
    region[:28] = True
    erased = predictor(pixels, region).erased
    assert (erased[:28, :, :3] == EVEN[:28]).all() and (erased[28:] == pixels[28:]).all()


def test_the_pages_marks_erase_the_alpha_too(predictor):
    layer = Image.fromarray(np.dstack([np.full_like(EVEN, 255), letter() * np.uint8(255)]))
    area = Image.new("L", (64, 64))
    area.paste(255, (12, 12, 42, 44))
    erased = answer(predictor, layer, Paint(area, "box"), ()).prediction.erased
    assert not np.asarray(erased)[..., 3].any()


def test_plain_files_load_no_other_codecs(tmp_path):
    script = (
        "import sys, pathlib; from context_jax.imaging.photo import Photo\n"
        "for path in pathlib.Path(sys.argv[1]).iterdir():\n"
        "    photo = Photo.read(path); photo.encode(photo.upright.rotate(9), None)\n"
        "assert not {'imagecodecs', 'tifffile'} & set(sys.modules)"
    )
    for format in ("JPEG", "PNG"):
        Image.fromarray(LETTERED).save(tmp_path / format, format)
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True)


@pytest.mark.skipif(
    not backbone.place(SmallConfig.backbone).exists() and "CI" not in os.environ,
    reason="The backbone is not here. `make test` fetches it, if it can go online.",
)
def test_the_default_model_erases_every_channel(one_device, tmp_path):
    small, word = Predictor.load(), Image.new("L", (256, 192))
    font = ImageFont.load_default(64)
    ImageDraw.Draw(word).text((128, 96), "Sale", 255, font, "mm", stroke_width=2)
    ink, even = np.asarray(word)[..., None] / 255, np.full((192, 256, 3), 0.3)
    for kind, shares in {
        Kind("png", "RGBA"): np.dstack([even, 1 - 0.5 * ink]),
        Kind("png", "LA"): np.dstack([0 * ink, ink]),
        Kind("tif", "RGBX"): np.dstack([even, ink]),
        Kind("tif", "L", 0, 4095, 12): 0.2 + 0.7 * ink,
        Kind("tif", "L", -1000, 1040, 16): 0.9 - 0.7 * ink,
    }.items():
        before = (kind.low + shares * (kind.high - kind.low)).round().astype(kind.dtype)
        after = read(kind, erase(small, tmp_path, write(kind, before))).astype(float)
        left, had = (
            np.abs(x - before[0, 0].astype(float))[ink[..., 0] > 0.5] for x in (after, before)
        )
        assert left.mean() < 0.1 * had.mean(), kind
        np.testing.assert_array_equal(after[:16], before[:16])
