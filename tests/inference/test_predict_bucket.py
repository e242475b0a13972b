"""predict from and to gs://, against a stand-in for Cloud Storage. A folder's run is the oracle."""

import json
import random
import threading
from pathlib import Path

import bucket
import gcsfs
import pytest
from etils.epath import backend
from support import GOLDEN, start_command
from test_data_sets import FILES, picture, rows, tar, untar
from test_predict import run, tree  # noqa: F401

from context_jax import InputError

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("one_device")]

IN, OUT = "gs://bucket/in", "gs://bucket/out"
MIXED = FILES | {"0.tar": tar({"0.png": picture(), "0.txt": b"a"}), "[é] #1?.png": picture()}


@pytest.fixture
def storage(monkeypatch, request):
    with bucket.for_test(monkeypatch, request) as storage:
        bucket.redirect(monkeypatch.setattr)
        files = gcsfs.GCSFileSystem(skip_instance_cache=True)
        monkeypatch.setattr(backend.fsspec_backend, "fs", lambda _: files)
        yield storage


@pytest.fixture
def objects(storage):
    for name, content in MIXED.items():
        storage.put(f"in/{name}", content)
    return storage


def report(objects):
    names = [x for x in objects.objects if x.startswith("out/report")]
    return [json.loads(line) for x in names for line in objects.objects[x][0].splitlines()]


def results(objects):
    found = {x[4:]: content for x, (content, _) in objects.objects.items() if x[:4] == "out/"}
    return {name: content for name, content in found.items() if "/" in name}


@pytest.mark.parametrize("storage", ["flat", "hierarchical"], indirect=True)
def test_a_bucket_gives_and_gets_what_a_folder_does(run, objects):  # noqa: F811
    summary = "3 erased, 1 unchanged, 1 failed.\n"
    run(MIXED, status=1)
    want = {name: Path("out", name).read_bytes() for name in tree(Path("out"))}
    for name in ("in/b/", "in/.hidden/a.png", "in/../a.png", "in2/a.png"):
        objects.put(name, picture())
    assert run(paths=[IN], output="here", status=1).out == f"here: {summary}"
    assert {name: Path("here", name).read_bytes() for name in tree(Path("here"))} == want
    assert run(paths=[IN], output=OUT, status=1).out == f"{OUT}: {summary}"
    assert results(objects) == want
    assert {x["input"]: x["boxes"] for x in report(objects)} == {
        name: row["boxes"] for name, row in rows().items()
    }
    objects.downloads.clear()
    assert "4 already there" in run(paths=[IN], output=OUT, status=1).out
    assert set(objects.downloads) == {"out/report.jsonl", "in/bad.png"}
    assert "4 already there" in run(output=OUT, status=1).out  # The same content, from the folder.


def test_stale_results_go_and_the_users_own_stay(run, objects):  # noqa: F811
    run(paths=[IN], output=OUT, status=1)
    objects.put("out/erased/a.png", b"mine", **objects.metadata["out/erased/a.png"])
    objects.put("out/mask/0.tar", b"mine")
    objects.put("in/b/a.png", picture())
    objects.put("in/[é] #1?.png", b"no")
    printed = run(paths=[IN], output=OUT, status=1)
    assert "1 erased, 4 failed" in printed.out and "was not made" in printed.err
    assert results(objects)["erased/a.png"] == results(objects)["mask/0.tar"] == b"mine"
    assert len(report(objects)) == 5
    assert not [name for name in results(objects) if "#" in name]
    run({}, "--overwrite", paths=[IN], output=OUT, status=1)
    assert results(objects)["erased/a.png"] == results(objects)["erased/b/a.png"]
    with pytest.raises(InputError, match="where the results would go"):
        run(paths=[f"{OUT}/erased"], output=OUT)


def test_a_list_in_a_bucket_names_objects(run, objects):  # noqa: F811
    objects.put("list", f"{IN}/a.png\n{IN}/gone.png\ngs://private/a.png".encode())
    run({}, "--list=gs://bucket/list", paths=[], status=1)
    assert {name: row["status"] for name, row in rows().items()} == {
        "bucket/in/a.png": "erased",
        "bucket/in/gone.png": "failed",
        "private/a.png": "failed",
    }


@pytest.mark.parametrize(
    "output, message",
    [("gs://private/out", "Forbidden"), ("s3://bucket", "start with gs://"), (OUT, "no report")],
)
def test_an_output_that_cannot_be_used_is_one_error(run, objects, output, message):  # noqa: F811
    objects.put("out/report.jsonl", b"mine")
    with pytest.raises(InputError, match=message):
        run(paths=[IN], output=output)
    assert objects.objects["out/report.jsonl"][0] == b"mine"


def test_two_runs_never_share_a_report(run, objects, monkeypatch):  # noqa: F811
    def put(name, *rest, put=objects.put):
        if name.startswith("out/erased"):
            put("out/report.jsonl", b"another's")
        return put(name, *rest)

    monkeypatch.setattr(objects, "put", put)
    with pytest.raises(InputError, match="its own --shard"):
        run(paths=[f"{IN}/a.png"], output=OUT)
    assert objects.objects["out/report.jsonl"][0] == b"another's"


def test_shards_that_are_killed_end_with_one_row_for_each_input(storage, run, monkeypatch):  # noqa: F811
    names = [f"{number:02}.png" for number in range(24)]
    for number, name in enumerate(names):
        storage.put(f"in/{name}", picture(ground=number))
    flags = IN, f"--output={OUT}", f"--checkpoint={GOLDEN / 'context_tiny.safetensors'}"
    worker, killed = start_command("predict", *flags, "--shard=0/2"), threading.Event()

    def put(*arguments, put=storage.put):
        if len(results(storage)) == 9 and not killed.is_set():
            worker.kill()
            killed.set()
        return put(*arguments)

    monkeypatch.setattr(storage, "put", put)
    _, errors = worker.communicate(timeout=300)
    assert killed.is_set(), errors
    assert 0 < len(report(storage)) < len(results(storage)) / 2
    for index in range(2):
        run({}, f"--shard={index}/2", paths=[IN], output=OUT)
    assert sorted(row["input"] for row in report(storage)) == names
    assert sorted(results(storage)) == [f"{x}/{name}" for x in ("erased", "mask") for name in names]
    with pytest.raises(InputError, match="begun with --shard=I/2"):
        run(paths=[IN], output=OUT)


def test_a_tar_that_takes_several_requests_is_whole_and_known_as_ours(storage, run):  # noqa: F811
    members = {"0.png": picture(False), "0.npy": random.Random(0).randbytes(51 * 2**20)}
    storage.put("in/0.tar", content := tar(members))
    run(paths=[IN], output=OUT)
    Path("result.tar").write_bytes(results(storage)["erased/0.tar"])
    assert untar("result.tar") == members
    storage.put("in/0.tar", content)
    assert "1 already there" in run(paths=[IN], output=OUT).out
