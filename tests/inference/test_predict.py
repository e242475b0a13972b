"""The predict command: files in, files out. The network is `ideal_model`, except where noted."""

import io
import os
import struct
import zlib

import imagecodecs
import numpy as np
import pytest
from PIL import ExifTags, Image, ImageCms, ImageOps, JpegImagePlugin, PngImagePlugin
from scipy import ndimage
from support import GOLDEN, encode, scene, write_folder

from context_jax import InputError, predict
from context_jax.inference import ledger

PIXELS, TEXT = scene()
AREA = ndimage.binary_dilation(TEXT, np.ones((7, 7)))
RGB = Image.fromarray(PIXELS)
GREY = PIXELS[..., 0]
PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


@pytest.fixture
def run(ideal_model, tmp_path, monkeypatch, capsys):
    """Writes `files` under in/, runs the command, and gives its standard output and error."""
    monkeypatch.chdir(tmp_path)

    def run(files=(), *arguments, paths=("in",), output="out", status=0):
        for name, content in dict(files).items():
            (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "in" / name).write_bytes(content)
        checkpoint = f"--checkpoint={GOLDEN / 'context_tiny.safetensors'}"
        command = [
            "predict",
            *paths,
            f"--output={output}",
            checkpoint,
            "--batch-size=1",
            *arguments,
        ]
        monkeypatch.setattr("sys.argv", command)
        with pytest.raises(SystemExit) as exit:
            predict.main()
        printed = capsys.readouterr()
        assert exit.value.code == status, printed.err
        return printed

    return run


def tree(folder):
    return sorted(
        str(p.relative_to(folder))
        for p in folder.rglob("*")
        if p.is_file() and not p.name.startswith((".made-from.", "report."))
    )


def with_alpha(picture):
    picture = picture.copy()
    picture.putalpha(
        Image.fromarray(np.random.default_rng(0).integers(1, 256, TEXT.shape, np.uint8))
    )
    return picture


LOSSLESS = {
    "rgb.png": encode(RGB, icc_profile=PROFILE, dpi=(300, 300)),
    "rgba.png": encode(with_alpha(RGB)),
    "grey.png": encode(Image.fromarray(GREY)),
    "grey-alpha.png": encode(with_alpha(Image.fromarray(GREY))),
    "grey16.png": encode(Image.fromarray(GREY * np.uint16(256) + PIXELS[..., 1])),
    "grey16.tif": encode(
        Image.frombytes("I;16B", (64, 64), (GREY * np.uint16(257)).astype(">u2").tobytes()), "TIFF"
    ),
    "grey16.pgm": encode(Image.fromarray(GREY * np.uint16(256) + PIXELS[..., 1]), "PPM"),
    "cmyk.tif": encode(RGB.convert("CMYK"), "TIFF", compression="tiff_lzw"),
    "rgb.tif": encode(RGB, "TIFF", icc_profile=PROFILE),
    "rgb.bmp": encode(RGB, "BMP"),
    "rgba.bmp": encode(with_alpha(RGB), "BMP"),
    "rgb.ppm": encode(RGB, "PPM"),
    "rgb.jp2": encode(RGB, "JPEG2000"),
    "rgba.webp": encode(with_alpha(RGB), "WEBP", lossless=True, icc_profile=PROFILE),
    "bad-profile.tif": encode(RGB.convert("CMYK"), "TIFF", icc_profile=bytes(16) + b"CMYK"),
    "bad-exif.png": encode(RGB, exif=b"not exif"),
    "misnamed.jpg": encode(RGB),
}


