"""Training grids: their layout, what they hide, their augmentation and their order."""

import collections
import colorsys
import contextlib
import dataclasses

import hypothesis
import hypothesis.strategies as st
import numpy as np
import pytest
from PIL import Image, ImageEnhance
from support import strokes, tiny_config

from context_jax.config import AugmentConfig, DataConfig, ModelConfig
from context_jax.data import augment, catalog, hiding, pipeline
from context_jax.data.source import Source
from context_jax.evaluation.pairing import RandomExamples
from context_jax.imaging.images import Triplet

SEEDS = st.integers(0, 2**32 - 1)
SIDES = st.integers(1, 3000)


class Flat(Source):
    """Flat colours that tell the source (red), the example (green) and the column (blue)."""

    def __init__(self, tag, count, labels=("erased", "mask")):
        super().__init__(str(tag), frozenset(labels))
        self.tag, self.count = tag, count

    def __len__(self):
        return self.count

    def example_name(self, index):
        return str(index)

    def read(self, index):
        mask = Image.new("L", (20, 20), 255)
        mask.paste(128, (0, 0, 20, 5))
        parts = {"erased": Image.new("RGB", (9, 7), (self.tag, index, 1)), "mask": mask}
        image = Image.new("RGB", (20, 20), (self.tag, index, 0))
        return Triplet(image, **{label: parts[label] for label in self.labels})


