"""predict on a data set: its report, shards, lists and tars. The network is `ideal_model`."""

import io
import json
import os
import pickle
import shutil
import tarfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import tifffile
from PIL import Image
from support import GOLDEN, encode, write_folder
from test_predict import run, tree  # noqa: F401

from context_jax import InputError, Predictor, TableEraser
from context_jax.imaging.album import Album
from context_jax.inference import file_run, journal
from context_jax.inference.ledger import Ledger
from context_jax.utils import threads

pytestmark = pytest.mark.usefixtures("one_device")


def picture(has_text=True, ground=60):
    image = Image.new("RGB", (64, 64), (ground,) * 3)
    if has_text:
        image.paste("white", (16, 24, 48, 40))
    return encode(image)


def rows(folder="out", name="report*.jsonl"):
    found = [
        json.loads(x) for path in Path(folder).glob(name) for x in path.read_text().splitlines()
    ]
    assert len({row["input"] for row in found}) == len(found)
    return {row["input"]: row | {"signature": None} for row in found}


def statuses():
    return {name: row["status"] for name, row in rows().items()}


def tar(members):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
        for name, content in members.items():
            header = tarfile.TarInfo(name)
            header.size = len(content)
            archive.addfile(header, io.BytesIO(content))
    return buffer.getvalue()


def untar(path):
    with tarfile.open(path) as archive:
        return {x.name: archive.extractfile(x).read() for x in archive}


FILES = {"a.png": picture(), "b/a.png": picture(False), "bad.png": b"no", "a.parquet": b"PAR1"}


def test_each_input_has_one_row_through_failures_reruns_and_a_torn_line(run):  # noqa: F811
    assert run(FILES, status=1).out == "out: 1 erased, 1 unchanged, 1 failed.\n"
    assert statuses() == {"a.png": "erased", "b/a.png": "unchanged", "bad.png": "failed"}
    first = rows()
    mask = Image.open("out/mask/a.png")
    assert first["a.png"]["text_share"] == (np.asarray(mask) > 0).mean() > 0.1
    assert first["a.png"]["boxes"] == [np.add(mask.getbbox(), (-4, -4, 4, 4)).tolist()]
    assert "bad.png is not an image" in first["bad.png"]["error"]

    assert run(status=1).out == "out: 2 already there, 1 failed.\n" and rows() == first
    report = Path("out/report.jsonl")
    lines = sorted(report.read_text().splitlines(), reverse=True)
    report.write_text("\n".join(lines)[:-9])
    assert run({"bad.png": picture()}).out == "out: 2 erased, 1 already there.\n"
    assert rows()["a.png"] == first["a.png"] and statuses()["bad.png"] == "erased"


def test_a_rerun_reads_only_the_files_that_were_touched(run, monkeypatch):  # noqa: F811
    def rerun_unread():
        with monkeypatch.context() as patch:
            for name in ("read_bytes", "digest", "Contents"):
                patch.setattr(file_run, name, None)
            patch.setattr(Predictor, "load", None)
            return run().out

    run({"a.png": picture(), "b.png": picture(), "0.tar": tar({"0.png": picture()})})
    first = rows()
    assert rerun_unread() == "out: 3 already there.\n"
    for path in ("in/a.png", "out/mask/b.png", "in/0.tar"):
        os.utime(path, (0, 0))
    assert run().out == rerun_unread() == "out: 3 already there.\n" and rows() == first
    Path("out/mask/0.tar").unlink()
    assert run().out == "out: 1 erased, 2 already there.\n"


def test_a_rerun_misses_no_page(run):  # noqa: F811
    pages = [Image.open(io.BytesIO(picture(x))) for x in (True, False)]
    run({"a.tif": encode(pages[0], "TIFF", save_all=True, append_images=pages[1:])})
    assert run().out == "out: 1 already there.\n"
    Path("out/mask/a.tif-pages/0002.png").unlink()
    assert run().out == "out: 1 erased.\n"


