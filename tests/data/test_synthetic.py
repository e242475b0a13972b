"""Rendered scenes."""

import dataclasses
import shutil

import numpy as np
import pytest
from fontTools import ttLib
from PIL import Image, ImageFont
from scipy import ndimage
from support import call_main, encode

from context_jax import InputError
from context_jax.config import DataConfig, ModelConfig, SyntheticConfig
from context_jax.data import catalog, fonts, synthetic
from context_jax.data.source import StoredSource
from context_jax.data.synthetic import SyntheticSource
from context_jax.inference.demonstrations import as_panels, of_task

PLAIN = SyntheticConfig(effects=0, min_height=0.2, min_weight=0.03, max_weight=0.05)


def arrays(cfg, index, size=128, name="synthetic"):
    image, erased, mask = map(np.asarray, SyntheticSource(cfg, size, name=name)[index])
    assert set(np.unique(mask)) <= {0, 255}
    return image, erased, mask == 255


@pytest.mark.parametrize("colors", ["any", "light"])
def test_rendered_labels_are_exact(colors):
    for index in range(20):
        image, erased, text = arrays(dataclasses.replace(PLAIN, colors=colors), index)
        changed = (image != erased).any(axis=-1)
        assert text.any() and changed[text].all()
        # Soft edges hug the strokes, which at the border may lie just outside the scene.
        stray = changed & ~ndimage.maximum_filter(text, 7)
        assert not stray[4:-4, 4:-4].any()


def test_with_every_effect_the_erased_scene_differs_only_around_the_text():
    cfg = SyntheticConfig(effects=1, max_words=1, min_height=0.05, max_height=0.06, min_weight=0.02)
    for index in range(20):
        image, erased, text = arrays(cfg, index, size=384)
        difference = np.abs(image.astype(int) - erased).max(axis=-1)
        assert difference[text].mean() > 20
        # A shadow, the blur, and the JPEG blocks that hold text and those next to them.
        far = ~ndimage.maximum_filter(text, 65)[32:-32, 32:-32]
        assert far.any() and not difference[32:-32, 32:-32][far].any()


def test_scenes_repeat_exactly_and_splits_share_none():
    def scenes(split):
        return [SyntheticSource(SyntheticConfig(), 32, split)[i].image.tobytes() for i in range(20)]

    assert scenes("train") == scenes("train")
    assert len({*scenes("train"), *scenes("validation"), *scenes("test")}) == 60


def test_the_colour_tasks_give_one_scene_three_answers():
    cfg = dataclasses.replace(PLAIN, min_words=8, max_height=0.2)
    scenes = [arrays(cfg, 0, name=f"synthetic_{color}") for color in ("red", "green", "blue")]
    all_text = np.any([text for _, _, text in scenes], axis=0)
    for channel, (image, erased, text) in enumerate(scenes):
        np.testing.assert_array_equal(image, scenes[0][0])
        assert np.median(image[text], axis=0).argmax() == channel
        np.testing.assert_array_equal(erased[all_text & ~text], image[all_text & ~text])
        assert (erased[text] != image[text]).any(axis=-1).all()


@pytest.mark.parametrize("mark", ["box", "circle", "stroke"])
def test_only_marked_words_are_labelled(mark):
    cfg = dataclasses.replace(PLAIN, colors="light", min_words=4, min_height=0.08, max_height=0.08)
    image, erased, text = arrays(cfg, 1, size=256, name=f"synthetic_green_{mark}")
    ink = (image == (0, 255, 0)).all(axis=-1)
    assert text.any() and ndimage.binary_fill_holes(np.pad(ink, 1))[1:-1, 1:-1][text].any()
    assert not (erased == (0, 255, 0)).all(axis=-1).any()
    assert (erased.min(axis=-1) >= 200).any()  # Other words remain.


@pytest.fixture
def font(tmp_path):
    (path := tmp_path / "Font.TTF").write_bytes(ImageFont.load_default(10).font_bytes)
    return path