def draw(cfg, count, *sources):
    examples = pipeline.examples(cfg, [(sources, -(-count // cfg.batch_size))])
    return [examples[i] for i in range(count)]


def rows(example):
    """(source, index) of the demonstration and of the query."""
    return [tuple(example.grid[y, 0, :2].tolist()) for y in (0, -1)]


def test_a_grid_is_demonstration_above_query_and_image_erased_mask():
    (example,) = draw(tiny_config("--config.data.self_prompt=0"), 1, Flat(7, 2))
    assert (example.grid.dtype, example.grid.shape) == (np.uint8, (32, 48, 3))
    assert {index for _, index in rows(example)} == {0, 1}
    for row, (tag, index) in zip(np.split(example.grid, 2), rows(example), strict=True):
        assert (row[:, :16] == (tag, index, 0)).all()
        assert (row[:, 16:32] == (tag, index, 1)).all()
        assert (row[4:, 32:] == 255).all() and (row[:4, 32:] == 0).all()  # Ignored is drawn black.
    np.testing.assert_array_equal(
        np.flatnonzero(example.ignored.all(axis=1)), [*range(4), *range(16, 20)]
    )
    np.testing.assert_array_equal(*example.hidden)
    assert example.scored.all()


@hypothesis.given(st.integers(1, 40), SEEDS)
def test_exactly_85_percent_are_hidden(side, seed):
    hidden = hiding.hide((2 * side, side), DataConfig(hide_query=0), np.random.default_rng(seed))
    assert hidden.sum() == round(0.85 * 2 * side * side)


def test_hiding_is_in_rectangles_or_else_the_query_row():
    rng = np.random.default_rng(0)
    for top, left, height, width in hiding.rectangles((64, 32), rng):
        assert 16 <= height * width <= 512 and 0.3 <= height / width <= 3.3
        assert 0 <= top <= 64 - height and 0 <= left <= 32 - width
    patterns = np.stack([hiding.hide((64, 32), DataConfig(), rng) for _ in range(1000)])
    is_query = patterns[:, 32:].all(axis=(1, 2)) & ~patterns[:, :32].any(axis=(1, 2))
    assert is_query.mean() == pytest.approx(0.1, abs=0.03)
    visible = ~patterns[~is_query]
    # Scattered positions would have a visible neighbour 15% of the time.
    assert (visible[:, 1:] & visible[:, :-1]).sum() / visible.sum() > 0.7


def test_sets_are_equally_likely_and_demonstrations_stay_in_their_set():
    pairs = [rows(example) for example in draw(tiny_config(), 1200, Flat(1, 6), Flat(2, 200))]
    assert all(shown[0] == query[0] for shown, query in pairs)
    counts = collections.Counter(query for _, query in pairs)
    assert counts == {(1, i): 100 for i in range(6)} | {(2, i): 3 for i in range(200)}
    assert np.mean([shown == query for shown, query in pairs]) == pytest.approx(0.2, abs=0.035)
    order = [index for _, (tag, index) in pairs if tag == 2]
    assert sorted(order[:200]) == list(range(200)) and order[:200] != order[200:400]


def test_a_self_prompt_repeats_the_augmented_query():
    cfg = tiny_config("--config.data.self_prompt=1", "--config.data.augment.jitter=1")
    for example in draw(cfg, 5, catalog.open_source("synthetic", cfg.data, 32)):
        np.testing.assert_array_equal(*np.split(example.grid, 2))


def test_the_second_stage_starts_on_its_step():
    cfg, old, new = tiny_config(), Flat(1, 5), Flat(2, 5)
    examples = pipeline.examples(cfg, [([old], 2), ([old, new], 3)])
    tags = [rows(example)[1][0] for example in examples]
    assert tags[:16] == [1] * 16 and sorted(tags[16:]) == [1] * 12 + [2] * 12


@pytest.mark.parametrize("present", [0, 1])
def test_an_absent_label_is_wholly_hidden_and_not_scored(present):
    (example,) = draw(tiny_config(), 1, Flat(1, 3, [("erased", "mask")[present]]))
    assert example.hidden[1 - present].all() and not example.hidden[present].all()
    assert example.scored[present].all() and not example.scored[1 - present].any()


def test_the_pilot_always_shows_its_given_label():
    for example in draw(tiny_config(outputs=("mask",), given="erased"), 10, Flat(1, 3)):
        assert not example.hidden[0].any() and example.hidden[1].any()
        assert example.scored.tolist() == [[False, False], [True, True]]


def test_the_baseline_has_two_columns_and_draws_its_task():
    examples = draw(tiny_config(fusion="baseline"), 200, Flat(1, 3))
    for example in examples:
        assert example.grid.shape == (32, 32, 3) and example.hidden.shape == (1, 8, 4)
        is_mask = bool(example.grid[-1, -1, 2] == 255)
        assert example.scored.tolist() == [[not is_mask] * 2, [is_mask] * 2]
    assert np.mean([example.scored[1, 1] for example in examples]) == pytest.approx(0.5, abs=0.1)


def test_batches_depend_on_neither_start_nor_hosts_nor_workers():
    cfg = tiny_config("--config.data.augment.jitter=0.8", "--config.data.augment.min_area=0.3")
    examples = pipeline.examples(cfg, [([catalog.open_source("synthetic", cfg.data, 32)], 4)])

    def read(cfg, **where):
        with contextlib.closing(iter(pipeline.batches(cfg, examples, **where))) as stream:
            return [[np.array(field) for field in batch] for batch in stream]

    whole = read(cfg)
    assert [batch[-1].tolist() for batch in whole] == np.arange(32).reshape(4, 8).tolist()
    with_workers = dataclasses.replace(cfg, data=dataclasses.replace(cfg.data, workers=2))
    np.testing.assert_equal(read(with_workers, first_step=1), whole[1:])
    for host in (0, 1):
        share = [[field[4 * host : 4 * host + 4] for field in batch] for batch in whole[2:]]
        np.testing.assert_equal(read(cfg, first_step=2, host=host, hosts=2), share)
    other_seed = pipeline.examples(dataclasses.replace(cfg, seed=1), [([Flat(1, 200)], 1)])
    assert [rows(x) for x in other_seed] != [rows(x) for x in draw(cfg, 8, Flat(1, 200))]


@hypothesis.given(SIDES, SIDES, SEEDS)
def test_resized_crops_stay_inside_and_within_their_limits(width, height, seed):
    box = augment.resized_crop((width, height), AugmentConfig(), np.random.default_rng(seed))
    left, top, right, bottom = box
    assert 0 <= left < right <= width and 0 <= top < bottom <= height
    across, down = right - left, bottom - top
    assert (across - 0.5) / (down + 0.5) <= 4 / 3 and (down - 0.5) / (across + 0.5) <= 4 / 3
    if max(width, height) <= 4 * min(width, height):
        assert (across + 0.5) * (down + 0.5) >= 0.3 * width * height


@hypothesis.settings(max_examples=30)
@hypothesis.given(st.sampled_from([0.0, 0.1, 1.0]), SEEDS)
def test_labels_of_another_size_stay_aligned_through_crops_and_flips(pixel_scale, seed):
    mask = Image.fromarray(strokes() * np.uint8(255)).resize((480, 320), 0)
    image = mask.convert("RGB")
    triplet = Triplet(image, image.resize((400, 400)), mask)
    model, cfg = ModelConfig(size=64, pixel_scale=pixel_scale), AugmentConfig(flip=True, jitter=0)
    row = augment.augment(triplet, cfg, model, np.random.default_rng(seed))
    image, erased, mask = (np.asarray(part.convert("L")) > 127 for part in row)
    assert image.shape == (64, 64)
    assert (image != erased).mean() < 0.03 and (image != mask).mean() < 0.03


@pytest.mark.parametrize("scale", [1.0, 0.5])
def test_crops_keep_the_chosen_pixel_scale_even_in_a_smaller_image(scale):
    ramp = Image.fromarray(np.tile(np.arange(250, dtype=np.uint8), (10, 1))).convert("RGB")
    cfg, model = AugmentConfig(max_zoom=1, jitter=0), ModelConfig(size=32, pixel_scale=scale)
    panel = np.asarray(augment.augment(Triplet(ramp), cfg, model, np.random.default_rng(0)).image)
    assert (np.diff(panel[:, 2:-2, 0], axis=1) == 1 / scale).all()


def test_image_and_erased_get_the_same_jitter_and_the_mask_none():
    image = Image.new("RGB", (32, 32), (200, 90, 40))
    erased = image.copy()
    image.paste((0, 0, 0), (0, 0, 16, 32))  # So that the two differ in mean.
    triplet, rng = Triplet(image, erased, Image.new("L", (32, 32), 255)), np.random.default_rng(0)
    cfg, model = AugmentConfig(min_area=1, max_aspect=1), ModelConfig(size=32)
    changed = []
    for _ in range(300):
        row = augment.augment(triplet, cfg, model, rng)
        assert row.image.getpixel((31, 0)) == row.erased.getpixel((31, 0))
        assert row.mask == triplet.mask
        changed.append(row.erased != erased)
    assert np.mean(changed) == pytest.approx(0.8, abs=0.07)


class Largest:
    def uniform(self, low, high):
        return high


NO_JITTER = AugmentConfig(brightness=0, contrast=0, saturation=0, hue=0)


def test_jitter_matches_pillows_brightness_contrast_and_saturation():
    image = Image.fromarray(np.random.default_rng(0).integers(80, 130, (8, 8, 3), np.uint8))
    want = ImageEnhance.Brightness(image).enhance(1.4)
    want = ImageEnhance.Color(ImageEnhance.Contrast(want).enhance(1.4)).enhance(1.2)
    grey = np.asarray(image.convert("L")).mean()
    matrix = augment.color_jitter(grey, AugmentConfig(hue=0), Largest())
    got = np.asarray(image) @ matrix[:, :3].T + matrix[:, 3]
    np.testing.assert_allclose(got, want, atol=3)  # Pillow rounds down three times.


def test_jitter_turns_the_hue_by_its_limit():
    matrix = augment.color_jitter(0, dataclasses.replace(NO_JITTER, hue=0.1), Largest())[:, :3]
    for color in ([150, 110, 100], [90, 140, 100], [100, 120, 160]):
        turn = colorsys.rgb_to_hsv(*matrix @ color)[0] - colorsys.rgb_to_hsv(*color)[0]
        assert abs(turn) == pytest.approx(0.1, abs=0.01)


@pytest.mark.parametrize("effect", ["ghost", "grain", "stain"])
def test_wear_shades_image_and_erased_alike_and_leaves_the_mask(effect):
    pixels = np.full((32, 32, 3), 160, np.uint8)
    pixels[:, :8] = 40
    picture, mask = Image.fromarray(pixels), Image.fromarray(pixels[..., 0] < 99).convert("L")
    cfg, model = (
        AugmentConfig(jitter=0, max_zoom=1, **{effect: 1}),
        ModelConfig(size=32, pixel_scale=1),
    )
    row = augment.augment(Triplet(picture, picture, mask), cfg, model, np.random.default_rng(1))
    assert row.image == row.erased != picture and row.mask == mask
    if effect == "ghost":  # The dark bar on the left shows faintly on the right, and nowhere else.
        assert np.ptp(np.asarray(row.image)[:, -1]) > 5  # Mottled, though the bar is even.
        assert (abs(np.asarray(row.image)[:, 27:] - 110.0) < 40).all()
        np.testing.assert_array_equal(np.asarray(row.image)[:, :16], pixels[:, :16])


@pytest.mark.parametrize("trained", [("red", "green", "blue"), ("red",)])
def test_validation_is_shown_the_task_of_its_query(trained):
    cfg = tiny_config()
    pools = [catalog.open_source(f"synthetic_{color}", cfg.data, 16) for color in trained]
    source = catalog.open_source("synthetic_blue:validation", cfg.data, 16)
    shown = RandomExamples(pools, cfg.model, 16, shots=2)(source, 0, source[0])
    split = "train" if "blue" in trained else "validation"
    assert [name for name, _ in shown] == [f"synthetic_blue:{split}"] * 2
