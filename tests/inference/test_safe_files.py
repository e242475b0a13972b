"""Which files `predict` reads and replaces, and how `evaluate` reads another method's."""

import concurrent.futures
import errno
import io
import json
import os
from pathlib import Path

import jax
import numpy as np
import pytest
from PIL import Image
from support import GOLDEN, call_main, encode, golden_weights, scene, write_folder

from context_jax import InputError
from context_jax.data.masks import decode_region
from context_jax.inference.areas import to_planes
from context_jax.inference.ledger import Ledger, Stamp
from context_jax.utils import files
from context_jax.weights import store

PIXELS, TEXT = scene()
TINY = GOLDEN / "context_tiny.safetensors"


@pytest.fixture
def predict(ideal_model, tmp_path, monkeypatch, capsys):
    """Cleans in/, which holds a.bmp, and gives what was printed."""
    monkeypatch.chdir(tmp_path)
    Path("in").mkdir()
    Image.fromarray(PIXELS).save("in/a.bmp")

    def predict(*flags, checkpoint=TINY, status=0):
        with pytest.raises(SystemExit, match=str(status)):
            call_main("predict", "in", "--output=out", f"--checkpoint={checkpoint}", *flags)
        return "".join(capsys.readouterr())

    return predict


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.mark.parametrize("overwrite", [[], ["--overwrite"]])
@pytest.mark.parametrize(
    "flag", ["--region=out/mask", "--region=out/mask/a.png", "--region=link.png", "--demo=out"]
)
def test_no_file_that_is_read_is_replaced(predict, flag, overwrite):
    predict()
    Path("link.png").symlink_to("out/mask/a.png")
    before = contents("out")
    with pytest.raises(InputError, match="is where a result would go"):
        predict(flag, *overwrite)
    assert contents("out") == before


def test_an_edit_that_keeps_the_size_and_the_time_is_noticed(predict):
    predict()
    status = os.stat("in/a.bmp")
    Image.fromarray(PIXELS[::-1]).save("in/a.bmp")
    os.utime("in/a.bmp", ns=(status.st_atime_ns, status.st_mtime_ns))
    assert "1 erased" in predict()
    np.testing.assert_array_equal(np.asarray(Image.open("out/mask/a.png")) > 0, TEXT[::-1])
    os.utime("in/a.bmp")
    assert "1 already there" in predict()


def test_a_result_is_redone_when_the_choice_of_metadata_changes(predict):
    Image.fromarray(PIXELS).save("in/b.jpg", comment="Caption")
    for flags in ([], ["--keep-metadata"], []):
        assert "erased" in predict(*flags) and "2 already there" in predict(*flags)
        assert (b"Caption" in Path("out/erased/b.jpg").read_bytes()) == bool(flags)


def test_a_checkpoint_that_changed_inside_its_folder_is_noticed(predict):
    weights = golden_weights()
    store.save(weights, "model")
    predict(checkpoint="model")
    assert "1 already there" in predict(checkpoint="model")
    store.save(weights._replace(params=jax.tree.map(np.negative, weights.params)), "other")
    for file in contents("other"):
        os.renames(file, Path("model", *file.parts[1:]))
    assert "1 erased" in predict(checkpoint="model")


def test_a_pipe_is_named_and_the_rest_finished(predict):
    os.mkfifo("in/b.png")
    printed = predict(status=1)
    assert "b.png is a pipe" in printed and "1 erased, 1 failed" in printed
    with pytest.raises(InputError, match="is a pipe"):
        files.read_bytes(Path("in/b.png"))


def test_folders_that_link_to_each_other_are_listed_once(tmp_path):
    names = "abcdefghijklmn"
    for name in names:
        (tmp_path / name).mkdir()
        (tmp_path / name / "x.png").touch()
        for other in names:
            (tmp_path / name / other).symlink_to(tmp_path / other)
    assert files.list_files(tmp_path) == [tmp_path / name / "x.png" for name in names]
    assert len(files.list_files(tmp_path / "c")) == len(names)


def test_two_runs_share_a_folder(tmp_path):
    ledgers = [Ledger(tmp_path, overwrite=False) for _ in range(2)]

    def run(ledger):
        for output in (f"{number}.png" for number in range(40)):
            if not ledger.is_current(output, Path("a"), Stamp("a", "b")):
                ledger.write({output: io.BytesIO(bytes(100_000))}, Path("a"), Stamp("a", "b"))

    with concurrent.futures.ThreadPoolExecutor() as pool:
        list(pool.map(run, ledgers))
    assert [path.stat().st_size for path in tmp_path.glob("*.png")] == [100_000] * 40


