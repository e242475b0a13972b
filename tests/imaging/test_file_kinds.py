"""Files of several pages, and those of phones and scanners, through the command.

What comes back is read by OpenCV, tifffile or pypdf, none of which wrote it where that can be.
"""

import io
import struct
import sys
from pathlib import Path

import cv2
import imagecodecs
import numpy as np
import pikepdf
import pillow_heif
import pypdf
import pytest
import tifffile
from picture_files import AUTHOR, WORD, XMP, exif, holds_word
from PIL import GifImagePlugin, Image, PngImagePlugin
from PIL.ExifTags import IFD, Base
from stand_in import EVEN, PROFILE, TINY, letter
from support import call_main, encode

from context_jax import InputError
from context_jax.imaging.contents import Contents

pytestmark = pytest.mark.usefixtures("one_device")

GROUND = EVEN.copy()
GROUND[:10] = 150, 30, 30  # Too broad to be text, and shows which way is up.
LETTERS = [letter(20, 20), letter(30, 36), letter(26, 10)]
PAGES = [np.where(text[..., None], np.uint8(250), GROUND) for text in LETTERS]
PICTURES = [Image.fromarray(page) for page in PAGES]
TIMES = [70, 200, 40]


@pytest.fixture
def run(predictor, tmp_path, monkeypatch, capsys):
    """Gives the erased file's content, or with a `status` what was printed."""
    monkeypatch.chdir(tmp_path)

    def run(content, *flags, status=0, warning=""):
        Path("a.x").write_bytes(content)
        with pytest.raises(SystemExit) as exit:
            call_main("predict", "a.x", "--output=.", f"--checkpoint={TINY}", *flags)
        errors = capsys.readouterr().err
        assert exit.value.code == status, errors
        assert warning in errors if warning else "warning" not in errors
        return errors if status or "--format=png" in flags else Path("erased/a.x").read_bytes()

    return run


def assert_masks(letters=LETTERS):
    paths = sorted(Path("mask/a.x-pages").iterdir())
    assert [path.name for path in paths] == [f"000{n + 1}.png" for n in range(len(letters))]
    for path, text in zip(paths, letters, strict=True):
        assert (cv2.imread(str(path), cv2.IMREAD_GRAYSCALE)[text] == 255).all()


def error(found, expected):
    """Away from the red edge, which lossy formats blur."""
    return np.abs(found.astype(float) - expected)[np.r_[:6, 14 : len(expected)]].max()


def played(content):
    """The RGB or RGBA frames and their times."""
    is_read, film = cv2.imdecodeanimation(np.frombuffer(content, np.uint8))
    assert is_read
    return [x[..., [2, 1, 0, 3][: x.shape[2]]] for x in film.frames], list(film.durations)


def animated(pictures, format, **options):
    options |= {"save_all": True, "append_images": pictures[1:], "duration": TIMES, "loop": 3}
    return encode(pictures[0], format, **options)


def words(format):
    text = PngImagePlugin.PngInfo()
    text.add_text("Title", WORD)
    return {"comment": WORD} if format == "GIF" else {"exif": exif(), "xmp": XMP, "pnginfo": text}


@pytest.mark.parametrize(
    "format, options, tolerance",
    [
        ("GIF", {}, 0),
        ("PNG", {}, 0),
        ("WEBP", {"lossless": True}, 0),
        ("WEBP", {"quality": 95}, 8),
        ("AVIF", {"quality": 95}, 8),
    ],
)
def test_an_animation_keeps_its_frames_though_they_become_equal(run, format, options, tolerance):
    content = animated(PICTURES, format, **options, **words(format))
    result = run(content)
    frames, times = played(result)
    assert times == TIMES and Image.open(io.BytesIO(result)).format == format
    assert max(error(frame[..., :3], GROUND) for frame in frames) <= tolerance
    assert Image.open(io.BytesIO(result)).info.get("loop") == (None if format == "AVIF" else 3)
    assert holds_word(content) and not holds_word(result)
    assert holds_word(run(content, "--keep-metadata"))
    assert_masks()


@pytest.mark.parametrize(
    "format, options", [("GIF", {"disposal": 2}), ("PNG", {}), ("WEBP", {"lossless": True})]
)
def test_what_moves_over_a_clear_ground_leaves_no_trail(run, format, options):
    frames = np.zeros((3, 64, 64, 4), np.uint8)
    for frame, top in zip(frames, (0, 17, 34), strict=True):
        frame[top : top + 30] = 200, 90, top, 255
    lettered = frames.copy()
    lettered[1, 31:33, 20:30] = 0, 0, 0, 255
    found, _ = played(run(animated(list(map(Image.fromarray, lettered)), format, **options)))
    np.testing.assert_array_equal(np.array(found)[..., 3], frames[..., 3])
    is_seen = frames[..., 3] > 0
    np.testing.assert_array_equal(np.array(found)[is_seen], frames[is_seen])


