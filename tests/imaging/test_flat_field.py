"""Evening out pages: on its own, and as training and prediction use it."""

import dataclasses
import logging

import numpy as np
import pytest
from PIL import Image
from support import golden_weights, strokes, tiny_config

from context_jax import InputError, Predictor
from context_jax.data import catalog, pipeline
from context_jax.imaging.flat_field import FlatField
from context_jax.inference import runner
from context_jax.weights import pytorch, store

INK = np.tile(strokes(), (4, 4))


def page(paper, contrast):
    """Ink that takes `contrast` of the light, on paper that darkens to the right."""
    blank = np.linspace(1, 0.7, INK.shape[1])[:, None] * paper * np.ones((*INK.shape, 1))
    pictures = blank * (1 - contrast * INK[..., None]), blank
    return [Image.fromarray(x.round().astype(np.uint8)) for x in pictures]


def flat(picture):
    return np.asarray(FlatField.measure(picture, 15).apply(picture), int)


@pytest.mark.parametrize("paper", [(250, 250, 250), (220, 180, 120), (110, 130, 110)])
@pytest.mark.parametrize("contrast", [0.35, 0.9])
def test_any_paper_and_any_ink_come_out_the_same(paper, contrast):
    levels = flat(page(paper, contrast)[0])
    assert abs(levels[~INK] - 200).mean() < 2 and abs(levels[INK] - 40).mean() < 8


def test_a_dark_margin_becomes_paper_and_does_not_count_as_ink():
    pixels = np.array(page((230, 230, 230), 0.35)[0])
    levels = flat(Image.fromarray(np.pad(pixels, ((0, 0), (0, 8), (0, 0)), constant_values=5)))
    assert levels[:, -8:].min() > 190 and abs(levels[:, :-8][INK] - 40).mean() < 8


@pytest.mark.parametrize("width", [60, 400, 4000])
def test_the_noise_of_a_margin_is_not_amplified_on_a_faint_page(width):
    margin = np.random.default_rng(0).normal(10, 3, (len(INK), width, 3)).clip(0).astype(np.uint8)
    levels = flat(Image.fromarray(np.hstack([page((230, 230, 230), 0.35)[0], margin])))
    assert levels[:, -width:].min() > 120 and abs(levels[:, :-width][INK] - 40).mean() < 8


def test_a_black_frame_leaves_faint_ink_as_dark_as_without_it():
    pixels = np.array(page((230, 230, 230), 0.35)[0])
    pixels[:2], pixels[:, -3:-1] = 0, 0
    assert abs(flat(Image.fromarray(pixels))[INK] - 40).mean() < 8


def test_a_scan_of_nothing_but_the_dark_bed_has_next_to_no_ink():
    bed = np.random.default_rng(0).normal(15, 3, (200, 200, 1)).clip(0).repeat(3, axis=2)
    assert (flat(Image.fromarray(bed.astype(np.uint8))) < 120).mean() < 0.002


def test_paper_of_pure_colours_is_measured_too():
    stripes = np.array([[(150, 0, 0), (0, 70, 0), (0, 0, 255)]], np.uint8)
    assert flat(Image.fromarray(stripes.repeat(60, axis=0).repeat(60, axis=1))).min() > 120


def test_show_through_stays_faint_on_a_page_with_little_ink():
    pixels = np.full((400, 400, 3), 220, np.uint8)
    pixels[20:24, 20:220], pixels[100:300:20, 20:380] = 30, 176  # 0.5% and 2% of it.
    pixels[:, 5::16] = 220  # Dashes, since unbroken lines do not count as writing.
    levels = flat(Image.fromarray(pixels))
    assert (levels[22, 100] == 40).all() and (levels[100, 100] > 150).all()


@pytest.mark.parametrize("level, shape", [(0, (1, 1)), (255, (3, 700)), (180, (90, 90))])
def test_a_blank_page_stays_blank(level, shape):
    grain = np.random.default_rng(0).normal(0, 0.01, (*shape, 1)).repeat(3, axis=2)
    assert flat(Image.fromarray((level * (1 + grain)).clip(0, 255).astype(np.uint8))).min() > 160


def test_training_sees_pages_evened_out_and_reads_each_once(tmp_path, monkeypatch, caplog):
    pictures = *page((220, 180, 120), 0.35), Image.fromarray(INK)
    for role, picture in zip(("image", "erased", "mask"), pictures, strict=True):
        (tmp_path / role).mkdir()
        picture.save(tmp_path / role / "a.png")
    cfg = tiny_config("--config.data.augment.max_zoom=1", pixel_scale=1.0, flat_field=15)
    source, reads = catalog.open_source(str(tmp_path), cfg.data), []
    read = source.read
    monkeypatch.setattr(source, "read", lambda index: reads.append(index) or read(index))
    examples = pipeline.examples(cfg, [([source], 2)])
    image, erased, mask = np.split(np.vstack([examples[i].grid for i in range(16)]) * 1.0, 3, 1)
    assert abs(image - np.where(mask, 40, 200)).mean() < 3 and abs(erased - 200).mean() < 3
    assert mask.any() and reads == [0] and not caplog.messages

    monkeypatch.setattr(logging.getLogger("context_jax"), "propagate", True)
    cfg = dataclasses.replace(cfg, data=dataclasses.replace(cfg.data, cache_gb=1e-4))
    assert len(list(pipeline.examples(cfg, [([source], 1)]))) < len(reads)
    assert len(caplog.messages) == 1 and "data.cache_gb" in caplog.text


@pytest.mark.parametrize("outputs", [("erased", "mask"), ("erased",)])
def test_prediction_sees_the_same_and_erases_to_the_pages_own_paper(tmp_path, monkeypatch, outputs):
    shown = []

    def ideal(cfg, params, grids, hidden):
        demonstration, query = np.split(np.asarray(grids)[:, 0].astype(np.float32), 2, axis=1)
        shown.append(np.split(demonstration[0], 3, axis=1))
        query = query[:, :, :64]
        ideal = {"erased": np.full_like(query, 200), "mask": 255.0 * (query[..., :1] < 120)}
        return {label: ideal[label] for label in cfg.outputs}

    monkeypatch.setattr(runner, "predict_panels", ideal)
    cfg, params = golden_weights()
    cfg = dataclasses.replace(cfg, pixel_scale=1.0, flat_field=15, outputs=outputs)
    store.save(store.Weights(cfg, params), tmp_path / "model")
    image, blank = page((220, 180, 120), 0.35)
    erased, mask = Predictor.load(tmp_path / "model")(image)
    assert abs(np.asarray(erased, int) - blank).max() < 8
    with pytest.raises(InputError, match="flat_field 15"):
        pytorch.export(store.Weights(cfg, params))
    if mask:
        np.testing.assert_array_equal(np.asarray(mask) > 0, INK)
        words, _, labels = shown[0]
        assert abs(np.median(words[labels > 0]) - 40) < 25
        assert abs(np.median(words[labels == 0]) - 200) < 5

        # Four times the resolution, with strokes wider than the flat field, in tiles to match.
        large = image.resize((4 * image.width, 4 * image.height), Image.Resampling.NEAREST)
        mask = Predictor.load(tmp_path / "model", tile=256)(large).mask
        np.testing.assert_array_equal(np.asarray(mask)[2::4, 2::4] > 0, INK)
