"""The Python interface: inputs, options and tiling."""

import dataclasses
import inspect
import itertools
import re

import hypothesis
import hypothesis.strategies as st
import jax
import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import save_file
from scipy import ndimage
from support import GOLDEN, golden_tensors, golden_weights, scene, write_folder

import context_jax
from context_jax import InputError, Predictor
from context_jax.config import ModelConfig
from context_jax.config.options import PredictConfig
from context_jax.imaging.images import Triplet
from context_jax.inference import runner
from context_jax.inference.tiling import Tiling
from context_jax.weights import store

TINY = GOLDEN / "context_tiny.safetensors"


def load(tmp_path=None, model=None, **options):
    checkpoint = TINY
    if model:
        cfg, params = golden_weights()
        store.save(
            store.Weights(dataclasses.replace(cfg, **model), params),
            checkpoint := tmp_path / "model",
        )
    return Predictor.load(checkpoint, **{"batch_size": 1} | options)


def test_paths_images_and_arrays_give_the_same_in_kind(tmp_path):
    predictor, (pixels, _) = load(), scene(90, 70)
    Image.fromarray(pixels).save(tmp_path / "a.png")
    from_array = predictor(pixels)
    assert isinstance(from_array, context_jax.Prediction)
    assert (from_array.erased.shape, from_array.mask.shape) == ((70, 90, 3), (70, 90))
    assert set(np.unique(from_array.mask)) == {0, 255}
    for item in (tmp_path / "a.png", str(tmp_path / "a.png"), Image.open(tmp_path / "a.png")):
        erased, mask = predictor(item)
        assert (erased.mode, mask.mode) == ("RGB", "L")
        np.testing.assert_array_equal(erased, from_array.erased)
        np.testing.assert_array_equal(mask, from_array.mask)
    np.testing.assert_array_equal(predictor(jax.numpy.asarray(pixels)).erased, from_array.erased)


def test_mixed_sizes_compile_once_and_batches_change_nothing():
    predictor = load(size=32, dtype="float32")
    pictures = [scene(*size)[0] for size in [(1, 1), (500, 30), (32, 32), (47, 90), (3, 200)]]
    before = runner.predict_panels._cache_size()
    together = predictor(pictures)
    for picture, result in zip(pictures, together, strict=True):
        assert result.erased.shape == picture.shape
        np.testing.assert_equal(tuple(predictor(picture)), tuple(result))
    assert runner.predict_panels._cache_size() == before + 1


def test_lists_and_iterators_are_batched_and_iterators_are_lazy(ideal_model):
    predictor, (pixels, text) = load(), scene()
    assert len(predictor([pixels] * 11)) == len(predictor(np.stack([pixels] * 11))) == 11
    assert [len(batch) for batch in ideal_model] == [8] * 4
    assert predictor([]) == []
    np.testing.assert_array_equal(next(predictor(itertools.repeat(pixels))).mask > 0, text)


@pytest.mark.parametrize("channels", [(), (1,), (2,), (4,)])
def test_arrays_keep_their_shape(ideal_model, channels):
    grey, text = scene()[0][..., 0], scene()[1]
    pixels = np.stack([grey] * channels[0], axis=-1) if channels else grey
    erased = load()(pixels).erased
    assert erased.shape == pixels.shape
    assert (np.atleast_3d(erased)[text, 0] == 60).all()


@pytest.mark.parametrize(
    "item, message",
    [
        (np.zeros((8, 8, 3)), "this one is float64 of shape (8, 8, 3)"),
        (np.zeros((3, 8, 8), np.uint8), "this one is uint8 of shape (3, 8, 8)"),
        (np.zeros((0, 8, 3), np.uint8), "is 8x0"),
        (Image.new("F", (4, 4)), "32-bit"),
        ("missing.png", "missing.png cannot be read: No such file"),
        (None, "not NoneType"),
        (b"\x89PNG", "is not an image in"),
        (3, "not int"),
        ([None], "not NoneType"),
    ],
)
def test_what_is_no_image_gets_a_clear_error(ideal_model, item, message):
    with pytest.raises(InputError, match=re.escape(message)):
        load()(item)