def test_a_gif_whose_frames_add_up_to_many_colours_keeps_them_all(run):
    rng, first = np.random.default_rng(0), PICTURES[0].quantize()
    parts = GifImagePlugin.getheader(first, info={"loop": 0})[0] + GifImagePlugin.getdata(first)
    for top in (48, 52):
        strip = Image.fromarray((rng.integers(-8, 8, (4, 60, 3)) + EVEN[0, 0]).astype(np.uint8))
        parts += GifImagePlugin.getdata(
            strip.quantize(method=Image.Quantize.MEDIANCUT), (0, top), include_color_table=True
        )
    content = b"".join([*parts, b";"])
    before, after = played(content)[0], played(run(content))[0]
    assert len(np.unique(before[2].reshape(64 * 64, -1), axis=0)) > 256
    for old, new in zip(before, after, strict=True):
        np.testing.assert_array_equal(new[44:, :, :3], old[44:, :, :3])
        assert error(new[:44, :, :3], GROUND[:44]) <= 8


def test_the_still_that_an_animated_png_hides_is_dropped(run):
    options = {"save_all": True, "append_images": PICTURES[1:], "default_image": True}
    result = run(encode(PICTURES[0], duration=TIMES[1:], **options))
    frames, times = played(result)
    assert times == TIMES[1:] and error(np.array(frames)[1, ..., :3], GROUND) == 0
    assert error(imagecodecs.png_decode(result), GROUND) == 0
    assert_masks(LETTERS[1:])


def tiff(*pages, **options):
    with tifffile.TiffWriter(file := io.BytesIO(), **options) as writer:
        for values, settings in pages:
            writer.write(values, metadata=None, **settings)
    return file.getvalue()


@pytest.mark.parametrize("options", [{}, {"byteorder": ">"}, {"bigtiff": True}])
def test_each_page_of_a_tiff_keeps_its_depth_and_its_tags(run, options):
    tags = {"description": WORD, "resolution": (200, 100), "extratags": [(315, 2, 0, "Me")]}
    content = tiff(
        (PAGES[0], {"compression": "zlib", **tags}),
        (PAGES[0][::2, ::2], {"subfiletype": 1}),  # A preview.
        (np.rot90(PAGES[1] * np.uint16(257)), {"extratags": [(274, 3, 1, 6)]}),
        (LETTERS[2], {"photometric": "minisblack", "compression": "zlib", **tags}),
        **options,
    )
    result = run(content)
    first, second, third = pages = list(tifffile.TiffFile(io.BytesIO(result)).pages)
    assert [page.bitspersample for page in pages] == [8, 16, 1] and not holds_word(result)
    np.testing.assert_array_equal(first.asarray(), GROUND)
    np.testing.assert_array_equal(second.asarray(), GROUND * np.uint16(257))
    assert not third.asarray().any() and second.tags.valueof(274, 1) == 1
    assert [page.tags.valueof(315) for page in pages] == ["Me", None, "Me"]
    assert first.resolution == third.resolution == (200, 100)
    assert_masks()
    run(content, "--format=png")
    np.testing.assert_array_equal(cv2.imread("erased/a.x-pages/0002.png")[..., ::-1], GROUND)


@pytest.mark.parametrize(
    "dtype, scale, offset",
    [("f4", 1 / 255, 0), ("f2", 1 / 255, 0), ("f8", 3.7, -500), ("f4", 1e-9, 0), ("i4", 1e6, 0)],
)
@pytest.mark.parametrize("channels", [0, np.s_[:]], ids=["grey", "colour"])
def test_floats_and_32_bits_come_back_exact(run, dtype, scale, offset, channels):
    before, clean = ((x[..., channels] * scale + offset).astype(dtype) for x in (PAGES[0], GROUND))
    if dtype != "i4":
        before[-1, -1] = clean[-1, -1] = np.nan
    Path("corner.json").write_text("[[56, 56, 64, 64]]")
    result = run(
        tiff((before, {"photometric": "rgb" if channels else "minisblack"})), "--keep=corner.json"
    )
    after = tifffile.imread(io.BytesIO(result))
    assert after.dtype == dtype
    np.testing.assert_array_equal(after, clean)


@pytest.mark.parametrize("compression", ["webp", "jpegxl"])
def test_newer_codecs_inside_a_tiff(run, compression):
    settings = {"compression": compression, "compressionargs": {"lossless": True}}
    page = tifffile.TiffFile(io.BytesIO(run(tiff((PAGES[0], settings))))).pages.first
    assert page.compression.name == ("WEBP" if compression == "webp" else "LZW")
    np.testing.assert_array_equal(page.asarray(), GROUND)