@pytest.mark.parametrize("name", LOSSLESS)
def test_lossless_files_keep_their_kind_and_every_other_pixel(run, tmp_path, name):
    assert "warning" not in run({name: LOSSLESS[name]}).err
    before, after = Image.open(tmp_path / "in" / name), Image.open(tmp_path / "out/erased" / name)
    assert (after.format, after.mode) == (before.format, before.mode)
    assert after.info.get("icc_profile") == before.info.get("icc_profile")
    assert after.info.get("dpi") == before.info.get("dpi")
    np.testing.assert_array_equal(np.asarray(after)[~AREA], np.asarray(before)[~AREA])
    if "A" in before.mode:
        assert (np.asarray(after)[AREA, -1] != np.asarray(before)[AREA, -1]).mean() > 0.9
    shown = np.asarray(after) / 257 if "16" in name else np.asarray(after.convert("RGB"))
    assert (shown[AREA].round() == 60).all()  # The model gives 8 bits; the rest come from around.
    np.testing.assert_array_equal(
        Image.open((tmp_path / "out/mask" / name).with_suffix(".png")), 255 * TEXT
    )


@pytest.mark.parametrize("format", ["PNG", "GIF"])
def test_a_palette_and_its_transparent_entry_survive(run, tmp_path, format):
    indices = TEXT.astype(np.uint8)
    indices[60:], indices[0, 0] = 2, 3
    picture = Image.fromarray(indices)
    picture.putpalette([90, 90, 90, 255, 255, 255, 60, 60, 60, 50, 50, 50])
    run({"a": encode(picture, format, transparency=2)})
    after = Image.open(tmp_path / "out/erased/a")
    assert (after.mode, after.info["transparency"]) == ("P", 2)
    assert after.getpalette() == picture.getpalette()
    assert (np.asarray(after)[AREA] == 3).all() and (np.asarray(after)[60:] == 2).all()
    np.testing.assert_array_equal(np.asarray(after)[:56][~AREA[:56]], indices[:56][~AREA[:56]])


def test_a_16_bit_tiff_whose_zero_is_white_is_no_negative(run, tmp_path):
    content = encode(Image.fromarray(~(GREY * np.uint16(257))), "TIFF")
    entry = struct.pack("<HHI", 262, 3, 1)
    run({"a.tif": content.replace(entry + b"\1", entry + b"\0")})
    after = Image.open(tmp_path / "out/erased/a.tif")
    assert after.tag_v2[262] == 1
    np.testing.assert_array_equal(np.asarray(after) / 257, np.where(AREA, 60, GREY))


def test_a_one_bit_scan_stays_one_bit(run, tmp_path):
    run({"a.tif": encode(Image.fromarray(TEXT), "TIFF", compression="group4")})
    after = Image.open(tmp_path / "out/erased/a.tif")
    assert (after.mode, after.info["compression"], np.any(after)) == ("1", "group4", False)


@pytest.mark.parametrize("mode, subsampling", [("RGB", 0), ("RGB", 2), ("L", -1), ("CMYK", -1)])
def test_a_jpeg_keeps_its_own_tables(run, tmp_path, mode, subsampling):
    options = {
        "quality": 63,
        "subsampling": subsampling,
        "progressive": True,
        "icc_profile": PROFILE,
    }
    run({"a.jpg": encode(RGB.convert(mode), "JPEG", **options)})
    before, after = Image.open(tmp_path / "in/a.jpg"), Image.open(tmp_path / "out/erased/a.jpg")
    assert (after.mode, after.quantization, after.layer) == (
        mode,
        before.quantization,
        before.layer,
    )
    assert after.info["progressive"] and after.info["icc_profile"] == PROFILE
    assert JpegImagePlugin.get_sampling(after) == JpegImagePlugin.get_sampling(before)
    assert np.abs(np.asarray(after, int) - before)[48:].mean() < 0.1
    assert abs(np.asarray(after.convert("L"))[TEXT].mean() - 60) < 2


@pytest.mark.parametrize("format", ["WEBP", "AVIF"])
def test_other_lossy_formats_are_kept(run, tmp_path, format):
    assert "warning" not in run({"a": encode(RGB, format)}).err
    after = Image.open(tmp_path / "out/erased/a")
    assert after.format == format and abs(np.asarray(after)[TEXT].mean() - 60) < 2