def test_a_font_writes_only_the_scripts_that_it_has(font, tmp_path):
    greek = ttLib.TTFont(font)
    for table in greek["cmap"].tables:
        table.cmap = dict.fromkeys(range(0x391, 0x3CA), table.cmap[ord("A")])
    greek["cmap"].tables = [table for table in greek["cmap"].tables if table.isUnicode()]
    greek.save(tmp_path / "greek.ttf")
    library, rng = fonts.Fonts([font, tmp_path / "greek.ttf"]), np.random.default_rng(0)
    chosen = {
        (x.path.name, letters[0]) for x, letters in (library.choose(rng, 9) for _ in range(20))
    }
    assert chosen == {("Font.TTF", "a"), ("greek.ttf", "\N{GREEK CAPITAL LETTER ALPHA}")}


def test_scenes_use_the_users_fonts_and_backgrounds(font, tmp_path):
    (tmp_path / "backgrounds").mkdir()
    Image.new("RGB", (90, 50), (10, 200, 30)).save(tmp_path / "backgrounds" / "green.png")
    cfg = dataclasses.replace(PLAIN, fonts=str(tmp_path), backgrounds=str(tmp_path / "backgrounds"))
    scene = SyntheticSource(cfg, 128)[0]
    assert scene.erased.getcolors() == [(128 * 128, (10, 200, 30))] and scene.mask.getbbox()

    (tmp_path / "backgrounds" / "broken.jpg").write_text("no")
    with pytest.raises(InputError, match=r"broken\.jpg is not an image"):
        SyntheticSource(cfg, 64)
    (tmp_path / "broken.otf").write_text("no")
    with pytest.raises(InputError, match=r"broken\.otf cannot be read"):
        SyntheticSource(cfg, 64)


def test_a_phones_photographs_are_decoded_once_for_small_scenes(tmp_path, monkeypatch):
    photo = encode(Image.new("RGB", (4000, 3000), (10, 200, 30)), "JPEG")
    for index in range(24):  # Over 1 GiB, if they were kept whole.
        (tmp_path / f"{index}.jpg").write_bytes(photo)
    monkeypatch.setattr(StoredSource, "check", lambda self: None)
    source = SyntheticSource(dataclasses.replace(PLAIN, backgrounds=str(tmp_path)), 64)
    first = source.read(0)
    shutil.rmtree(tmp_path)
    assert source.read(0) == first


def test_render_writes_a_folder_that_reads_back_and_overwrites_nothing(tmp_path):
    flags = "--dataset=synthetic_red:test", "--config.model.size=96", "--count=3"
    call_main("render", *flags, f"--output={tmp_path}")
    written, source = (
        catalog.open_source(x, DataConfig(), 96) for x in (str(tmp_path), "synthetic_red:test")
    )
    assert len(written) == 3
    np.testing.assert_equal(
        *([list(map(np.asarray, s[i])) for i in range(3)] for s in (written, source))
    )
    with pytest.raises(InputError, match="already exists"):
        call_main("render", *flags, f"--output={tmp_path}")


@pytest.mark.parametrize("size, pixel_scale", [(32, 0), (64, 1), (64, 2), (448, 0.5), (1024, 0)])
def test_a_tasks_demonstration_shows_words_that_go_and_words_that_stay(size, pixel_scale):
    model = ModelConfig(size=size, pixel_scale=pixel_scale)
    for color, mark in filter(any, synthetic.TASKS.values()):
        _, erased, mask = as_panels(of_task(model, size, color, mark), model, size)
        assert mask.getbbox() and np.asarray(erased).max() > 180  # The backgrounds stop at 153.


def test_no_word_inside_a_circle_is_left_unlabelled():
    cfg = dataclasses.replace(PLAIN, colors="light", min_words=8, min_height=0.08)
    for index in range(20):
        image, erased, _ = arrays(cfg, index, size=256, name="synthetic_green_circle")
        inside = ndimage.binary_fill_holes((image == (0, 255, 0)).all(axis=-1))
        assert not (erased.min(axis=-1) >= 200)[inside].any()