def test_one_run_needs_no_locks(predict, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr("fcntl.flock", refuse)
    assert "1 erased" in predict() and "1 already there" in predict()


@pytest.mark.parametrize("flag", ["--checkpoint=small", "--output=elsewhere"])
def test_a_second_file_for_one_flag_is_refused(predict, flag):
    assert "more than once" in predict(flag, status=2)


def test_an_empty_region_is_an_error(predict):
    Image.new("L", (64, 64)).save("region.png")
    assert "region.png is empty" in predict("--region=region.png", status=1)
    assert not Path("out/erased/a.bmp").exists()


@pytest.mark.parametrize(
    "colors, is_hole",
    [(PIXELS, True), (0 * PIXELS, True), (PIXELS, False), (0 * PIXELS + 255, False)],
)
def test_a_region_is_a_hole_in_the_alpha_or_what_is_drawn_on_a_clear_layer(colors, is_hole):
    box = np.zeros((64, 64), bool)
    box[10:50, 5:60] = True
    layer = Image.fromarray(np.dstack([colors, (box != is_hole) * np.uint8(255)]))
    np.testing.assert_array_equal(np.asarray(decode_region(layer)) > 0, box)


@pytest.mark.parametrize("rows", [np.s_[4:20], np.s_[:40]], ids=["within", "most of the border"])
@pytest.mark.parametrize("pixels", [PIXELS, np.dstack([~TEXT * np.uint8(255)] * 3)])
def test_a_hole_in_a_copy_of_any_picture_is_its_region(pixels, rows):
    hole = np.zeros((64, 64), bool)
    hole[rows] = True
    copy = np.dstack([pixels, ~hole * np.uint8(255)])
    np.testing.assert_array_equal(to_planes(Image.fromarray(pixels), copy, None, None)[0] > 0, hole)


def score(tmp_path, redraw, format="PNG"):
    """Of the labels themselves, saved in another way."""
    data, found = write_folder(tmp_path / "data"), tmp_path / "found" / "mask"
    found.mkdir(parents=True)
    for path in (data / "mask").iterdir():
        picture = Image.fromarray(redraw(np.asarray(Image.open(path).convert("L")) > 0))
        (found / f"{path.stem}.{format.lower()}").write_bytes(encode(picture, format))
    flags = f"--predictions={found.parent}", f"--dataset={data}", f"--output={tmp_path / 'scores'}"
    call_main("evaluate", *flags)
    return json.loads((tmp_path / "scores" / "metrics.json").read_text())["fgiou"]


def chances(text, peak):
    return (text * peak + np.linspace(0, 0.04, text.shape[1])).astype(np.float32)


@pytest.mark.parametrize(
    "stored",
    [
        lambda x: x,
        lambda x: np.log((x + 1e-3) / (1 - x)),
        lambda x: (65535 * x).astype(np.uint16),
        lambda x: (4095 * x).astype(np.uint16),
        lambda x: (255 * x).astype(np.uint16),
        lambda x: np.dstack([255 * x] * 3).astype(np.uint8),
        lambda x: np.dstack([128 * x, 0 * x, 0 * x]).astype(np.uint8),
    ],
    ids=["float", "logits", "16 bits", "12 of 16", "8 of 16", "RGB", "dark red"],
)
def test_chances_are_cut_at_a_half_of_their_folders_scale(tmp_path, stored):
    peaks = iter([0.95, 0.3, 0.6])
    found = score(tmp_path, lambda text: stored(chances(text, next(peaks))), "TIFF")
    assert found == pytest.approx(100 * 2 / 3)


def test_black_text_on_white_is_read_as_such(tmp_path):
    assert score(tmp_path, lambda text: ~text) == 100


def test_a_padded_prediction_is_refused_but_a_scaled_one_is_not(tmp_path):
    assert score(tmp_path / "a", lambda text: text.repeat(2, 0).repeat(2, 1)) == 100
    with pytest.raises(InputError, match="padding"):
        score(tmp_path / "b", lambda text: np.pad(text, ((0, 16), (0, 0))))


def test_names_need_not_be_utf_8(predict):
    name = os.fsdecode(b"caf\xe9")
    for label, pixels in {"image": PIXELS, "mask": TEXT}.items():
        Path("set", label).mkdir(parents=True)
        Image.fromarray(pixels).save(f"set/{label}/{name}.png")
    os.link(f"set/image/{name}.png", f"in/{name}.png")
    assert "2 erased" in predict() and "2 already there" in predict()
    call_main("evaluate", "--predictions=out", "--dataset=set", "--output=scores")
    assert json.loads(Path("scores/metrics.json").read_text())["fgiou"] == 100
