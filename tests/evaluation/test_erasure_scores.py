"""The scores readable and damage, and the sets that have only word boxes or no text."""

import json
import os
import shutil
import socket
import sys
from unittest import mock

import miniatures
import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont, ImageOps
from support import GOLDEN, call_main, encode, write_folder

from context_jax import InputError
from context_jax.config import DataConfig, LabelFormat
from context_jax.data import boxes, catalog
from context_jax.data.records import File, Word
from context_jax.evaluation import damage, ocr, readable

needs_ocr = pytest.mark.skipif(not ocr.is_installed(), reason=ocr.INSTALL)
BOX = [[10, 8], [30, 8], [30, 16], [10, 16]]


@pytest.fixture
def evaluate(tmp_path):
    def evaluate(dataset, *flags):
        if not any(flag.startswith("--checkpoint") for flag in flags):
            flags = f"--predictions={tmp_path / 'theirs'}", *flags
        call_main("evaluate", f"--dataset={dataset}", f"--output={tmp_path / 'out'}", *flags)
        return json.loads((tmp_path / "out/metrics.json").read_text())

    return evaluate


@pytest.fixture
def boxed(tmp_path):
    """One image of 64x48 with one box, and a prediction that changes nothing."""
    for folder in ("set/image", "theirs/erased"):
        miniatures.write(tmp_path / folder / "a.png", miniatures.photo("a"))
    miniatures.write(tmp_path / "set/boxes/a.json", json.dumps([{"points": BOX}]))
    return tmp_path / "set"


def sign(*inks):
    """Words on grey 200, each in its ink, and their boxes."""
    picture, quads = Image.new("RGB", (220, 60 * len(inks)), (200,) * 3), []
    draw, font = ImageDraw.Draw(picture), ImageFont.load_default(30)
    for row, (word, ink) in enumerate(inks):
        left, top, right, bottom = draw.textbbox((20, 60 * row + 10), word, font)
        draw.text((20, 60 * row + 10), word, (ink,) * 3, font)
        quads.append([[left, top], [right, top], [right, bottom], [left, bottom]])
    return np.asarray(picture), quads


@needs_ocr
def test_kept_and_faint_words_are_readable_and_nothing_goes_online(evaluate, tmp_path, monkeypatch):
    words = ["MARKET", "STATION", "COFFEE", "GARDEN", "OK", "IGNORED"]
    image, quads = sign(*((word, 0) for word in words))
    erased, _ = sign(*zip(words, [0, 198, 200, 200, 0, 0], strict=True))
    labels = [{"points": quad, "text": None, "ignore": quad is quads[-1]} for quad in quads]
    miniatures.write(tmp_path / "set/image/a.png", image)
    miniatures.write(tmp_path / "set/boxes/a.json", json.dumps(labels))
    miniatures.write(tmp_path / "theirs/a.png", erased)
    monkeypatch.setattr(socket, "getaddrinfo", lookup := mock.Mock(side_effect=OSError))
    result = evaluate(tmp_path / "set")
    assert (result["words"], result["readable"], result["damage"]) == (4, 50, 0)
    assert not lookup.called and os.environ["ORT_DISABLE_TELEMETRY"] == "1"
    assert (np.asarray(Image.open(tmp_path / "out/worst.png")) == (0, 0, 255)).all(-1).any()


@needs_ocr
def test_a_missing_model_is_not_downloaded(monkeypatch):
    monkeypatch.setitem(ocr._MODELS, "Rec", "other.onnx")
    with pytest.raises(InputError, match=r"lacks other.onnx.*\[ocr\]"):
        ocr.open_engine(1)


@pytest.mark.parametrize(
    "before, plain, stretched, want",
    [
        (("Market!", 0.9), "m a", "", {0: True}),  # 2 x 2 letters of 6 + 2.
        (("Market!", 0.9), "m", "RKE", {0: True}),
        (("Market!", 0.9), "m", "xyz", {0: False}),
        (("Market!", 0.7), "market", "", {}),
        (("A-1", 0.9), "a1", "", {}),
    ],
)
def test_a_word_counts_if_read_surely_and_is_left_if_half_read(before, plain, stretched, want):
    reader = readable.Reader(mock.Mock(side_effect=[before, (plain, 0.1), (stretched, 0.1)]))
    assert reader("a", [Word(BOX)], *[miniatures.photo("a")] * 2) == want