def test_an_image_without_text_comes_out_unchanged(run, tmp_path):
    files = {
        "a.jpg": encode(RGB.crop((32, 32, 64, 64)), "JPEG"),
        "dot.png": encode(Image.new("L", (1, 1))),
    }
    run(files)
    assert {name: (tmp_path / "out/erased" / name).read_bytes() for name in files} == files
    assert not any(np.any(Image.open(path)) for path in (tmp_path / "out/mask").iterdir())


@pytest.mark.parametrize(
    "format, flags", [("JPEG", []), ("JPEG", ["--format=png"]), ("PNG", []), ("TIFF", [])]
)
def test_all_eight_orientations(run, ideal_model, tmp_path, format, flags):
    stored = Image.fromarray(scene(96, 64)[0])
    run({f"{n}.png": encode(stored, format, orientation=n) for n in range(1, 9)}, *flags)
    for n in range(1, 9):
        shown, erased, mask = (
            ImageOps.exif_transpose(Image.open(tmp_path / folder / f"{n}.png")).convert("L")
            for folder in ("in", "out/erased", "out/mask")
        )
        text = np.asarray(shown) > 165
        seen = ideal_model[0][n - 1, 0, 64:, :64, 0] > 165
        assert (seen != (np.asarray(shown.resize((64, 64))) > 165)).mean() < 0.005
        assert ((np.asarray(mask) > 0) != text).mean() < 0.005
        assert abs(np.asarray(erased)[text].mean() - 60) < 2


def test_no_preview_of_the_text_survives(run, tmp_path):
    preview = encode(RGB, "JPEG")
    exif = Image.Exif()
    exif[ExifTags.Base.Artist] = "Photographer"
    exif[ExifTags.IFD.Exif] = {
        ExifTags.Base.MakerNote: preview,
        ExifTags.Base.DateTimeOriginal: "2020:01:02 03:04:05",
    }
    block = bytearray(exif.tobytes())
    # Link a thumbnail directory after the first, as cameras do.
    link, end = 6 + 8 + 2 + 12 * len(exif), len(block) - 6
    block[link : link + 4] = struct.pack(">I", end)
    block += (
        struct.pack(">H" + "HHII" * 2 + "I", 2, 513, 4, 1, end + 30, 514, 4, 1, len(preview), 0)
        + preview
    )
    xmp, chunks = b"<xmp:Thumbnails>" + preview.hex().encode(), PngImagePlugin.PngInfo()
    chunks.add_text("Raw profile type exif", "\n\n\n" + block.hex())
    chunks.add(b"gAMA", struct.pack(">I", 45455))
    files = {
        "a.jpg": encode(RGB, "JPEG", exif=bytes(block), xmp=xmp, comment=preview) + preview,
        "b.jpg": encode(RGB, "MPO", save_all=True, append_images=[RGB.resize((16, 16))]),
        "c.png": encode(RGB, pnginfo=chunks),
        "d.webp": encode(RGB, "WEBP", exif=bytes(block), xmp=xmp),
        "e.tif": encode(RGB, "TIFF", tiffinfo={700: xmp, 34377: preview}),
    }
    assert Image.open(io.BytesIO(files["a.jpg"])).getexif().get_ifd(ExifTags.IFD.IFD1)
    run(files)
    for name in files:
        content = (tmp_path / "out/erased" / name).read_bytes()
        assert b"\xff\xd8\xff" not in content[1:] and b"ffd8ff" not in content, name
    after = Image.open(tmp_path / "out/erased/a.jpg").getexif()
    assert after[ExifTags.Base.Artist] == "Photographer"
    assert after.get_ifd(ExifTags.IFD.Exif) == {
        ExifTags.Base.DateTimeOriginal: "2020:01:02 03:04:05"
    }
    assert Image.open(tmp_path / "out/erased/c.png").info["gamma"] == 0.45455