@pytest.mark.parametrize("options", [{"size": 60}, {"threshold": 128}, {"dtype": "half"}])
def test_wrong_options_are_named(options):
    with pytest.raises(InputError, match=next(iter(options))):
        load(**options)


def test_every_option_is_a_keyword_with_the_same_default():
    keywords = inspect.signature(Predictor.load).parameters
    for name, default in dataclasses.asdict(PredictConfig()).items():
        assert keywords[name].default == default


@pytest.mark.parametrize("dilation, zoom", [(3, 1), (0, 1), (3, 4), (5, 2)])
def test_exactly_the_dilated_mask_is_erased(ideal_model, dilation, zoom):
    pixels, text = scene(64 * zoom, 64 * zoom)
    erased, mask = load(dilation=dilation)(pixels)
    assert ((mask > 0) != text).mean() <= 0.002 * (zoom - 1)
    area = ndimage.binary_dilation(mask, np.ones((2 * dilation * zoom + 1,) * 2))
    np.testing.assert_array_equal(erased, np.where(area[..., None], 60, pixels))


def test_the_threshold_decides_faint_text(ideal_model):
    pixels = np.full((64, 64, 3), 150, np.uint8)  # The model answers 67.5 of 255.
    assert not load(threshold=0.27)(pixels).mask.any()
    assert load(threshold=0.26)(pixels).mask.all()


def test_a_region_limits_the_erasing_and_the_mask(ideal_model):
    predictor, (pixels, text) = load(), scene()
    region = np.zeros_like(text)
    region[:20] = True
    for form in (region, region.astype(np.uint8), Image.fromarray(region).convert("RGB")):
        erased, mask = predictor(pixels, region=form)
        np.testing.assert_array_equal(mask > 0, text & region)
        np.testing.assert_array_equal(erased[20:], pixels[20:])
        assert (erased[text & region] == 60).all()
    assert (predictor(pixels, region=np.ones((64, 64), np.uint8)).erased[text] == 60).all()
    with pytest.raises(InputError, match="is 64x20 but its image, upright, is 64x64"):
        predictor(pixels, region=region[:20])


def test_the_demonstration_is_rendered_or_the_users(ideal_model, tmp_path):
    load()(scene()[0])
    image, erased, mask = np.split(ideal_model.pop()[0, 0, :64].astype(int), 3, axis=1)
    assert 0.05 < (mask > 0).mean() < 0.5 and (image - erased)[mask > 0].mean() > 60

    folder = write_folder(tmp_path / "demo", count=3)
    for shots, count in ((None, 3), (2, 2)):
        load(demo=folder, shots=shots)(scene()[0])
        assert ideal_model.pop().shape[1] == count
    with pytest.raises(InputError, match="holds 3 examples"):
        load(demo=folder, shots=4)
    with pytest.raises(InputError, match="label in erased/ and mask/"):
        load(demo=write_folder(tmp_path / "masks", names=("image", None, "mask")))


def test_double_inference_shows_the_first_result(ideal_model):
    pixels, text = scene()
    load(double=True)(pixels)
    _, second = ideal_model
    image, erased, mask = np.split(second[0, 0, :64], 3, axis=1)
    np.testing.assert_array_equal(image, pixels)
    np.testing.assert_array_equal(mask[..., 0], 255 * text)
    assert (erased == 60).all() and not second[0, 0, 64:, 64:].any()


def test_a_model_gives_only_the_outputs_it_was_trained_for(ideal_model, tmp_path):
    pixels, text = scene()
    erased, mask = load(tmp_path / "a", {"outputs": ("mask",)})(pixels)
    assert erased is None and ((mask > 0) == text).all()
    assert not ideal_model.pop()[..., 64:128, :].any()  # As in training, it sees no erased label.

    pixels[~text] = 70  # Close to what the model paints, so only the text differs from it.
    erased, mask = load(tmp_path / "b", {"outputs": ("erased",)}, dilation=0)(pixels)
    assert mask is None
    np.testing.assert_array_equal(erased[..., 0], np.where(text, 60, 70))