def heic(*pages, **options):
    file = pillow_heif.HeifFile()
    for page in pages:
        mode = "RGB" if page.dtype == np.uint8 else "RGB;10"
        file.add_frombytes(mode, page.shape[1::-1], page.tobytes())
    file.save(buffer := io.BytesIO(), quality=95, **options)
    return buffer.getvalue()


def test_a_phones_heic_comes_back_upright_without_its_thumbnail(run):
    turned = np.rot90(PAGES[0]).copy()
    content = heic(turned, exif=exif(6).tobytes(), xmp=XMP, thumbnails=[32], icc_profile=PROFILE)
    result = run(content)
    assert holds_word(content) and not holds_word(result) and b"thmb" in content
    assert b"thmb" not in result and AUTHOR.encode() in result and PROFILE in result
    is_read, frame = cv2.VideoCapture("erased/a.x", cv2.CAP_FFMPEG).read()
    assert is_read and error(frame[..., ::-1], GROUND) <= 8
    assert (cv2.imread("mask/a.png", cv2.IMREAD_GRAYSCALE)[LETTERS[0]] == 255).all()


def test_a_heic_keeps_its_pictures_its_ten_bits_and_its_colours(run):
    labels = {"color_primaries": 9, "transfer_characteristics": 16}
    result = run(heic(*(page * np.uint16(4) for page in PAGES), primary_index=1, **labels))
    file = pillow_heif.open_heif(io.BytesIO(result), convert_hdr_to_8bit=False, hdr_to_16bit=False)
    assert file.primary_index == 1 and [x.info["bit_depth"] for x in file] == [10] * 3
    assert labels.items() <= file.info["nclx_profile"].items()
    assert max(error(np.asarray(x), GROUND * 4.0) for x in file) <= 16
    assert_masks()


@pytest.mark.parametrize(
    "convert, options, tolerance",
    [
        (lambda x: x, {"iccprofile": PROFILE}, 0),
        (lambda x: x[..., 0].copy(), {}, 0),
        (lambda x: np.dstack([x, np.full_like(x[..., 0], 200)]), {}, 0),
        (lambda x: x * np.uint16(4), {"bitspersample": 10, "primaries": 9, "transfer": 16}, 0),
        (lambda x: x / np.float32(255), {}, 0),
        (lambda x: x, {"level": 95, "primaries": 11}, 8),
    ],
    ids=["profile", "grey", "alpha", "10 bits", "float", "lossy"],
)
def test_jpeg_xl(run, convert, options, tolerance):
    content = imagecodecs.jpegxl_encode(convert(PAGES[0]), usecontainer=True, **options)
    packed = b"xml " + imagecodecs.brotli_encode(XMP)
    for name, data in ((b"Exif", bytes(4) + exif(6).tobytes()[6:]), (b"brob", packed)):
        content += struct.pack(">I4s", len(data) + 8, name) + data
    result = run(content)
    assert imagecodecs.jpegxl_info(result) == imagecodecs.jpegxl_info(content)
    assert error(imagecodecs.jpegxl_decode(result), convert(GROUND)) <= tolerance
    assert not holds_word(result) and AUTHOR.encode() in result and b"CC BY" in result


def test_both_views_of_a_stereo_pair_are_erased_and_its_preview_dropped(run):
    options = {"save_all": True, "append_images": PICTURES[1:], "quality": 95, "exif": exif()}
    content = bytearray(encode(PICTURES[0], "MPO", **options))
    entries = content.index(b"MPF\0") + 4 + 50  # Past a header and three tags.
    for index, kind in enumerate((0x020002, 0x020002, 0x010001)):
        struct.pack_into("<I", content, entries + 16 * index, kind)
    result = run(bytes(content))
    pair = Image.open(io.BytesIO(result))
    assert pair.n_frames == result.count(b"\xff\xd8\xff") == 2 and not holds_word(result)
    assert pair.getexif().get_ifd(IFD.Exif)[Base.LensModel] == "Lens"
    for index, entry in enumerate(pair.mpinfo[0xB002]):
        pair.seek(index)
        assert "Disparity" in entry["Attribute"]["MPType"]
        view = np.frombuffer(result[pair.offset :][: entry["Size"]], np.uint8)
        assert error(cv2.imdecode(view, cv2.IMREAD_COLOR_RGB), GROUND) <= 8
    assert_masks(LETTERS[:2])


def scan():
    """A JPEG, a fax and a lossless page; with a text layer, a thumbnail and an attachment."""
    pages = PICTURES[0], Image.fromarray(~LETTERS[1]), PICTURES[2].quantize()
    options = {"save_all": True, "append_images": pages[1:], "resolution": 150}
    document = pikepdf.open(io.BytesIO(encode(pages[0], "PDF", title=WORD, author="Me", **options)))
    font = pikepdf.Dictionary(Subtype=pikepdf.Name.Type1, BaseFont=pikepdf.Name.Helvetica)
    for page in document.pages:
        name = page.add_resource(font, pikepdf.Name.Font)
        page.contents_add(f"BT 3 Tr {name} 4 Tf 2 9 Td ({WORD}) Tj ET".encode())
        page.Thumb = document.make_stream(WORD.encode())
    document.pages[2].Rotate = 180
    document.attachments["a"] = WORD.encode()
    document.save(file := io.BytesIO())
    return file.getvalue()