def test_a_file_that_is_replaced_after_its_screening_is_read_as_it_is_now(run, monkeypatch):  # noqa: F811
    def load(*arguments, load=Predictor.load, **options):
        page = Image.open(io.BytesIO(picture()))
        page.save("in/a.tif", save_all=True, append_images=[page])
        return load(*arguments, **options)

    monkeypatch.setattr(Predictor, "load", load)
    run({"a.tif": picture()})
    assert Image.open("out/erased/a.tif").n_frames == 2


def test_an_input_that_changes_and_fails_loses_its_unedited_results(run):  # noqa: F811
    files = dict.fromkeys(["cut.png", "edited.png", "gone.png", "no.png"], picture())
    files["0.tar"] = tar({"0.png": picture()})
    run(files)
    Path("out/erased/edited.png").write_text("mine")
    Path("in/gone.png").unlink()
    damaged = {"cut.png": picture()[:70], "edited.png": b"", "no.png": b"no", "0.tar": b"no"}
    assert run(damaged, paths=[f"in/{x}" for x in files], status=1).out == "out: 5 failed.\n"
    assert tree(Path("out")) == ["erased/edited.png", "erased/gone.png", "mask/gone.png"]


def test_an_input_that_fails_unchanged_keeps_its_results(run):  # noqa: F811
    run({"a.png": picture()})
    Path("regions").mkdir()
    run({}, "--region=regions", status=1)
    assert tree(Path("out")) == ["erased/a.png", "mask/a.png"]


def test_a_tars_large_pictures_are_decoded_one_at_a_time(run, monkeypatch):  # noqa: F811
    events = []

    def slowly(*arguments, decode=Album.of):
        events.append("start")
        time.sleep(0.05)
        events.append("end")
        return decode(*arguments)

    monkeypatch.setattr(Album, "of", slowly)
    monkeypatch.setattr(threads, "PIXELS_IN_FLIGHT", 64 * 64 - 1)
    run({"0.tar": tar({f"{n}.png": picture() for n in range(3)})})
    assert events == ["start", "end"] * 3


def test_a_table_gets_the_files_and_the_rows_that_a_folder_gets(run):  # noqa: F811
    names = ["a.png", "bad.png", "b/a.png"]
    run(FILES, status=1)
    erase = TableEraser("jpg", checkpoint=GOLDEN / "context_tiny.safetensors", batch_size=1)
    table = pa.table({"status": [*names, "ours"], "jpg": [*(FILES[x] for x in names), None]})
    *found, empty = (whole := erase(table)).to_pylist()
    for name, row in zip(names, found, strict=True):
        files = [Path("out", kind, name) for kind in ("erased", "mask")]
        assert [row["jpg"], row["text_mask"]] == [
            x.read_bytes() if x.exists() else None for x in files
        ]
        assert [row[x] for x in ("status", "text_status", "text_share", "text_boxes")] == [
            rows()[name][x] for x in ("input", "status", "text_share", "boxes")
        ]
    assert "not an image" in found[1]["text_error"] and "no file's bytes" in empty["text_error"]
    assert {erase(table.slice(*x)).schema for x in ((0, 1), (1, 1), (0, 0))} == {whole.schema}
    (nested,) = erase(pa.table({"jpg": [{"bytes": picture(), "path": "a"}]}))["jpg"].to_pylist()
    assert nested == {"bytes": found[0]["jpg"], "path": "a"}
    with pytest.raises(InputError, match="no column 'jpg'"):
        erase(table.drop_columns("jpg"))


def test_a_report_of_the_users_own_is_not_replaced(run):  # noqa: F811
    Path("out").mkdir()
    Path("out/report.jsonl").write_text('{"loss": 1}\n')
    with pytest.raises(InputError, match="no report of this command"):
        run(FILES)
    assert Path("out/report.jsonl").read_text() == '{"loss": 1}\n'


def test_finding_writes_the_same_rows_and_no_images(run):  # noqa: F811
    run(FILES, status=1)
    assert "1 with text, 1 unchanged" in run({}, "--find-only", output="found", status=1).out
    assert [x.name for x in Path("found").glob("[!.]*")] == ["report-found.jsonl"]
    for name, row in rows("found", "report-found.jsonl").items():
        assert all(row[key] == rows()[name][key] for key in ("text_share", "boxes", "error"))
    run({}, "--find-only", status=1)
    assert "2 already there" in run(status=1).out