@pytest.mark.parametrize("width, height", [(771, 13719), (8660, 5774)])
def test_strips_and_fifty_megapixels_are_tiled(ideal_model, width, height):
    y, x = np.ogrid[:height, :width]
    text = (y // 300 % 2 == 0) & (x // 300 % 2 == 0)
    erased, mask = load(size=256)(np.where(text, np.uint8(255), np.uint8(75)))
    assert len(ideal_model) > 1 and {batch.shape for batch in ideal_model} == {(8, 1, 512, 768, 3)}
    wrong = (mask > 0) != text
    assert wrong.mean() < 0.015 and not ndimage.minimum_filter(wrong, 9).any()
    assert (erased[text] == 60).all() and (erased[450::600] == 75).all()


def test_a_model_of_one_pixel_scale_sees_the_images_own_pixels(ideal_model, tmp_path):
    pixels, text = scene(150, 40)
    _, mask = load(tmp_path, {"pixel_scale": 1.0})(pixels)
    np.testing.assert_array_equal(ideal_model[0][0, 0, 64:104, :64], pixels[:, :64])
    np.testing.assert_array_equal(mask > 0, text)


@hypothesis.given(st.integers(1, 300), st.integers(1, 300))
def test_tiles_stitch_back_to_the_image(width, height):
    pixels = np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)
    tiling = Tiling.choose((width, height), ModelConfig(), size=32, tile=32)
    tiles = ({"erased": np.asarray(t.image)} for t in tiling.cut(Triplet(Image.fromarray(pixels))))
    np.testing.assert_allclose(tiling.stitch(tiles)["erased"], pixels, atol=1e-3)


def test_tiles_that_disagree_leave_no_seam():
    tiling = Tiling.choose((4000, 1024), ModelConfig(), size=1024)
    tiles = ({"mask": np.full((1024, 1024, 1), 255.0 * (i % 2))} for i in itertools.count())
    row = tiling.stitch(tiles)["mask"][500, :, 0]
    assert np.ptp(row) == 255 and np.abs(np.diff(row)).max() < 2.5


@pytest.mark.parametrize(
    "size, tiles", [((1600, 1200), 1), ((200, 20), 1), ((4000, 3000), 6), ((1, 9000), 24)]
)
def test_only_large_or_oblong_images_are_tiled(size, tiles):
    assert len(Tiling.choose(size, ModelConfig(), size=1024).corners()) == tiles


def test_running_out_of_memory_names_the_flag(monkeypatch):
    monkeypatch.setattr(
        runner, "predict_panels", lambda *_: jax.numpy.ones((2**24, 2**22)).block_until_ready()
    )
    with pytest.raises(InputError, match=r"out of memory\. Lower --batch-size"):
        load()(scene()[0])


def test_an_iterator_gives_what_came_before_a_bad_image(ideal_model):
    results = load()(iter([scene()[0]] * 3 + ["missing.png"]))
    assert len(list(itertools.islice(results, 3))) == 3
    with pytest.raises(InputError, match=r"missing\.png"):
        next(results)


def test_white_text_on_a_clear_layer_is_found(ideal_model):
    text = scene()[1]
    layer = np.dstack([np.full((64, 64, 3), 255, np.uint8), text * np.uint8(255)])
    np.testing.assert_array_equal(load()(layer).mask > 0, text)


def test_damaged_weights_do_not_pass_for_no_text(tmp_path):
    tensors = golden_tensors() | {"norm.weight": np.full(32, np.nan, np.float16)}
    save_file({f"module.{name}": x for name, x in tensors.items()}, tmp_path / "a.safetensors")
    with pytest.raises(InputError, match="not a number"):
        Predictor.load(tmp_path / "a.safetensors", size=32)(scene()[0])