def png(width, height, depth, color_type, rows=b""):
    """A PNG that Pillow cannot write."""
    header = struct.pack(">IIBBBBB", width, height, depth, color_type, 0, 0, 0)
    chunks = [b"IHDR" + header, b"IDAT" + zlib.compress(rows), b"IEND"]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in chunks
    )


def test_what_cannot_be_kept_is_said_for_that_file(run, tmp_path):
    files = {
        "deep.avif": imagecodecs.avif_encode(PIXELS * np.uint16(4), bitspersample=10, speed=10),
        "extra.tif": encode(RGB.convert("RGBX"), "TIFF"),
        "ink.tif": LOSSLESS["cmyk.tif"],
        "grey16.pgm": LOSSLESS["grey16.pgm"],
    }
    warnings = sorted(
        line for line in run(files, "--format=png").err.splitlines() if "warning" in line
    )
    assert warnings == [
        "warning: in/extra.tif is written without its extra channels, which PNG cannot hold.",
        "warning: in/ink.tif is written as RGB, since PNG cannot hold CMYK.",
    ]
    assert Image.open(tmp_path / "out/erased/grey16.png").mode == "I;16"
    deep = imagecodecs.png_decode((tmp_path / "out/erased/deep.png").read_bytes())
    np.testing.assert_array_equal((deep[~AREA] / 65535 * 1023).round(), PIXELS[~AREA] * 4.0)


def test_every_input_has_outputs_of_its_own(run, tmp_path):
    names = ["a.jpg", "a.png", "a.jpg.png", "b.v2.png", "C.jpg", "c.png", "sub dir/日本 é.png"]
    run(dict.fromkeys([*names, ".DS_Store", "notes.txt"], encode(RGB)))
    assert tree(tmp_path / "out/erased") == sorted(names)
    pngs = [
        "a.jpg.png",
        "a.png.png",
        "a.jpg.png.png",
        "b.v2.png",
        "C.jpg.png",
        "c.png.png",
        names[-1],
    ]
    assert tree(tmp_path / "out/mask") == sorted(pngs)
    run((), "--format=png", output="pngs")
    assert tree(tmp_path / "pngs/erased") == sorted(pngs)


def test_a_result_leaves_a_name_that_a_new_input_has_made_ambiguous(run, tmp_path):
    run({"a.jpg": encode(RGB, "JPEG"), "b.jpg": encode(RGB, "JPEG")})
    (tmp_path / "out/mask/b.png").write_text("edited")
    run({"a.png": encode(RGB), "b.png": encode(RGB)})
    assert tree(tmp_path / "out/mask") == [
        *("a.jpg.png", "a.png.png"),
        *("b.jpg.png", "b.png", "b.png.png"),
    ]


@pytest.mark.parametrize("format", ["same", "png"])
def test_a_rerun_never_withdraws_its_own_results(run, tmp_path, format):
    run(dict.fromkeys(["scan", "a.png", "b.PNG", "c.jpg"], encode(RGB)), f"--format={format}")
    first = tree(tmp_path / "out")
    run((), f"--format={format}", "--overwrite")
    assert tree(tmp_path / "out") == first and len(first) == 8


def test_equal_names_from_different_arguments_keep_their_folders(run, tmp_path):
    run(
        dict.fromkeys(["x/a.png", "y/a.png"], encode(RGB)),
        paths=["in/x", "in/y/a.png", "in/x/a.png"],
    )
    assert tree(tmp_path / "out/erased") == ["x/a.png", "y/a.png"]


def test_inputs_and_other_files_are_never_overwritten(run, tmp_path):
    for _ in range(2):  # The second run must not take the first one's results as inputs.
        run({"a.png": encode(RGB)}, "--overwrite", output="in")
        assert tree(tmp_path / "in") == ["a.png", "erased/a.png", "mask/a.png"]
    with pytest.raises(InputError, match="where the results would go"):
        run((), "--overwrite", paths=["in/erased"], output="in")

    labelled = write_folder(tmp_path / "set", count=1)
    label = (labelled / "erased/0.png").read_bytes()
    assert "was not made from" in run(paths=["set/image"], output="set", status=1).err
    assert (labelled / "erased/0.png").read_bytes() == label


