"""Areas to erase, to keep and to search. The fill is the shipped one, which needs no backbone."""

import io
import json
import pickle
import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageFilter
from scipy import ndimage
from stand_in import TINY
from support import call_main, encode, scene

from context_jax import InputError, Predictor
from context_jax.inference import runner
from context_jax.inference.areas import to_planes

pytestmark = pytest.mark.usefixtures("one_device")

PIXELS, TEXT = scene()


def box(left, top, right, bottom, size=64):
    y, x = np.indices((size, size))
    return (left <= x) & (x < right) & (top <= y) & (y < bottom)


@pytest.fixture
def predictor(ideal_model):
    return Predictor.load(TINY, batch_size=1)


def test_a_prediction_is_still_a_pair_and_has_its_area(predictor):
    erased, _ = result = predictor(PIXELS)
    np.testing.assert_array_equal(result.area, 255 * (erased != PIXELS).any(axis=-1))
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(result)).area, result.area)
    assert predictor(Image.fromarray(PIXELS)).area.mode == "L"


@pytest.mark.parametrize("mode", ["RGB", "L", "P", "RGBA", "CMYK", "I;16"])
def test_a_mask_is_erased_unseen_and_nothing_else(predictor, monkeypatch, mode):
    monkeypatch.setattr(runner, "predict_panels", None)
    painted, results = box(40, 30, 60, 50), []
    for ink in (0, 255):
        picture = Image.fromarray(np.where(painted[..., None], np.uint8(ink), PIXELS))
        if mode == "RGBA":  # The lower half is clear, and the alpha has the ink too.
            alpha = np.where(painted, ink, 200 * box(0, 0, 64, 40)).astype(np.uint8)
            picture.putalpha(Image.fromarray(alpha))
        elif mode == "I;16":
            picture = Image.fromarray(np.asarray(picture)[..., 0] * np.uint16(257))
        picture = picture.convert(mode, dither=Image.Dither.NONE)
        result = predictor(picture, mask=painted)
        assert result.erased.mode == mode
        np.testing.assert_array_equal(result.area, 255 * painted)
        results.append(np.asarray(result.erased))
        np.testing.assert_array_equal(results[-1][~painted], np.asarray(picture)[~painted])
    np.testing.assert_array_equal(*results)
    if mode == "RGB":
        assert abs(results[0][painted].mean() - PIXELS[~TEXT].mean()) < 5


@pytest.mark.parametrize("alpha", [(), (200,)], ids=["opaque", "translucent"])
def test_a_small_mask_on_a_large_picture_is_filled_from_its_own_surroundings(predictor, alpha):
    ground = np.full((700, 900, 3 + len(alpha)), (10, 20, 30, *alpha), np.uint8)
    ground[400:, 500:] = 90, 140, 200, *alpha
    pixels = ground.copy()
    pixels[600:610, 700:760] = 255
    np.testing.assert_array_equal(predictor(pixels, mask=[(700, 600, 760, 610)]).erased, ground)


def test_mask_keep_and_region_combine(predictor):
    mask, keep, region = box(4, 4, 30, 36), box(10, 10, 14, 20), box(0, 0, 64, 30)
    result = predictor(PIXELS, region, mask=mask, keep=keep)
    area = mask & region & ~keep
    np.testing.assert_array_equal(result.area > 0, area)
    np.testing.assert_array_equal(result.erased[~area], PIXELS[~area])
    assert result.erased[area].max() < 130  # The white that stays is not drawn in.


def test_what_is_kept_is_kept_from_the_margin_too(predictor):
    keep = box(0, 0, 12, 64)
    erased, mask = predictor(PIXELS, keep=keep)
    np.testing.assert_array_equal(erased[keep], PIXELS[keep])
    np.testing.assert_array_equal(mask > 0, TEXT & ~keep)
    assert (erased[TEXT & ~keep] == 60).all()


def test_an_empty_mask_erases_nothing_and_a_full_one_is_refused(predictor):
    np.testing.assert_array_equal(predictor(PIXELS, mask=[], keep=[]).erased, PIXELS)
    with pytest.raises(InputError, match="white all over"):
        predictor(PIXELS, mask=box(0, 0, 64, 64))
    erased, _ = predictor(PIXELS, [(4, 4, 30, 36)], mask=box(0, 0, 64, 64))
    assert 60 < erased[TEXT].min() <= erased.max() < 130


