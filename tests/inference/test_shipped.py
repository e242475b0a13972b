"""The weights in the package, with default settings."""

import numpy as np
import pytest
from photographs import BUILDING, difference, iou, needs_backbone, sky, two_styles, write
from PIL import Image
from scipy import ndimage
from support import GOLDEN, ROOT, run_command

from context_jax import Predictor
from context_jax.utils import files

pytestmark = [pytest.mark.usefixtures("one_device"), needs_backbone]


@pytest.fixture
def predictor():
    return Predictor.load()


def test_the_weights_are_within_their_size():
    assert (files.ASSETS / "small.safetensors").stat().st_size < 10e6


def test_the_floor_on_seeded_scenes(predictor):
    """24 scenes over the built-in photograph, stored so that the renderer may change."""
    images, labels, masks = (
        np.stack(np.split(np.asarray(Image.open(GOLDEN / f"scenes_{name}")), 24))
        for name in ("image.jpg", "erased.jpg", "mask.png")
    )
    erased, found = map(np.array, zip(*predictor(list(images)), strict=True))
    before, after = (np.square(x - labels.astype(float)).mean() for x in (images, erased))
    assert iou(found > 0, masks > 0) > 0.6
    assert 10 * np.log10(before / after) > 4


@pytest.mark.parametrize(
    "size, em, words",
    [
        ((320, 200), 10, "Opening hours and prices"),  # Capitals of 8 pixels.
        ((2600, 1700), 12, "Opening hours and prices"),
        ((640, 480), 40, "Main Street"),
        ((300, 40), 30, "Main Street"),
        ((64, 64), 22, "Open"),
        ((1500, 700), 480, "EXIT"),  # Half of the picture.
    ],
)
@pytest.mark.parametrize("has_outline", [False, True])
def test_nothing_is_left_of_letters_of_any_size(predictor, request, size, em, words, has_outline):
    if has_outline and em > 100:
        reason = "The weights leave a corner of this outline: 2% of the ink."
        request.applymarker(pytest.mark.xfail(reason=reason, strict=True))
    ground = sky(*size)
    outline = {"stroke_width": max(em // 20, 1), "stroke_fill": "black"} if has_outline else {}
    image, strokes = write(ground, words, em, fill="yellow" if has_outline else "black", **outline)
    erased, mask = predictor(image)
    assert (difference(erased, ground) > 30).sum() < 0.01 * (difference(image, ground) > 30).sum()
    if em < 20 and has_outline:  # The mask does not tell an outline of one pixel from its letter.
        strokes = difference(image, ground) > 30
    assert not difference(erased, image)[~ndimage.maximum_filter(strokes, 2 * em + 1)].any()
    assert iou(np.asarray(mask) > 0, strokes) > (0.4 if em < 20 else 0.6)


def test_the_ringing_of_a_jpeg_is_not_drawn_across_the_hole(predictor, tmp_path):
    ground = Image.new("RGB", (320, 200), (200, 200, 200))
    write(ground, "Main Street", 40, fill="black")[0].save(tmp_path / "a.jpg", quality=60)
    result = predictor(tmp_path / "a.jpg")
    assert difference(result.erased, ground)[np.asarray(result.area) > 0].mean() < 0.25


def test_an_edge_goes_on_behind_the_text(predictor):
    ground = Image.new("RGB", (320, 200), (40, 90, 160))
    ground.paste((190, 60, 40), (0, 100, 320, 200))
    erased = predictor(write(ground, "Main Street", 40)[0]).erased
    assert (difference(erased, ground) > 40).mean() < 0.01


@pytest.mark.parametrize("dilation", [3, 200])
def test_text_that_fills_the_picture_leaves_its_ground(dilation):
    image, _ = write(Image.new("RGB", (74, 14), (230, 220, 90)), "HEADLINE", 14, fill="black")
    erased = Predictor.load(dilation=dilation)(image).erased
    assert np.median(difference(erased, (230, 220, 90))) < 10


def test_a_photograph_without_text_is_left_alone(predictor):
    erased, mask = predictor(BUILDING)
    assert mask.getbbox() is None and not difference(erased, Image.open(BUILDING)).any()


RAGGED = pytest.mark.xfail(reason="The weights take 1 to 2% of it for letters.", strict=True)


@pytest.mark.parametrize("share", [0.2, 0.4, pytest.param(0.6, marks=RAGGED)])
def test_a_cut_out_without_text_is_left_alone(predictor, share):
    picture = Image.open(BUILDING).resize((256, 192))
    grey = ndimage.gaussian_filter(np.asarray(picture.convert("L")), 1.5)
    alpha = ndimage.gaussian_filter((grey < np.quantile(grey, share)) * np.uint8(255), 1)
    cut_out = np.dstack([picture, alpha])
    np.testing.assert_array_equal(predictor(cut_out).erased, cut_out)


@pytest.mark.parametrize("size", [(1, 1), (1, 3), (700, 1), (2, 900)])
def test_a_picture_too_thin_for_text_comes_back_as_it_was(predictor, size):
    erased, mask = predictor(image := sky(*size))
    assert mask.size == size and erased.tobytes() == image.tobytes()


def test_a_region_limits_what_goes(predictor):
    image, upper, _ = two_styles("Main Street", "Open today")
    region = np.zeros(upper.shape, bool)
    region[:128] = True
    erased, mask = predictor(image, region=region)
    assert iou(np.asarray(mask) > 0, upper) > 0.6 and not difference(erased, image)[128:].any()


@pytest.mark.parametrize("region", [None, [(0, 0, 384, 128)]])
def test_the_area_as_a_mask_gives_the_same_picture(predictor, region):
    image, _, _ = two_styles("Main Street", "Open today")
    first = predictor(image, region)
    assert first.area.getbbox() and predictor(image, mask=first.area).erased == first.erased


def test_a_region_of_the_strokes_alone_leaves_no_rim(predictor):
    image, _ = write(ground := sky(256, 192), "Sale", 72, fill="black")
    erased, _ = predictor(image, region=np.asarray(image).max(axis=-1) < 20)
    assert difference(erased, ground).max() < 20


@pytest.mark.slow
def test_the_command_needs_no_flags_and_its_cache_changes_nothing(tmp_path, monkeypatch):
    """Without a kept program, with one, with a damaged one, with its successor, on two devices."""
    photo, cache = ROOT / "docs" / "photos" / "book.jpg", tmp_path / "cache"
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", str(cache))

    def run(name, **options):
        _, errors = run_command("predict", photo, f"--output={tmp_path / name}", **options)
        return np.asarray(Image.open(tmp_path / name / "erased" / photo.name)), errors

    first, _ = run("first")
    title = np.s_[70:220, 60:300]
    assert np.asarray(Image.open(photo))[title].min() < 50 < 170 < first[title].min()
    with monkeypatch.context() as patch:
        patch.setenv("PYTHONPROFILEIMPORTTIME", "1")
        second, imports = run("second")
    assert " jax\n" in imports and " flax\n" not in imports
    programs = list(cache.glob("*-note"))
    assert len(programs) >= 3
    run_command("predict", photo, "--find-only", f"--output={tmp_path / 'found'}")
    assert set(cache.glob("*-note")) == set(programs)
    for program in programs:
        content = program.read_bytes()
        program.write_bytes(content[:30_000] + bytes(4000) + content[34_000:])
    np.testing.assert_array_equal(second, first)
    np.testing.assert_array_equal(run("third")[0], first)
    np.testing.assert_array_equal(run("fourth")[0], first)
    assert difference(run("fifth", devices=2)[0], first).mean() < 0.01