def test_any_outline_of_a_word_gives_the_same_strip():
    picture = np.random.default_rng(0).integers(256, size=(60, 120, 3), dtype=np.uint8)
    a, b, c, d = [10, 8], [100, 8], [100, 48], [10, 48]  # 40 high, so that nothing is resized.
    for polygon in ([a, b, c, d], [a, d, c, b], [c, [50, 48], d, a, [50, 8], b]):
        strip = readable.straighten(picture, Word(polygon))
        np.testing.assert_allclose(strip, picture[4:52, 6:104].astype(int), atol=1)


def test_away_means_over_4_pixels_and_a_quarter_of_the_height_from_every_box():
    rectangles = [(10, 8, 30, 16), (50, 20, 70, 60)]  # The second passes two edges.
    want = np.ones((48, 64), bool)
    for (y, x), (left, top, right, bottom) in (
        (pixel, each) for pixel in np.ndindex(48, 64) for each in rectangles
    ):
        gap = np.hypot(max(left - x, x - right, 0), max(top - y, y - bottom, 0))
        want[y, x] &= round(gap) > 4 + min(right - left, bottom - top) / 4
    words = [Word([[a, b], [c, b], [c, d], [a, d]]) for a, b, c, d in rectangles]
    np.testing.assert_array_equal(damage.away_from(words, (64, 48)), want)


def test_without_text_all_change_over_20_levels_is_damage_pooled_over_the_set(evaluate, tmp_path):
    for name, side, change in [("small", 10, 21), ("large", 30, 20)]:
        pixels = np.full((side, side, 3), 100, np.uint8)
        miniatures.write(tmp_path / f"set/{name}.png", pixels)
        pixels[:5] += np.uint8(change)
        miniatures.write(tmp_path / f"theirs/erased/{name}.png", pixels)
    result = evaluate(tmp_path / "set")
    assert (result["damage"], result["readable"], result["psnr"]) == (5, None, None)
    worst, best = (np.asarray(Image.open(tmp_path / f"out/{x}.png")) for x in ("worst", "best"))
    assert worst[50, 600].tolist() == [255, 0, 0] != best[50, 600].tolist()


def test_a_checkpoint_is_scored_once_on_boxes_alone(ideal_model, evaluate, boxed):
    flags = f"--checkpoint={GOLDEN / 'context_tiny.safetensors'}", "--batch-size=1", "--no-ocr"
    unboxed = evaluate(boxed, *flags)
    labels = [{"points": quad, "ignore": True} for quad in miniatures.QUADS]
    miniatures.write(boxed / "boxes/a.json", json.dumps(labels))
    assert unboxed["damage"] > 4 and evaluate(boxed, *flags)["damage"] == 0
    assert len(unboxed["trials"]) == 1 and unboxed["demonstrations_from"] == {"built-in": 1}
    with pytest.raises(InputError, match="no erased/ or mask/ for --demo=ground-truth"):
        evaluate(boxed, *flags, "--demo=ground-truth")


def test_boxes_add_to_other_labels(evaluate, tmp_path):
    folder = write_folder(tmp_path / "set", count=1)
    shutil.copytree(folder, tmp_path / "theirs")
    miniatures.write(folder / "boxes/0.json", "[]")
    result = evaluate(folder)
    assert (result["fgiou"], result["psnr"]) == (100, 100)
    assert result["damage"] == pytest.approx(100 * 210 / (48 * 32))  # The pixels of `strokes`.


def test_a_prepared_set_is_scored_by_its_words(evaluate, prepared, tmp_path):
    for name in miniatures.HIERTEXT["validation"]:
        erased = miniatures.background(name)
        erased[44:, :10] = 255
        miniatures.write(tmp_path / f"theirs/erased/{name}.png", erased)
    away = damage.away_from([Word(quad) for quad in miniatures.QUADS], (64, 48)).sum()
    assert evaluate(prepared / "hiertext", "--no-ocr")["damage"] == pytest.approx(4000 / away)