def test_an_interrupted_folder_is_continued_and_stale_results_are_redone(
    run, tmp_path, monkeypatch
):
    def full_disk(content, file):
        file.write(content.read(10))
        raise OSError(28, "No space left on device")

    run({"a.png": encode(RGB)})
    (tmp_path / "in/b.png").write_bytes(encode(RGB))
    with monkeypatch.context() as patch:
        patch.setattr(ledger.shutil, "copyfileobj", full_disk)
        assert "No space left" in run(status=1).err
    assert tree(tmp_path / "out") == ["erased/a.png", "mask/a.png"]
    assert run().out == "out: 1 erased, 1 already there.\n"
    assert run().out == "out: 2 already there.\n"
    os.remove(tmp_path / "out/mask/a.png")
    assert run().out == "out: 1 erased, 1 already there.\n"
    assert run({"b.png": encode(RGB.rotate(90))}).out == "out: 1 erased, 1 already there.\n"
    assert run((), "--dilation=1").out == "out: 2 erased.\n"

    (tmp_path / "moved").mkdir()
    for folder in ("in", "out"):
        os.rename(tmp_path / folder, tmp_path / "moved" / folder)
    monkeypatch.chdir(tmp_path / "moved")
    assert run((), "--dilation=1").out == "out: 2 already there.\n"
    RGB.save("out/erased/a.png")
    assert "has been edited" in run(status=1).err
    assert run(paths=["."], output="again").out == "again: 2 erased.\n"  # Not the results in out/.


def test_bad_files_are_named_and_the_rest_finished(run, tmp_path):
    frames = {"save_all": True, "append_images": [RGB.rotate(90)]}
    bad = {
        "cut.jpg": (encode(RGB, "JPEG")[:900], "cannot be read: image file is truncated"),
        "empty.png": (b"", "is not an image"),
        "page.jpg": (b"<html>", "is not an image"),
        "pages.tif": (encode(RGB, "TIFF", **frames)[:12000], "cannot be read: it is truncated"),
        "film.gif": (encode(RGB, "GIF", **frames)[:-900], "cannot be read"),
        "huge.png": (png(20000, 20000, 1, 0), "is over the limit of 178,956,970 pixels"),
        "long.png": (png(1, 200000, 1, 0), "is 1x200000"),
        "raw.dng": (encode(RGB, "TIFF", tiffinfo={254: 1}), "starts with a preview"),
        "scan.pdf": (encode(RGB, "PDF")[:300], "cannot be read"),
        "float.pfm": (encode(RGB.convert("F"), "PPM"), "has 32-bit pixels"),
    }
    files = {name: content for name, (content, _) in bad.items()} | {"good.png": encode(RGB)}
    (tmp_path / "in").mkdir()
    (tmp_path / "in/loop.png").symlink_to("loop.png")
    out, err = run(files, paths=["in", "gone.png"], status=1)
    assert out == "out: 1 erased, 12 failed.\n" and "gone.png cannot be read" in err
    for name, (_, message) in bad.items():
        assert f"error: in/{name} {message}" in err
    assert err.index("pages.tif") < err.index("Predicting")
    assert tree(tmp_path / "out") == ["erased/good.png", "mask/good.png"]


def test_regions_come_as_one_file_or_one_for_each_image(run, tmp_path):
    (tmp_path / "regions").mkdir()
    top = np.arange(64)[:, None].repeat(64, axis=1) < 20
    Image.fromarray(top).save(tmp_path / "regions/a.png")
    files = {"a.bmp": encode(RGB, "BMP"), "b.png": encode(RGB)}
    assert "in/b.png has no region file" in run(files, "--region=regions", status=1).err
    run((), "--region=regions/a.png")
    for name in ("a.png", "b.png"):
        np.testing.assert_array_equal(Image.open(tmp_path / "out/mask" / name), 255 * (TEXT & top))