def test_shards_cover_each_input_once_even_if_the_inputs_move(run):  # noqa: F811
    files = {f"{n}/a.png": picture(ground=40 + n) for n in range(9)} | {"bad.png": b""}
    run(files, "--shard=0/1", output="whole", status=1)
    done = []
    for index, status in enumerate((1, 0, 0)):  # The damaged file is in the first.
        done.append(run({}, f"--shard={index}/3", status=status).out)
    assert all("erased" in x and "already" not in x for x in done)
    assert rows() == rows("whole")
    Path("in/bad.png").unlink()
    Path("in").rename("moved")
    assert run(paths=["moved"]).out == "out: 9 already there.\n"
    assert run({}, "--dilation=1", paths=["moved"]).out == "out: 9 erased.\n"


def test_a_shard_reads_only_its_own_rows_and_their_number_may_change(run, monkeypatch):  # noqa: F811
    files = {f"{n}.tar": tar({f"{x}.png": picture() for x in "ab"}) for n in range(8)}
    for index in range(2):
        run(files if index == 0 else {}, f"--shard={index}/2")
    first, lines, read = rows(), journal._lines, set()
    monkeypatch.setattr(journal, "_lines", lambda path: read.add(path.name) or lines(path))
    run({}, "--shard=1/2")
    assert read == {"report-1-of-2.jsonl"} and len(first) == 16

    Path("out/report.jsonl").write_text("mine")
    assert not any("erased" in run({}, f"--shard={index}/3").out for index in range(3))
    assert Path("out/report.jsonl").read_text() == "mine"
    Path("out/report.jsonl").unlink()
    assert rows() == rows(name="report-?-of-3.jsonl") == first


def test_an_empty_tar_gives_an_empty_one_and_one_without_pictures_fails(run):  # noqa: F811
    run({"0.tar": tar({}), "1.tar": tar({"0.npy": b"\0"})}, status=1)
    assert statuses() == {"0.tar": "unchanged", "1.tar": "failed"}
    assert untar("out/erased/0.tar") == {} and not Path("out/erased/1.tar").exists()


@pytest.mark.parametrize("start, end", [("", "\n"), ("", " \r"), ("\ufeff", "\r\n\r\n")])
def test_a_list_names_inputs(run, monkeypatch, start, end):  # noqa: F811
    content = (start + end.join(["in/a.png", "in/b/a.png", "in/gone.png", "in/a.parquet"])).encode()
    Path("list.txt").write_bytes(content)
    run(FILES, "--list=list.txt", paths=[], status=1)
    assert statuses() == {"in/a.png": "erased", "in/b/a.png": "unchanged", "in/gone.png": "failed"}
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(content)))
    assert "2 already there" in run({}, "--list=-", paths=[], status=1).out
    Path("list.txt").write_text("./in/b/a.png")
    assert run({}, "--list=list.txt", paths=[]).out == "out: 1 already there.\n"
    Path("list.txt").write_text("in/a.png", "utf-16")
    with pytest.raises(InputError, match="UTF-8"):
        run({}, "--list=list.txt", paths=[])


def test_a_tar_keeps_its_other_members_and_loses_only_its_bad_samples(run):  # noqa: F811
    good = {"0.png": picture(), "0.txt": b"a sign", "0.json": b"{}", "1.cls": b"3"}
    good |= {"1.png": picture(False), "LICENSE": b"CC0"}
    bad = {"2.png": b"no", "2.txt": b"lost", "../3.png": picture(), "/4.txt": b""}
    files = {"0.tar": tar(bad | good), "loose.png": picture()}
    assert run(files, status=1).out == "out: 2 erased, 1 unchanged, 3 failed.\n"
    loose = Path("out/erased/loose.png").read_bytes()
    assert list(untar("out/erased/0.tar").items()) == list((good | {"0.png": loose}).items())
    assert untar("out/mask/0.tar")["0.png.png"] == Path("out/mask/loose.png").read_bytes()
    assert [statuses()[f"0.tar/{x}"] for x in ("0.png", "2.png", "../3.png")] == [
        "erased", "failed", "failed",
    ]  # fmt: skip
    assert run(status=1).out == "out: 3 already there, 3 failed.\n"
    run({"0.tar": tar(good)})
    assert sorted(rows()) == ["0.tar/0.png", "0.tar/1.png", "loose.png"]