def test_without_the_extra_damage_is_still_scored(evaluate, boxed, monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "rapidocr", None)
    result = evaluate(boxed)
    assert (result["damage"], result["readable"], caplog.text.count(".[ocr]")) == (0, None, 1)


@pytest.mark.parametrize(
    "paths, dataset, message",
    [
        (["image/a.png"], "", "labels in any of"),
        (["image/a.png", "box/a.json"], "", "It has box/, image/"),
        (["photos/a.png", "boxes/a.json"], "", "pictures in image/"),
        (["a.png", "labels/a.json"], "", "It has labels/"),
        (["a.png", "a.json"], "", "looks like a label"),
        (["image/a.png", "boxes/a.json"], "image", "Give --dataset="),
        (["image/a.png", "boxes/a.txt"], "", "must hold a .json file"),
        (["image/a.png", "boxes/b.json"], "", "b.json has no image.*\n.*has no boxes/a.json"),
    ],
)
def test_misplaced_labels_are_not_taken_for_no_text(evaluate, tmp_path, paths, dataset, message):
    for path in paths:
        miniatures.write(tmp_path / "set" / path, miniatures.GREY if ".png" in path else "[]")
    with pytest.raises(InputError, match=message):
        evaluate(tmp_path / "set" / dataset)


def test_training_still_needs_labels(boxed):
    for folder in (boxed, boxed / "image"):
        with pytest.raises(InputError, match="erased/, mask/ or both"):
            catalog.open_source(str(folder), DataConfig())


def read(content, orientation=None, drawn="auto"):
    stored = Image.new("L", (64, 48))
    stored.getexif()[274] = orientation or 1
    content = content if isinstance(content, bytes) else json.dumps(content).encode()
    return boxes.read_boxes(File("a.json", content), stored, LabelFormat(orientation=drawn))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_box_files_as_windows_saves_them(encoding):
    text = json.dumps([{"points": BOX, "text": "café", "id": 1}], ensure_ascii=False, indent=1)
    assert read(text.replace("\n", "\r\n").encode(encoding)) == [(BOX, "café", True)]


@pytest.mark.parametrize(
    "content, message",
    [
        (b"", "not JSON"),
        (b'["caf\xe9"]', "not JSON in UTF-8"),
        ({"shapes": []}, "a list of boxes"),
        ([{"points": BOX}, BOX], 'Box 2 of a.json needs "points"'),
        ([{"points": [10, 8, 30, 16]}], "pairs of numbers"),
        ([{"points": BOX[:2]}], "three or more"),
        ([{"points": [*BOX, ["1", 2]]}], "pairs of numbers"),
        ([{"points": [*BOX, [float("nan"), 2]]}], "pairs of numbers"),
        ([{"points": BOX, "ignore": "false"}], "true or false"),
        ([{"points": (np.array(BOX) / 64).tolist()}], "not fractions"),
        ([{"points": (np.array(BOX) * 8).tolist()}], "outside its image, which is 64x48"),
    ],
)
def test_a_malformed_box_file_is_named(content, message):
    with pytest.raises(InputError, match=message) as error:
        read(content)
    assert "a.json" in str(error.value)


@pytest.mark.parametrize("orientation", range(2, 9))
def test_boxes_on_stored_pixels_turn_with_their_picture(orientation, tmp_path):
    stored = Image.new("L", (64, 48))
    stored.paste(255, (10, 8, 31, 17))
    (tmp_path / "a.png").write_bytes(encode(stored, orientation=orientation))
    left, top, right, bottom = ImageOps.exif_transpose(Image.open(tmp_path / "a.png")).getbbox()
    (word,) = read([{"points": BOX}], orientation, "stored")
    assert word.polygon[::2] == [[left, top], [right - 1, bottom - 1]]
    assert read([{"points": BOX}], orientation, "upright")[0].polygon == BOX
    with pytest.raises(InputError, match="do not show which way round"):
        read([{"points": BOX}], orientation)


def test_boxes_that_fit_only_one_way_round_need_no_flag():
    wide, tall = [[0, 0], [60, 0], [60, 9]], [[0, 0], [9, 0], [9, 60]]
    assert read([{"points": tall}], 6)[0].polygon == tall
    assert read([{"points": wide}], 6) == read([{"points": wide}], 6, "stored")