def test_a_tight_region_leaves_no_rim(predictor):
    erased, _ = predictor(PIXELS, region=(core := ndimage.binary_erosion(TEXT)))
    assert (erased[TEXT] == 60).all()
    far = ~ndimage.maximum_filter(core, 7)
    np.testing.assert_array_equal(erased[far], PIXELS[far])


BOX, RUBBED = box(8, 16, 40, 48), box(44, 4, 60, 12)
WHITE = Image.fromarray(BOX).convert("L")


def colored(*colors):
    """The box in stripes of these colours, on black or on a clear layer."""
    stripes = np.uint8(colors)[np.arange(64) // 8 % len(colors)]
    return Image.fromarray(stripes * BOX[..., None])


@pytest.mark.parametrize(
    "content",
    [
        encode(WHITE.convert("1")),
        encode(WHITE.convert("RGBA")),
        encode(WHITE.convert("RGB"), "JPEG", quality=40),
        encode(WHITE.resize((32, 32), Image.Resampling.BOX)),
        encode(WHITE.resize((192, 192), Image.Resampling.NEAREST)),
        encode(WHITE.rotate(90), orientation=6),
        encode(WHITE.filter(ImageFilter.BoxBlur((2, 0)))),
        encode(Image.fromarray(BOX * np.uint16(65535))),
        encode(colored((255, 255, 255), (255, 0, 0), (0, 0, 255))),
        encode(colored((0, 0, 0, 255))),
        encode(colored((255, 0, 0, 255), (0, 0, 255, 255))),
        encode(Image.fromarray(np.dstack([BOX | RUBBED, ~RUBBED]) * np.uint8(255))),
        encode(colored((255, 0, 0, 100))),
        encode(Image.fromarray(np.dstack([PIXELS, ~BOX * np.uint8(255)]))),
    ],
    ids=[
        "1-bit",
        "opaque",
        "jpeg",
        "half",
        "triple",
        "turned",
        "soft",
        "16-bit",
        "colours",
        "ink",
        "inks",
        "rubbed out",
        "faint",
        "hole",
    ],
)
def test_masks_are_read_as_people_save_them(content):
    _, _, mask = to_planes(Image.fromarray(PIXELS), None, None, Image.open(io.BytesIO(content)))
    np.testing.assert_array_equal(mask, 255 * BOX)


def test_a_photograph_is_no_mask():
    photograph = Image.linear_gradient("L").convert("RGB")
    with pytest.raises(InputError, match="looks like a photograph"):
        to_planes(photograph, None, None, photograph)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_boxes_come_as_a_list_or_a_file(tmp_path, encoding):
    boxes = [[8, 16, 40, 48], {"box": [-5, 60.5, 3.2, 99]}]
    (tmp_path / "a.json").write_text(json.dumps(boxes), encoding)
    for plane in to_planes(Image.fromarray(PIXELS), boxes, tmp_path / "a.json", None)[:2]:
        np.testing.assert_array_equal(plane > 0, BOX | box(0, 60, 4, 64))


@pytest.mark.parametrize(
    "text, message",
    [
        ("[1, 2, 3, 4]", "has 1 for a box"),
        ("[[30, 30, 10, 10]]", "has [30, 30, 10, 10] for a box"),
        ("[[0, 0, NaN, 4]]", "for a box"),
        ("[[0.1, 0.1, 0.5, 0.5]]", "Give pixels"),
        ("[[64, 0, 70, 9]]", "outside its 64x64 image"),
        ("{}", "must be a list"),
        ("1,2,3,4", "is not JSON"),
    ],
)
def test_wrong_boxes_are_named(tmp_path, text, message):
    (tmp_path / "a.json").write_text(text)
    with pytest.raises(InputError, match=re.escape(message)):
        to_planes(Image.fromarray(PIXELS), None, None, tmp_path / "a.json")


@pytest.fixture
def run(ideal_model, tmp_path, monkeypatch, capsys):
    """Cleans in/, which holds a.png, into out/. Gives what was printed."""
    monkeypatch.chdir(tmp_path)
    Path("in").mkdir()
    Image.fromarray(PIXELS).save("in/a.png")

    def run(*flags, status=0):
        with pytest.raises(SystemExit, match=str(status)):
            call_main("predict", "in", "--output=out", f"--checkpoint={TINY}", *flags)
        return "".join(capsys.readouterr())

    return run


def changed(name="a.png"):
    return (np.asarray(Image.open(f"out/erased/{name}")) != PIXELS).any(axis=-1)


def test_an_edited_area_makes_the_round_trip(run):
    run("--also=area")
    area = np.array(Image.open("out/area/a.png"))
    np.testing.assert_array_equal(area > 0, changed())
    area[:16], area[40:50, 40:60] = 0, 255
    Image.fromarray(area).save("out/area/a.png")
    assert "1 erased" in run("--mask=out/area") and "1 already there" in run("--mask=out/area")
    assert not changed()[area == 0].any() and changed()[area > 0].mean() > 0.99
    with pytest.raises(InputError, match="is where a result would go"):
        run("--mask=out/area", "--also=area", "--overwrite")
    assert "1 erased" in run("--keep=out/area")
    np.testing.assert_array_equal(changed()[TEXT], area[TEXT] == 0)


def test_the_layer_over_the_result_is_the_picture_and_the_boxes_go_back_in(run):
    cover = np.zeros((64, 64), np.uint8)
    cover[8:32, 8:12], cover[8:32, 12], cover[44:50, 40:52] = 255, 102, 255
    picture = Image.composite(
        *(Image.new("RGB", (64, 64), (x,) * 3) for x in (250, 60)), Image.fromarray(cover)
    )
    picture.save("in/a.png")
    run("--also=soft-mask,text-layer", "--also=boxes")
    erased, layer = Image.open("out/erased/a.png"), Image.open("out/text-layer/a.png")
    assert erased.getcolors() == [(64 * 64, (60, 60, 60))]
    assert Image.alpha_composite(erased.convert("RGBA"), layer).convert("RGB") == picture
    for alpha in (layer.getchannel("A"), Image.open("out/soft-mask/a.png")):
        assert abs(np.asarray(alpha, int) - cover).max() <= 1
    first, second = json.loads(Path("out/boxes/a.json").read_text())
    assert (first["box"], second["box"]) == ([5, 5, 15, 35], [37, 41, 55, 53])
    assert sorted(second["polygon"]) == [[37, 41], [37, 52], [54, 41], [54, 52]]
    run("--mask=out/boxes", "--also=area")
    expected = box(*first["box"]) | box(*second["box"])
    np.testing.assert_array_equal(Image.open("out/area/a.png"), 255 * expected)


def test_letters_on_a_clear_layer_are_their_own_text_layer(run):
    pixels = np.uint8([255, 240, 230, 200]) * TEXT[..., None]
    Image.fromarray(pixels).save("in/a.png")
    Path("mask.json").write_text("[[4, 4, 30, 36]]")
    run("--also=text-layer", "--mask=mask.json")
    np.testing.assert_array_equal(Image.open("out/text-layer/a.png"), pixels)


def test_a_folder_has_a_file_of_any_kind_for_each_image_or_page(run):
    picture = Image.fromarray(PIXELS)
    picture.save("in/b.tif", save_all=True, append_images=[picture])
    Path("masks/b.tif-pages").mkdir(parents=True)
    assert "in/a.png has no mask file" in run("--mask=masks", status=1)
    WHITE.save("masks/a.jpg")
    Path("masks/b.json").write_text("[[0, 0, 9, 9]]")
    WHITE.save("masks/b.tif-pages/0002.png")
    run("--mask=masks")
    for name, area in {
        "a": BOX,
        "b.tif-pages/0001": box(0, 0, 9, 9),
        "b.tif-pages/0002": BOX,
    }.items():
        np.testing.assert_array_equal(Image.open(f"out/mask/{name}.png"), 255 * area)
    picture.save("in/b.tif")
    Path("masks/b.json").write_text("[]")
    assert "warning: the mask masks/b.json is empty" in run("--mask=masks")
    assert not list(Path("out/mask/b.tif-pages").iterdir())
    Image.fromarray(~BOX).save("masks/a.jpg")
    assert "warning: the mask of in/a.png is mostly white" in run("--mask=masks")
    WHITE.save("masks/a.bmp")
    assert "are both for in/a.png" in run("--mask=masks", status=1)


@pytest.mark.parametrize("paint", ["white", "red", "black", None])
@pytest.mark.parametrize("paper", ["white", "black"])
def test_paint_on_a_layer_is_the_area_even_in_the_pictures_own_colours(paper, paint):
    picture, word = Image.new("RGB", (64, 48), paper), (16, 16, 48, 32)
    picture.paste("red", (20, 20, 44, 28))
    layer = Image.new("RGBA", picture.size)
    layer.paste(paint or picture.crop(word), word)
    *_, area = to_planes(picture, None, None, layer)
    np.testing.assert_array_equal(area, layer.getchannel("A"))
