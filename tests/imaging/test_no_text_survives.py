"""Over formats, modes, depths and metadata: the word goes, and all else stays as it was."""

import contextlib
import io
import os
import subprocess
import sys
from typing import NamedTuple

import imagecodecs
import numpy as np
import pytest
from picture_files import Kind, holds_word, read, write
from PIL import Image, ImageDraw, ImageFont
from stand_in import EVEN, LETTERED, TINY, erase, letter
from support import call_main, encode

from context_jax import Predictor
from context_jax.config import SmallConfig
from context_jax.imaging import images, modes
from context_jax.weights import backbone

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


def test_plain_files_load_no_other_codecs(tmp_path):
    script = (
        "import sys, pathlib; from context_jax.imaging.photo import Photo\n"
        "for path in pathlib.Path(sys.argv[1]).iterdir():\n"
        "    photo = Photo.read(path); photo.encode(photo.upright.rotate(9), None)\n"
        "assert not {'imagecodecs', 'tifffile', 'pillow_heif'} & set(sys.modules)"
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