def test_a_picture_in_a_tar_is_known_under_any_name(run):  # noqa: F811
    run({"0.tar": tar({"0.image": picture(), "0.bin": b"\0\1", "0.txt": b"P1 1 1 0"})})
    assert statuses() == {"0.tar/0.image": "erased"}


def test_a_line_that_another_worker_left_torn_costs_no_row(tmp_path):
    report = journal.Journal(tmp_path / "report.jsonl", Ledger(tmp_path, False).turn, False)
    (tmp_path / "report.jsonl").write_text('{"input": "a.p')
    report.add([journal.failed("b.png", InputError("no"))], "")
    report.close()
    assert list(rows(tmp_path)) == ["b.png"]


def test_damage_that_a_decoder_trips_over_fails_one_file_alone(run):  # noqa: F811
    frames = [Image.new("RGB", (16, 16), color) for color in ("red", "blue")]
    moving = bytearray(encode(frames[0], "AVIF", save_all=True, append_images=frames[1:]))
    at = moving.index(b"mdhd") + 4
    at += 20 if moving[at] else 12
    moving[at : at + 4] = bytes(4)  # Its ticks in a second.
    stack = np.zeros((3, 16, 16), np.uint8)
    tifffile.imwrite(tiff := io.BytesIO(), stack, imagej=True, truncate=True)
    run({"a.avif": moving, "b.tif": tiff.getvalue(), "c.png": picture()}, status=1)
    assert statuses() == {"a.avif": "failed", "b.tif": "failed", "c.png": "erased"}


@pytest.mark.parametrize("length", [0, 700, 1024, 1100])
def test_a_tar_that_is_cut_short_leaves_no_result(run, length):  # noqa: F811
    whole = tar({f"{n}.png": picture() for n in range(3)})
    assert run({"0.tar": whole[:length]}, status=1).out == "out: 1 failed.\n"
    assert statuses() == {"0.tar": "failed"} and not Path("out/erased").exists()
    run({"0.tar": whole})
    assert set(statuses().values()) == {"erased"}


def test_python_takes_bytes_and_files_and_goes_on_after_a_bad_one(ideal_model):
    predictor, content = Predictor.load(GOLDEN / "context_tiny.safetensors"), picture()
    want = predictor(Image.open(io.BytesIO(content))).erased.tobytes()
    assert predictor(content).erased.tobytes() == want
    results = list(predictor.each([b"", io.BytesIO(content), b"no", None, memoryview(content)]))
    assert [isinstance(x, InputError) for x in results] == [True, False, True, True, False]
    assert results[1].erased.tobytes() == results[4].erased.tobytes() == want


def test_groups_of_any_size_keep_their_order():
    items = ["", "ab", "c", "", "", "def", ""]
    found = threads.with_groups(lambda parts: [x.upper() for x in parts], items, list)
    assert list(found) == [(item, list(item.upper())) for item in items]


def test_a_pickle_is_small_and_changes_with_whatever_the_results_depend_on(ideal_model, tmp_path):
    checkpoint = shutil.copy(GOLDEN / "context_tiny.safetensors", tmp_path)
    demo = write_folder(tmp_path / "demo", count=1)

    def pickled(**options):
        return pickle.dumps(Predictor.load(checkpoint, demo=demo, **options))

    predictor = Predictor.load(checkpoint, demo=demo, dilation=9)
    want = predictor(picture()).area.tobytes()
    first = pickled(dilation=9)
    assert pickle.dumps(predictor) == first != pickled()
    assert len(first) < 2000
    assert pickle.loads(first)(picture()).area.tobytes() == want
    assert pickle.loads(pickled())(picture()).area.tobytes() != want
    write_folder(demo, count=1, seed=1)
    assert pickled(dilation=9) != first
    with pytest.raises(InputError, match="have changed"):
        pickle.loads(first)
    with pytest.raises(TypeError, match=r"Predictor\.load"):
        pickle.dumps(predictor.as_trained())