def test_a_scanned_pdf_holds_nothing_but_its_erased_pages(run):
    content = scan()
    before, after = (pypdf.PdfReader(io.BytesIO(x)) for x in (content, run(content)))
    assert WORD in before.pages[0].extract_text() and after.metadata.author == "Me"
    expected = [(GROUND, 8), (np.ones((64, 64)), 0), (GROUND[::-1, ::-1], 0)]
    for old, page, (clean, tolerance) in zip(before.pages, after.pages, expected, strict=True):
        np.testing.assert_allclose(list(page.mediabox), list(old.mediabox), atol=1e-4)
        (picture,) = page.images
        assert error(np.asarray(picture.image), clean) <= tolerance and not page.extract_text()
    kinds = [page["/Resources"]["/XObject"]["/Scan"] for page in after.pages]
    assert [x["/BitsPerComponent"] for x in kinds] == [8, 1, 8]
    assert kinds[0]["/Filter"] == "/DCTDecode"
    objects = [after.get_object(number) for number in after.xref[0]]
    streams = [x.get_data() for x in objects if hasattr(x, "get_data")]
    assert len(streams) == 6 and not holds_word(b"".join(streams) + repr(objects).encode())
    assert_masks([*LETTERS[:2], LETTERS[2][::-1, ::-1]])
    kept = pypdf.PdfReader(io.BytesIO(run(content, "--keep-metadata")))
    assert kept.metadata.title == WORD and not kept.pages[0].extract_text()


def test_a_pdf_that_is_no_scan_is_flattened_with_a_warning(run):
    document = pikepdf.new()
    document.add_blank_page(page_size=(18, 18)).contents_add(b"1 0 0 rg 0 0 18 9 re f")
    document.save(file := io.BytesIO())
    result = run(file.getvalue(), warning="pictures of 300 dpi")
    picture = pypdf.PdfReader(io.BytesIO(result)).pages[0].images[0].image
    assert picture.size == (75, 75) and picture.getpixel((30, 70)) == (255, 0, 0)


def test_what_is_drawn_over_a_coarse_picture_stays_sharp(run):
    document = pikepdf.open(io.BytesIO(encode(Image.new("RGB", (2, 2)), "PDF", resolution=8)))
    document.pages[0].contents_add(b"q 1 0 0 rg 0 0 18 5 re f Q")
    document.save(file := io.BytesIO())
    assert pypdf.PdfReader(io.BytesIO(run(file.getvalue()))).pages[0].images[0].image.width == 75


def test_a_damaged_scan_does_not_come_back_as_a_blank_page(run):
    assert "cannot be read" in run(scan().replace(b"\xff\xd8\xff", b"bad"), status=1)


def test_a_pdf_names_the_extra_or_the_password_that_it_needs(run, monkeypatch):
    pikepdf.open(io.BytesIO(scan())).save(
        file := io.BytesIO(), encryption=pikepdf.Encryption(user="a")
    )
    assert "password" in run(file.getvalue(), status=1)
    monkeypatch.setitem(sys.modules, "pypdfium2", None)
    assert "context_jax[pdf]" in run(scan(), status=1)


@pytest.mark.parametrize("side, count", [(6000, 5), (1, 10_001)])
def test_the_limits_count_all_pages_and_decode_none(tmp_path, side, count):
    head = b"GIF89a" + struct.pack("<HH3B", side, side, 128, 0, 0) + bytes(6)
    frame = b"," + struct.pack("<4HB", 0, 0, 1, 1, 0) + b"\x02\x02\x44\x01\0"
    (tmp_path / "a.gif").write_bytes(head + frame * (count - 1) + b";")
    assert Contents.of(tmp_path / "a.gif").pages == count - 1
    (tmp_path / "a.gif").write_bytes(head + frame * count + b";")
    with pytest.raises(InputError, match=f"over the limit .* at page {count}"):
        Contents.of(tmp_path / "a.gif")


def test_python_takes_one_picture_and_says_so(predictor, tmp_path):
    (tmp_path / "a.heic").write_bytes(heic(PAGES[0]))
    assert error(np.asarray(predictor(tmp_path / "a.heic").erased), GROUND) <= 8
    (tmp_path / "a.gif").write_bytes(animated(PICTURES, "GIF"))
    with pytest.raises(InputError, match="has 3 pages or frames"):
        predictor(tmp_path / "a.gif")
